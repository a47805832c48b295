"""What the provider refuses, and what it leaves alone. It has the chart's rights, and only its own
controller runs, so that no test pays for a control plane."""

import json

import pytest

from tests.support import capi
from tests.support.capi import CLUSTERS, PLANES, VERSION, control_plane, create_cluster
from tests.support.charted import charted_operator
from tests.support.leftovers import AFTER_A_FILE, removing_what_is_added
from tests.support.objects import cluster_version, virtual_cluster
from tests.support.waiting import eventually

SERVES = "tenantry.dev/control-plane"


@pytest.fixture(scope="module")
def host(bare_cluster, upstream_data):
    """Cluster API arrives after the operator."""
    host = bare_cluster
    with removing_what_is_added(host, AFTER_A_FILE), charted_operator(host, "capi") as start:
        host.operator = start()
        host.api.create(control_plane("early"))
        host.wait_ready(PLANES, "early", status="False", says="Cluster API is not installed")
        capi.install_clusters(host, upstream_data, "v1beta2")
        host("wait", f"crd/{CLUSTERS}", "--for=condition=Established")
        host.api.create(cluster_version("own-nodes", nodes={}))
        yield host
        for plane in host.api.list(PLANES):
            where = (plane["metadata"]["name"], plane["metadata"]["namespace"])
            host.api.patch(PLANES, where[0], {"metadata": {"finalizers": None}}, where[1])
            host.api.delete(PLANES, *where)


def refused(host, namespace, reason, says="", name="shop"):
    return host.wait_ready(PLANES, name, namespace, status="False", reason=reason, says=says)


def started(host, namespace, **spec):
    """Its VirtualCluster, which nothing builds here."""
    create_cluster(host, control_plane("shop", namespace, **spec))
    status = refused(host, namespace, "ClusterCreating")["status"]
    return host.get("vc", status["virtualClusterName"], namespace)


def annotate(host, obj, annotations):
    name, namespace = obj["metadata"]["name"], obj["metadata"]["namespace"]
    host.api.patch(obj["kind"], name, {"metadata": {"annotations": annotations}}, namespace)


def is_untouched(host, tenant):
    live = host.get("vc", tenant["metadata"]["name"], tenant["metadata"]["namespace"])
    return live["metadata"]["uid"] == tenant["metadata"]["uid"] and live["spec"] == tenant["spec"]


def pause(host, namespace, is_paused=True):
    host.patch(CLUSTERS, "shop", {"spec": {"paused": is_paused}}, "-n", namespace)
    capi.wait_for(host, "shop", namespace, "Paused", str(is_paused))


def test_the_crds_say_which_contracts_they_meet(host):
    for plural in (PLANES, "tenantrycontrolplanetemplates"):
        crd = host.get("crd", f"{plural}.{capi.GROUP}")
        (served,), labels = crd["spec"]["versions"], crd["metadata"]["labels"]
        assert labels["cluster.x-k8s.io/v1beta1"] == served["name"]
        assert labels["cluster.x-k8s.io/v1beta2"] == served["name"]
        assert "clusterctl.cluster.x-k8s.io" in labels
        assert crd["spec"]["names"]["listKind"] == crd["spec"]["names"]["kind"] + "List"


def test_the_kubeadm_bootstrap_provider_may_read_it_and_no_more(host):
    account = "capi-kubeadm-bootstrap-system:capi-kubeadm-bootstrap-manager"
    asking = (f"--as=system:serviceaccount:{account}", "-n", "default")
    assert "early" in host("get", PLANES, *asking)
    assert "Forbidden" in host.refusal("delete", PLANES, "early", *asking)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"version": f"{VERSION}+k0s.0"}, "no suffix"),
        ({"version": "1.34"}, "whole version"),
        ({"controlPlaneEndpoint": {"host": "api.example"}}, "both host and port"),
        ({"replicas": 3}, "unknown field"),
    ],
)
def test_a_bad_spec_is_refused_when_it_is_submitted(host, spec, cause):
    assert cause in host.refusal("create", "-f", "-", stdin=json.dumps(control_plane("a", **spec)))


def test_a_class_makes_one_from_its_template_and_a_version(host, namespace):
    options = {"snapshots": {"schedule": "0 3 * * *"}, "extraSANs": ["api.example"]}
    template = control_plane("class", namespace) | {"kind": "TenantryControlPlaneTemplate"}
    template["spec"] = {"template": {"metadata": {"labels": {"a": "b"}}, "spec": options}}
    stored = host.api.create(template)["spec"]["template"]["spec"]
    tenant = started(host, namespace, **stored)
    assert tenant["spec"]["clusterVersionName"] == "own-nodes"
    assert stored.items() <= tenant["spec"].items()


def test_a_version_waits_for_exactly_one_cluster_version(host, namespace):
    host.api.create(cluster_version("on-the-host", kubernetesVersion="v1.33.9"))
    create_cluster(host, control_plane("shop", namespace, version="v1.33.9"))
    refused(host, namespace, "VersionNotOffered", f"on offer: {VERSION}")
    pause(host, namespace)
    for name in ("small", "large"):
        version = cluster_version(name, kubernetesVersion="1.33.9", nodes={})
        version["metadata"]["labels"] = {"size": name}
        host.api.create(version)
    pause(host, namespace, False)
    refused(host, namespace, "AmbiguousVersion", "large, small")
    assert not host.list("vc", "-n", namespace)
    assert "AmbiguousVersion" in host.cli("status", "-n", namespace).stdout

    selector = {"clusterVersionSelector": {"matchLabels": {"size": "huge"}}}
    host.patch(PLANES, "shop", {"spec": selector}, "-n", namespace)
    refused(host, namespace, "VersionNotOffered", "rules out")
    host.patch("clusterversion", "large", {"metadata": {"labels": {"size": "huge"}}})
    (tenant,) = eventually(lambda: host.list("vc", "-n", namespace))
    assert tenant["spec"]["clusterVersionName"] == "large"


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        ({"pods": {"cidrBlocks": ["10.1.0.0/16", "fd00::/48"]}}, "pods has 2 ranges"),
        ({"services": {"cidrBlocks": ["fd00::/108"]}}, "must be an IPv4 network"),
        ({"apiServerPort": 7443}, "apiServerPort cannot be 7443"),
    ],
)
def test_a_network_that_cannot_be_had_builds_nothing(host, namespace, network, cause):
    create_cluster(host, control_plane("shop", namespace), clusterNetwork=network)
    refused(host, namespace, None, cause)
    assert not host.list("vc", "-n", namespace)


def test_an_owner_reference_alone_gets_nothing_of_a_cluster(host, namespace):
    cluster = create_cluster(host, control_plane("real", namespace), "shop", paused=True)
    host.api.create(capi.give_to(cluster, control_plane("shop", namespace)))
    refused(host, namespace, "NoCluster", "as controlPlaneRef")
    assert not host.list("vc,secrets", "-n", namespace)


@pytest.mark.parametrize("by", ["the Cluster", "an annotation"])
def test_while_paused_it_neither_changes_nor_deletes(host, namespace, by):
    def set_pause(is_paused):
        if by == "the Cluster":
            host.patch(CLUSTERS, "shop", {"spec": {"paused": is_paused}}, "-n", namespace)
        else:
            value = "" if is_paused else None
            annotate(host, control_plane("shop", namespace), {"cluster.x-k8s.io/paused": value})

    tenant = started(host, namespace)
    set_pause(True)
    host.patch(PLANES, "shop", {"spec": {"extraSANs": ["late.example"]}}, "-n", namespace)
    capi.wait_for(host, "shop", namespace, "Paused")
    host.api.delete(PLANES, "shop", namespace)
    capi.wait_for(host, "shop", namespace, "Paused")
    assert is_untouched(host, tenant)
    set_pause(False)
    host.wait_gone(PLANES, "shop", namespace)
    assert not host.list("vc", "-n", namespace)


def test_a_namesake_of_the_cluster_is_neither_used_nor_deleted(host, namespace):
    theirs = host.api.create(virtual_cluster("shop", namespace))
    assert started(host, namespace)["metadata"]["name"] != "shop"
    host("delete", PLANES, "shop", "-n", namespace)
    assert [t["metadata"]["uid"] for t in host.list("vc", "-n", namespace)] == [
        theirs["metadata"]["uid"]
    ]


def test_a_protected_tenant_holds_the_deletion_up_until_it_is_orphaned(host, namespace):
    tenant = started(host, namespace)
    annotate(host, tenant, {"tenantry.dev/protect": "true"})
    host.api.delete(PLANES, "shop", namespace)
    refused(host, namespace, "Protected", "--cascade=orphan")
    host("delete", PLANES, "shop", "-n", namespace, "--cascade=orphan")
    assert is_untouched(host, tenant)


def test_an_orphan_goes_only_to_the_one_that_it_is_given_to(host, namespace):
    tenant = started(host, namespace)
    name = tenant["metadata"]["name"]
    host("delete", PLANES, "shop", "-n", namespace, "--cascade=orphan")
    host("delete", CLUSTERS, "shop", "-n", namespace)
    assert started(host, namespace)["metadata"]["name"] != name
    host("delete", PLANES, "shop", "-n", namespace)
    assert is_untouched(host, tenant)

    annotate(host, tenant, {SERVES: "heir"})
    create_cluster(host, control_plane("heir", namespace))
    assert (
        refused(host, namespace, "ClusterCreating", name="heir")["status"]["virtualClusterName"]
        == name
    )
    host("delete", PLANES, "heir", "-n", namespace)
    assert not host.list("vc", "-n", namespace)


def test_a_tenant_that_stands_for_a_cluster_cannot_be_given(host, namespace):
    bridge = virtual_cluster("bridge", namespace)
    bridge["metadata"]["annotations"] = {"cluster.x-k8s.io/name": "precious", SERVES: "shop"}
    bridge = host.api.create(bridge)
    host.wait_ready("vc", "bridge", namespace, status="False")
    create_cluster(host, control_plane("shop", namespace))
    refused(host, namespace, "TenantUnfit", "stands for a Cluster")
    host("delete", PLANES, "shop", "-n", namespace)
    assert "deletionTimestamp" not in host.get("vc", "bridge", namespace)["metadata"]


def test_a_move_is_held_up_and_one_that_is_forced_leaves_the_tenant(host, namespace):
    tenant = started(host, namespace)
    plane = host.get(PLANES, "shop", namespace)
    assert "clusterctl.cluster.x-k8s.io/block-move" in plane["metadata"]["annotations"]
    assert "ownerReferences" not in tenant["metadata"]
    pause(host, namespace)
    host.api.delete(CLUSTERS, "shop", namespace)
    # As the garbage collector will, once it knows of the kind.
    host.api.delete(PLANES, "shop", namespace)
    host.wait_gone(PLANES, "shop", namespace)
    assert is_untouched(host, tenant)
    assert started(host, namespace)["metadata"]["uid"] == tenant["metadata"]["uid"]


def test_what_is_deleted_for_a_move_keeps_its_tenant(host, namespace):
    tenant = started(host, namespace)
    moved = {"clusterctl.cluster.x-k8s.io/delete-for-move": ""}
    annotate(host, control_plane("shop", namespace), moved)
    host("delete", PLANES, "shop", "-n", namespace)
    assert is_untouched(host, tenant)


def test_an_edit_to_its_tenant_is_put_back_only_where_it_has_a_say(host, namespace):
    name = started(host, namespace)["metadata"]["name"]
    edit = {"clusterVersionName": "default", "pkiExpireDays": 30}
    host.patch("vc", name, {"spec": edit}, "-n", namespace)
    eventually(lambda: host.get("vc", name, namespace)["spec"]["clusterVersionName"] == "own-nodes")
    assert host.get("vc", name, namespace)["spec"]["pkiExpireDays"] == 30


def test_a_copy_from_another_host_gets_no_empty_tenant(host, namespace):
    copy = control_plane("shop", namespace)
    copy["metadata"]["annotations"] = {"tenantry.dev/virtual-cluster": "shop-1a2b3c"}
    create_cluster(host, copy)
    refused(host, namespace, "TenantGone", "shop-1a2b3c is not on this host")
    assert not host.list("vc", "-n", namespace)

    restored = virtual_cluster("restored", namespace, clusterVersionName="own-nodes")
    restored["metadata"]["annotations"] = {SERVES: "shop"}
    host.api.create(restored)
    status = refused(host, namespace, "ClusterCreating")["status"]
    assert status["virtualClusterName"] == "restored"


@pytest.mark.long
def test_it_follows_cluster_api_from_one_version_to_the_other(host, namespace, upstream_data):
    def serve(version):
        host("delete", "crd", CLUSTERS)
        capi.install_clusters(host, upstream_data, version)
        host("wait", f"crd/{CLUSTERS}", "--for=condition=Established")
        host.api.forget_kinds()

    serve("v1beta1")
    try:
        started(host, namespace)
        pause(host, namespace)
    finally:
        serve("v1beta2")
