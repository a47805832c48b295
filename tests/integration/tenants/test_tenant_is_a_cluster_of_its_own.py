import base64
import hashlib
import json
import ssl

import pytest
from cryptography import x509

from tenantry.kube import yaml
from tenantry.kube.durations import now
from tenantry.pki.kubeconfig import client_of
from tenantry.programs.packages import ETCD, KUBERNETES_VERSION
from tests.support.care import cli, client_with
from tests.support.host import (
    assert_a_watch_needs_no_list_first,
    assert_is_a_cluster_of_its_own,
    run,
)
from tests.support.leftovers import SHARED
from tests.support.objects import virtual_cluster
from tests.support.waiting import eventually


@pytest.fixture
def plain(shared_tenant):
    return shared_tenant


@pytest.fixture(scope="module")
def custom(host):
    tenant = host.create_tenant(
        "custom",
        clusterDomain="corp.example",
        serviceCidr="10.77.0.0/24",
        pkiExpireDays=30,
        extraSANs=["api.example.com", "192.0.2.7"],
    )
    # With no wait: a pod is refused until the controller manager has done its first work.
    tenant("run", "at-once", "--image=localhost/busybox:dev")
    return tenant


def served_certificate(tenant):
    port = int(tenant.status["endpoint"].rpartition(":")[2])
    return x509.load_pem_x509_certificate(ssl.get_server_certificate(("127.0.0.1", port)).encode())


def client_files(tenant, folder):
    user = yaml.load(tenant.kubeconfig.read_bytes(), source="kubeconfig")["users"][0]["user"]
    for name in ("certificate", "key"):
        (folder / name).write_bytes(base64.b64decode(user[f"client-{name}-data"]))
    return folder / "certificate", folder / "key"


def test_what_a_tenant_creates_does_not_show_on_the_host(host, custom):
    assert_is_a_cluster_of_its_own(custom, host)


def test_a_watch_needs_no_list_first(host, plain):
    assert_a_watch_needs_no_list_first(plain)
    assert_a_watch_needs_no_list_first(host)


def test_upstreams_names_are_kept(host, plain):
    assert plain.root == f"{SHARED}-{hashlib.sha256(plain.uid.encode()).hexdigest()[:6]}-plain"
    assert (plain.status["phase"], plain.status["reason"], plain.status["message"]) == (
        "Running",
        "TenantControlPlaneRunning",
        "tenant control plane is running",
    )
    assert host.get("namespace", plain.root)["metadata"]["annotations"].items() >= {
        ("tenancy.x-k8s.io/vcname", "plain"),
        ("tenancy.x-k8s.io/vcnamespace", SHARED),
        ("tenancy.x-k8s.io/vcuid", plain.uid),
        ("tenancy.x-k8s.io/vcrootns", "true"),
    }
    secrets = {
        s["metadata"]["name"]: set(s["data"]) for s in host.list("secrets", "-n", plain.root)
    }
    for name in ("root-ca", "apiserver-ca", "etcd-ca", "front-proxy-ca", "serviceaccount-rsa"):
        assert secrets[name] == {"tls.crt", "tls.key"}
    for name in ("admin-kubeconfig", "controller-manager-kubeconfig"):
        assert secrets[name] == {name}


def test_kubectl_shows_its_state_and_events(host, plain):
    row = host("get", "vc", "plain", "-n", SHARED, "--no-headers").split()
    assert row[:5] == ["plain", "True", "Running", "default", KUBERNETES_VERSION]
    assert eventually(
        lambda: "TenantControlPlaneRunning" in host("events", "--for=vc/plain", "-n", SHARED)
    )


def test_the_spec_takes_effect(custom):
    assert custom.get("service", "kubernetes")["spec"]["clusterIP"] == "10.77.0.1"
    discovery = json.loads(custom("get", "--raw", "/.well-known/openid-configuration"))
    assert discovery["issuer"] == "https://kubernetes.default.svc.corp.example"
    certificate = served_certificate(custom)
    assert (certificate.not_valid_after_utc - certificate.not_valid_before_utc).days == 30
    for name in (
        "api.example.com",
        "192.0.2.7",
        "10.77.0.1",
        "kubernetes.default.svc.corp.example",
    ):
        custom("--tls-server-name", name, "get", "--raw", "/readyz")
    assert "x509" in custom.refusal("--tls-server-name=other.example", "get", "--raw", "/readyz")


@pytest.mark.long
def test_a_name_added_later_is_served_to_the_same_kubeconfig(host, custom):
    host.patch(
        "vc", "custom", {"spec": {"extraSANs": ["api.example.com", "192.0.2.7", "new.test"]}}
    )
    host.wait_ready("vc", "custom")
    custom("--tls-server-name=new.test", "get", "--raw", "/readyz")


def test_credentials_open_no_other_tenant_and_not_the_host(host, plain, custom):
    token = plain("create", "token", "default").strip()
    assert "system:serviceaccount" in whoami(plain, plain, {"token": token})
    admin = yaml.load(plain.kubeconfig.read_bytes(), source="kubeconfig")["users"][0]["user"]
    for other in (custom, host):
        assert whoami(plain, other, admin) is None
        assert whoami(plain, other, {"token": token}) is None


def whoami(tenant, cluster, user):
    document = yaml.load(cluster.kubeconfig.read_bytes(), source="kubeconfig")
    document["users"][0]["user"] = user
    mixed = tenant.kubeconfig.with_name("mixed")
    mixed.write_text(yaml.dump(document))
    result = tenant.attempt(f"--kubeconfig={mixed}", "auth", "whoami")
    return result.stdout if result.returncode == 0 else None


def test_only_the_api_server_opens_etcd_and_secrets_there_are_encrypted(plain, tmp_path):
    plain("create", "secret", "generic", "pin", "--from-literal=pin=swordfish")
    port = json.loads((plain.folder / "ports.json").read_text())["ports"]["etcd"]
    pki = plain.folder / "pki"

    def read_as(certificate, key, within="60s"):
        trust = f"--cacert={pki}/trust-bundle/etcd.crt"
        limits = (f"--dial-timeout={within}", f"--command-timeout={within}")
        flags = (f"--endpoints=https://127.0.0.1:{port}", trust, *limits)
        secret = "/registry/secrets/default/pin"
        identity = (f"--cert={certificate}", f"--key={key}")
        return run(ETCD.bin / "etcdctl", *flags, *identity, "get", secret, errors="replace")

    # A refused etcdctl keeps trying until its time is up.
    assert read_as(*client_files(plain, tmp_path), within="3s").returncode != 0
    stored = read_as(pki / "apiserver-etcd-client/tls.crt", pki / "apiserver-etcd-client/tls.key")
    assert "k8s:enc:secretbox" in stored.stdout
    assert "swordfish" not in stored.stdout


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"clusterDomain": "other.example"}, "spec.clusterDomain"),
        ({"serviceCidr": "10.78.0.0/24"}, "spec.serviceCidr"),
        ({"serviceCidr": None}, "spec.serviceCidr"),
    ],
)
def test_what_cannot_change_is_refused(host, custom, change, cause):
    patch = json.dumps({"spec": change})
    refusal = host.refusal("patch", "vc", "custom", "--type=merge", "-p", patch)
    assert cause in refusal
    assert "cannot be changed" in refusal


@pytest.mark.parametrize(
    "spec",
    [
        {"clusterDomain": "a --token-auth-file=/etc/passwd"},
        {"serviceCidr": "10.0.0.1/24"},
        {"serviceCidr": "10.0.0.0/8"},
        {"serviceCidr": "127.0.0.0/16"},
        {"serviceCidr": "nonsense"},
        {"pkiExpireDays": 0},
        {"extraSANs": ["https://api.example.com"]},
        {"extraSANs": ["bücher.example"]},
        {"clusterVersionName": "../lock"},
    ],
    ids=str,
)
def test_a_bad_spec_is_refused(host, spec):
    manifest = json.dumps(virtual_cluster("bad", **spec))
    assert f"spec.{next(iter(spec))}" in host.refusal("create", "-f", "-", stdin=manifest)


def test_upstreams_samples_are_accepted(host, upstream_data):
    samples = [*upstream_data.glob("virtualcluster/virtualcluster_*.yaml")]
    samples += upstream_data.glob("virtualcluster/clusterversion_*.yaml")
    assert len(samples) == 5
    for sample in samples:
        host("create", "--dry-run=server", "-f", sample)


def test_a_user_gets_a_short_lived_identity_with_no_rights(host, custom):
    text = cli(host, "kubeconfig", "custom", "--user", "zoë", "--group", "dev", "--ttl", "8h")
    user = client_with(custom, "user", text)
    assert "zoë" in user("auth", "whoami")
    assert "forbidden" in user.refusal("get", "secrets")
    custom("create", "rolebinding", "dev", "--clusterrole=view", "--group=dev")
    eventually(lambda: user("get", "configmaps"))
    assert 7.8 < (client_of(text.encode()).expires - now()).total_seconds() / 3600 <= 8
    refused = host.cli("cluster", "kubeconfig", "custom", "--user=a", "--group=system:masters")
    assert (refused.returncode, refused.stdout) == (1, "")
