"""With no kubelet, so pods stay Pending. tests/e2e runs them."""

import json
from functools import partial

import pytest
from cryptography import x509

from tenantry.programs.packages import KUBERNETES_VERSION
from tests.support.objects import cluster_version, virtual_cluster
from tests.support.upstream import sample, upstream_status
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def host(bare_cluster):
    bare_cluster.operator = bare_cluster.start_operator(
        "--provisioner=native", "--min-resync-period=1s"
    )
    return bare_cluster


def build(host, name, version=None, **spec):
    version = version or cluster_version(name, **spec)
    host.apply(version, virtual_cluster(name, clusterVersionName=version["metadata"]["name"]))
    return host.wait_ready("vc", name, status="False", reason="Starting")["status"][
        "clusterNamespace"
    ]


def conditions(obj):
    return {condition["type"] for condition in obj["status"]["conditions"]}


def test_the_short_forms_fields_reach_the_pods_and_then_nothing_is_written(host):
    root = build(
        host,
        "tuned",
        replicas=3,
        imageRegistry="mirror.example:5000/k8s/",
        images={"etcd": "own.example/etcd:1"},
        storage={"size": "1Gi", "storageClassName": "fast"},
        resources={"apiServer": {"limits": {"cpu": 2, "memory": "1Gi"}}},
        placement={"nodeSelector": {"pool": "no"}, "tolerations": [{"operator": "Exists"}]},
        extraFlags={"apiServer": {"--v": 2, "profiling": True, "oidc-client-id": "a: b\n$$c"}},
    )
    eventually(lambda: len(host.list("pods", "-n", root)) == 9)
    pod = host.get("pod", "apiserver-2", root)["spec"]
    (program,) = pod["containers"]
    assert program["image"] == f"mirror.example:5000/k8s/kube-apiserver:{KUBERNETES_VERSION}"
    assert {"--v=2", "--profiling=true", "--oidc-client-id=a: b\n$$$$c"} <= set(program["args"])
    assert "--service-cluster-ip-range=10.96.0.0/16" in program["args"]
    assert program["resources"]["limits"] == {"cpu": "2", "memory": "1Gi"}
    assert pod["nodeSelector"] == {"pool": "no"}
    mounted = {s["secret"]["name"] for s in pod["volumes"][0]["projected"]["sources"]}
    assert not mounted & {"root-ca", "etcd-signer", "etcd-ca", "admin-kubeconfig"}
    assert host.get("pod", "etcd-0", root)["spec"]["containers"][0]["image"] == "own.example/etcd:1"
    claim = host.get("pvc", "data-etcd-1", root)["spec"]
    assert (claim["storageClassName"], claim["resources"]["requests"]) == (
        "fast",
        {"storage": "1Gi"},
    )
    assert len(host.list("poddisruptionbudgets", "-n", root)) == 3

    strict = (
        "label",
        "--dry-run=server",
        "namespace",
        root,
        "pod-security.kubernetes.io/enforce=restricted",
    )
    assert host.attempt(*strict).stderr == ""

    def passes():
        return host.operator.metric("tenantry_reconcile_seconds_count", controller="virtualcluster")

    host.wait_ready("cv", "tuned")
    before = host.operator.writes(), passes()
    eventually(lambda: passes() >= before[1] + 3)
    assert host.operator.writes() == before[0]


def test_network_policies_keep_etcd_private_and_the_api_server_at_home(host):
    allowed = {"to": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}
    root = build(host, "fenced", networkPolicy={"apiServerEgress": [allowed]})
    policies = {p["metadata"]["name"]: p["spec"] for p in host.list("networkpolicies", "-n", root)}

    def pods(name):
        return [{"podSelector": {"matchLabels": {"component-name": name}}}]

    assert policies["default"]["podSelector"] == {}
    assert policies["default"]["policyTypes"] == ["Ingress", "Egress"]
    assert {port["port"] for rule in policies["default"]["egress"] for port in rule["ports"]} == {
        53
    }
    assert [rule["from"] for rule in policies["etcd"]["ingress"]] == [
        pods("apiserver"),
        pods("etcd"),
    ]
    assert [rule["to"] for rule in policies["apiserver"]["egress"]] == [pods("etcd"), allowed["to"]]

    assert not host.list(
        "networkpolicies", "-n", build(host, "open", networkPolicy={"enabled": False})
    )


def test_deleted_and_edited_children_are_repaired(host):
    root = build(host, "tampered")
    host("delete", "networkpolicy/etcd", "service/etcd", "statefulset/etcd", "-n", root)
    host("scale", "statefulset/apiserver", "--replicas=0", "-n", root)
    host("set", "image", "statefulset/controller-manager", "*=other", "-n", root)
    for kind in ("networkpolicy", "service", "statefulset"):
        eventually(partial(host.get, kind, "etcd", root))
    eventually(lambda: host.get("statefulset", "apiserver", root)["spec"]["replicas"] == 1)
    eventually(
        lambda: '"other"' not in json.dumps(host.get("statefulset", "controller-manager", root))
    )


def test_a_policy_that_is_opened_and_a_lowered_pod_security_level_are_repaired(host):
    root, level = build(host, "opened"), "pod-security.kubernetes.io/enforce"

    def policies():
        return {p["metadata"]["name"]: p["spec"] for p in host.list("networkpolicies", "-n", root)}

    before = policies()
    for name, policy in before.items():
        everything = {direction.lower(): [{}] for direction in policy["policyTypes"]}
        for direction, rules in everything.items():
            host.patch("networkpolicy", name, {"spec": {direction: rules}}, "-n", root)
            eventually(lambda: policies() == before, 20)
    for tampered in ("privileged", None):
        host.patch("namespace", root, {"metadata": {"labels": {level: tampered}}})
        eventually(
            lambda: host.get("namespace", root)["metadata"]["labels"].get(level) == "restricted", 20
        )


def test_the_first_certificate_names_the_address_at_which_pods_reach_the_api(host):
    root = build(host, "named")
    certificate = x509.load_pem_x509_certificate(host.secret("apiserver-ca", root)["tls.crt"])
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    address = host.get("service", "kubernetes", root)["spec"]["clusterIP"]
    assert address in {str(name.value) for name in names}
    assert host.get("statefulset", "apiserver", root)["metadata"]["generation"] == 1


@pytest.mark.long
def test_a_correction_that_kubernetes_would_refuse_builds_afresh(host):
    root = build(host, "corrected", storage={"storageClassName": "typo"})
    host.apply(cluster_version("corrected", storage={"storageClassName": "right"}))
    eventually(
        lambda: [c["spec"]["storageClassName"] for c in host.list("pvc", "-n", root)] == ["right"]
    )


def test_another_service_range_gets_a_warning(host):
    host.apply(
        cluster_version("ranged"),
        virtual_cluster("ranged", clusterVersionName="ranged", serviceCidr="10.7.0.0/16"),
    )
    assert "ServiceIPsNotRouted" in conditions(
        host.wait_ready("vc", "ranged", status="False", reason="Starting")
    )


def test_bundles_get_upstreams_changes_and_warnings(host, upstream_data):
    root = build(host, "bundled", sample(upstream_data))
    pods = {
        s["metadata"]["name"]: s["spec"]["template"] for s in host.list("statefulsets", "-n", root)
    }
    assert {pod["metadata"]["labels"]["tenancy.x-k8s.io/cluster"] for pod in pods.values()} == {
        root
    }
    assert pods["etcd"]["spec"]["containers"][0]["args"][-2:] == [
        "--initial-cluster",
        "etcd-0=https://etcd-0.etcd:2380",
    ]
    assert {name: set(pod["metadata"].get("annotations", {})) for name, pod in pods.items()} == {
        "etcd": set(),
        "apiserver": {
            "root-ca-hash",
            "apiserver-ca-hash",
            "front-proxy-ca-hash",
            "serviceaccount-rsa-hash",
        },
        "controller-manager": {
            "root-ca-hash",
            "serviceaccount-rsa-hash",
            "controller-manager-kubeconfig-hash",
        },
    }
    for obj in (host.get("vc", "bundled"), host.wait_ready("cv", "cv-sample-np")):
        assert {"EphemeralData", "SharedAuthority"} <= conditions(obj)


def test_a_malformed_bundle_is_named(host, upstream_data):
    version = sample(upstream_data)
    version["metadata"]["name"] = "malformed"
    del version["spec"]["etcd"]["statefulset"]["spec"]["replicas"]
    host.apply(version, virtual_cluster("malformed", clusterVersionName="malformed"))
    for kind in ("cv", "vc"):
        host.wait_ready(
            kind, "malformed", status="False", says="spec.etcd.statefulset.spec.replicas is missing"
        )


def test_a_status_that_names_somebody_elses_namespace_gets_nothing(host):
    victim = build(host, "victim")
    host.apply(virtual_cluster("forger", clusterVersionName="forged"))
    host.wait_ready("vc", "forger", status="False", reason="ClusterVersionNotFound")
    host.patch("vc", "forger", {"status": upstream_status(victim)}, "--subresource=status")
    host.apply(cluster_version("forged"))
    host.wait_ready("vc", "forger", status="False", reason="ForeignRootNamespace")
    assert host.get("secret", "forger-kubeconfig") is None

    host("delete", "vc", "forger")
    assert host.get("namespace", victim)["status"]["phase"] == "Active"
