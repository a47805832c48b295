"""Three replicas serve tenants and instances while each is killed, paused and upgraded."""

import asyncio
import itertools

import pytest

from tenantry.api.lease import share_of
from tenantry.api.wellknown import SYNCED_LABEL, workload_namespace_name
from tenantry.dev import cluster
from tenantry.dev.node import chart
from tenantry.dev.node.checkout import Checkout
from tenantry.kube.objects import Key
from tests.support.objects import namespace_named, virtual_cluster
from tests.support.released import FIRST_RELEASE, check_out
from tests.support.shared_work import HOME, ChartReplicas, Execs, pod_name, resuming
from tests.support.stacks import Stack
from tests.support.waiting import eventually
from tests.support.workloads import claim, container, pod, shell, wait_running

NAMESPACE = "faults-in-turn"
NOTE = """
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ metadata.name ~ "-" ~ spec.turn }}}
"""
MOUNTED = {
    "containers": [container(volumeMounts=[{"name": "data", "mountPath": "/data"}])],
    "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
}


class Users:
    """In each turn, every instance changes a child's name, and every tenant a pod's."""

    def __init__(self, host, tenant_names, instance_names):
        self.host, self._instances, self._turn = host, instance_names, 0
        host.apply(*(virtual_cluster(name, NAMESPACE) for name in tenant_names))
        self._stack = Stack(host, "Turn", {"note.yaml.j2": NOTE}).install()
        self.tenants = [host.tenant(name, NAMESPACE) for name in tenant_names]
        for tenant in self.tenants:
            eventually(lambda: tenant.get("serviceaccount", "default"))  # noqa: B023
            tenant.apply(claim("data"), pod("db", **MOUNTED))
        for tenant in self.tenants:
            wait_running(tenant, "db")
            host.wait_for_dns(tenant.root)
        self._lasting = self._lasting_uids()
        self.work()
        self.assert_served()

    def execs(self):
        return Execs(*((tenant, "db") for tenant in self.tenants))

    def work(self):
        self._turn += 1
        for name in self._instances:
            self._stack.put(name, NAMESPACE, turn=self._turn)
        for tenant in self.tenants:
            tenant.api.delete("pod", f"turn-{self._turn - 1}")
            tenant.apply(pod(f"turn-{self._turn}"))

    def assert_served(self):
        for name in self._instances:
            self._stack.wait_for(name, NAMESPACE)
        for tenant in self.tenants:
            wait_running(tenant, f"turn-{self._turn}")
            script = f"touch /data/{self._turn}; ls /data"
            files = eventually(lambda: shell(tenant, "db", script))  # noqa: B023
            assert sorted(map(int, files.split())) == [*range(1, self._turn + 1)]
        eventually(self._has_no_more_and_no_less)
        assert self._lasting_uids() == self._lasting

    def _has_no_more_and_no_less(self):
        children = {f"{name}-{self._turn}" for name in self._instances}
        assert self._names("configmaps", NAMESPACE) == {*children, "kube-root-ca.crt"}
        namespaces = {name for name in self._names("ns") if name.startswith(f"{NAMESPACE}-")}
        synced = self._names("ns", labelSelector=SYNCED_LABEL)
        assert namespaces - synced == {tenant.root for tenant in self.tenants}
        for tenant in self.tenants:
            copies = workload_namespace_name(tenant.root, "default")
            assert self._names("pods", copies) == {"db", f"turn-{self._turn}"}
            assert self._names("pvc", copies) == {"data"}
        return True

    def _names(self, kind, namespace="", **selectors):
        return {Key.of(obj).name for obj in self.host.api.list(kind, namespace, **selectors)}

    def _lasting_uids(self):
        found = []
        for tenant in self.tenants:
            copies = workload_namespace_name(tenant.root, "default")
            found += [self.host.get("pod", "db", copies), self.host.get("pvc", "data", copies)]
            found += [self.host.get("pod", name, tenant.root) for name in ("etcd-0", "apiserver-0")]
        return [obj["metadata"]["uid"] for obj in found]


def one_for_each_replica(table, stem):
    def held_by(entry):
        names = (f"{stem}{number}" for number in itertools.count())
        return next(name for name in names if share_of(Key(NAMESPACE, name)) in entry.shares)

    return [held_by(entry) for entry in table.entries.values()]


@pytest.fixture
def host(host):
    host.apply(namespace_named(NAMESPACE))
    yield host
    host("delete", "namespace", NAMESPACE)
    host("delete", "stackconfiguration", "turn", "-n", HOME, "--ignore-not-found")


def test_nothing_is_duplicated_orphaned_or_lost_and_execs_keep_working(host):
    host.install_chart("--set=replicas=3", "--force-conflicts")
    replicas = ChartReplicas(host)
    table = eventually(replicas.assert_steady)
    instances = [name for stem in "abc" for name in one_for_each_replica(table, stem)]
    users = Users(host, one_for_each_replica(table, "tenant"), instances)

    def steady():
        replicas.spare_the_backoff()
        return replicas.assert_steady()

    def most_senior():
        """It leads, and is the most junior once it is back. So each has its turn."""
        identity = next(iter(eventually(steady).entries))
        return identity, replicas.process_of(pod_name(identity))

    for _ in range(3):
        _, process = most_senior()
        process.kill()
        users.work()
        users.assert_served()

    for _ in range(3):
        identity, process = most_senior()
        with resuming(process):
            process.suspend()
            users.work()
            users.assert_served()
            assert identity not in replicas.table().entries
        eventually(lambda: not process.is_running())  # noqa: B023

    before = eventually(steady)
    with users.execs() as execs:
        users.work()
        host.install_chart("--set=replicas=3", "--set=workers=5")
        after = eventually(replicas.assert_steady)
    assert not before.entries.keys() & after.entries.keys()
    assert execs.worked and not execs.failures
    users.assert_served()


def test_three_replicas_take_over_from_the_first_release(host, tmp_path):
    released = Checkout(check_out(FIRST_RELEASE, tmp_path))
    image = asyncio.run(cluster.load_operator_image(host.folder, released, print))
    host.helm("uninstall", "tenantry", "-n", HOME, "--wait")
    eventually(lambda: not host.operator_processes())
    host("delete", "lease", "tenantry", "-n", HOME)
    try:
        host.helm(*chart.install_arguments(released, image), "--force-conflicts")
        users = Users(host, ["old"], [f"old{number}" for number in range(9)])
        users.work()
    finally:
        host.install_chart("--set=replicas=3", "--force-conflicts")
    eventually(ChartReplicas(host).assert_steady)
    users.assert_served()
    users.work()
    users.assert_served()
