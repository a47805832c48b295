"""Whether a kubelet gets the serving certificate that it asks for.

It is signed by the CA that users and nodes trust for the API server, and a kubelet writes its own
addresses. So being in the Node is not enough: a name must also be nobody else's.
"""

import base64
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.x509.oid import NameOID

from tenantry.kube.objects import DNS_NAME, Object
from tenantry.tenants.nodes.tunnel.routes import canonical

SIGNER = "kubernetes.io/kubelet-serving"
_USER_PREFIX, _GROUP = "system:node:", "system:nodes"
_USAGES = {"digital signature", "key encipherment", "server auth"}

Host = str | IPv4Address | IPv6Address


@dataclass(frozen=True)
class Reserved:
    api_server: frozenset[Host]
    """Its names, some of which may be wildcards, and its addresses."""
    service_range: IPv4Network | IPv6Network
    cluster_domain: str

    def why(self, host: Host) -> str | None:
        wildcard = f"*.{host.partition('.')[2]}" if isinstance(host, str) else None
        if host in self.api_server or wildcard in self.api_server:
            return "is the API server's"
        if isinstance(host, str):
            zones = (".svc", f".{self.cluster_domain}", ".localhost")
            return "is kept for the cluster" if f".{host}".endswith(zones) else None
        if host in self.service_range:
            return "is in the service range"
        is_local = host.is_loopback or host.is_unspecified or host.is_multicast
        return "is no machine's own" if is_local else None


def node_name(request: Object) -> str | None:
    """Of the node that has made the request, as the API server has recorded."""
    user, groups = request["spec"].get("username", ""), request["spec"].get("groups") or []
    is_node = user.startswith(_USER_PREFIX) and _GROUP in groups
    return user.removeprefix(_USER_PREFIX) if is_node else None


def objection(
    request: Object, node: Object | None, others: Iterable[Object], reserved: Reserved
) -> str | None:
    """None if it may be approved. The Nodes are summaries."""
    if node is None or node["name"] != node_name(request):
        return "it is not from a node that has joined"
    usages = set(request["spec"].get("usages") or [])
    if "server auth" not in usages or usages - _USAGES:
        return "it is not for serving alone"
    try:
        subject, hosts = _read(base64.b64decode(request["spec"]["request"]))
    except (ValueError, UnsupportedAlgorithm, x509.DuplicateExtension, x509.InvalidVersion):
        return "it must be a signed request for DNS names and IP addresses"
    if subject != {
        (NameOID.COMMON_NAME, _USER_PREFIX + node["name"]),
        (NameOID.ORGANIZATION_NAME, _GROUP),
    }:
        return "its subject is not the node that asks"
    own = {canonical(entry["address"]) for entry in node["addresses"]}
    taken = {h: n["name"] for n in others if n["name"] != node["name"] for h in _exclusive(n)}
    for host in hosts:
        if host not in own:
            return f"{host} is not among the Node's addresses"
        if cause := reserved.why(host):
            return f"{host} {cause}"
        if host in taken:
            return f"{host} is also that of Node {taken[host]}"
    return None


def _read(pem: bytes) -> tuple[set[tuple[object, object]], list[Host]]:
    request = x509.load_pem_x509_csr(pem)
    try:
        names = request.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (x509.ExtensionNotFound, x509.UnsupportedGeneralNameType):
        raise ValueError from None
    dns, ips = names.get_values_for_type(x509.DNSName), names.get_values_for_type(x509.IPAddress)
    are_plain = all(DNS_NAME.fullmatch(name.lower().removesuffix(".")) for name in dns)
    if not (request.is_signature_valid and are_plain and 0 < len(names) == len(dns) + len(ips)):
        raise ValueError
    hosts = [canonical(str(name)) for name in (*dns, *ips)]
    return {(part.oid, part.value) for part in request.subject}, hosts


def _exclusive(node: Object) -> Iterator[Host]:
    """Machines behind one NAT share an outside address, and an inner one is dialled first."""
    has_inner = any(entry["type"] == "InternalIP" for entry in node["addresses"])
    yield node["name"]
    for entry in node["addresses"]:
        if not (has_inner and entry["type"].startswith("External")):
            yield canonical(entry["address"])
