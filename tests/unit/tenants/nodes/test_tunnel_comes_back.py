"""Restarts of either end, a NAT that forgets, and several servers behind one address."""

import asyncio
import random

from hypothesis import given
from hypothesis import strategies as st

from tenantry.tenants.nodes.agent import connector
from tenantry.tenants.nodes.tunnel import link as links
from tenantry.tenants.nodes.tunnel import server as servers
from tests.support.waiting import soon


async def test_a_dial_waits_for_the_agent_after_a_restart_of_either_end(rig):
    server, echo = await rig.server(), await rig.target()
    address = await rig.balancer(lambda: server.port)
    agent = rig.agent(address)
    assert await server.echoes(echo)

    server.kill()
    server = await rig.server()
    assert await server.echoes(echo)

    agent.task.cancel()
    await soon(lambda: not server.links)
    rig.agent(address)
    assert await server.echoes(echo)


async def test_a_server_admits_nobody_until_it_knows_the_nodes(rig):
    server = await rig.server(knows_nodes=False)
    rig.agent(server.port)
    dial = asyncio.create_task(server.echoes(await rig.target()))
    await soon(lambda: any(link._hello is not None for link in server._handshakes))
    assert not server.links
    server.set_nodes(rig.nodes)
    assert await dial


async def test_a_dial_does_not_wait_for_an_agent_that_is_long_gone(rig, monkeypatch):
    monkeypatch.setattr(servers, "EXPECTED_SECONDS", 0)
    monkeypatch.setattr(servers, "WAIT_SECONDS", 600)
    server, _ = await rig.connected()
    async with asyncio.timeout(60):
        assert "node two has no tunnel to this API server" in await server.refusal("127.0.0.2:1")


async def test_the_server_never_dials_a_target_itself(rig, monkeypatch):
    monkeypatch.setattr(servers, "WAIT_SECONDS", 0.05)
    assert "node one has no tunnel" in await (await rig.server()).refusal(await rig.target())


async def test_both_ends_notice_a_nat_that_has_forgotten_them(rig, monkeypatch):
    monkeypatch.setattr(links, "PING_SECONDS", 0.05)
    forgotten, known = set(), []

    async def carry(reader, writer):
        known.append(reader)
        while data := await reader.read(2**16):
            if reader not in forgotten:
                writer.write(data)

    server = await rig.server()
    agent = rig.agent(await rig.balancer(lambda: server.port, carry))
    await soon(lambda: agent.links)
    ends = [*server.links.values(), *agent.links.values()]
    forgotten.update(known)
    await soon(lambda: all(end.failure for end in ends))
    assert {end.failure for end in ends} == {"the other end has fallen silent"}
    assert await server.echoes(await rig.target())


async def test_an_agent_finds_all_three_servers_also_as_they_are_replaced(rig, monkeypatch):
    monkeypatch.setattr(connector, "pause_after", lambda attempts: 0.01)
    replicas, echo = [await rig.server(replicas=3) for _ in range(3)], await rig.target()
    dice = random.Random(1)
    agent = rig.agent(await rig.balancer(lambda: dice.choice(replicas).port))
    for turn in range(3):
        await soon(lambda: set(agent.links) == {replica.id for replica in replicas})
        reader, writer = await replicas[turn - 1].connect(echo)
        replicas[turn].kill()
        replicas[turn] = await rig.server(replicas=3)
        assert all([await replica.echoes(echo) for replica in replicas])
        writer.write(b"undisturbed")
        assert await reader.read(100) == b"undisturbed"


async def test_an_agent_finds_servers_that_were_added(rig, monkeypatch):
    monkeypatch.setattr(connector, "_LOOK_AGAIN_SECONDS", 0.05)
    replicas, dice = [await rig.server()], random.Random(1)
    agent = rig.agent(await rig.balancer(lambda: dice.choice(replicas).port))
    await soon(lambda: agent.links)
    replicas += [await rig.server(replicas=3), await rig.server(replicas=3)]
    await soon(lambda: all(replica.links for replica in replicas))


async def test_a_restarted_agent_replaces_the_tunnel_that_it_left_behind(rig):
    server = await rig.server()
    await (stale := await rig.link(server)).hello()
    rig.agent(server.port)
    await stale.closed.wait()
    assert await server.echoes(await rig.target())


@given(st.integers(0, 10**6))
def test_the_pause_between_attempts_is_bounded_and_differs_between_agents(attempts):
    pauses = {connector.pause_after(attempts) for _ in range(5)}
    assert len(pauses) > 1 and 0.02 < min(pauses) <= max(pauses) <= 5
