import json
import re

import pytest
import yaml

from tenantry.programs.ports import free_port
from tests.support.capi import CLUSTERS, install_clusters
from tests.support.leftovers import AFTER_A_FILE, removing_what_is_added
from tests.support.objects import virtual_cluster
from tests.support.waiting import eventually


def bridge(name, cluster=None):
    tenant = virtual_cluster(name, clusterVersionName="capi")
    tenant["metadata"]["annotations"] = {"cluster.x-k8s.io/name": cluster or name}
    return tenant


@pytest.fixture(scope="module", params=[pytest.param("v1beta1", marks=pytest.mark.long), "v1beta2"])
def host(request, bare_cluster, upstream_data):
    """Cluster API arrives after the operator, and serves one version only."""
    host = bare_cluster
    with removing_what_is_added(host, AFTER_A_FILE):
        host.start_usual_operator()
        host.apply(bridge("early"))
        host.wait_ready("vc", "early", status="False", says="Cluster API is not installed")
        install_clusters(host, upstream_data, request.param)
        host.wait_ready("vc", "early", status="False", says="Cluster default/early does not exist")
        host("create", "role", "tenants", "--verb=*", "--resource=virtualclusters")
        host("create", "rolebinding", "tenants", "--role=tenants", "--user=user")
        yield host
    host.kill_operators()


def create_cluster(host, name, **metadata):
    metadata = {"name": name, **metadata}
    host.apply(
        {
            "apiVersion": host.api_version,
            "kind": "Cluster",
            "metadata": metadata,
            "spec": {"paused": False},
        }
    )


def set_status(host, name, **status):
    host.patch(CLUSTERS, name, {"status": status}, "--subresource=status")


def give_kubeconfig(host, name, text):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}
    host.apply({**secret, "stringData": {"value": text}})


def phase_when(host, name, says):
    return host.wait_ready("vc", name, status="False", says=says)["status"]["phase"]


def test_upstreams_sample_follows_its_cluster(host, upstream_data):
    def roots():
        return {n["metadata"]["name"] for n in host.list("ns", "-l", "tenantry.dev/owner-uid")}

    before = roots()
    host("apply", "-f", upstream_data / "virtualcluster/virtualcluster_capi.yaml")
    create_cluster(host, "cluster-sample")
    set_status(host, "cluster-sample", phase="Provisioning")
    assert phase_when(host, "vc-sample-1", "is Provisioning") == "Pending"

    failure = {"failureMessage": "no quota"}
    details = (
        failure if host.api_version.endswith("beta1") else {"deprecated": {"v1beta1": failure}}
    )
    set_status(host, "cluster-sample", phase="Failed", **details)
    assert phase_when(host, "vc-sample-1", "has failed: no quota") == "Error"

    # The host stands in for the workload cluster.
    working = host.kubeconfig.read_text()
    silent = re.sub("https://.*", f"https://127.0.0.1:{free_port()}", working)
    give_kubeconfig(host, "cluster-sample-kubeconfig", silent)
    set_status(host, "cluster-sample", phase="Provisioned")
    assert phase_when(host, "vc-sample-1", "connection refused") == "Running"

    give_kubeconfig(host, "cluster-sample-kubeconfig", working)
    status = host.wait_ready("vc", "vc-sample-1")["status"]
    assert (status["reason"], status["clusterNamespace"]) == ("ClusterRunning", "default")
    assert host.cli("cluster", "kubeconfig", "vc-sample-1").stdout == working
    assert not roots() - before


def test_a_kubeconfig_that_runs_a_program_is_refused(host, tmp_path):
    document = yaml.safe_load(host.kubeconfig.read_text())
    document["users"][0]["user"] = {"exec": {"command": "touch", "args": [str(tmp_path / "ran")]}}
    give_kubeconfig(host, "sly-kubeconfig", json.dumps(document))
    create_cluster(host, "sly")
    set_status(host, "sly", phase="Provisioned")
    host.apply(bridge("sly"))
    assert phase_when(host, "sly", "may hold only inline data") == "Error"
    assert not (tmp_path / "ran").exists()


def test_deleting_it_deletes_the_cluster_and_waits(host):
    create_cluster(host, "slow", finalizers=["example.com/machines"])
    host.apply(bridge("slow"))
    phase_when(host, "slow", "is Pending")
    host("delete", "vc", "slow", "--wait=false")
    phase_when(host, "slow", "waiting for Cluster default/slow to go")
    assert host.get(CLUSTERS, "slow")["metadata"]["deletionTimestamp"]
    host.patch(CLUSTERS, "slow", {"metadata": {"finalizers": None}})
    host.wait_gone("vc", "slow")


def test_orphaning_it_leaves_the_cluster(host):
    create_cluster(host, "left")
    host.apply(bridge("left"))
    phase_when(host, "left", "is Pending")
    host("delete", "vc", "left", "--cascade=orphan")
    assert "deletionTimestamp" not in host.get(CLUSTERS, "left")["metadata"]


def test_a_cluster_that_went_first_blocks_nothing(host):
    host("delete", "vc", "early")


def test_only_those_who_may_delete_a_cluster_can_tie_a_tenant_to_it(host):
    def refused(*command, stdin=None):
        return "which you may not delete" in host.refusal(*command, "--as=user", stdin=stdin)

    create_cluster(host, "precious")
    host.apply(bridge("admins", "precious"))
    own = virtual_cluster("own", clusterVersionName="absent")
    eventually(lambda: host("create", "-f", "-", "--as=user", stdin=json.dumps(own)))

    assert refused("create", "-f", "-", stdin=json.dumps(bridge("mine", "precious")))
    assert refused("annotate", "vc", "own", "cluster.x-k8s.io/name=precious")
    assert refused("delete", "vc", "admins")
    assert refused(
        "delete",
        "--raw",
        "/apis/tenancy.x-k8s.io/v1alpha1/namespaces/default/virtualclusters?fieldSelector=metadata.name%3Dadmins",
    )
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "1"}
    assert refused(
        "patch",
        "vc",
        "admins",
        "--type=merge",
        "-p",
        json.dumps({"metadata": {"ownerReferences": [owner]}}),
    )

    host("label", "vc", "admins", "harmless=yes", "--as=user")
    phase_when(host, "admins", "is Pending")
    host("annotate", "vc", "admins", "cluster.x-k8s.io/name-", "--as=user")
    host("delete", "vc", "admins", "--as=user")
    assert "deletionTimestamp" not in host.get(CLUSTERS, "precious")["metadata"]


@pytest.fixture
def policy_returns(host):
    binding = host.get("validatingadmissionpolicybinding", "tenantry-cluster-api")
    yield
    del binding["metadata"]["resourceVersion"]
    host.api.create(binding)
    creation = ("create", "-f", "-", "--as=user", "--dry-run=server")
    eventually(lambda: "may not delete" in host.refusal(*creation, stdin=json.dumps(bridge("x"))))


def test_without_the_policy_no_cluster_is_deleted(host, policy_returns):
    create_cluster(host, "unguarded")
    host.apply(bridge("unguarded"))
    phase_when(host, "unguarded", "is Pending")
    host("delete", "validatingadmissionpolicybinding", "tenantry-cluster-api")
    host("delete", "vc", "unguarded", "--wait=false")
    phase_when(host, "unguarded", "tenantry-cluster-api is missing")
    assert host.get(CLUSTERS, "unguarded")
