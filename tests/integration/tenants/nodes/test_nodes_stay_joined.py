"""One tenant's nodes through an upgrade, a restore and a new CA, and what a copy keeps of them."""

import pytest

from tenantry.kube.objects import dig
from tenantry.tenants.nodes.summary import TRUST
from tests.support.care import cli, condition
from tests.support.host import assert_nothing_is_left
from tests.support.kubelets import Kubelet, api_with, new_token
from tests.support.objects import cluster_version, virtual_cluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.long


def counted(tenant, total):
    eventually(lambda: tenant.host.get("vc", "shop")["status"]["nodes"]["total"] == total)


def image_of_kube_proxy(tenant):
    pod = tenant.get("daemonset", "kube-proxy", "kube-system")["spec"]["template"]
    return pod["spec"]["containers"][0]["image"]


def an_upgrade_waits_for_old_kubelets_and_takes_the_add_ons_along(tenant, token):
    host = tenant.host
    Kubelet(tenant, "ancient", token).register("192.0.2.30", version="v1.30.14")
    refused = host.cli("cluster", "upgrade", "shop", "--cluster-version=new")
    assert "first upgrade or remove ancient (v1.30.14)" in refused.stderr
    assert image_of_kube_proxy(tenant).endswith(":v1.33.4")
    tenant.api.delete("node", "ancient")
    eventually(lambda: image_of_kube_proxy(tenant).endswith(":v1.34.3"))
    tenant.wait_gone("deployment", "coredns", "kube-system")
    tenant.wait_gone("service", "kube-dns", "kube-system")
    assert "v1.34.3" in str(tenant.get("configmap", "kubeadm-config", "kube-system")["data"])
    host.wait_ready("vc", "shop")


def a_restore_keeps_todays_machines(tenant, token):
    Kubelet(tenant, "retired", token).register("192.0.2.2")
    counted(tenant, 2)
    cli(tenant.host, "snapshot", "shop", "--name=two")
    tenant.api.delete("node", "retired")
    later = Kubelet(tenant, "later", token).register("192.0.2.3", gpu="yes")
    its_range = eventually(lambda: dig(tenant.get("node", "later"), "spec", "podCIDR"))
    condition(tenant.host, "shop", "NodesNotReady", "first, later")

    cli(tenant.host, "restore", "shop", "--from=two", "--in-place")
    assert [node["metadata"]["name"] for node in tenant.list("nodes")] == ["first", "later"]
    node = later.api.get("node", "later")
    assert (node["spec"]["podCIDR"], node["metadata"]["labels"]) == (its_range, {"gpu": "yes"})
    assert tenant.get("configmap", "tenantry-agent", "kube-system")["data"]["restored"]
    later.claim("192.0.2.3")
    assert isinstance(later.ask_to_serve("192.0.2.3"), bytes)


def a_copy_has_none_of_them_and_lets_none_in(tenant, token, first):
    host = tenant.host
    copy = host.create_tenant("copy", clusterVersionName="new", restoreFrom="two")
    assert (copy.list("nodes"), copy.status["podCidr"]) == ([], "10.200.0.0/16")
    info = copy.get("configmap", "cluster-info", "kube-public")["data"]["kubeconfig"]
    assert copy.status["endpoint"] in info
    for stranger in (api_with(copy, "old", {"token": token}), first.api_for(copy)):
        with pytest.raises(AssertionError, match="401"):
            stranger.get("node", "first")
    obj = host.get("vc", "copy")
    host.api.delete("vc", "copy")
    assert_nothing_is_left(host, obj)

    host.apply(virtual_cluster("plain", restoreFrom="two"))
    host.wait_ready("vc", "plain", status="False", says="a tenant with own nodes")
    host.api.delete("vc", "plain")


def a_restart_of_the_operator_writes_nothing_into_the_tenant(tenant):
    def versions():
        found = tenant.list("configmaps,daemonsets,roles,rolebindings", "-n", "kube-system")
        return {obj["metadata"]["uid"]: obj["metadata"].get("generation", obj) for obj in found}

    host, before = tenant.host, versions()
    host.kill_operators()
    host.start_usual_operator()
    host.patch("vc", "shop", {"spec": {"ttl": "24h"}})
    host.wait_ready("vc", "shop")
    assert versions() == before
    assert not host.operator.metric("tenantry_applied_objects_total")
    tenant.api.delete("node", "later")
    counted(tenant, 1)


def the_old_ca_stays_until_the_last_node_has_the_new_one(tenant, first, token):
    host = tenant.host
    cli(host, "rotate-ca", "shop", "--overlap=0s", "--no-wait")
    condition(host, "shop", "NodesLackCA", "has reached first;")
    assert "overlapEndsAt" not in host.wait_ready("vc", "shop")["status"]["caRotation"]
    assert "has reached first" in cli(host, "list")
    later = new_token(tenant)
    wanted = first.api.get("configmap", "tenantry-agent", "kube-system")["data"]
    assert wanted["trust"].count("BEGIN") == 2
    first.api.patch("node", "first", {"metadata": {"annotations": {TRUST: wanted["digest"]}}})
    eventually(lambda: dig(host.get("vc", "shop"), "status", "caRotation", "finishedAt"))
    assert host.secret("trust-bundle", tenant.root)["cluster.crt"].decode() == wanted["signer"]
    left = [secret["metadata"]["name"] for secret in host.tenant("shop").list("secrets", "-A")]
    assert f"bootstrap-token-{later[:6]}" in left
    assert f"bootstrap-token-{token[:6]}" not in left


def test_nodes_stay_joined(bare, operator):
    own = {"images": {"agent": "registry.example/agent:1"}}
    bare.apply(
        cluster_version("old", kubernetesVersion="v1.33.4", nodes={}, **own),
        cluster_version("new", kubernetesVersion="v1.34.3", nodes={"coreDNS": False}, **own),
    )
    tenant = bare.create_tenant("shop", clusterVersionName="old", podCidr="10.200.0.0/16")
    token = new_token(tenant)
    first = Kubelet(tenant, "first", token).register("192.0.2.1")
    an_upgrade_waits_for_old_kubelets_and_takes_the_add_ons_along(tenant, token)
    a_restore_keeps_todays_machines(tenant, token)
    a_copy_has_none_of_them_and_lets_none_in(tenant, token, first)
    a_restart_of_the_operator_writes_nothing_into_the_tenant(tenant)
    the_old_ca_stays_until_the_last_node_has_the_new_one(tenant, first, token)

    obj = bare.get("vc", "shop")
    bare.api.delete("vc", "shop")
    assert_nothing_is_left(bare, obj)
    assert not [s for s in bare.list("secrets", "-A") if tenant.uid in s["metadata"]["name"]]


def test_a_tenant_from_the_pool_can_be_joined(bare, operator):
    bare.apply(cluster_version("pooled", nodes={}, pool={"size": 1}))
    eventually(lambda: dig(bare.get("cv", "pooled"), "status", "pool", "ready"))
    tenant = bare.create_tenant("quick", clusterVersionName="pooled")
    bare.patch("cv", "pooled", {"spec": {"pool": None}})
    assert tenant.status["spare"]
    kubelet = Kubelet(tenant, "first", new_token(tenant)).register("192.0.2.1")
    assert isinstance(kubelet.ask_to_serve("192.0.2.1"), bytes)
