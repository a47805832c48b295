"""What a machine finds in a tenant with its own nodes, and what it is refused."""

import base64
import shlex

import pytest
import yaml
from cryptography import x509

from tenantry.kube.durations import now, timestamp
from tenantry.kube.objects import dig
from tenantry.pki.certificates import hosts_of, is_signed_by
from tenantry.tenants.nodes.serving import SIGNER
from tests.support.care import condition
from tests.support.host import succeed
from tests.support.kubelets import CLIENT_SIGNER, Kubelet, api_with, new_token, signing_request
from tests.support.objects import cluster_version
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def tenant(host):
    host.apply(cluster_version("own-nodes", nodes={}))
    return host.create_tenant("joinable", clusterVersionName="own-nodes", joinSecret={})


@pytest.fixture(scope="module")
def token(tenant):
    return new_token(tenant)


def is_refused(api):
    try:
        api.request("GET", "/api/v1/namespaces/kube-system/configmaps/kubeadm-config")
    except AssertionError as refusal:
        return '"code":401' in str(refusal)
    return False


def test_it_is_ready_with_no_node_and_kubeadm_finds_it_by_the_printed_line(tenant, tmp_path):
    assert tenant.status["nodes"] == {"total": 0, "ready": 0}
    assert [c["type"] for c in tenant.status["conditions"]] == ["Ready"]
    printed = tenant.host.cli("cluster", "join-command", tenant.name)
    assert "answers only on the operator's own machine" in printed.stderr
    kubeadm, join, server, *flags = shlex.split(printed.stdout)
    assert (kubeadm, join, f"https://{server}") == ("kubeadm", "join", tenant.status["endpoint"])

    ca = tmp_path / "ca.crt"
    ca.write_bytes(tenant.host.secret("root-ca", tenant.root)["tls.crt"])
    pin = "openssl x509 -pubkey -noout <$0 | openssl pkey -pubin -outform der | sha256sum"
    assert flags[3] == f"sha256:{succeed('sh', '-c', pin, ca).split()[0]}"
    anybody = api_with(tenant, "anybody", {})
    info = anybody.request("GET", "/api/v1/namespaces/kube-public/configmaps/cluster-info")["data"]
    [cluster] = yaml.safe_load(info["kubeconfig"])["clusters"]
    assert base64.b64decode(cluster["cluster"]["certificate-authority-data"]) == ca.read_bytes()
    assert f"jws-kubeconfig-{flags[1][:6]}" in info

    joining = api_with(tenant, "joining", {"token": flags[1]})
    config = yaml.safe_load(joining.get("cm", "kubelet-config", "kube-system")["data"]["kubelet"])
    dns = tenant.get("service", "kube-dns", "kube-system")["spec"]["clusterIP"]
    assert config["clusterDNS"] == [dns] == ["10.112.0.10"]
    assert "resolvConf" not in config
    with pytest.raises(AssertionError, match="403"):
        joining.list("secrets", "kube-system")


def test_a_node_gets_a_pod_range_a_pod_and_a_certificate_for_its_own_addresses(tenant, token):
    kubelet = Kubelet(tenant, "good", token).register(
        "192.0.2.1", "good", **{"kubernetes.io/os": "linux"}
    )
    certificate = x509.load_pem_x509_certificate(kubelet.ask_to_serve("good", "192.0.2.1"))
    ca = x509.load_pem_x509_certificate(tenant.host.secret("root-ca", tenant.root)["tls.crt"])
    assert is_signed_by(certificate, ca)
    assert sorted(hosts_of(certificate)) == ["192.0.2.1", "good"]
    assert eventually(lambda: dig(tenant.get("node", "good"), "spec", "podCIDR")).startswith(
        "10.113."
    )
    on_it = ("-n", "kube-system", "-l", "k8s-app=kube-proxy", "--field-selector=spec.nodeName=good")
    eventually(lambda: tenant.list("pods", *on_it))
    condition(tenant.host, tenant.name, "NodesNotReady", "good")


def test_a_node_gets_no_certificate_that_would_let_it_pass_for_another(tenant, token):
    Kubelet(tenant, "victim", token).register("192.0.2.10", "victim")
    thief = Kubelet(tenant, "thief", token).register("192.0.2.11")
    for signer in (SIGNER, CLIENT_SIGNER):
        with pytest.raises(
            AssertionError, match="only create a node CSR with CN=system:node:thief"
        ):
            thief.api.create(signing_request("victim", signer=signer)[0])
    assert "not among the Node's addresses" in thief.ask_to_serve("192.0.2.12")
    for host, says in {
        "192.0.2.10": "also that of Node victim",
        "victim": "also that of Node victim",
        "127.0.0.1": "the API server's",
        "kubernetes.default.svc": "the API server's",
        "10.112.0.1": "the API server's",
        "10.112.3.4": "in the service range",
        "hook.shop.svc": "kept for the cluster",
    }.items():
        thief.claim("192.0.2.11", host)
        assert says in thief.ask_to_serve("192.0.2.11", host)
    condition(tenant.host, tenant.name, "KubeletCertificateRefused", "hook.shop.svc")

    with pytest.raises(AssertionError, match="403"):
        thief.api.patch("node", "victim", {"metadata": {"labels": {"mine": "yes"}}})

    thief.claim("192.0.2.11")
    assert isinstance(thief.ask_to_serve("192.0.2.11"), bytes)
    eventually(lambda: "KubeletCertificateRefused" not in str(tenant.host.get("vc", tenant.name)))


def test_a_token_ends_and_opens_no_other_cluster(tenant, token, shared_tenant):
    brief = api_with(tenant, "brief", {"token": new_token(tenant, "--ttl=2s")})
    eventually(lambda: is_refused(brief))
    assert is_refused(api_with(shared_tenant, "borrowed", {"token": token}))
    kubelet = Kubelet(tenant, "wanderer", token)
    assert is_refused(kubelet.api_for(shared_tenant))
    assert is_refused(kubelet.api_for(tenant.host))


def test_a_tenant_without_own_nodes_has_no_join_command(host, shared_tenant):
    result = host.cli("cluster", "join-command", shared_tenant.name, "-n", "shared")
    assert (result.returncode, result.stdout) == (1, "")
    assert "has no spec.nodes" in result.stderr


def test_an_edited_add_on_is_put_back(tenant):
    before = tenant.get("configmap", "kubelet-config", "kube-system")["data"]
    tenant.patch("configmap", "kubelet-config", {"data": {"kubelet": "{}"}}, "-n", "kube-system")
    tenant.api.delete("clusterrolebinding", "kubeadm:apiserver-kubelet-client")
    eventually(lambda: tenant.get("configmap", "kubelet-config", "kube-system")["data"] == before)
    eventually(lambda: tenant.get("clusterrolebinding", "kubeadm:apiserver-kubelet-client"))


def test_add_ons_that_do_not_run_on_a_ready_node_are_reported(tenant, token):
    kubelet = Kubelet(tenant, "idle", token).register("192.0.2.20")

    def is_reported():
        beat = {"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp(now())}
        kubelet.report(conditions=[beat])
        tenant.host.clock.advance(seconds=10)
        return "Deployment kube-system/coredns has 0" in str(tenant.host.get("vc", tenant.name))

    eventually(is_reported)
    tenant.api.delete("node", "idle")
    eventually(lambda: "AddOnsDown" not in str(tenant.host.get("vc", tenant.name)))


def test_it_does_not_sleep(tenant):
    assert "cannot sleep" in tenant.host.cli("cluster", "sleep", tenant.name).stderr
    assert "sleep" not in tenant.host.get("vc", tenant.name)["spec"]
    tenant.host.patch("vc", tenant.name, {"spec": {"sleepAfter": "5s", "sleep": True}})
    condition(tenant.host, tenant.name, "SleepRefused", "own nodes")
    assert "sleep" not in tenant.host.wait_ready("vc", tenant.name)["status"]
    tenant.host.patch("vc", tenant.name, {"spec": {"sleepAfter": None, "sleep": None}})


def test_the_join_secret_is_renewed_and_its_tokens_go_with_it(tenant):
    host = tenant.host
    first = host.secret("joinable-join")
    assert first["token"] in first["command"]
    assert first["caCertHashes"] in first["command"]
    host.clock.advance(minutes=61)
    eventually(lambda: host.secret("joinable-join")["token"] != first["token"])
    tokens = [secret["token"].decode() for secret in (first, host.secret("joinable-join"))]
    clients = [api_with(tenant, f"kept-{n}", {"token": text}) for n, text in enumerate(tokens)]
    for client in clients:
        eventually(lambda: client.get("configmap", "kubeadm-config", "kube-system"))  # noqa: B023
    shown = f"{host.get('vc', tenant.name)} {host.list('events')} {host.operator.log}"
    assert not [text for text in tokens if text[7:] in shown]

    host.patch("vc", tenant.name, {"spec": {"joinSecret": None}})
    host.wait_gone("secret", "joinable-join")
    for client in clients:
        eventually(lambda: is_refused(client))  # noqa: B023
