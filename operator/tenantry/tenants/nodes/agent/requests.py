"""Asks for the kubelet's certificates as the kubelet itself would, and by the same approvals."""

import base64
import time

from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from tenantry.kube.objects import dig
from tenantry.pki.certificates import is_signed_by
from tenantry.pki.keys import new_key, private_pem
from tenantry.tenants.nodes.agent.files import Purpose
from tenantry.tenants.nodes.tunnel.api import Api, ApiFailure, Object
from tenantry.tenants.nodes.tunnel.routes import canonical

_REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
_SIGNERS = {
    "client": "kubernetes.io/kube-apiserver-client-kubelet",
    "server": "kubernetes.io/kubelet-serving",
}
_WAIT_SECONDS = 60


def request_pair(
    api: Api, purpose: Purpose, node: Object, *, subject: x509.Name, signer: x509.Certificate
) -> bytes:
    """The certificate and then its key, as the kubelet stores them."""
    key, draft = new_key(), x509.CertificateSigningRequestBuilder().subject_name(subject)
    if purpose == "server":
        draft = draft.add_extension(_names_of(node), critical=False)
    request = draft.sign(key, SHA256()).public_bytes(Encoding.PEM)
    wanted = {
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"generateName": "tenantry-agent-"},
        "spec": {
            "request": base64.b64encode(request).decode(),
            "signerName": _SIGNERS[purpose],
            "usages": ["digital signature", f"{purpose} auth"],
        },
    }
    name = api.request("POST", _REQUESTS, wanted)["metadata"]["name"]
    certificate = _wait_for(api, name)
    leaf = x509.load_pem_x509_certificate(certificate)
    if not is_signed_by(leaf, signer) or leaf.public_key() != key.public_key():
        raise _failed(name, "was signed by another CA than the one that the node is to use")
    return certificate.rstrip() + b"\n" + private_pem(key)


def _names_of(node: Object) -> x509.SubjectAlternativeName:
    addresses = dig(node, "status", "addresses", default=[])
    hosts = dict.fromkeys(canonical(a["address"]) for a in addresses if a.get("address"))
    names = [x509.DNSName(h) if isinstance(h, str) else x509.IPAddress(h) for h in hosts]
    return x509.SubjectAlternativeName(names)


def _wait_for(api: Api, name: str) -> bytes:
    deadline, pause = time.monotonic() + _WAIT_SECONDS, 0.05
    while time.monotonic() < deadline:
        time.sleep(pause := min(pause * 1.5, 2))
        status = api.request("GET", f"{_REQUESTS}/{name}").get("status", {})
        if "certificate" in status:
            return base64.b64decode(status["certificate"])
        for condition in status.get("conditions", ()):
            if condition["type"] in ("Denied", "Failed"):
                raise _failed(name, f"is {condition['type']}: {condition.get('message')}")
    raise _failed(name, f"was not approved and signed within {_WAIT_SECONDS} s")


def _failed(name: str, how: str) -> ApiFailure:
    return ApiFailure(f"the CertificateSigningRequest {name} {how}")
