"""One tenant's way from 1.33 to 1.34, with the wrong turns first."""

import pytest

from tenantry.kube.objects import dig
from tests.support.care import cli, condition, with_token
from tests.support.kubectl import ready
from tests.support.objects import cluster_version, config_map
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

OLD, NEW = "v1.33.4", "v1.34.3"
WRONG_TURNS = [
    ({"kubernetesVersion": "v1.32.3"}, "older than v1.33.4"),
    ({"kubernetesVersion": "v1.35.0"}, "go to v1.34 first"),
    ({"replicas": 3}, "spec.replicas cannot be changed"),
    ({"extraFlags": {"apiServer": {"no-such-flag": 1}}}, "unknown flag: --no-such-flag"),
    (None, "does not exist"),
]


@pytest.fixture
def tenant(bare, operator):
    host = bare
    host.apply(
        cluster_version("old", kubernetesVersion=OLD), cluster_version("new", kubernetesVersion=NEW)
    )
    tenant = host.create_tenant("shop", clusterVersionName="old")
    tenant.apply(config_map("note", text="kept"))
    tenant.robot = with_token(tenant, tenant("create", "token", "default", "--duration=2h"))
    return tenant


def point_at(tenant, name):
    tenant.host.patch("vc", "shop", {"spec": {"clusterVersionName": name}})


def what_cannot_work_touches_nothing_and_can_be_taken_back(tenant, spec, says):
    host, server = tenant.host, tenant.program("kube-apiserver").pid
    name = f"wrong-{len(says)}"
    if spec:
        host.apply(cluster_version(name, **spec))
    result = host.cli("cluster", "upgrade", "shop", "--cluster-version", name)
    assert result.returncode == 1
    assert says in result.stderr
    assert f"ClusterVersion {name} was not applied in place of old" in result.stderr
    assert says in (table := cli(host, "list"))
    assert table.splitlines()[1].split()[3] == "old"
    assert host.wait_ready("vc", "shop")["status"]["kubernetesVersion"] == OLD
    point_at(tenant, "old")
    assert len(host.wait_ready("vc", "shop")["status"]["conditions"]) == 1
    assert tenant.program("kube-apiserver").pid == server
    assert host.operators[-1].metric("clusters_upgrade_failed", cluster_version=name) == 1


def test_an_edit_waits_for_the_label_and_a_failed_upgrade_can_be_undone(tenant):
    host = tenant.host
    host.patch(
        "cv", "old", {"spec": {"extraFlags": {"apiServer": {"authorization-mode": "Nonsense"}}}}
    )
    condition(host, "shop", "UpgradeAvailable")
    assert tenant.recall("note")
    host("label", "vc", "shop", "tenancy.x-k8s.io/ready-for-upgrade=true")
    condition(host, "shop", "UpgradeFailed", "kube-apiserver exited")
    assert host.get("vc", "shop")["status"]["phase"] == "Updating"
    host.patch("cv", "old", {"spec": {"extraFlags": None}})
    host("label", "--overwrite", "vc", "shop", "tenancy.x-k8s.io/ready-for-upgrade=true")
    eventually(lambda: not dig(host.wait_ready("vc", "shop"), "metadata", "labels"))
    assert tenant.recall("note") == {"text": "kept"}


def test_it_upgrades_with_its_objects_and_tokens_although_the_operator_is_killed(tenant):
    host = tenant.host
    for spec, says in WRONG_TURNS:
        what_cannot_work_touches_nothing_and_can_be_taken_back(tenant, spec, says)

    before = {s["metadata"]["name"] for s in host.list("clustersnapshots")}
    point_at(tenant, "new")
    for has_come in (
        lambda obj: ready(obj).get("reason") == "Updating",
        lambda obj: obj["status"]["clusterVersion"]["name"] == "new",
    ):
        eventually(lambda has_come=has_come: has_come(host.get("vc", "shop")))
        host.kill_operators()
        host.start_usual_operator()
    assert cli(host, "upgrade", "shop") == f"Tenant shop runs {NEW}.\n"

    assert tenant.recall("note") == {"text": "kept"}
    assert "serviceaccount:default:default" in tenant.robot("auth", "whoami")
    server, manager = (
        tenant.program(f"kube-{name}") for name in ("apiserver", "controller-manager")
    )
    assert all(NEW[1:] in program.exe() for program in (server, manager))
    assert server.create_time() < manager.create_time()
    [snapshot] = (s for s in host.list("clustersnapshots") if s["metadata"]["name"] not in before)
    assert snapshot["status"]["kubernetesVersion"] == OLD
    assert host.operators[-1].metric("clusters_upgraded", cluster_version="new") == 1
    assert host.operators[-1].metric("clusters_upgrade_seconds_count") == 1
