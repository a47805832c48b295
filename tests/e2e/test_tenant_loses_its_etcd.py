import pytest

from tests.support.care import cli, condition
from tests.support.objects import cluster_version, config_map
from tests.support.waiting import eventually
from tests.support.workloads import claim, container, on_host, pod, shell, wait_running

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")


def with_a_file(tenant, name):
    mounted = {
        "containers": [container(volumeMounts=[{"name": "data", "mountPath": "/data"}])],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
    }
    tenant.apply(claim(name), pod(name, **mounted))
    wait_running(tenant, name)
    shell(tenant, name, f"echo {name} >/data/file")
    return on_host(tenant, "pvc", name)["metadata"]["uid"]


@pytest.mark.smoke
def test_its_volumes_stay_and_a_restore_in_place_finds_them_again(host):
    tenant = host.create_tenant("shop")
    with_a_file(tenant, "early")
    cli(host, "snapshot", "shop", "--name=before-the-loss")
    late = with_a_file(tenant, "late")
    running = on_host(tenant, "pod", "early")["metadata"]["uid"]

    host("delete", "pvc", "--all", "-n", tenant.root, "--wait=false")
    host("delete", "pod", "etcd-0", "apiserver-0", "-n", tenant.root, "--now")
    host.wait_ready("vc", "shop", status="False", reason="DataLost")
    assert on_host(tenant, "pod", "early")["metadata"]["uid"] == running

    cli(host, "restore", "shop", "--from=before-the-loss", "--in-place")
    assert eventually(lambda: shell(tenant, "early", "cat /data/file")) == "early"
    assert tenant.get("pvc", "late") is None
    condition(host, "shop", "ClaimsKept", says="late")
    assert "ClaimsKept" in host.cli("status").stdout.partition("WARNING")[2]
    kept = on_host(tenant, "pvc", "late")["metadata"]
    assert kept["uid"] == late and "deletionTimestamp" not in kept

    host("delete", "vc", "shop", "--cascade=orphan")
    assert tenant.get("pod", "early")
    assert host.create_tenant("shop").root == tenant.root
    assert eventually(lambda: shell(tenant, "early", "cat /data/file")) == "early"
    host("delete", "clustersnapshot", "before-the-loss")


def test_three_members_are_restored_in_place_as_one_cluster(host):
    host.apply(cluster_version("triple", replicas=3))
    tenant = host.create_tenant("trio", clusterVersionName="triple")
    tenant.apply(config_map("note", day="monday"))
    cli(host, "snapshot", "trio", "--name=trio-monday")
    tenant.apply(config_map("note", day="tuesday"))

    cli(host, "restore", "trio", "--from=trio-monday", "--in-place", "--timeout=10m")
    assert tenant.recall("note") == {"day": "monday"}
    eventually(lambda: len(host.get("vc", "trio")["status"]["conditions"]) == 1)

    # The other two carry on only if they have the same data, and are its peers.
    tenant.apply(config_map("note", day="wednesday"))
    host("delete", "pod", "etcd-0", "-n", tenant.root, "--now")
    assert tenant.recall("note") == {"day": "wednesday"}
    host("delete", "clustersnapshots", "--all")
