import pytest

from tests.support.host import (
    assert_a_watch_needs_no_list_first,
    assert_is_a_cluster_of_its_own,
    assert_nothing_is_left,
)
from tests.support.kubectl import Kubectl
from tests.support.objects import cluster_version, config_map, virtual_cluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")


def test_the_whole_life_of_a_tenant(host, tmp_path):
    # For a log of this test's own: others provoke refusals on purpose.
    host("delete", "pods", "--all", "-n", "tenantry-system")
    host("wait", "pods", "--all", "-n", "tenantry-system", "--for=condition=Ready", "--timeout=2m")
    created = host.cli("cluster", "create", "first")
    assert created.returncode == 0, created.stderr
    (tmp_path / "kubeconfig").write_text(host.cli("cluster", "kubeconfig", "first").stdout)
    kubectl = Kubectl(tmp_path / "kubeconfig", host.launcher)
    assert_is_a_cluster_of_its_own(kubectl, host)
    assert_a_watch_needs_no_list_first(kubectl)
    assert "x509" in kubectl.refusal("--tls-server-name=other.example", "get", "namespaces")
    assert "forbidden" not in host(
        "logs", "-n", "tenantry-system", "-l", "app.kubernetes.io/name=tenantry", "--tail=-1"
    )

    tenant = host.tenant("first")
    tenant.apply(config_map("note", text="kept"))
    old = host.get("pod", "etcd-0", tenant.root)["status"]["podIP"]
    host("delete", "pod", "etcd-0", "-n", tenant.root)
    assert tenant.recall("note") == {"text": "kept"}
    tenant.apply(config_map("after"))
    eventually(lambda: host.get("pod", "etcd-0", tenant.root)["status"].get("podIP", old) != old)

    host("delete", "service", "apiserver-svc", "-n", tenant.root)
    eventually(lambda: host.get("service", "apiserver-svc", tenant.root))
    assert tenant.recall("note") == {"text": "kept"}

    obj = host.wait_ready("vc", "first")
    host("delete", "vc", "first")
    assert_nothing_is_left(host, obj)
    eventually(
        lambda: (
            not [v for v in host.list("pv") if v["spec"]["claimRef"]["namespace"] == tenant.root]
        )
    )
    assert host.create_tenant("first").get("configmap", "note") is None


def test_a_node_port_works_and_is_kept(host):
    host.apply(cluster_version("node-port", expose="NodePort"))
    tenant = host.create_tenant("outside", clusterVersionName="node-port")
    (address,) = (
        a["address"]
        for a in host.list("nodes")[0]["status"]["addresses"]
        if a["type"] == "InternalIP"
    )
    port = host.get("service", "apiserver-svc", tenant.root)["spec"]["ports"][0]["nodePort"]
    assert tenant.status["endpoint"] == f"https://{address}:{port}"
    tenant.apply(config_map("note", text="kept"))

    host("delete", "service", "apiserver-svc", "-n", tenant.root)
    eventually(lambda: host.get("service", "apiserver-svc", tenant.root))
    assert tenant.recall("note") == {"text": "kept"}


def test_a_load_balancers_address_that_arrives_late_gets_into_the_certificate(host):
    host.apply(
        cluster_version("balanced", expose="LoadBalancer"),
        virtual_cluster("late", clusterVersionName="balanced"),
    )
    root = host.wait_ready("vc", "late", status="False", reason="WaitingForAddress")["status"][
        "clusterNamespace"
    ]
    assert host.get("secret", "late-kubeconfig") is None

    # kube-proxy answers for a balancer's address, and this one is in the node's own range.
    ingress = {"status": {"loadBalancer": {"ingress": [{"ip": "10.96.250.250"}]}}}
    host.patch("service", "apiserver-svc", ingress, "--subresource=status", "-n", root)
    tenant = host.tenant("late")
    assert tenant.status["endpoint"] == "https://10.96.250.250:6443"
    assert tenant("get", "--raw", "/readyz") == "ok"
