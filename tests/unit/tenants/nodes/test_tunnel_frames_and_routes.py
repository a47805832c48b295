"""The tunnel's pure parts: its frames, the egress selector's request, and who dials a target."""

import ipaddress
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenantry.tenants.nodes.tunnel.egress import target_of
from tenantry.tenants.nodes.tunnel.frames import (
    MAX_PAYLOAD,
    Decoder,
    Frame,
    Kind,
    Violation,
    printable,
    split_address,
)
from tenantry.tenants.nodes.tunnel.link import Refused
from tenantry.tenants.nodes.tunnel.routes import NoAgent, Node, route

FRAMES = st.builds(Frame, st.sampled_from(Kind), st.integers(0, 2**64 - 1), st.binary())


def node(name, *addresses, pods=(), ready="True"):
    status = {
        "addresses": [{"type": "InternalIP", "address": address} for address in addresses],
        "conditions": [{"type": "Ready", "status": ready}],
    }
    metadata = {"name": name, "uid": name}
    return Node.of({"metadata": metadata, "spec": {"podCIDRs": list(pods)}, "status": status})


NODES = [
    node("a", "192.0.2.1", "2001:db8::1", "a.example", pods=["10.1.0.0/24", "fd00:1::/64"]),
    node("b", "192.0.2.2", pods=["10.2.0.0/24", "010.3.0.0/24"]),
    node("down", "192.0.2.3", pods=["10.4.0.0/24"], ready="Unknown"),
]


@given(st.lists(FRAMES, max_size=8), st.integers(1, 40))
def test_frames_arrive_whole_however_the_bytes_are_cut(frames, size):
    wire, decoder = b"".join(frame.encode() for frame in frames), Decoder()
    pieces = [wire[start : start + size] for start in range(0, len(wire), size)]
    assert [frame for piece in pieces for frame in decoder.feed(piece)] == frames


@given(st.binary())
def test_any_bytes_are_frames_or_a_violation(wire):
    try:
        frames = list(Decoder().feed(wire))
    except Violation:
        return
    assert wire.startswith(b"".join(frame.encode() for frame in frames))


def test_a_frame_that_is_too_long_is_refused_by_its_header():
    assert list(Decoder().feed(Frame(Kind.DATA, 1, bytes(MAX_PAYLOAD)).encode()))
    with pytest.raises(Violation, match="65537 bytes"):
        list(Decoder().feed(Frame(Kind.DATA, 1, bytes(MAX_PAYLOAD + 1)).encode()[:13]))


@given(st.binary() | st.just(b"a\r\n\r\nb" * 100))
def test_the_other_ends_words_stay_one_short_line(text):
    line = printable(text)
    assert line.isascii() and line.isprintable() and len(line) <= 300


@given(st.ip_addresses(), st.integers(1, 65535))
def test_an_address_of_either_family_is_read_back(address, port):
    host = f"[{address}]" if address.version == 6 else address
    assert split_address(f"{host}:{port}") == (str(address), port)


@pytest.mark.parametrize(
    "request_",
    [
        b"GET / HTTP/1.1\r\n\r\n",
        b"CONNECT a:1 HTTP/1.1\r\n\r\nearly",
        b"CONNECT a:1 HTTP/1.1\r\n" + b"x" * 5000,
        # Too long only with its end, of which the last byte may come late.
        b"CONNECT a:1 HTTP/1.1\r\n".ljust(4094, b"x") + b"\r\n\r\n",
        b"CONNECT \xff:1 HTTP/1.1\r\n\r\n",
        *(
            b"CONNECT %s HTTP/1.1\r\n\r\n" % target
            for target in (b"a", b":1", b"a:0", b"a:65536", b"a:+1", b"::1:1", b"[a]:1", b"a\0:1")
        ),
    ],
    ids=lambda request_: repr(request_[:24]),
)
def test_what_is_no_connect_is_refused(request_):
    with pytest.raises(ValueError):
        target_of(request_)


@pytest.mark.parametrize(
    ("host", "dialers"),
    [
        ("192.0.2.1", ["a"]),
        ("::ffff:192.0.2.2", ["b"]),
        ("2001:DB8:0::1", ["a"]),
        ("A.example.", ["a"]),
        ("10.2.0.7", ["b"]),
        ("fd00:1::7", ["a"]),
        ("10.4.0.7", ["down"]),
        ("10.9.0.7", ["a", "b"]),
        ("elsewhere.example", ["a", "b"]),
    ],
)
def test_a_target_goes_to_its_node_and_any_other_to_those_that_are_ready(host, dialers):
    assert route(host, NODES, {"a", "b", "down"}) == dialers


@pytest.mark.parametrize("host", ["192.0.2.2", "10.2.0.7", "192.0.2.3"])
def test_no_other_node_stands_in_for_one_without_a_tunnel(host):
    with pytest.raises(NoAgent, match=r"node (b|down) has no tunnel"):
        route(host, NODES, {"a"})


def test_the_pod_range_of_a_node_that_is_down_may_hold_other_nodes_pods():
    assert route("10.4.0.7", NODES, {"a"}) == ["a"]


def test_a_node_that_is_not_ready_dials_when_no_other_can():
    assert route("10.9.0.7", NODES, {"down"}) == ["down"]
    with pytest.raises(NoAgent, match="no node has a tunnel"):
        route("10.9.0.7", NODES, {"gone"})


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "::1", "0.0.0.0", "169.254.0.9", "localhost", "127.1", "0x7f000001"]
)
def test_an_address_that_every_machine_has_goes_to_none(host):
    with pytest.raises(Refused, match="is local to a machine"):
        route(host, NODES, {"a", "b"})


@given(
    st.sampled_from(["192.0.2.1", "10.1.0.7", "2001:db8::1", "fd00:1::7"]),
    st.none() | st.integers(0, 32),
    st.sets(st.sampled_from(["a", "b"])),
    st.booleans(),
)
def test_no_claim_gets_a_node_the_traffic_of_another(host, prefix, connected, is_first):
    pods = [] if prefix is None else [str(ipaddress.ip_network((host, prefix), strict=False))]
    thief = node("thief", *([] if pods else [host]), pods=pods)
    with pytest.raises(Refused, match="the nodes a and thief both claim"):
        route(host, [thief, *NODES] if is_first else [*NODES, thief], connected | {"thief"})


def test_the_server_imports_nothing_but_the_standard_library():
    script = (
        "import sys; before = set(sys.modules); import tenantry.tenants.nodes.tunnel.__main__;"
        "print(*{m.partition('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"tenantry"]
