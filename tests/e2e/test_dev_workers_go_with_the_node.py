"""`dev down` and `dev up` leave nothing of a worker, whatever has crashed before."""

import psutil

from tenantry.dev.node import namespaces
from tests.support.host import processes_under
from tests.support.machine import cgroups_named, is_alive, machine
from tests.support.waiting import eventually
from tests.support.workers import add_worker, own_nodes_tenant


def crash(folder):
    first = psutil.Process(namespaces.pid_of(folder))
    running = first.children(recursive=True)
    first.kill()
    eventually(lambda: not any(map(is_alive, running)))


def assert_gone(*workers):
    for worker in workers:
        assert not processes_under(worker.folder.path)
        assert not worker.folder.path.exists()
        assert not cgroups_named(worker.name)


def test_workers_go_with_the_node(host):
    before = machine()
    with own_nodes_tenant(host, "unplugged") as tenant:
        running, crashed = add_worker(tenant).wait_ready(), add_worker(tenant, "--no-join")
        crash(crashed.folder)
        assert cgroups_named(running.name) and cgroups_named(crashed.name)
        try:
            host.down()
            assert_gone(running, crashed)
            assert machine() == before
        finally:
            host.up(operator=True)

        tenant = host.tenant(tenant.name)
        eventually(lambda: tenant.attempt("get", "nodes").returncode == 0)
        orphan = add_worker(tenant, "--no-join")
        crash(host.folder)
        host.up(operator=True)
        assert_gone(orphan)
