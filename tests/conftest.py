import asyncio
import gc
import os
import random
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tenantry.programs import packages

gc.set_threshold(20_000)
pytest.register_assert_rewrite("tests.support", "tests.faults", "tests.parity")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# With every core busy, Go's programs get further on one thread each and with fewer collections.
os.environ.setdefault("GOGC", "400")
os.environ.setdefault("GOMAXPROCS", "1")
# Or each of the many Python programs that tests start would compile its modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

_SEED = "_TEST_SHUFFLE"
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
    parser.addoption("--shuffle", metavar="SEED", help="repeat the order of an earlier run")


def pytest_configure(config):
    packages.KUBERNETES_VERSION = config.getoption("--kubernetes")
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    # Workers must all find the same order, and they inherit the environment.
    if not hasattr(config, "workerinput"):
        os.environ[_SEED] = config.getoption("--shuffle") or str(random.randrange(10**6))
    # Not at the top, since asserts are rewritten only in what is imported later.
    from tests.support.host import Host

    Host.forks_operators = True


def pytest_sessionstart():
    """Or whatever version is on PATH would serve, until some other test has installed these."""
    for package in (packages.HELM, packages.KUBECTL):
        asyncio.run(packages.install(package))


def pytest_report_header():
    return f"order: --shuffle={os.environ[_SEED]}"


def pytest_terminal_summary(terminalreporter, exitstatus):
    if exitstatus:
        terminalreporter.write_line(pytest_report_header())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Shuffles the files, and the tests in each. A part of a run has the order of the whole."""

    def lot(name):
        return random.Random(f"{os.environ[_SEED]} {name}").random()

    items.sort(key=lambda item: (lot(item.nodeid.partition("::")[0]), lot(item.nodeid)))
    # It leaves the node busy with the deletion of hundreds of namespaces.
    items.sort(key=lambda item: item.nodeid.startswith("tests/parity/"))


@pytest.fixture(scope="session")
def upstream_data():
    """Real inputs from the upstream projects, which are kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"there is no {folder}")
    return folder


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    """One dev node for the whole run. With TENANTRY_E2E_DIR, that folder's, which is left running.

    It has the operator's image, but no promise that the chart is installed, or is not.
    """
    from tests.support.host import NodeHost

    kept = os.environ.get("TENANTRY_E2E_DIR")
    node = NodeHost(Path(kept) if kept else tmp_path_factory.mktemp("node"))
    try:
        node.up().load_image()
        yield node
    finally:
        if not kept:
            node.down()
