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

# With every core busy, Go's programs get further on one thread each and with fewer collections.
os.environ.setdefault("GOGC", "400")
os.environ.setdefault("GOMAXPROCS", "1")
# Or each of the many Python programs that tests start would compile its modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

_MARKERS = (
    "long: left out of `make test`, and run by `make e2e`",
    "own_host: on a file, whose `host` and `bare` are then new clusters that no other file sees",
    "smoke: a test on the dev node, or a fault test, that `make smoke` runs",
)


def pytest_addoption(parser):
    parser.addoption(
        "--kubernetes",
        default=packages.KUBERNETES_VERSION,
        help="the version of the hosts and tenants that tests start, such as v1.33.4",
    )


def pytest_configure(config):
    packages.KUBERNETES_VERSION = config.getoption("--kubernetes")
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)


@pytest.fixture(scope="session")
def upstream_data():
    """Real inputs from the upstream projects, which are kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"there is no {folder}")
    return folder


# These files still count on a cluster of their own.
_UNSHARED = """
api_server_comes_and_goes applier chart client_and_informer cluster_api cluster_commands
cluster_version commands_import_little controller_manager dev_cluster engine_helm engine_helm_lookup
engine_kustomize engine_plain engine_tools faults input_as_people_save_it input_past_a_limit
installed_outside_the_checkout kubevirt_install kubevirt_obstacles kubevirt_operator_is_killed
kubevirt_takeover kubevirt_upgrade leader_election monitoring native_manifests news_gets_lost
operator_is_killed plain_kopf_run source_chart source_files source_git source_image stack_commands
stack_examples stack_follows_its_source stack_helm stack_lifecycle stack_reach stack_rollout
stack_setup start_up status_command tenant_certificates tenant_deletion tenant_heals
tenant_is_a_cluster_of_its_own tenant_sleeps_and_expires tenant_snapshots tenant_upgrade warm_pool
"""


def pytest_collectstart(collector):
    if isinstance(collector, pytest.Module) and collector.path.stem[5:] in _UNSHARED.split():
        collector.add_marker("own_host")
