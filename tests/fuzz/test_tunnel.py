"""The tunnel's frames, what a link makes of them, and the request of the API server."""

import asyncio
import ipaddress
import socket
import tempfile
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from tenantry.pki.certificates import SERVER
from tenantry.tenants.nodes.tunnel import tls
from tenantry.tenants.nodes.tunnel.egress import Egress
from tenantry.tenants.nodes.tunnel.frames import (
    MAX_PAYLOAD,
    WINDOW,
    Decoder,
    Frame,
    Kind,
    Violation,
    split_address,
)
from tenantry.tenants.nodes.tunnel.link import Link, Refused
from tenantry.tenants.nodes.tunnel.routes import Node, route
from tests.fuzz.harness import fuzz
from tests.fuzz.inputs import mutated, pieces, size
from tests.support.tunnel import LOOPBACK, Authority, connect_request

HELLOS = [b"{}", b"{}", b"[]", b"[" * 9000, b'{"a":' + b"1" * 9000 + b"}", b'{"a":"\xff"}', b""]


def frame(rng, streams=(0, 1, 2**64 - 1)):
    weights = {Kind.DATA: 40, Kind.CREDIT: 10, Kind.END: 5, Kind.PING: 5, Kind.RESET: 3}
    [kind] = rng.choices(list(Kind), [weights.get(kind, 1) for kind in Kind])
    payload = rng.randbytes(size(rng, 40))
    if kind == Kind.DATA:
        payload = bytes(size(rng, MAX_PAYLOAD))
    elif kind == Kind.CREDIT and rng.random() < 0.9:
        payload = size(rng, rng.choice([9, 9, 9, WINDOW])).to_bytes(4)
    return Frame(kind, rng.choice(streams), payload)


def decoded(chunks):
    decoder, found = Decoder(), []
    try:
        for chunk in chunks:
            found += decoder.feed(chunk)
    except Violation as violation:
        return found, str(violation)
    return found, None


@fuzz(cases=500)
def test_the_same_frames_arrive_however_the_bytes_are_cut(rng):
    frames = [frame(rng) for _ in range(size(rng, 6))]
    parts = [one.encode() for one in frames]
    assert decoded(pieces(rng, b"".join(parts))) == (frames, None)
    wire = b"".join(rng.choice([part, mutated(rng, part[:13]) + part[13:]]) for part in parts)
    found, violation = decoded([wire])
    assert decoded(pieces(rng, wire)) == (found, violation)
    assert wire.startswith(taken := b"".join(one.encode() for one in found))
    assert violation or len(wire) - len(taken) < 13 + MAX_PAYLOAD


@cache
def contexts():
    with tempfile.TemporaryDirectory() as folder:
        ca = Authority(Path(folder))
        server = ca.context(ca.issue("api", usage=SERVER, hosts=(LOOPBACK,)), is_server=True)
        return tls.for_tunnel(server), tls.for_tunnel(ca.context(ca.kubelet("one")))


class Peer(tls.TlsProtocol):
    """An end that has a good certificate, and keeps to no other rule."""

    def __init__(self):
        super().__init__(contexts()[1], LOOPBACK)
        self.decoder = Decoder()
        self.is_ready = asyncio.Event()

    def secured(self):
        self.is_ready.set()

    def received(self, data):
        list(self.decoder.feed(data))  # What the link says has to be frames too.

    def close(self, reason):
        self.transport.abort()


async def joined(*protocols):
    """By a pair of sockets, so that no address in a frame is ever dialled."""
    loop, ends = asyncio.get_running_loop(), socket.socketpair()
    # Or hardly a write would ever have to wait.
    ends[0].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16 * 1024)
    for protocol, end in zip(protocols, ends, strict=False):
        await loop.connect_accepted_socket(lambda protocol=protocol: protocol, end)
    ends[1].setblocking(False)
    return ends


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


@fuzz(cases=40)
async def test_no_frames_make_a_link_fail_or_leave_a_socket_open(rng):
    """As the agent's end or the server's, while its sockets talk, stall and hang up."""
    is_agent, attaching, sockets = rng.random() < 0.5, [], []

    async def attach(stream):
        sockets.append(await joined(stream))

    def on_open(stream, target):
        assert target.isprintable()
        attaching.append(asyncio.create_task(attach(stream)))

    async def dial():
        sockets.append(ends := await joined(Egress(link.open)))
        ends[1].send(connect_request("pod:80"))

    link, peer = Link(contexts()[0], on_open=on_open if is_agent else None), Peer()
    await joined(link, peer)
    await peer.is_ready.wait()
    peer.write(Frame(Kind.HELLO, 0, rng.choice(HELLOS) if rng.random() < 0.1 else b"{}").encode())
    numbers = [rng.choice([0, 2**64 - 1])]
    for _ in range(rng.randrange(60)):
        if link.failure is not None:
            break
        if len(numbers) < 2 or rng.random() < 0.1:
            numbers += [number := len(sockets) + 1] * 4
            if not is_agent:
                await dial()
                await turns(4)
            peer.write(Frame(Kind.OPEN if is_agent else Kind.OPENED, number, b"pod:80").encode())
            await turns(8 if rng.random() < 0.95 else 0)
        elif rng.random() < 0.05:
            rng.choice([peer.transport.pause_reading, peer.transport.resume_reading])()
        elif sockets and rng.random() < 0.5:
            with suppress(OSError):
                act_on(rng, rng.choice(sockets)[1])
        else:
            wire = frame(rng, numbers).encode()
            # Most would be a violation, and end the case before it has come far.
            known = link.streams.get(int.from_bytes(wire[1:9]))
            if known and (known._got_end or known._allowed < len(wire)) and rng.random() < 0.9:
                continue
            for piece in pieces(rng, mutated(rng, wire) if rng.random() < 0.02 else wire):
                if not peer.transport.is_closing():
                    peer.write(piece)
        await turns(rng.randrange(3))
        for stream in link.streams.values():
            assert len(stream._unsent) <= MAX_PAYLOAD
            assert not stream._transport or stream._transport.get_write_buffer_size() <= WINDOW
    peer.transport.abort()
    await link.closed.wait()
    await asyncio.gather(*attaching)
    assert not link.streams and link.failure.isprintable()
    with ExitStack() as stack:
        for _, theirs in sockets:
            stack.enter_context(theirs)
            with suppress(OSError):
                while await asyncio.get_running_loop().sock_recv(theirs, WINDOW):
                    pass
    await turns(10)
    assert [ours for ours, _ in sockets if ours.fileno() != -1] == []


def act_on(rng, end):
    match rng.randrange(8):
        case 0:
            end.close()
        case 1:
            end.shutdown(rng.choice([socket.SHUT_RD, socket.SHUT_WR]))
        case 2 | 3:
            end.recv(WINDOW)
        case _:
            end.send(bytes(size(rng, WINDOW)))


TARGETS = ["10.0.0.1:10250", "[fd00::1]:443", "web.team.svc:80"]
ADDRESS_WORDS = [b":", b"[", b"]", b".", b"0", b"65536", b"-", b"%", b"@", b"\n", "٣".encode()]


async def answer_to(chunks):
    """The status, and the target that would have been dialled."""
    asked = []

    async def dial(target):
        asked.append(target)
        raise Refused("no\r\nagent")

    _, theirs = await joined(Egress(dial))
    with theirs:
        with suppress(OSError):
            for chunk in chunks:
                theirs.send(chunk)
                await turns(2)
            theirs.shutdown(socket.SHUT_WR)
        answer = await asyncio.get_running_loop().sock_recv(theirs, 4096)
    assert not answer or answer.count(b"\n") == 3
    return answer[:12], asked


@fuzz(cases=200)
async def test_a_connect_gets_the_same_answer_however_it_is_cut(rng):
    head = connect_request(rng.choice(TARGETS))[:-4]
    head = rng.choice([head.ljust(rng.randrange(4085, 4100), b"x"), *[head] * 3])
    head = mutated(rng, head, ADDRESS_WORDS) if rng.random() < 0.7 else head
    request = b"".join((head + b"\r\n\r\n").partition(b"\r\n\r\n")[:2])
    status, asked = await answer_to([request])
    assert await answer_to(pieces(rng, request)) == (status, asked)
    assert status == (b"HTTP/1.1 503" if asked else b"HTTP/1.1 400")
    assert all(request.startswith(f"CONNECT {target} ".encode()) for target in asked)


LOCAL = ["127.0.0.1", "0x7f.1", "0", "169.254.0.1", "[::1]", "[::ffff:127.0.0.1]", "[fe80::1]"]


@fuzz(cases=3000)
def test_no_spelling_of_a_local_address_is_routed(rng):
    """The C library says what an address means. It is asked only to parse."""
    text = mutated(rng, rng.choice(LOCAL).encode(), [*ADDRESS_WORDS, b"0X", b"f", b"_"])
    try:
        host, _ = split_address(f"{text.decode()}:80")
        route(host, [Node("one")], ["one"])
        [(*_, (meant, *_)), *_] = socket.getaddrinfo(host, 80, flags=socket.AI_NUMERICHOST)
    except (ValueError, Refused, socket.gaierror):
        return
    address = ipaddress.ip_address(meant)
    address = getattr(address, "ipv4_mapped", None) or address
    assert not (address.is_loopback or address.is_link_local or address.is_unspecified)
