"""Tunnel servers, agents and targets in the test's own process, on loopback."""

import asyncio
import itertools
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime, timedelta

from tenantry.pki.certificates import CLIENT, SERVER, LeafSpec, issue, new_authority
from tenantry.tenants.nodes.agent.connector import Connector
from tenantry.tenants.nodes.tunnel import tls
from tenantry.tenants.nodes.tunnel.egress import Egress
from tenantry.tenants.nodes.tunnel.link import Link
from tenantry.tenants.nodes.tunnel.routes import Node, canonical
from tenantry.tenants.nodes.tunnel.server import Server
from tests.support.waiting import soon

LOOPBACK = "127.0.0.1"
NODES = ("system:nodes",)
_DAY = timedelta(days=1)
_NUMBERS = itertools.count()


class Authority:
    def __init__(self, folder, pair=None):
        name = f"ca-{next(_NUMBERS)}"
        self.pair = pair or new_authority(name, lifetime=_DAY, now=datetime.now(UTC))
        self.pem = self.pair.certificate_pem.decode()
        self._folder = folder

    def issue(self, name, groups=(), *, usage=CLIENT, hosts=(), lifetime=_DAY):
        """The path of a file with the certificate and its key."""
        spec = LeafSpec(
            common_name=name, organizations=groups, usages=(usage,), hosts=hosts, lifetime=lifetime
        )
        pair = issue(spec, self.pair, now=datetime.now(UTC))
        path = self._folder / f"pair-{next(_NUMBERS)}.pem"
        path.write_bytes(pair.certificate_pem + pair.key_pem)
        return path

    def kubelet(self, node, **options):
        return self.issue(f"system:node:{node}", NODES, **options)

    def context(self, pair, **options):
        return tls.context(trust=self.pem, certificate=str(pair), key=str(pair), **options)


async def pipe(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
        writer.write_eof()


class Replica(Server):
    async def listen(self, rig):
        loop = asyncio.get_running_loop()
        self.socket = str(rig.folder / f"{next(_NUMBERS)}.sock")
        self._listeners = [
            await loop.create_server(self.accept, LOOPBACK, 0),
            await loop.create_unix_server(lambda: Egress(self.dial), self.socket),
        ]
        self.port = self._listeners[0].sockets[0].getsockname()[1]
        self._rig = rig
        rig.stack.callback(self.kill)
        return self

    def kill(self):
        for listener in self._listeners:
            listener.close()
        for link in self.links.values():
            link.transport.abort()

    async def ask(self, request):
        """The status line, and the connection."""
        reader, writer = await asyncio.open_unix_connection(self.socket)
        self._rig.stack.callback(self._rig.end, writer)
        writer.write(request)
        return (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()[0], reader, writer

    async def connect(self, target):
        status, reader, writer = await self.ask(connect_request(target))
        assert status == "HTTP/1.1 200 OK"
        return reader, writer

    async def refusal(self, target):
        status, _, _ = await self.ask(connect_request(target))
        assert status.startswith("HTTP/1.1 503 ")
        return status

    async def echoes(self, target):
        reader, writer = await self.connect(target)
        writer.write(b"hello")
        writer.write_eof()
        return await reader.read() == b"hello"


def connect_request(target):
    return f"CONNECT {target} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode()


def node(name, *addresses, uid="1"):
    return Node(name, uid, tuple(map(canonical, addresses)))


class Rig:
    """The node `one` has the address that targets listen on."""

    def __init__(self, folder):
        self.folder, self.stack, self.ca = folder, AsyncExitStack(), Authority(folder)
        self.nodes = {"one": node("one", LOOPBACK), "two": node("two", "127.0.0.2")}

    async def server(self, *, replicas=1, pair=None, knows_nodes=True):
        pair = pair or self.ca.issue("api", usage=SERVER, hosts=(LOOPBACK,))
        server = Replica(tls.for_tunnel(self.ca.context(pair, is_server=True)), replicas)
        if knows_nodes:
            server.set_nodes(self.nodes)
        return await server.listen(self)

    def agent(self, port, name="one", credentials=None):
        pair = self.ca.kubelet(name)
        agent = Connector(f"{LOOPBACK}:{port}", credentials or (lambda: self.ca.context(pair)))
        agent.task = asyncio.create_task(agent.run())
        self.stack.callback(agent.task.cancel)
        return agent

    async def connected(self):
        server = await self.server()
        agent = self.agent(server.port)
        await soon(lambda: agent.links)
        return server, agent

    async def link(self, server, context=None, **options):
        """An agent's end that has said hello, and leaves the rest to the test."""
        context = context or tls.for_tunnel(self.ca.context(self.ca.kubelet("one")))
        _, link = await asyncio.get_running_loop().create_connection(
            lambda: Link(context, LOOPBACK, **options), LOOPBACK, server.port
        )
        self.stack.callback(link.close, "the test is over")
        await link.handshake()
        link.greet()
        return link

    async def listen(self, handle=pipe, host=LOOPBACK):
        """The port of a target, which by default echoes."""

        async def serve(reader, writer):
            self.stack.callback(self.end, writer)
            with suppress(asyncio.CancelledError, OSError):
                await handle(reader, writer)
            writer.close()

        listener = await asyncio.start_server(serve, host, 0)
        self.stack.callback(listener.close)
        return listener.sockets[0].getsockname()[1]

    async def target(self, handle=pipe):
        return f"{LOOPBACK}:{await self.listen(handle)}"

    async def balancer(self, choose, carry=pipe):
        """A port whose connections each go to the port that `choose` gives."""

        async def forward(reader, writer):
            their_reader, their_writer = await asyncio.open_connection(LOOPBACK, choose())
            self.stack.callback(self.end, their_writer)
            await asyncio.gather(carry(reader, their_writer), carry(their_reader, writer))

        return await self.listen(forward)

    @staticmethod
    def end(writer):
        if not writer.is_closing():
            writer.transport.abort()
