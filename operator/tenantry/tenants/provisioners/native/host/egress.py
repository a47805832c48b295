"""NetworkPolicy rules that let a pod reach an address, whatever stands behind that.

A CNI judges a packet after a Service's address has been replaced by a pod's, and some never match a
pod by its address. So the rules name both the address and the pods.
"""

import asyncio
import socket
from collections.abc import Sequence
from ipaddress import ip_address, ip_network
from pathlib import Path

from yarl import URL

from tenantry.controlplane.networks import INSIDE
from tenantry.kube.kinds import ENDPOINT_SLICES, SERVICES
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.rest.client import Client, Selection

RESOLV_CONF = Path("/etc/resolv.conf")
_LOOKUP_SECONDS = 5
_INSIDE = {
    everything: [str(network) for network in INSIDE if network.version == family]
    for everything, family in (("0.0.0.0/0", 4), ("::/0", 6))
}


def cluster_resolvers(resolv_conf: str) -> list[str]:
    """Those that the kubelet gives to every pod. None if this file is not a pod's."""
    lines = [words for line in resolv_conf.splitlines() if (words := line.split())]
    searched = [domain for words in lines if words[0] == "search" for domain in words[1:]]
    servers = [word for words in lines if words[0] == "nameserver" for word in words[1:2]]
    is_pods = any(domain.startswith("svc.") for domain in searched)
    return [server.partition("%")[0] for server in servers] if is_pods else []


async def rules_to_resolvers(client: Client) -> list[Object]:
    addresses = cluster_resolvers(RESOLV_CONF.read_text()) if RESOLV_CONF.exists() else []
    return await rules_to(client, addresses, 53, ("UDP", "TCP"))


async def rules_to_server(client: Client, url: str) -> list[Object]:
    """Raises OSError if its name does not resolve."""
    server = URL(url)
    port, loop = server.port or 443, asyncio.get_running_loop()
    async with asyncio.timeout(_LOOKUP_SECONDS):
        found = await loop.getaddrinfo(server.raw_host, port, type=socket.SOCK_STREAM)
    addresses = [str(entry[4][0]) for entry in found]
    return rules_if_public(server, addresses) + await rules_to(client, addresses, port)


def rules_if_public(server: URL, addresses: Sequence[str]) -> list[Object]:
    """A public name has other addresses from one minute to the next, and a policy names none."""
    if server.raw_host in addresses or not any(ip_address(a).is_global for a in addresses):
        return []
    peers = [{"ipBlock": {"cidr": cidr, "except": inside}} for cidr, inside in _INSIDE.items()]
    return [{"to": peers, "ports": [{"protocol": "TCP", "port": server.port}]}]


async def rules_to(
    client: Client, addresses: Sequence[str], port: int, protocols: Sequence[str] = ("TCP",)
) -> list[Object]:
    if not addresses:
        return []
    rules = [
        {"to": _blocks(addresses), "ports": [{"protocol": p, "port": port} for p in protocols]}
    ]

    def if_at_address(service: Object) -> Object | None:
        balancers = dig(service, "status", "loadBalancer", "ingress", default=[])
        its = {*service["spec"].get("clusterIPs", []), *(entry.get("ip") for entry in balancers)}
        return None if its.isdisjoint(addresses) else service

    for service in await client.list(Selection(SERVICES), trim=if_at_address):
        labels = f"kubernetes.io/service-name={Key.of(service).name}"
        slices = await client.list(Selection(ENDPOINT_SLICES, Key.of(service).namespace, labels))
        rules += rules_behind(service, slices, port, protocols)
    return rules


def rules_behind(
    service: Object, slices: list[Object], port: int, protocols: Sequence[str]
) -> list[Object]:
    """With ports by number, which for a named `targetPort` only the EndpointSlices have."""
    targets = set()
    for its in service["spec"].get("ports", []):
        if its["port"] == port and its["protocol"] in protocols:
            found = (p for one in slices for p in one.get("ports") or [])
            numbers = [p.get("port") for p in found if p.get("name", "") == its.get("name", "")]
            numbers = numbers or [its["targetPort"]]
            targets |= {(its["protocol"], n) for n in numbers if isinstance(n, int)}
    if selector := service["spec"].get("selector"):
        namespace = {"matchLabels": {"kubernetes.io/metadata.name": Key.of(service).namespace}}
        peers = [{"namespaceSelector": namespace, "podSelector": {"matchLabels": selector}}]
    else:
        by_address = (one for one in slices if one["addressType"] != "FQDN")
        endpoints = (endpoint for one in by_address for endpoint in one.get("endpoints") or [])
        peers = _blocks([endpoint["addresses"][0] for endpoint in endpoints])
    ports = [{"protocol": protocol, "port": number} for protocol, number in sorted(targets)]
    # A rule that lacks either would allow all.
    return [{"to": peers, "ports": ports}] if peers and ports else []


def _blocks(addresses: Sequence[str]) -> list[Object]:
    return [{"ipBlock": {"cidr": str(ip_network(address))}} for address in sorted(set(addresses))]
