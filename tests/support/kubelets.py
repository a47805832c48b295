"""The requests that a kubelet makes of a real API server, for tests that need no container."""

import base64
import json
import shlex

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import NameOID

from tenantry.kube.conditions import find_condition
from tenantry.kube.objects import dig, encode_data
from tenantry.pki.certificates import KeyPair
from tenantry.pki.keys import new_key, private_pem
from tenantry.pki.kubeconfig import build_kubeconfig
from tenantry.tenants.nodes.serving import SIGNER
from tenantry.tenants.nodes.tunnel.routes import canonical
from tests.support.api import Api
from tests.support.care import cli
from tests.support.waiting import eventually

CLIENT_SIGNER = "kubernetes.io/kube-apiserver-client-kubelet"


def signing_request(node, hosts=(), signer=SIGNER, groups=("system:nodes",)):
    """And its key. A host is text, or a name of any other type."""
    key = new_key()
    parts = [(NameOID.ORGANIZATION_NAME, group) for group in groups]
    parts.append((NameOID.COMMON_NAME, f"system:node:{node}"))
    draft = x509.CertificateSigningRequestBuilder().subject_name(
        x509.Name([x509.NameAttribute(*part) for part in parts])
    )
    if hosts:
        draft = draft.add_extension(x509.SubjectAlternativeName(map(_name, hosts)), critical=False)
    pem = draft.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    usages = ["digital signature", "server auth" if signer == SIGNER else "client auth"]
    return {
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"generateName": "csr-"},
        "spec": {"signerName": signer, "usages": usages, **encode_data({"request": pem})},
    }, private_pem(key)


def _name(host):
    if not isinstance(host, str):
        return host
    return (
        x509.DNSName(host) if isinstance(canonical(host), str) else x509.IPAddress(canonical(host))
    )


def new_token(tenant, *flags, namespace="default"):
    words = shlex.split(cli(tenant.host, "join-command", tenant.name, "-n", namespace, *flags))
    return words[words.index("--token") + 1]


def api_with(tenant, name, user):
    """`user` is the entry of a kubeconfig."""
    config = json.loads(tenant("config", "view", "--raw", "-o", "json"))
    token, config["users"][0]["user"] = user.get("token"), user
    path = tenant.kubeconfig.with_name(f"{tenant.kubeconfig.name}-{name}")
    path.write_text(json.dumps(config))
    return Api(path, tenant.host.network, token=token)


def verdict(tenant, request):
    """The certificate, or why it was denied."""

    def decided():
        live = tenant.get("csr", request["metadata"]["name"])
        denial = find_condition(live, "Denied")
        issued = base64.b64decode(dig(live, "status", "certificate", default=""))
        return denial["message"] if denial else issued

    return eventually(decided)


class Kubelet:
    def __init__(self, tenant, name, token):
        """It has its client certificate, and no Node yet."""
        self.tenant, self.name = tenant, name
        request, key = signing_request(name, signer=CLIENT_SIGNER)
        asked = api_with(tenant, "bootstrap", {"token": token}).create(request)
        self.identity = KeyPair(verdict(tenant, asked), key)
        self.api = self.api_for(tenant)

    def api_for(self, cluster):
        config = json.loads(cluster("config", "view", "--raw", "-o", "json"))
        server = config["clusters"][0]["cluster"]
        path = cluster.kubeconfig.with_name(f"{cluster.kubeconfig.name}-{self.name}")
        path.write_bytes(
            build_kubeconfig(
                name="tenant",
                user="kubelet",
                server=server["server"],
                trust=base64.b64decode(server["certificate-authority-data"]),
                client=self.identity,
            )
        )
        return Api(path, self.tenant.host.network)

    def register(self, *addresses, version="v1.33.4", **labels):
        metadata = {"name": self.name, "labels": labels}
        self.api.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
        self.report(nodeInfo={"kubeletVersion": version}, allocatable={"pods": "10"})
        self.claim(*addresses)
        return self

    def claim(self, *addresses):
        kinds = {True: "Hostname", False: "InternalIP"}
        self.report(
            addresses=[
                {"type": kinds[isinstance(canonical(a), str)], "address": a} for a in addresses
            ]
        )

    def report(self, **status):
        self.api.patch("node", self.name, {"status": status}, subresource="status")

    def ask_to_serve(self, *hosts):
        return verdict(self.tenant, self.api.create(signing_request(self.name, hosts)[0]))
