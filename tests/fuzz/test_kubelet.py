"""What a tenant's API server sends to the syncer as its kubelet, and what is passed back."""

import asyncio
import http.client
import json
import re
import ssl
import zlib
from contextlib import suppress
from email.message import Message
from functools import cache

from yarl import URL

from tenantry.api.wellknown import workload_namespace_name
from tenantry.clusters.streams import until_one_ends
from tenantry.kube.rest.connection import Connection
from tenantry.syncer.kubelet import api, spdy
from tenantry.syncer.kubelet.relays import relay_for
from tests.fuzz.harness import MIB, fuzz
from tests.fuzz.inputs import feed, mutated, pieces, size
from tests.support.memory import allocations

HEADS = [
    b"POST /exec/team/web/app?command=ls&output=1 HTTP/1.1\r\nUpgrade: SPDY/3.1\r\n"
    b"X-Stream-Protocol-Version: v4.channel.k8s.io\r\nImpersonate-User: admin",
    b"GET /containerLogs/team/web/app?follow=true&tailLines=3 HTTP/1.1\r\nContent-Length: 9",
    b"GET /portForward/team/web?port=80 HTTP/1.1\r\nUpgrade: websocket\r\nSec-WebSocket-Key: k",
]
HEAD_WORDS = [
    *(b"/", b"/..", b"%2f", b"%0d%0a", b"%", b"%ff", b"?", b"#", b"&container=", b"//", b"[", b":"),
    *(b"\r", b"\n", b"\r\n ", b"\t", b"\x85", b"\x0b", b"\r\nAuthorization: x", b"\r\nUpgrade: "),
]
SENT_TO_HOST = re.compile(
    rb"(GET|POST) /api/v1/namespaces/root-[-a-z0-9]+/pods/[a-z0-9][-a-z0-9.]*/"
    rb"(log|exec|attach|portforward)"
    rb"(\?[!-\"$-~]*)? HTTP/1\.1\r\n"
    rb"((?i:upgrade|x-stream-protocol-version|sec-websocket-[-a-z]+): [^\0-\x1f\x7f]*\r\n)*"
    rb"Host: host\r\nContent-Length: 0\r\nConnection: (Upgrade|close)\r\n\r\n"
)


@cache
def host():
    return Connection(server="https://host", tls=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


@fuzz(cases=1500)
async def test_a_request_reaches_the_host_as_one_about_the_tenants_pod_or_not_at_all(rng):
    head = mutated(rng, rng.choice(HEADS), HEAD_WORDS).partition(b"\r\n\r\n")[0] + b"\r\n\r\n"
    try:
        (method, path, _), headers = api.parse_head(head)
        request = api.Request(method, URL(path, encoded=True), headers)
    except (ValueError, http.client.HTTPException):
        return
    pod, target = api.host_target("root", request.url) or (None, None)
    if pod:
        assert URL(target).parts[4:7] == (
            workload_namespace_name("root", pod.namespace),
            "pods",
            pod.name,
        )
        assert SENT_TO_HOST.fullmatch(await api._head(host(), request, target))
        assert len(URL(target).query.getall("container", [])) <= 1


class Sink(bytearray):
    write = bytearray.extend

    async def drain(self):
        pass


def relay(subresource, status, **fields):
    headers = Message()
    for name, value in fields.items():
        headers[name.replace("_", "-")] = value
    ends = [(asyncio.StreamReader(), Sink(b"!")) for _ in range(2)]
    return relay_for(subresource, status, headers, *ends)


def command():
    return relay("exec", 101, X_Stream_Protocol_Version="v4.channel.k8s.io")


async def carried(direction, reader, sink, chunks):
    feeding = asyncio.create_task(feed(reader, chunks))
    await until_one_ends(direction())
    await feeding
    return bytes(sink[1:])


def control(kind, body):
    return bytes([0x80, 3, 0, kind]) + len(body).to_bytes(4) + body


def openings(rng, kinds):
    packer = zlib.compressobj(zdict=spdy.DICTIONARY)
    for number, kind in enumerate(kinds):
        padding = spdy.counted("x") + spdy.counted("y" * size(rng, 2000))
        block = (2).to_bytes(4) + padding + spdy.counted("streamtype") + spdy.counted(kind)
        packed = packer.compress(block) + packer.flush(zlib.Z_SYNC_FLUSH)
        yield control(1, (2 * number + 1).to_bytes(4) + bytes(6) + packed)


@fuzz(cases=200)
async def test_a_clients_frames_reach_the_host_unchanged_however_they_are_cut(rng):
    kinds = rng.sample(["stdin", "stdout", "stderr", "error", "resize"], 4)
    whole = b"".join([*openings(rng, kinds), spdy.data_frame(1, rng.randbytes(size(rng, 99)))])
    wire, outcomes = rng.choice([whole, mutated(rng, whole), mutated(rng, whole)]), []
    for chunks in ([wire], pieces(rng, wire)):
        one = command()
        outcomes.append((await carried(one.up, one.from_tenant, one.to_host, chunks), one._errors))
    assert outcomes[0] == outcomes[1] and wire.startswith(outcomes[0][0])
    if wire == whole:
        assert outcomes[0] == (whole, 2 * kinds.index("error") + 1 if "error" in kinds else None)


@fuzz(cases=8)
def test_openings_without_end_cost_no_memory(rng):
    packer, reader = zlib.compressobj(zdict=spdy.DICTIONARY), spdy.Openings()
    endings = [zlib.Z_FINISH, zlib.Z_SYNC_FLUSH, zlib.Z_FULL_FLUSH]
    first = packer.compress(bytes(size(rng, MIB))) + packer.flush(rng.choice(endings))
    empty_blocks = b"\0\0\0\xff\xff" * 3000
    more = rng.choice([empty_blocks, mutated(rng, empty_blocks), rng.randbytes(15000)])
    with allocations() as memory, suppress(zlib.error):
        for body in (first, *[more] * 100):
            assert not reader.is_for_errors(bytes(10) + body)
    assert memory.peak < MIB / 2


def spdy_frames(wire):
    while wire:
        end = 8 + int.from_bytes(wire[5:8])
        assert len(wire) >= end, "a frame is not whole"
        yield int.from_bytes(wire[:4]), wire[8:end]
        wire = wire[end:]


@fuzz(cases=200)
async def test_a_command_that_is_cut_anywhere_never_looks_like_a_success(rng):
    one, success = command(), {"status": "Success"}
    await carried(one.up, one.from_tenant, one.to_host, openings(rng, ["stdout", "error"]))
    accepted = control(2, (1).to_bytes(4)) + control(2, (3).to_bytes(4))
    rows = [spdy.data_frame(1, rng.randbytes(size(rng, 99))) for _ in range(size(rng, 4))]
    whole = b"".join([*rows, spdy.data_frame(3, json.dumps(success).encode())])
    wire = whole[: len(whole) - size(rng, len(whole))]
    sent = await carried(one.down, one.from_host, one.to_tenant, pieces(rng, accepted + wire))
    frames = list(spdy_frames(sent + one.last_words("cut")))
    status = json.loads(b"".join(body for stream, body in frames if stream == 3))
    assert status["status"] == ("Success" if wire == whole else "Failure")
    assert wire.startswith(b"".join(spdy.data_frame(1, b) for stream, b in frames if stream == 1))


@fuzz(cases=200)
async def test_a_log_that_is_cut_anywhere_says_so(rng):
    lines = [b"x" * (1 + size(rng, 99)) for _ in range(size(rng, 4))]
    whole = b"".join(b"%x\r\n%b\r\n" % (len(line), line) for line in lines) + b"0\r\n"
    wire = whole[: len(whole) - size(rng, len(whole))]
    one = relay("log", 200, Transfer_Encoding="chunked")
    sent = await carried(one.down, one.from_host, one.to_tenant, pieces(rng, wire))
    parts = (sent + one.last_words("cut")).split(b"\r\n")
    assert [int(length, 16) for length in parts[:-1:2]] == [len(part) for part in parts[1::2]]
    text, warning, _ = b"".join(parts[1::2]).partition(b"error: the stream was cut")
    assert bool(warning) == (wire != whole) and b"".join(lines).startswith(text.strip())
    assert warning or text == b"".join(lines)
