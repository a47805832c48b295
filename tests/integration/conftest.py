"""Each module gets a host cluster of its own, so that none depends on what another left."""

import pytest

from tests.support.host import Host
from tests.support.objects import cluster_version
from tests.support.proxy import FaultyProxy
from tests.support.syncing import syncing, tenant_cluster  # noqa: F401


def _cluster(tmp_path_factory, *, operator):
    host = Host(tmp_path_factory.mktemp("cluster"))
    try:
        yield host.up(operator=operator)
    finally:
        host.down()


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """With the operator, and the ClusterVersion `default`."""
    yield from _cluster(tmp_path_factory, operator=True)


@pytest.fixture(scope="module")
def bare_cluster(tmp_path_factory):
    yield from _cluster(tmp_path_factory, operator=False)


@pytest.fixture
def bare(bare_cluster):
    """With no operator but those that the test starts."""
    yield bare_cluster
    bare_cluster.kill_operators()


@pytest.fixture
def operator(bare):
    operator = bare.start_operator()
    bare.apply(cluster_version())
    return operator


@pytest.fixture
async def client(bare_cluster):
    async with bare_cluster.folder.client() as client:
        yield client


@pytest.fixture
async def proxy(client):
    async with FaultyProxy(client.connection) as proxy:
        yield proxy
