"""Which serving certificates a kubelet gets."""

from ipaddress import ip_address, ip_network

import pytest
from cryptography import x509
from hypothesis import given, settings
from hypothesis import strategies as st

from tenantry.tenants.nodes.serving import Reserved, objection
from tenantry.tenants.nodes.tunnel.routes import canonical
from tests.support.kubelets import signing_request

API_SERVER = ("kubernetes", "api.example.com", "*.apps.example.com", "198.51.100.1")
RESERVED = Reserved(
    frozenset(map(canonical, API_SERVER)), ip_network("10.112.0.0/16"), "cluster.local"
)


def node(name, *addresses, outside=()):
    entries = [{"type": "InternalIP", "address": address} for address in addresses]
    entries += [{"type": "ExternalIP", "address": address} for address in outside]
    return {"name": name, "addresses": entries}


def asked(hosts, *, subject="a", user="system:node:a", in_groups=("system:nodes",), **options):
    request = signing_request(subject, hosts, **options)[0]
    request["spec"] |= {"username": user, "groups": [*in_groups]}
    return request


@pytest.mark.parametrize(
    ("host", "says"),
    [
        ("API.example.com", "the API server's"),
        ("api.example.com.", "the API server's"),
        ("shop.apps.example.com", "the API server's"),
        (x509.IPAddress(ip_address("::ffff:198.51.100.1")), "the API server's"),
        (x509.DNSName("198.51.100.1"), "the API server's"),
        (x509.IPAddress(ip_address("::ffff:10.112.0.10")), "in the service range"),
        ("kube-dns.kube-system.svc.cluster.local", "kept for the cluster"),
        ("localhost", "kept for the cluster"),
        ("127.0.0.2", "no machine's own"),
        ("*.example.com", "DNS names and IP addresses"),
        (x509.RFC822Name("a@example.com"), "DNS names and IP addresses"),
        (x509.UniformResourceIdentifier("spiffe://a"), "DNS names and IP addresses"),
        ("b", "that of Node b"),
        ("192.0.2.2", "that of Node b"),
    ],
)
def test_writing_a_name_into_the_node_does_not_make_it_the_nodes(host, says):
    own = node("a", "192.0.2.1", str(getattr(host, "value", host)))
    assert says in objection(
        asked(["192.0.2.1", host]), own, [own, node("b", "192.0.2.2")], RESERVED
    )


@pytest.mark.parametrize(
    ("differences", "says"),
    [
        ({"subject": "b"}, "not the node that asks"),
        ({"groups": ("system:nodes", "system:masters")}, "not the node that asks"),
        ({"user": "system:node:b"}, "not from a node"),
        ({"user": "a"}, "not from a node"),
        ({"in_groups": ()}, "not from a node"),
        ({"signer": "one for clients"}, "not for serving alone"),
    ],
)
def test_only_the_node_itself_may_ask_and_only_to_serve(differences, says):
    own = node("a", "192.0.2.1")
    assert objection(asked(["192.0.2.1"]), own, [own], RESERVED) is None
    assert says in objection(asked(["192.0.2.1"], **differences), own, [own], RESERVED)


def test_a_request_needs_a_node_a_name_and_a_form():
    own, broken = node("a", "192.0.2.1"), asked(["192.0.2.1"])
    assert "has joined" in objection(broken, None, [], RESERVED)
    assert "DNS names" in objection(asked([]), own, [own], RESERVED)
    broken["spec"]["request"] = broken["spec"]["request"][:200]
    assert "signed request" in objection(broken, own, [own], RESERVED)


def test_machines_behind_one_nat_share_its_address_unless_one_is_dialled_there():
    own, request = node("a", "192.0.2.1", outside=["203.0.113.9"]), asked(["203.0.113.9"])
    neighbour = node("b", "192.0.2.2", outside=["203.0.113.9"])
    assert objection(request, own, [own, neighbour], RESERVED) is None
    assert "Node b" in objection(request, own, [node("b", outside=["203.0.113.9"])], RESERVED)


HOSTS = st.lists(
    st.sampled_from(["192.0.2.1", "192.0.2.2", "2001:db8::1", "10.112.0.9", "c", *API_SERVER[:2]]),
    max_size=3,
    unique=True,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(HOSTS, HOSTS, HOSTS)
def test_it_is_approved_exactly_if_each_name_is_the_nodes_and_nobody_elses(wanted, own, theirs):
    free = set(own) - set(theirs) - {"10.112.0.9", *API_SERVER}
    cause = objection(asked(wanted), node("a", *own), [node("b", *theirs)], RESERVED)
    assert (cause is None) == (bool(wanted) and set(wanted) <= free)
