"""Who gets a tunnel, who loses it, and what a stranger or a broken peer can cost the server."""

import asyncio
from datetime import timedelta

import pytest

from tenantry.pki.certificates import SERVER
from tenantry.tenants.nodes.tunnel import server as servers
from tenantry.tenants.nodes.tunnel.frames import MAX_PAYLOAD, WINDOW, Frame, Kind
from tenantry.tenants.nodes.tunnel.link import Refused
from tenantry.tenants.nodes.tunnel.tls import for_tunnel
from tests.support.tunnel import LOOPBACK, NODES, Authority, node
from tests.support.waiting import soon

NO_KUBELET = "only a kubelet's client certificate"
STRANGERS = {
    "an administrator": (lambda rig: rig.ca.issue("admin", ("system:masters",)), NO_KUBELET),
    "a node's name alone": (lambda rig: rig.ca.issue("system:node:one"), NO_KUBELET),
    "the nodes' group alone": (lambda rig: rig.ca.issue("one", NODES), NO_KUBELET),
    "a serving certificate": (lambda rig: rig.ca.kubelet("one", usage=SERVER), "TLS failed"),
    "another tenant's node": (lambda rig: Authority(rig.folder).kubelet("one"), "UNKNOWN_CA"),
    "an expired one": (
        lambda rig: rig.ca.kubelet("one", lifetime=timedelta(minutes=-1)),
        "CERTIFICATE_EXPIRED",
    ),
    "a node with no Node": (lambda rig: rig.ca.kubelet("three"), "there is no Node three"),
}


@pytest.mark.parametrize("stranger", STRANGERS)
async def test_any_other_certificate_is_refused(rig, stranger):
    server, (pair, why) = await rig.server(), STRANGERS[stranger]
    with pytest.raises(Refused, match=why):
        await (await rig.link(server, for_tunnel(rig.ca.context(pair(rig))))).hello()
    assert not server.links


@pytest.mark.parametrize("offered", [["tenantry-tunnel/2"], []])
async def test_an_agent_of_another_version_is_told_what_the_server_speaks(rig, offered):
    server, context = await rig.server(), rig.ca.context(rig.ca.kubelet("one"))
    context.set_alpn_protocols(offered)
    with pytest.raises(Refused, match="speaks only tenantry-tunnel/1"):
        await (await rig.link(server, context)).hello()

    context.set_alpn_protocols([*offered, "tenantry-tunnel/1"])
    assert await (await rig.link(server, context)).hello()


@pytest.mark.parametrize(
    ("pair", "why"),
    [
        (lambda rig: rig.ca.issue("api", usage=SERVER, hosts=("other",)), "mismatch"),
        (lambda rig: rig.ca.kubelet("two", usage=SERVER, hosts=(LOOPBACK,)), "a kubelet's"),
        (lambda rig: Authority(rig.folder).issue("api", usage=SERVER, hosts=(LOOPBACK,)), "issuer"),
    ],
)
async def test_an_agent_serves_only_its_own_api_server(rig, caplog, pair, why):
    server = await rig.server(pair=pair(rig))
    agent = rig.agent(server.port)
    await soon(lambda: why in caplog.text)
    assert not agent.links and not server.links


@pytest.mark.parametrize("left", [{}, {"one": node("one", LOOPBACK, uid="2")}])
async def test_deleting_a_node_ends_its_tunnel(rig, left):
    server = await rig.server()
    await (link := await rig.link(server)).hello()
    server.set_nodes(left)
    await link.closed.wait()
    assert link.failure == "the Node one was deleted"
    assert not server.links


async def test_a_certificates_end_is_its_tunnels_and_the_agent_returns_with_the_next(rig, caplog):
    server, pairs = await rig.server(), [rig.ca.kubelet("one", lifetime=timedelta(seconds=3))]
    agent = rig.agent(server.port, credentials=lambda: rig.ca.context(pairs[-1]))
    await soon(lambda: agent.links)
    pairs.append(rig.ca.kubelet("one"))
    await soon(lambda: "the kubelet's certificate has expired" in caplog.text)
    assert await server.echoes(await rig.target())


@pytest.mark.parametrize(
    ("frames", "why"),
    [
        ([Frame(Kind.OPEN, 9, b"127.0.0.1:1")], "OPEN out of turn"),
        ([Frame(Kind.HELLO, 0, b"{}")], "HELLO out of turn"),
        ([Frame(Kind.DATA, 1, b"x")], "more data than credit"),
        ([Frame(Kind.DATA, 1, bytes(MAX_PAYLOAD + 1))], "a frame of 65537 bytes"),
        ([Frame(Kind.CREDIT, 1, WINDOW.to_bytes(4))], "more credit than a window"),
        ([Frame(Kind.END, 1), Frame(Kind.END, 1)], "END for a stream that is not open"),
        ([Frame(77)], "the unknown kind 77"),
    ],
)
async def test_a_node_that_breaks_the_protocol_loses_only_its_own_tunnel(rig, frames, why):
    (server, _), echo = await rig.connected(), await rig.target()
    context = for_tunnel(rig.ca.context(rig.ca.kubelet("two")))
    link = await rig.link(server, context, on_open=lambda s, _: link.send(Frame(Kind.OPENED, 1)))
    await server.connect("127.0.0.2:1")
    for frame in frames:
        link.send(frame)
    await link.closed.wait()
    assert why in link.failure
    assert await server.echoes(echo)


async def test_idle_strangers_are_bounded_and_keep_no_agent_out(rig, monkeypatch):
    monkeypatch.setattr(servers, "MAX_HANDSHAKES", 4)
    monkeypatch.setattr(servers, "HANDSHAKE_SECONDS", 600)
    server = await rig.server()
    sources = ["127.0.0.3", *["127.0.0.2"] * 10]
    idle = [
        await asyncio.open_connection(LOOPBACK, server.port, local_addr=(source, 0))
        for source in sources
    ]
    await soon(lambda: sum(reader.at_eof() for reader, _ in idle) == len(sources) - 4)
    assert await (await rig.link(server)).hello()
    assert not idle[0][0].at_eof(), "the busiest source makes room"


@pytest.mark.parametrize("said", [b"", b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x01\x3f\xff"])
async def test_a_connection_that_proves_nothing_is_closed(rig, monkeypatch, said):
    monkeypatch.setattr(servers, "HANDSHAKE_SECONDS", 0.05)
    reader, writer = await asyncio.open_connection(LOOPBACK, (await rig.server()).port)
    writer.write(said)
    async with asyncio.timeout(15):
        await reader.read()
