"""Asks for the kubelet's certificates as the kubelet itself would, and by the same approvals."""

import base64
import time

from cryptography import x509
from cryptography.x509.oid import NameOID

from tenantry.kube.objects import dig
from tenantry.pki.certificates import KeyPair, is_signed_by, signing_request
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
    [user], groups = (
        tuple(str(part.value) for part in subject.get_attributes_for_oid(field))
        for field in (NameOID.COMMON_NAME, NameOID.ORGANIZATION_NAME)
    )
    request, key = signing_request(user, groups, _hosts_of(node) if purpose == "server" else ())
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
    pair = KeyPair(certificate, key)
    if not (pair.is_whole and is_signed_by(pair.certificate, signer)):
        raise _failed(name, "was signed by another CA than the one that the node is to use")
    return certificate.rstrip() + b"\n" + key


def _hosts_of(node: Object) -> tuple[str, ...]:
    addresses = dig(node, "status", "addresses", default=[])
    return tuple(str(canonical(a["address"])) for a in addresses if a.get("address"))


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
