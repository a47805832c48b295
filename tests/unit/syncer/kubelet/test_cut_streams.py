"""The relays between two loopback peers. tests/e2e has them between the real programs."""

import asyncio
import json
import ssl
import zlib
from contextlib import asynccontextmanager, closing

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from tenantry.kube.rest.connection import Connection
from tenantry.syncer.kubelet import api, spdy

LOST = "the stream was cut before its end: the connection to the host's node was lost"
SUCCESS = b'{"status":"Success"}'


@asynccontextmanager
async def tunnel_to(port, subresource, **options):
    host = Connection(server=f"http://127.0.0.1:{port}", tls=ssl.create_default_context())

    async def serve(reader, writer):
        (method, target, _), headers = api.parse_head(await reader.readuntil(b"\r\n\r\n"))
        with closing(writer):
            request = api.Request(method, URL(target), headers)
            await api.tunnel(host, request, f"/{subresource}", reader, writer, **options)

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        yield server.sockets[0].getsockname()[1]


async def passed_on(subresource, head, reply, *, sent=b""):
    """What the tenant gets after the head, when the host answers `sent` and hangs up."""

    async def host(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(head + b"\r\n\r\n")
        await reader.readexactly(len(sent))
        writer.write(reply)
        writer.close()

    async with (
        await asyncio.start_server(host, "127.0.0.1") as server,
        tunnel_to(server.sockets[0].getsockname()[1], subresource) as port,
    ):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            writer.write(b"POST / HTTP/1.1\r\nHost: a\r\n\r\n" + sent)
            await reader.readuntil(b"\r\n\r\n")
            received = b""
            while not received.endswith((spdy.GO_AWAY, b"0\r\n\r\n")):
                if not (more := await reader.read(2**16)):
                    break
                received += more
            return received


def control(kind, body):
    return bytes([0x80, 3, 0, kind]) + len(body).to_bytes(4) + body


def opening(*kinds):
    packer, frames = zlib.compressobj(zdict=spdy.DICTIONARY), b""
    for number, kind in enumerate(kinds):
        headers = (1).to_bytes(4) + spdy.counted("streamtype") + spdy.counted(kind)
        packed = packer.compress(headers) + packer.flush(zlib.Z_SYNC_FLUSH)
        frames += control(1, (2 * number + 1).to_bytes(4) + bytes(6) + packed)
    return frames


ACCEPTED = control(2, (1).to_bytes(4)) + control(2, (3).to_bytes(4))
ROWS = spdy.data_frame(1, b"rows")


async def command(reply, version="v4"):
    head = f"HTTP/1.1 101 OK\r\nX-Stream-Protocol-Version: {version}.channel.k8s.io".encode()
    return await passed_on("exec", head, ACCEPTED + reply, sent=opening("stdout", "error"))


async def test_a_caller_that_does_not_hang_up_at_the_end_is_noticed(monkeypatch):
    monkeypatch.setattr(api, "_USUAL_READER_SECONDS", 0)

    async def host(reader, writer):
        with closing(writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n")

    lingers = asyncio.Event()
    async with (
        await asyncio.start_server(host, "127.0.0.1") as server,
        tunnel_to(server.sockets[0].getsockname()[1], "log", on_lingering=lingers.set) as port,
    ):
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            writer.write(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
            await asyncio.wait_for(lingers.wait(), 60)


def test_the_dictionary_is_the_protocols():
    assert zlib.adler32(spdy.DICTIONARY) == 0xE3C6A7C2


def test_nothing_is_kept_of_openings_after_the_end_of_their_compression():
    openings = spdy.Openings()
    assert not openings.is_for_errors(bytes(10) + zlib.compress(b""))
    with pytest.raises(zlib.error):
        openings.is_for_errors(bytes(100))


async def test_a_command_that_ends_gains_only_a_space_before_its_status():
    rest = ROWS + spdy.data_frame(3, SUCCESS)
    assert await command(rest) == ACCEPTED + spdy.data_frame(3, b" ") + rest + spdy.GO_AWAY


@pytest.mark.parametrize("length", [0, 3, 10])
async def test_a_command_that_is_cut_within_a_frame_still_gets_a_failure(length):
    status = json.dumps({"metadata": {}, "status": "Failure", "message": LOST}).encode()
    end = spdy.data_frame(3, status, is_last=True) + spdy.GO_AWAY
    assert await command(ROWS + ROWS[:length]) == ACCEPTED + spdy.data_frame(3, b" ") + ROWS + end


async def test_an_old_client_that_takes_any_text_for_an_error_gets_no_space():
    assert (await command(ROWS, "v3")).startswith(ACCEPTED + ROWS)


async def test_a_log_says_so_only_if_it_was_cut():
    head, start = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked", b"4\r\nrows\r\n"
    assert await passed_on("log", head, start + b"0\r\n\r\n") == start + b"0\r\n\r\n"
    line = f"\nerror: {LOST}\n".encode()
    assert await passed_on("log", head, start + b"4\r\nr") == start + b"%x\r\n%b\r\n" % (
        len(line),
        line,
    )


@pytest.mark.parametrize("end", ["status", "close", "break"])
async def test_a_websocket_always_ends_with_a_status(end):
    rows = b"\x01" + b"x" * 70_000

    async def host(request):
        await (socket := web.WebSocketResponse(protocols=["v4.channel.k8s.io"])).prepare(request)
        await socket.send_bytes(rows)
        if end == "status":
            await socket.send_bytes(b"\x03" + SUCCESS)
        if end == "break":
            request.transport.close()
        return socket

    await (runner := web.ServerRunner(web.Server(host))).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with (
        tunnel_to(runner.addresses[0][1], "exec") as port,
        aiohttp.ClientSession() as session,
        session.ws_connect(f"ws://127.0.0.1:{port}", protocols=["v4.channel.k8s.io"]) as socket,
    ):
        first, last = [message.data async for message in socket]
    await runner.cleanup()
    expected = ("Success", 1000) if end == "status" else ("Failure", 1011)
    assert (first, last[0]) == (rows, 3)
    assert (json.loads(last[1:])["status"], socket.close_code) == expected
