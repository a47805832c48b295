"""Isolations as a script for nft, which replaces the former rules in one step."""

from collections.abc import Iterable, Sequence
from ipaddress import IPv4Network

from tenantry.dev.agent.policies import EGRESS, INGRESS, Allowance, Block, Isolation

_TABLE = "table inet network-policies"
# For each direction, where a packet has the isolated pod's address, and where its peer's.
_FIELDS = {INGRESS: ("ip daddr", "ip saddr"), EGRESS: ("ip saddr", "ip daddr")}


def script(isolations: Sequence[Isolation], known: Iterable[str], pod_cidr: IPv4Network) -> str:
    """Any pod's address that is not `known` is closed.

    Both hooks come after kube-proxy has chosen a Service's endpoint, and before it masquerades.
    What the node itself sends passes neither.
    """
    sets: dict[frozenset[str], str] = {}

    def among(addresses: frozenset[str]) -> str:
        return "@" + sets.setdefault(addresses, f"pods{len(sets)}")

    def rule(allowance: Allowance, peer: str) -> str:
        tests = []
        if isinstance(allowance.peers, Block):
            tests.append(f"{peer} {allowance.peers.network}")
            tests += [f"{peer} != {network}" for network in allowance.peers.excepted]
        elif allowance.peers is not None:
            tests.append(f"{peer} {among(allowance.peers)}")
        if allowance.destinations is not None:
            tests.append(f"ip daddr {among(allowance.destinations)}")
        if allowance.protocol:
            first, last = allowance.ports
            span = f"{first}-{last}" if first < last else first
            tests.append(f"{allowance.protocol.lower()} dport {span}")
        return " ".join([*tests, "return"])

    chains: dict[str, list[str]] = {}
    checks: dict[str, list[str]] = {}
    addresses = sorted(known)
    for direction, (own, peer) in _FIELDS.items():
        strangers = f"{own} {pod_cidr} {own} != {among(frozenset(addresses))} drop"
        checks[direction] = [strangers]
        for isolation in (i for i in isolations if i.direction == direction):
            name = f"{direction.lower()}{len(chains)}"
            chains[name] = [*(rule(allowance, peer) for allowance in isolation.allowances), "drop"]
            checks[direction].append(f"{own} {among(isolation.addresses)} jump {name}")
    first = [
        "iifname lo accept",
        "ct state established,related accept",
        # Pods have link-local addresses, of which no policy knows.
        "meta nfproto ipv6 drop",
    ]
    chains["input"] = ["type filter hook input priority filter", *first, *checks[EGRESS]]
    chains["forward"] = [
        "type filter hook forward priority filter",
        *first,
        # A pod may always reach itself, also through a Service.
        "ip saddr . ip daddr @itself accept",
        *checks[EGRESS],
        *checks[INGRESS],
    ]
    # Declaring it first lets the deletion succeed the first time too.
    lines = [_TABLE, f"delete {_TABLE}", f"{_TABLE} {{"]
    lines += [_set(name, "ipv4_addr", sorted(members)) for members, name in sets.items()]
    lines.append(_set("itself", "ipv4_addr . ipv4_addr", [f"{a} . {a}" for a in addresses]))
    for name, rules in chains.items():
        lines += [f"chain {name} {{", *rules, "}"]
    return "\n".join([*lines, "}", ""])


def _set(name: str, kind: str, members: Sequence[str]) -> str:
    elements = f"elements = {{ {', '.join(members)} }};" if members else ""
    return f"set {name} {{ type {kind}; {elements} }}"
