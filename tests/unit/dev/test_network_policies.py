"""The enforcer's decisions, against a reading of the API that judges one connection at a time."""

from ipaddress import ip_address, ip_network
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenantry.dev.agent.policies import EGRESS, INGRESS, Block, Pod, Port, isolations
from tenantry.kube.selectors import selects

NAMESPACES = {"a": {"x": "1"}, "b": {"x": "2", "y": "1"}, "kube-system": {}}
PODS = [
    Pod("a", "10.0.0.2", {"x": "1"}, [Port("web", "TCP", 80)]),
    Pod("a", "10.0.0.3", {"x": "2", "y": "1"}, [Port("web", "TCP", 81), Port("dns", "UDP", 80)]),
    Pod("b", "10.0.0.4", {"x": "1"}, [Port("web", "UDP", 80)]),
    Pod("b", "10.0.1.5"),
]
DNS = Pod("kube-system", "10.0.0.1", {"y": "1"}, [Port("dns", "UDP", 53)])


def some(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def few(items):
    return st.lists(items, max_size=2)


one_of = st.sampled_from
expressions = st.builds(dict, key=one_of("xy"), operator=one_of(["Exists", "DoesNotExist"])) | (
    st.builds(dict, key=one_of("xy"), operator=one_of(["In", "NotIn"]), values=few(one_of("12")))
)
selectors = st.just({}) | some(
    matchLabels=st.dictionaries(one_of("xy"), one_of("12"), max_size=1),
    matchExpressions=few(expressions),
)
blocks = one_of(
    [
        {"cidr": "0.0.0.0/0", "except": ["10.0.0.2/31", "10.0.1.0/24"]},
        {"cidr": "10.0.0.0/24"},
        {"cidr": "::/0"},
    ]
)
peers = st.builds(dict, ipBlock=blocks) | (
    some(podSelector=selectors, namespaceSelector=selectors).filter(bool)
)
ports = st.builds(
    lambda protocol, port: {"protocol": protocol, **port},
    one_of(["TCP", "UDP"]),
    one_of([{}, {"port": 80}, {"port": 53, "endPort": 80}, {"port": "web"}, {"port": "dns"}]),
)
specs = st.fixed_dictionaries(
    {"podSelector": selectors, "policyTypes": one_of([[INGRESS], [EGRESS], [INGRESS, EGRESS]])},
    optional={
        "ingress": few(some(**{"from": few(peers)}, ports=few(ports))),
        "egress": few(some(to=few(peers), ports=few(ports))),
    },
)


def policy(spec, namespace="a"):
    return {"metadata": {"namespace": namespace}, "spec": spec}


def by_the_api(policies, direction, own, other, protocol, number):
    destination = own if direction == INGRESS else other
    listens = {port.name for port in destination.ports if port == Port(port.name, protocol, number)}

    def fits_peer(peer):
        if block := peer.get("ipBlock"):
            inside = [ip_address(other.address) in ip_network(n) for n in block.get("except", [])]
            return ip_address(other.address) in ip_network(block["cidr"]) and not any(inside)
        if other is DNS and not listens:
            return False
        if "namespaceSelector" in peer:
            is_there = selects(peer["namespaceSelector"], NAMESPACES[other.namespace])
        else:
            is_there = other.namespace == own.namespace
        return is_there and selects(peer.get("podSelector", {}), other.labels)

    def fits_port(entry):
        port = entry.get("port", number)
        fits = port in listens or (port not in ("web", "dns") and port <= number)
        last = number if isinstance(port, str) else entry.get("endPort", port)
        return entry["protocol"] == protocol and fits and number <= last

    def fits(listed, test):
        return not listed or any(map(test, listed))

    selecting = [
        p["spec"]
        for p in policies
        if p["metadata"]["namespace"] == own.namespace
        and direction in p["spec"]["policyTypes"]
        and selects(p["spec"]["podSelector"], own.labels)
    ]
    return not selecting or any(
        fits(rule.get("from") or rule.get("to"), fits_peer) and fits(rule.get("ports"), fits_port)
        for spec in selecting
        for rule in spec.get(direction.lower(), [])
    )


def by_the_rules(found, direction, own, other, protocol, number):
    def fits(allowance):
        peers, address = allowance.peers, ip_address(other.address)
        if isinstance(peers, Block):
            is_peer = address in peers.network and not any(address in n for n in peers.excepted)
        else:
            is_peer = peers is None or other.address in peers
        destination = (own if direction == INGRESS else other).address
        return (
            is_peer
            and allowance.protocol in (None, protocol)
            and allowance.ports[0] <= number <= allowance.ports[1]
            and (allowance.destinations is None or destination in allowance.destinations)
        )

    isolating = [i for i in found if i.direction == direction and own.address in i.addresses]
    return all(any(map(fits, isolation.allowances)) for isolation in isolating)


@given(st.lists(st.builds(policy, specs, one_of("ab")), min_size=1, max_size=4))
def test_the_rules_allow_what_the_policies_do(policies):
    found = isolations(policies, PODS, NAMESPACES, [DNS])
    ends = [*product([INGRESS], PODS, PODS), *product([EGRESS], PODS, [*PODS, DNS])]
    for end, protocol, number in product(ends, ("TCP", "UDP"), (53, 80, 81)):
        connection = (*end, protocol, number)
        assert by_the_rules(found, *connection) == by_the_api(policies, *connection), connection


@pytest.mark.parametrize(
    ("operator", "values", "selected"),
    [
        ("In", ["1"], ["one"]),
        ("NotIn", ["1"], ["two", "none"]),
        ("Exists", None, ["one", "two"]),
        ("DoesNotExist", None, ["none"]),
    ],
)
def test_each_operator_of_a_selector(operator, values, selected):
    selector = {"matchExpressions": [{"key": "x", "operator": operator, "values": values}]}
    labelled = {"one": {"x": "1"}, "two": {"x": "2"}, "none": {}}
    assert [name for name, labels in labelled.items() if selects(selector, labels)] == selected
    assert not any(selects(selector | {"matchLabels": {"y": ""}}, x) for x in labelled.values())


def test_a_network_is_read_as_leniently_as_the_api_server_does():
    rule = {"to": [{"ipBlock": {"cidr": "010.000.0.7/08"}}]}
    [found] = isolations([policy({"policyTypes": [EGRESS], "egress": [rule]})], PODS, NAMESPACES)
    assert found.allowances[0].peers == Block(ip_network("10.0.0.0/8"))
