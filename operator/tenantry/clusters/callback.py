"""How pods reach this very operator process, and the certificate that it shows them."""

import socket
import ssl
import tempfile
from datetime import timedelta

from tenantry.kube.durations import now
from tenantry.pki import certificates

_LIFETIME = timedelta(days=3650)
# The name that a tenant's API server expects of an aggregated API.
_AS_A_SERVICE = "*.kube-system.svc"


def own_address_towards(address: str) -> str:
    """Connecting a datagram socket chooses a route, and sends nothing."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 443))
        return str(probe.getsockname()[0])


def server_context(identity: certificates.KeyPair) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(identity.certificate_pem + identity.key_pem)
        tls.load_cert_chain(file.name)
    return tls


class OwnIdentity:
    """It is never stored. Without an `authority`, whoever is to call is given a new CA."""

    def __init__(self, address: str, authority: certificates.KeyPair | None = None) -> None:
        self.address = address
        if authority is None:
            authority = certificates.new_authority("tenantry", lifetime=_LIFETIME, now=now())
        spec = certificates.LeafSpec(
            common_name="operator",
            usages=(certificates.SERVER,),
            lifetime=_LIFETIME,
            hosts=(address, _AS_A_SERVICE),
        )
        self.authority = authority.certificate_pem
        self._leaf = certificates.issue(spec, authority, now=now())

    def server_context(self) -> ssl.SSLContext:
        return server_context(self._leaf)
