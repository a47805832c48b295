import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from tenantry.programs import packages

gc.set_threshold(20_000)
pytest.register_assert_rewrite("tests.support", "tests.faults")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--kubernetes",
        default=packages.KUBERNETES_VERSION,
        help="the version of the hosts and tenants that tests start, such as v1.33.4",
    )


def pytest_configure(config):
    packages.KUBERNETES_VERSION = config.getoption("--kubernetes")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("long") is None)


@pytest.fixture(scope="session")
def upstream_data():
    """Real inputs from the upstream projects, which are kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"there is no {folder}")
    return folder
