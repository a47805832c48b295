"""A tenant's NetworkPolicy for the host: what it allows, as far as the isolation allows it too."""

import ipaddress
from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.controlplane.networks import INSIDE
from tenantry.kube.objects import Object, dig
from tenantry.kube.selectors import both, selects
from tenantry.syncer.tenant.config import SyncConfig, disguised, rename_keys

_PEERS = {"Ingress": "from", "Egress": "to"}
# A rule with no peers, or no ports, is for all of them.
_ANY: Object = {}
_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_DNS_LABELS = {"k8s-app": "kube-dns"}
_DNS_PORTS, _DNS_ON_HOST = {"UDP": "dns", "TCP": "dns-tcp"}, 1053
_API_PORTS, _API_ON_HOST = (443, 6443), 6443

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


@dataclass(frozen=True)
class Surroundings:
    config: SyncConfig
    allowance: Object
    """From `isolation.allowance`."""
    kube_system: Mapping[str, str]
    """The labels of that namespace, where policies expect the DNS server."""
    api_pods: tuple[str, ...]
    """The addresses of its API servers, which also tell where the host has its pods."""

    def is_everybody(self, peer: Object) -> bool:
        """A pod's address may be another tenant's next, so a block has all pods or none."""
        if not (block := peer.get("ipBlock")):
            return not peer
        whole, left_out = _network(block["cidr"]), [*map(_network, block.get("except", []))]
        pods = [ipaddress.ip_address(address) for address in self.api_pods]
        ranges = [network for network in INSIDE if any(pod in network for pod in pods)]
        return (not whole.prefixlen and not left_out) or any(
            _holds(whole, network) and not any(network.overlaps(part) for part in left_out)
            for network in ranges
        )

    def others(self, direction: str) -> list[Object]:
        is_isolated = self.config.policy.network_policy.enabled
        return list(self.allowance["others"][direction]) if is_isolated else [_ANY]


def host_spec(policy: Object, around: Surroundings) -> Object:
    given, namespace = policy["spec"], policy["metadata"]["namespace"]
    spec = {
        "podSelector": around.config.own_pods(given.get("podSelector", {})),
        "policyTypes": given["policyTypes"],
    }
    for direction in given["policyTypes"]:
        rules = given.get(direction.lower(), [])
        spec[direction.lower()] = [
            made for rule in rules for made in _host_rules(rule, direction, namespace, around)
        ]
    return spec


def out_of_reach(policy: Object, around: Surroundings, own_pods: Collection[str]) -> Iterator[str]:
    """What its blocks name in vain. `own_pods` are addresses."""
    for direction in policy["spec"]["policyTypes"]:
        for rule in policy["spec"].get(direction.lower(), []):
            for peer in rule.get(_PEERS[direction], []):
                if "ipBlock" not in peer or around.is_everybody(peer):
                    continue
                block = f"{direction.lower()} for the ipBlock {peer['ipBlock']['cidr']}"
                if not any(_host_rules({_PEERS[direction]: [peer]}, direction, "", around)):
                    yield block
                elif _has_address(peer, *own_pods) or _has_pods_in_part(peer, around):
                    yield f"the pods in {block}, which only a selector can match"


def _has_pods_in_part(peer: Object, around: Surroundings) -> bool:
    """A block for just the API servers is meant for them."""
    return (
        _has_address(peer, *around.api_pods) and _network(peer["ipBlock"]["cidr"]).num_addresses > 1
    )


def _host_rules(
    rule: Object, direction: str, namespace: str, around: Surroundings
) -> Iterator[Object]:
    field = _PEERS[direction]
    peers, ports = rule.get(field) or [_ANY], rule.get("ports") or [_ANY]

    def made(peers: list[Object], ports: list[Object]) -> list[Object]:
        parts = ((field, peers), ("ports", ports))
        return [{name: part for name, part in parts if _ANY not in part}] if peers and ports else []

    yield from made([own for peer in peers for own in _own_pods(peer, around)], ports)
    if any(_has_address(peer, around.config.api_address, *around.api_pods) for peer in peers):
        if direction == "Ingress":
            yield from made([around.allowance["api"]], ports)
        elif any(_has_port(port, "TCP", n, "https") for port in ports for n in _API_PORTS):
            yield from made([around.allowance["api"]], [{"protocol": "TCP", "port": _API_ON_HOST}])
    if direction == "Egress" and any(_is_dns(peer, namespace, around) for peer in peers):
        asked = [
            p for p, name in _DNS_PORTS.items() if any(_has_port(o, p, 53, name) for o in ports)
        ]
        yield from made(
            [around.allowance["dns"]], [{"protocol": p, "port": _DNS_ON_HOST} for p in asked]
        )
    for allowed in around.others(direction):
        their_peers, their_ports = allowed.get(field) or [_ANY], allowed.get("ports") or [_ANY]
        yield from made(
            [
                peer
                for ours in peers
                for theirs in their_peers
                for peer in _common(ours, theirs, around)
            ],
            [port for ours in ports for theirs in their_ports for port in _overlap(ours, theirs)],
        )


def _own_pods(peer: Object, around: Surroundings) -> Iterator[Object]:
    if "ipBlock" in peer and not around.is_everybody(peer):
        return
    config = around.config
    pods = deepcopy(peer.get("podSelector", {}))
    rename_keys(pods, config.label)
    if "podSelector" in peer and "namespaceSelector" not in peer:
        yield {"podSelector": pods}
        return
    namespaces = deepcopy(peer.get("namespaceSelector", {}))
    rename_keys(namespaces, disguised)
    namespaces.setdefault("matchLabels", {})[SYNCED_LABEL] = config.root
    yield {"namespaceSelector": namespaces, "podSelector": pods}


def _has_address(peer: Object, *addresses: str) -> bool:
    if not (block := peer.get("ipBlock")):
        return not peer
    return any(
        address in _network(block["cidr"])
        and not any(address in _network(left_out) for left_out in block.get("except", []))
        for address in map(ipaddress.ip_address, addresses)
    )


def _is_dns(peer: Object, namespace: str, around: Surroundings) -> bool:
    if not peer or "ipBlock" in peer:
        return _has_address(peer, around.config.dns_address)
    if "namespaceSelector" in peer:
        is_there = selects(peer["namespaceSelector"], around.kube_system)
    else:
        is_there = namespace == "kube-system"
    return is_there and selects(peer.get("podSelector", {}), _DNS_LABELS)


def _common(ours: Object, theirs: Object, around: Surroundings) -> Iterator[Object]:
    """Of the tenant's peer and the administrator's. The tenant's own pods are dealt with apart."""
    if "ipBlock" in ours and ("ipBlock" in theirs or not theirs):
        block = _common_block(ours["ipBlock"], (theirs or ours)["ipBlock"])
        yield from [{"ipBlock": block}] if block else []
    elif around.is_everybody(ours):
        yield theirs
    elif "namespaceSelector" in ours and "namespaceSelector" in theirs:
        # Such as an ingress controller, which the tenant names as it is on the host.
        parts = ("namespaceSelector", "podSelector")
        yield {part: both(ours.get(part, {}), theirs.get(part, {})) for part in parts}
    elif not theirs and dig(ours, "namespaceSelector", "matchLabels", _NAMESPACE_NAME):
        # Only by name, or "any namespace" would be any on the host, other tenants' included.
        yield ours


def _common_block(one: Object, other: Object) -> Object | None:
    wide, narrow = sorted((_network(b["cidr"]) for b in (one, other)), key=lambda n: n.prefixlen)
    left_out = {_network(text) for block in (one, other) for text in block.get("except") or []}
    if not _holds(wide, narrow) or any(_holds(network, narrow) for network in left_out):
        return None
    inside = sorted(str(network) for network in left_out if _holds(narrow, network))
    return {"cidr": str(narrow)} | ({"except": inside} if inside else {})


def _holds(outer: Network, inner: Network) -> bool:
    return inner.network_address in outer and inner.prefixlen >= outer.prefixlen


def _network(text: str) -> Network:
    return ipaddress.ip_network(text, strict=False)


def _has_port(port: Object, protocol: str, number: int, name: str) -> bool:
    named, numbered = ({"protocol": protocol, "port": one} for one in (name, number))
    return any(_overlap(port, named)) or any(_overlap(port, numbered))


def _overlap(one: Object, other: Object) -> Iterator[Object]:
    if not one or not other:
        yield one or other
    elif (protocol := _protocol(one)) != _protocol(other):
        return
    elif "port" not in one or "port" not in other or one == other:
        yield one if "port" in one else other
    elif isinstance(one["port"], int) and isinstance(other["port"], int):
        first = max(one["port"], other["port"])
        last = min(port.get("endPort") or port["port"] for port in (one, other))
        if first <= last:
            yield {"protocol": protocol, "port": first} | (
                {"endPort": last} if last > first else {}
            )
    elif one["port"] == other["port"]:
        yield one


def _protocol(port: Object) -> str:
    return str(dig(port, "protocol", default="TCP"))
