"""What NetworkPolicies allow, worked out in addresses and ports."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Network

from tenantry.kube.objects import Object
from tenantry.kube.selectors import selects

INGRESS, EGRESS = "Ingress", "Egress"
_PEERS = {INGRESS: "from", EGRESS: "to"}
_EVERY_PORT = (0, 65535)

Labels = Mapping[str, str]


@dataclass(frozen=True)
class Port:
    name: str
    protocol: str
    number: int


@dataclass(frozen=True)
class Pod:
    namespace: str
    address: str
    labels: Labels = field(default_factory=dict)
    ports: Sequence[Port] = ()


@dataclass(frozen=True)
class Block:
    network: IPv4Network
    excepted: tuple[IPv4Network, ...] = ()


@dataclass(frozen=True)
class Allowance:
    """A connection must fit all of it. None fits anything."""

    peers: frozenset[str] | Block | None = None
    protocol: str | None = None
    ports: tuple[int, int] = _EVERY_PORT
    destinations: frozenset[str] | None = None
    """For a named port: the pods that give that name to this number."""


@dataclass(frozen=True)
class Isolation:
    """The pods that the same policies select, and all that those allow them in one direction."""

    direction: str
    addresses: frozenset[str]
    allowances: tuple[Allowance, ...]


def isolations(
    policies: Iterable[Object],
    pods: Sequence[Pod],
    namespaces: Mapping[str, Labels],
    stand_ins: Sequence[Pod] = (),
) -> list[Isolation]:
    """`stand_ins` are programs on the node that are pods elsewhere.

    A selector finds them, but opens only their own ports, since they share the node's address.
    """
    cluster = _Cluster(pods, namespaces, stand_ins)
    selecting: dict[tuple[str, str], list[int]] = {}
    allowed: dict[tuple[str, int], list[Allowance]] = {}
    for index, policy in enumerate(policies):
        namespace, spec = policy["metadata"]["namespace"], policy["spec"]
        selected = cluster.find({"podSelector": spec.get("podSelector")}, namespace)
        for direction in spec["policyTypes"] if selected else ():
            allowed[direction, index] = [
                allowance
                for rule in spec.get(direction.lower()) or ()
                for allowance in cluster.allowances(rule, direction, namespace)
            ]
            for address in selected:
                selecting.setdefault((direction, address), []).append(index)
    groups: dict[tuple[str, tuple[int, ...]], set[str]] = {}
    for (direction, address), indexes in sorted(selecting.items()):
        groups.setdefault((direction, tuple(indexes)), set()).add(address)
    return [
        Isolation(
            direction,
            frozenset(addresses),
            tuple(dict.fromkeys(a for index in members for a in allowed[direction, index])),
        )
        for (direction, members), addresses in groups.items()
    ]


class _Cluster:
    def __init__(
        self, pods: Sequence[Pod], namespaces: Mapping[str, Labels], stand_ins: Sequence[Pod]
    ) -> None:
        self._namespaces = namespaces
        self._stand_ins = stand_ins
        self._pods: dict[str, list[Pod]] = {}
        self._named: dict[tuple[str, str], dict[int, set[str]]] = {}
        for pod in pods:
            self._pods.setdefault(pod.namespace, []).append(pod)
        for pod in (*pods, *stand_ins):
            for port in pod.ports:
                numbers = self._named.setdefault((port.name, port.protocol), {})
                numbers.setdefault(port.number, set()).add(pod.address)

    def find(self, peer: Object, home: str) -> set[str]:
        return {
            pod.address
            for namespace, pods in self._pods.items()
            if self._covers(peer, home, namespace)
            for pod in pods
            if selects(peer.get("podSelector") or {}, pod.labels)
        }

    def allowances(self, rule: Object, direction: str, home: str) -> Iterator[Allowance]:
        listed = rule.get(_PEERS[direction]) or []
        selectors = [peer for peer in listed if not peer.get("ipBlock")]
        blocks = [peer["ipBlock"] for peer in listed if peer.get("ipBlock")]
        peers: list[frozenset[str] | Block | None] = [] if listed else [None]
        peers += [_block(block) for block in blocks if ":" not in block["cidr"]]
        if found := frozenset(a for peer in selectors for a in self.find(peer, home)):
            peers.append(found)
        openings = list(self._openings(rule.get("ports")))
        for peer in peers:
            for opening in openings:
                yield Allowance(peer, opening.protocol, opening.ports, opening.destinations)
        for stand_in in self._stand_ins if direction == EGRESS else ():
            if any(self._finds(peer, home, stand_in) for peer in selectors):
                for port in stand_in.ports:
                    if any(_opens(opening, stand_in, port) for opening in openings):
                        only = frozenset([stand_in.address])
                        yield Allowance(only, port.protocol, (port.number, port.number))

    def _openings(self, ports: Sequence[Object] | None) -> Iterator[Allowance]:
        if not ports:
            yield Allowance()
        for entry in ports or ():
            protocol, port = entry.get("protocol", "TCP"), entry.get("port")
            if isinstance(port, str):
                for number, addresses in sorted(self._named.get((port, protocol), {}).items()):
                    yield Allowance(None, protocol, (number, number), frozenset(addresses))
            else:
                span = (port, entry.get("endPort") or port) if port else _EVERY_PORT
                yield Allowance(None, protocol, span)

    def _finds(self, peer: Object, home: str, pod: Pod) -> bool:
        covered = self._covers(peer, home, pod.namespace)
        return covered and selects(peer.get("podSelector") or {}, pod.labels)

    def _covers(self, peer: Object, home: str, namespace: str) -> bool:
        if (selector := peer.get("namespaceSelector")) is None:
            return namespace == home
        return namespace in self._namespaces and selects(selector, self._namespaces[namespace])


def _opens(opening: Allowance, pod: Pod, port: Port) -> bool:
    return (
        opening.protocol in (None, port.protocol)
        and opening.ports[0] <= port.number <= opening.ports[1]
        and (opening.destinations is None or pod.address in opening.destinations)
    )


def _block(block: Object) -> Block:
    excepted = [text for text in block.get("except") or () if ":" not in text]
    return Block(_network(block["cidr"]), tuple(map(_network, excepted)))


def _network(text: str) -> IPv4Network:
    """The API server takes leading zeros and host bits, with a warning."""
    return IPv4Network(re.sub(r"\b0+(?=\d)", "", text), strict=False)
