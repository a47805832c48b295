import pytest

from tenantry.api.lease import share_of
from tenantry.kube.objects import Key, dig
from tests.support.objects import cluster_version
from tests.support.replicas import table
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")


def name_not_of_the_leader(host):
    now = table(host)
    assert [len(entry.shares) for entry in now.entries.values()] == [60, 60]
    names, leaders = (f"pooled-{number}" for number in range(100)), now.entries[now.leader].shares
    return next(name for name in names if share_of(Key("default", name)) not in leaders)


def test_it_keeps_its_pods_and_is_repaired_by_its_new_holder(host):
    name = eventually(lambda: name_not_of_the_leader(host))
    host.apply(cluster_version("handed", pool={"size": 1}))
    eventually(lambda: dig(host.get("cv", "handed"), "status", "pool", "ready"))
    pods = {pod["metadata"]["uid"] for pod in host.list("pods", "-A")}
    tenant = host.create_tenant(name, clusterVersionName="handed")
    host.patch("cv", "handed", {"spec": {"pool": None}})
    assert tenant.status["spare"]
    host.wait_gone("secret", f"spare-{tenant.status['spare']}", "tenantry-system")
    assert {pod["metadata"]["uid"] for pod in host.list("pods", "-n", tenant.root)} <= pods
    assert (
        host.get("namespace", tenant.root)["metadata"]["annotations"].get("tenancy.x-k8s.io/vcname")
        == name
    )

    host("delete", "statefulset", "controller-manager", "-n", tenant.root)
    eventually(lambda: host.get("statefulset", "controller-manager", tenant.root))
