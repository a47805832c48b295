"""Each worker has two hosts, one with an operator and one without, and all its files share them."""

import itertools
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import leftovers
from tests.support.host import Host
from tests.support.objects import cluster_version, namespace_named
from tests.support.proxy import FaultyProxy
from tests.support.replicated_syncer import replicated  # noqa: F401
from tests.support.storage import disks  # noqa: F401
from tests.support.syncing import syncing, tenant_cluster  # noqa: F401

_NUMBERS = itertools.count(1)
_running, _lent = {}, {}
_TURN = pytest.StashKey()
# By whether a file uses each shared host. Files that start no cluster fill the gaps at the end.
_TURNS = {(False, False): 0, (True, False): 1, (True, True): 2, (False, True): 3}
_LAST_TURN = {"workers_host": 2, "workers_bare": 3}
_UNIT_TURN = 4


def pytest_collection_modifyitems(items):
    """Files that use the same host run together, since an idle one takes 4% of a core."""
    used = {}
    for item in items:
        names = () if item.get_closest_marker("own_host") else item.fixturenames
        used.setdefault(item.path, set()).update(names)
    for item in items:
        names = used[item.path]
        uses = (
            bool(names & {"host", "workers_host"}),
            bool(names & {"bare_cluster", "workers_bare"}),
        )
        item.stash[_TURN] = _UNIT_TURN if item.path.parent.name == "unit" else _TURNS[uses]
    items.sort(key=lambda item: item.stash[_TURN])


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item):
    for name in [name for name in _running if item.stash[_TURN] > _LAST_TURN[name]]:
        _running.pop(name).down()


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
        return
    host = _lent[shared] = _running[shared] = request.getfixturevalue(shared)
    try:
        with leftovers.removing_what_is_added(host, leftovers.AFTER_A_FILE):
            yield host
        leftovers.wait_for_namespaces(host)
    finally:
        del _lent[shared]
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
        if "bare" in request.fixturenames:
            stack.callback(request.getfixturevalue("bare").kill_operators)
        for host in _hosts_of(request):
            stack.callback(host.clock.reset)
            if host in _lent.values():
                stack.enter_context(leftovers.removing_what_is_added(host))
        yield


def _hosts_of(request):
    names = {"host", "bare_cluster"}.intersection(request.fixturenames)
    return set(map(request.getfixturevalue, names))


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
    for host in _hosts_of(request):
        host.api.create(namespace_named(name))
    return name


@pytest.fixture(scope="session")
def shared_tenant(workers_host):
    _running["workers_host"] = workers_host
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
