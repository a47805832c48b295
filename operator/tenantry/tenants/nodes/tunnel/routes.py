"""Which node's agent dials a target. The API server names only an address, never a node."""

import ipaddress
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

from tenantry.tenants.nodes.tunnel.link import Refused

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    uid: str = ""
    addresses: tuple[Address | str, ...] = ()
    pod_ranges: tuple[ipaddress.IPv4Network | ipaddress.IPv6Network, ...] = ()
    is_ready: bool = True

    @classmethod
    def of(cls, obj: Mapping[str, Any]) -> Self:
        status, ranges = obj.get("status", {}), []
        for text in obj.get("spec", {}).get("podCIDRs", ()):
            try:
                ranges.append(ipaddress.ip_network(text, strict=False))
            except ValueError:  # Kubernetes also takes leading zeros.
                continue
        conditions = {c.get("type"): c.get("status") for c in status.get("conditions", ())}
        return cls(
            obj["metadata"]["name"],
            obj["metadata"]["uid"],
            tuple(canonical(a.get("address", "")) for a in status.get("addresses", ())),
            tuple(ranges),
            conditions.get("Ready") == "True",
        )

    def claims(self, host: Address | str) -> bool:
        is_pod = not isinstance(host, str) and any(host in r for r in self.pod_ranges)
        return is_pod or host in self.addresses


class NoAgent(Refused):
    def __init__(self, node: str | None) -> None:
        who = f"node {node} has no tunnel" if node else "no node has a tunnel"
        super().__init__(f"{who} to this API server; see the pods of kube-system/tenantry-agent")
        self.node = node


def canonical(host: str) -> Address | str:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower().rstrip(".")
    return getattr(address, "ipv4_mapped", None) or address


def route(host: str, nodes: Collection[Node], connected: Collection[str]) -> list[str]:
    """The connected nodes of which any one may dial it."""
    target = canonical(host)
    owners = [node for node in nodes if node.claims(target)]
    if len(owners) > 1:
        # A kubelet writes its own Node, so nothing there tells which of them is lying.
        first, second = sorted(node.name for node in owners)[:2]
        raise Refused(f"the nodes {first} and {second} both claim {host}; correct or delete one")
    if owners:
        (owner,) = owners
        if owner.name in connected:
            return [owner.name]
        # A CNI that has its own IPAM puts other nodes' pods into the range of one that is down.
        if owner.is_ready or target in owner.addresses:
            raise NoAgent(owner.name)
    elif _is_local(target):
        raise Refused(f"{host} is local to a machine, and no Node has it as an address")
    present = [node for node in nodes if node.name in connected]
    if not present:
        raise NoAgent(None)
    return [node.name for node in present if node.is_ready] or [node.name for node in present]


def _is_local(target: Address | str) -> bool:
    if isinstance(target, str):
        # A resolver reads 127.1 and 0x7f000001 as addresses too.
        last = target.rpartition(".")[2]
        return last == "localhost" or last.isdecimal() or last.startswith("0x")
    return target.is_loopback or target.is_link_local or target.is_unspecified
