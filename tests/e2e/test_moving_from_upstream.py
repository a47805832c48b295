import pytest

from tenantry.kube import yaml
from tests.support.host import assert_is_a_cluster_of_its_own, assert_nothing_is_left
from tests.support.kubectl import Kubectl
from tests.support.objects import config_map
from tests.support.upstream import UpstreamTenant, container, sample_for_1_34
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")


def test_upstreams_node_port_sample_becomes_ready(host, upstream_data):
    host.apply(sample_for_1_34(upstream_data))
    host("apply", "-f", upstream_data / "virtualcluster/virtualcluster_1_nodeport.yaml")
    assert_is_a_cluster_of_its_own(host.tenant("vc-sample-1"), host)


def test_a_tenant_of_upstreams_manager_is_adopted(host, upstream_data, tmp_path):
    host("delete", "vc,cv", "--all", "-A")
    host.helm("uninstall", "tenantry", "-n", "tenantry-system", "--wait")
    host("delete", "crd", "virtualclusters.tenancy.x-k8s.io", "clusterversions.tenancy.x-k8s.io")
    for crd in upstream_data.glob("virtualcluster/tenancy.x-k8s.io_*.yaml"):
        host("apply", "-f", crd)
    host("wait", "crd", "--all", "--for=condition=Established")

    version = sample_for_1_34(upstream_data)
    version["spec"]["etcd"]["statefulset"]["spec"]["updateStrategy"] = {"type": "RollingUpdate"}
    old = UpstreamTenant(host, version, "veteran")
    eventually(lambda: old.get("serviceaccount", "default"))
    old.apply(config_map("note", text="kept"))
    token = old("create", "token", "default").strip()
    etcd = host.get("pod", "etcd-0", old.root)["metadata"]["uid"]
    # Upstream never applies this to a running etcd, and neither may we: it has no volume.
    container(version, "etcd")["args"].append("--quota-backend-bytes=1000000000")
    host.apply(version)

    host.install_chart("--take-ownership", "--force-conflicts")
    tenant = host.tenant("veteran")
    assert tenant.root == old.root
    assert host.secret("root-ca", old.root)["tls.crt"] == old.authority.pem
    assert host.get("pod", "etcd-0", old.root)["metadata"]["uid"] == etcd
    for kubectl in (old, tenant):
        assert kubectl.get("configmap", "note")["data"] == {"text": "kept"}
    review = {
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenReview",
        "spec": {"token": token},
    }
    assert "authenticated: true" in tenant(
        "create", "-f", "-", "-o", "yaml", stdin=yaml.dump(review)
    )

    repaired = Kubectl(tmp_path / "kubeconfig", host.launcher)
    repaired.kubeconfig.write_bytes(host.secret("admin-kubeconfig", old.root)["admin-kubeconfig"])
    assert repaired.get("configmap", "note")

    obj = host.get("vc", "veteran")
    assert obj["metadata"]["finalizers"] == ["tenantry.dev/control-plane"]
    assert {c["type"] for c in obj["status"]["conditions"]} == {
        "Ready",
        "EphemeralData",
        "ServiceIPsNotRouted",
        "SharedAuthority",
    }
    host("delete", "vc", "veteran")
    assert_nothing_is_left(host, obj)
