"""On the host a connection passes if the isolation and the tenant's policy both allow it."""

import ipaddress
from dataclasses import dataclass, field, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.api.workloads import Workloads
from tenantry.kube.objects import Key
from tenantry.kube.selectors import selects
from tenantry.syncer.network import translate
from tenantry.syncer.tenant import isolation
from tenantry.syncer.tenant.config import SyncConfig, disguised

NAME = "kubernetes.io/metadata.name"
OFFICE = {"ipBlock": {"cidr": "10.8.0.0/16", "except": ["10.8.9.0/24"]}}
NETWORK = {
    "ingress": [{"from": [{"namespaceSelector": {"matchLabels": {NAME: "edge"}}}]}],
    "egress": [{"to": [OFFICE], "ports": [{"port": 80, "endPort": 443}]}],
}
CONFIG = SyncConfig(
    tenant=Key("default", "a"),
    uid="uid",
    root="root",
    policy=Workloads.model_validate({"networkPolicy": NETWORK}),
    cluster_domain="cluster.local",
    shares_range=True,
    api_address="10.96.0.2",
    api_selector={"component-name": "apiserver"},
    dns_address="10.96.0.3",
)
AROUND = translate.Surroundings(
    CONFIG, isolation.allowance(CONFIG, ["203.0.113.9"]), {NAME: "kube-system"}, ("10.244.1.2",)
)


@dataclass
class End:
    address: str
    namespace: dict | None = None
    labels: dict = field(default_factory=dict)
    is_beside: bool = False
    """In the policy's namespace."""


def on_host(end):
    namespace = {disguised(key): value for key, value in end.namespace.items()}
    return replace(
        end, namespace=namespace | {SYNCED_LABEL: "root"}, labels=CONFIG.labels(end.labels)
    )


OWN = [
    End("10.244.0.5", {NAME: "shop"}, {"app": "web"}, is_beside=True),
    End("10.244.0.6", {NAME: "shop"}, {"app": "db", "k8s.io/tier": "a"}, is_beside=True),
    End("10.244.0.7", {NAME: "edge"}, {"app": "web"}),
]
DNS = End("10.244.1.1", {NAME: "root"}, {"component-name": "dns"})
API = End("10.244.1.2", {NAME: "root"}, {"component-name": "apiserver"})
PODS = [
    *(DNS, API, End("10.244.1.3", {NAME: "root"}, {"component-name": "etcd"})),
    End("10.244.2.1", {NAME: "other-shop", SYNCED_LABEL: "other", disguised(NAME): "shop"}),
    End("10.244.3.1", {NAME: "kube-system"}, {"k8s-app": "kube-dns"}),
    End("10.244.4.1", {NAME: "edge"}, {"app": "web"}),
]
OUTSIDE = [
    End(address)
    for address in (
        "198.51.100.1",
        "203.0.113.9",
        "169.254.169.254",
        "10.8.1.1",
        "10.8.9.1",
        "fd00::1",
    )
]
PORTS = [(protocol, n) for protocol in ("TCP", "UDP") for n in (53, 80, 443, 1053, 2379, 6443)]


def allows(rules, end, protocol, number):
    """As the API describes a policy."""

    def has_peer(peer):
        if block := peer.get("ipBlock"):
            address = ipaddress.ip_address(end.address)
            inside = [
                address in ipaddress.ip_network(n)
                for n in (block["cidr"], *block.get("except", []))
            ]
            return inside[0] and not any(inside[1:])
        if end.namespace is None:
            return False
        is_there = (
            selects(peer["namespaceSelector"], end.namespace)
            if "namespaceSelector" in peer
            else end.is_beside
        )
        return is_there and selects(peer.get("podSelector", {}), end.labels)

    def has_port(port):
        first = port.get("port", number)
        return port.get("protocol", "TCP") == protocol and first <= number <= port.get(
            "endPort", first
        )

    return any(
        (not (peers := rule.get("from") or rule.get("to")) or any(map(has_peer, peers)))
        and (not rule.get("ports") or any(map(has_port, rule["ports"])))
        for rule in rules
    )


def translated(direction, rules):
    spec = {"policyTypes": [direction], direction.lower(): rules}
    return translate.host_spec({"metadata": {"namespace": "shop"}, "spec": spec}, AROUND)[
        direction.lower()
    ]


def selectors(key, *values):
    exact = [{"matchLabels": {key: value}} for value in values]
    other = {"matchExpressions": [{"key": key, "operator": "NotIn", "values": [values[0]]}]}
    return st.sampled_from([{}, other, *exact])


BLOCKS = st.sampled_from(
    [
        *(
            {"cidr": cidr}
            for cidr in ("0.0.0.0/0", "::/0", "10.0.0.0/8", "10.8.9.0/25", "169.254.0.0/16")
        ),
        {"cidr": "0.0.0.0/0", "except": ["198.51.100.0/24", "10.8.1.0/24"]},
    ]
)
OF_PODS = selectors("app", "web", "db") | selectors("k8s.io/tier", "a")
OF_NAMESPACES = selectors(NAME, "shop", "edge", "kube-system", "root") | selectors(
    SYNCED_LABEL, "other"
)
PEERS = st.one_of(
    st.fixed_dictionaries({"ipBlock": BLOCKS}),
    st.fixed_dictionaries({"podSelector": OF_PODS}),
    st.fixed_dictionaries({"namespaceSelector": OF_NAMESPACES}, optional={"podSelector": OF_PODS}),
)
ASKED_PORTS = st.sampled_from(
    [
        {"protocol": "UDP"},
        {"port": 443, "endPort": 3000},
        *({"protocol": p, "port": n} for p, n in PORTS),
    ]
)
RULES = st.lists(
    st.tuples(st.lists(PEERS, max_size=2), st.lists(ASKED_PORTS, max_size=2)), max_size=2
)


@settings(max_examples=150)
@given(st.sampled_from(isolation.DIRECTIONS), RULES)
def test_it_never_widens_and_means_the_same_for_own_pods_and_addresses(direction, parts):
    rules = [
        {"from" if direction == "Ingress" else "to": peers, "ports": ports}
        for peers, ports in parts
    ]
    ours = translated(direction, rules)
    isolated = AROUND.allowance["own"][direction] + AROUND.allowance["others"][direction]
    has_blocks = any("ipBlock" in peer for peers, _ in parts for peer in peers)
    for port in PORTS:
        for end in (*PODS, *OUTSIDE):
            assert allows(isolated, end, *port) or not allows(ours, end, *port), (end, port)
        for end in OUTSIDE:
            assert allows(ours, end, *port) == (
                allows(isolated, end, *port) and allows(rules, end, *port)
            )
        # Whether a block holds pods is for the CNI to say.
        for end in [] if has_blocks else OWN:
            assert allows(ours, on_host(end), *port) == allows(rules, end, *port), (end, port)


KUBE_DNS = {
    "namespaceSelector": {"matchLabels": {NAME: "kube-system"}},
    "podSelector": {"matchLabels": {"k8s-app": "kube-dns"}},
}
UDP_53 = [{"protocol": "UDP", "port": 53}]


@pytest.mark.parametrize(
    ("rule", "reaches_dns", "reaches_api"),
    [
        ({}, True, True),
        ({"ports": UDP_53}, True, False),
        ({"to": [KUBE_DNS], "ports": UDP_53}, True, False),
        (
            {"to": [{"namespaceSelector": {}}], "ports": [{"protocol": "UDP", "port": "dns"}]},
            True,
            False,
        ),
        ({"to": [KUBE_DNS], "ports": [{"port": 80}]}, False, False),
        ({"to": [{"podSelector": {}}]}, False, False),
        ({"to": [{"ipBlock": {"cidr": "10.96.0.2/32"}}], "ports": [{"port": 443}]}, False, True),
        ({"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}}]}, False, False),
    ],
)
def test_the_usual_rules_for_dns_and_the_api_find_the_tenants_own(rule, reaches_dns, reaches_api):
    ours = translated("Egress", [rule])
    assert (allows(ours, DNS, "UDP", 1053), allows(ours, API, "TCP", 6443)) == (
        reaches_dns,
        reaches_api,
    )


@pytest.mark.parametrize(
    ("block", "has_pods", "is_warned_of"),
    [
        ({"cidr": "0.0.0.0/0", "except": ["169.254.169.254/32"]}, True, False),
        ({"cidr": "10.0.0.0/8"}, True, False),
        ({"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}, False, False),
        ({"cidr": "0.0.0.0/0", "except": ["10.244.0.6/32"]}, False, True),
        ({"cidr": "10.244.0.0/16"}, False, True),
        ({"cidr": "10.244.0.5/32"}, False, True),
        ({"cidr": "10.244.1.2/32"}, False, False),
    ],
)
def test_a_block_has_all_pods_or_none_and_says_if_some_were_meant(block, has_pods, is_warned_of):
    rules = [{"to": [{"ipBlock": block}]}]
    assert {allows(translated("Egress", rules), on_host(end), "TCP", 80) for end in OWN} == {
        has_pods
    }
    policy = {"spec": {"policyTypes": ["Egress"], "egress": rules}}
    assert any(translate.out_of_reach(policy, AROUND, [end.address for end in OWN])) == is_warned_of


def test_with_no_isolation_any_namespace_is_still_only_the_tenants_own():
    policy = Workloads.model_validate({"networkPolicy": {"enabled": False}})
    around = replace(AROUND, config=replace(CONFIG, policy=policy))
    spec = {"policyTypes": ["Ingress"], "ingress": [{"from": [{"namespaceSelector": {}}]}]}
    rules = translate.host_spec({"metadata": {"namespace": "shop"}, "spec": spec}, around)[
        "ingress"
    ]
    assert all(allows(rules, on_host(end), "TCP", 80) for end in OWN)
    assert not any(allows(rules, end, "TCP", 80) for end in (*PODS, *OUTSIDE))


def test_nodes_with_public_addresses_are_closed_too():
    _, egress, deny_all = isolation.policies(
        "shop", CONFIG, ["10.0.0.5", "203.0.113.9", "2001:db8::9"]
    )
    v4, v6 = (peer["ipBlock"]["except"] for peer in egress["spec"]["egress"][3]["to"])
    assert (v4[-1], v6[-1], "10.0.0.5/32" in v4) == ("203.0.113.9/32", "2001:db8::9/128", False)
    assert deny_all["spec"] == {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
