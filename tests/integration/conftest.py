"""Each worker has two hosts, one with an operator and one without, and all its files share them."""

import itertools
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import leftovers
from tests.support.host import Host
from tests.support.objects import cluster_version, namespace_named
from tests.support.proxy import FaultyProxy
from tests.support.syncing import syncing, tenant_cluster  # noqa: F401

_NUMBERS = itertools.count(1)


@contextmanager
def _cluster(tmp_path_factory, *, operator):
    host = Host(tmp_path_factory.mktemp("cluster"))
    try:
        host.up(operator=False)
        if operator:
            host.start_usual_operator()
            host.api.create(cluster_version())
            host.wait_ready("clusterversion", "default")
        yield host
    finally:
        host.down()


@pytest.fixture(scope="session")
def workers_host(tmp_path_factory):
    with _cluster(tmp_path_factory, operator=True) as host:
        yield host


@pytest.fixture(scope="session")
def workers_bare(tmp_path_factory):
    with _cluster(tmp_path_factory, operator=False) as host:
        files = [f"--filename={file}" for file in leftovers.OUR_CRDS]
        host("apply", "--server-side", "--field-manager=tenantry", *files)
        host("wait", "--for=condition=Established", "--timeout=2m", *files)
        host.api.create(cluster_version())
        yield host


def _for_a_file(request, tmp_path_factory, shared):
    if request.node.get_closest_marker("own_host"):
        with _cluster(tmp_path_factory, operator=shared == "workers_host") as host:
            yield host
    else:
        host = request.getfixturevalue(shared)
        with leftovers.removing_what_is_added(host, leftovers.AFTER_A_FILE):
            yield host
        if shared == "workers_bare":
            host.kill_operators()


@pytest.fixture(scope="module")
def host(request, tmp_path_factory):
    """With the operator, and the ClusterVersion `default`."""
    yield from _for_a_file(request, tmp_path_factory, "workers_host")


@pytest.fixture(scope="module")
def bare_cluster(request, tmp_path_factory):
    """`bare`, for a module's fixtures."""
    yield from _for_a_file(request, tmp_path_factory, "workers_bare")


@pytest.fixture
def bare(bare_cluster):
    """With no operator but those that the test starts."""
    return bare_cluster


@pytest.fixture(autouse=True)
def tidy(request):
    """It starts after the module's fixtures, so what those make stays."""
    with ExitStack() as stack:
        for name in {"host", "bare_cluster"}.intersection(request.fixturenames):
            host = request.getfixturevalue(name)
            if name == "bare_cluster" and "bare" in request.fixturenames:
                stack.callback(host.kill_operators)
            stack.callback(host.clock.reset)
            if not request.node.get_closest_marker("own_host"):
                stack.enter_context(leftovers.removing_what_is_added(host, leftovers.AFTER_A_TEST))
        yield


@pytest.fixture
def operator(bare):
    operator = bare.start_usual_operator()
    if not bare.get("clusterversion", "default"):
        bare.api.create(cluster_version())
    return operator


@pytest.fixture(scope="session")
def unique():
    """The number goes last, so the result is a kind or a DNS label if the stem is."""
    return lambda stem: f"{stem}{next(_NUMBERS)}"


@pytest.fixture
def namespace(request, unique):
    name = unique("test-")
    for fixture in {"host", "bare_cluster"}.intersection(request.fixturenames):
        request.getfixturevalue(fixture).api.create(namespace_named(name))
    return name


@pytest.fixture(scope="session")
def shared_tenant(workers_host):
    workers_host.api.create(namespace_named(leftovers.SHARED))
    return workers_host.create_tenant("plain", leftovers.SHARED)


@pytest.fixture
async def client(bare_cluster):
    async with bare_cluster.folder.client() as client:
        yield client


@pytest.fixture
async def proxy(client):
    async with FaultyProxy(client.connection) as proxy:
        yield proxy
