"""What an API server sends through the tunnel arrives whole, and holds up nothing else."""

import asyncio
import random

import pytest

from tenantry.programs.ports import free_port
from tenantry.tenants.nodes.tunnel import link as links
from tenantry.tenants.nodes.tunnel.frames import MAX_PAYLOAD, WINDOW
from tests.support.tunnel import LOOPBACK, node
from tests.support.waiting import soon


def streams_of(server, agent):
    return [s for end in (server, agent) for k in end.links.values() for s in k.streams.values()]


async def test_many_streams_arrive_whole_and_leave_nothing_behind(rig):
    (server, agent), echo = await rig.connected(), await rig.target()
    dice = random.Random(1)

    async def round_trip(size):
        reader, writer = await server.connect(echo)
        writer.write(data := dice.randbytes(size))
        writer.write_eof()
        assert await reader.read() == data

    edges = [0, 1, MAX_PAYLOAD, WINDOW - 1, WINDOW, WINDOW + 1, 8 * WINDOW]
    await asyncio.gather(*map(round_trip, edges + [dice.randrange(WINDOW) for _ in range(30)]))
    await soon(lambda: not streams_of(server, agent))


async def test_an_ipv6_target_is_reached(rig):
    rig.nodes["one"] = node("one", "::1")
    server, _ = await rig.connected()
    assert await server.echoes(f"[::1]:{await rig.listen(host='::1')}")


async def test_a_target_that_has_finished_speaking_still_listens(rig):
    heard = asyncio.Future()

    async def speak_first(reader, writer):
        writer.write(b"banner")
        writer.write_eof()
        heard.set_result(await reader.read())

    server, _ = await rig.connected()
    reader, writer = await server.connect(await rig.target(speak_first))
    writer.write(b"one ")
    assert await reader.read() == b"banner"
    writer.write(b"two")
    writer.write_eof()
    assert await heard == b"one two"


async def test_no_byte_of_the_targets_arrives_before_the_api_server_has_spoken(rig):
    async def speak_first(reader, writer):
        writer.write(b"banner")
        await reader.read()

    server, _ = await rig.connected()
    reader, writer = await server.connect(await rig.target(speak_first))
    first = asyncio.create_task(reader.read(100))
    assert await server.echoes(await rig.target())
    assert not first.done()
    writer.write(b"?")
    assert await first == b"banner"


async def test_targets_that_hang_up_at_once_do_not_end_the_tunnel(rig):
    async def hang_up(*_):
        pass

    (server, agent), target = await rig.connected(), await rig.target(hang_up)
    (link,) = agent.links.values()
    connections = await asyncio.gather(*(server.connect(target) for _ in range(20)))
    assert await server.echoes(await rig.target())
    assert not any(reader.at_eof() for reader, _ in connections), "it has had no credit"
    for reader, writer in connections:
        writer.write_eof()
        assert await reader.read() == b""
    assert link.failure is None


@pytest.mark.parametrize("stalled", ["api server", "target"])
async def test_a_stalled_reader_costs_a_window_and_blocks_no_other(rig, stalled):
    accepted, data = asyncio.Future(), random.Random(1).randbytes(2**20) * 24

    async def hand_over(*connection):
        accepted.set_result(connection)
        await asyncio.Future()

    (server, agent), echo = await rig.connected(), await rig.target()
    near = await server.connect(await rig.target(hand_over))
    near[1].write(b"?")
    far = await accepted
    await far[0].readexactly(1)
    (reader, _), (_, writer) = (near, far) if stalled == "api server" else (far, near)
    ends = streams_of(server, agent)
    writer.write(data)
    await soon(lambda: any(end._credit == 0 for end in ends))
    for _ in range(50):
        assert await server.echoes(echo)

    assert writer.transport.get_write_buffer_size() > len(data) / 4
    held = sum(end._transport.get_write_buffer_size() + len(end._unsent) for end in ends)
    assert held <= WINDOW + MAX_PAYLOAD
    assert await reader.readexactly(len(data)) == data


@pytest.mark.parametrize("last_words", ["data", "end"])
async def test_what_a_target_sent_before_it_closed_arrives_despite_later_writes(rig, last_words):
    """A kubelet closes when a command ends, while an API server goes on sending it pings."""
    accepted = asyncio.Future()

    async def hand_over(*connection):
        accepted.set_result(connection)
        await asyncio.Future()

    (server, agent), echo = await rig.connected(), await rig.target()
    reader, writer = await server.connect(await rig.target(hand_over))
    writer.write(b"?")
    far_reader, far_writer = await accepted
    await far_reader.readexactly(1)
    agents_end, sent = streams_of(server, agent)[1], 0
    while agents_end._credit:
        far_writer.write(bytes(2**14))
        sent += 2**14
        await server.echoes(echo)
    far_writer.write(b"the last line")
    far_writer.close()
    await far_writer.wait_closed()

    writer.write(b"ping")
    await server.echoes(echo)
    writer.write(b"ping") if last_words == "data" else writer.write_eof()
    await server.echoes(echo)
    assert await reader.read() == bytes(sent) + b"the last line"
    writer.close()
    await soon(lambda: not streams_of(server, agent))


async def test_a_client_that_leaves_stops_a_target_that_sends_without_end(rig):
    async def flood(_, writer):
        while True:
            writer.write(bytes(2**16))
            await writer.drain()

    server, agent = await rig.connected()
    reader, writer = await server.connect(await rig.target(flood))
    writer.write(b"?")
    await reader.readexactly(WINDOW)
    writer.close()
    await soon(lambda: not streams_of(server, agent), timeout=30)


async def test_a_dial_that_fails_says_where_and_why(rig):
    server, agent = await rig.connected()
    refusal = await server.refusal(f"{LOOPBACK}:{free_port()}")
    assert refusal.endswith("node one: connection refused")
    assert not streams_of(server, agent)


async def test_what_is_no_connect_gets_an_answer(rig):
    status, _, _ = await (await rig.server()).ask(b"GET / HTTP/1.1\r\n\r\n")
    assert status == "HTTP/1.1 400 the tunnel takes only CONNECT HOST:PORT"


async def test_streams_are_bounded_and_a_closed_one_makes_room(rig, monkeypatch):
    monkeypatch.setattr(links, "MAX_STREAMS", 3)
    (server, agent), echo = await rig.connected(), await rig.target()
    connections = [await server.connect(echo) for _ in range(3)]
    assert "already carries 3 connections" in await server.refusal(echo)
    connections[0][1].close()
    await soon(lambda: len(streams_of(server, agent)) == 4)
    assert await server.echoes(echo)


async def test_a_target_that_never_closes_does_not_keep_its_stream(rig, monkeypatch):
    monkeypatch.setattr(links, "PING_SECONDS", 0.02)
    (server, agent), echo = await rig.connected(), await rig.target()
    reader, idle = await server.connect(echo)
    _, writer = await server.connect(await rig.target(lambda *_: asyncio.Future()))
    writer.close()
    await soon(lambda: len(streams_of(server, agent)) == 2)
    idle.write(b"still here")
    assert await reader.read(100) == b"still here"


async def test_the_end_of_a_tunnel_closes_its_streams_at_both_ends(rig):
    ended = asyncio.Event()

    async def wait_for_end(reader, _):
        await reader.read()
        ended.set()

    server, agent = await rig.connected()
    reader, _ = await server.connect(await rig.target(wait_for_end))
    agent.task.cancel()
    assert await reader.read() == b""
    await ended.wait()
