"""Admits the agents of a tenant's nodes, and hands each dial to one. It dials nothing itself."""

import asyncio
import logging
import os
import random
import ssl
import time
from collections import Counter
from contextlib import suppress

from tenantry.tenants.nodes.tunnel.frames import VERSIONS, split_address
from tenantry.tenants.nodes.tunnel.link import Link, Refused
from tenantry.tenants.nodes.tunnel.process import spawn
from tenantry.tenants.nodes.tunnel.routes import NoAgent, Node, route
from tenantry.tenants.nodes.tunnel.streams import Stream
from tenantry.tenants.nodes.tunnel.tls import node_of

log = logging.getLogger(__name__)

MAX_HANDSHAKES = 128
HANDSHAKE_SECONDS = 10.0
# For this long after its Node was first seen or its tunnel was lost, an agent is on its way,
EXPECTED_SECONDS = 30.0
# and a dial waits this long for it.
WAIT_SECONDS = 10.0


class Server:
    def __init__(self, tls: ssl.SSLContext, replicas: int) -> None:
        self.id = os.urandom(8).hex()
        self.links: dict[str, Link] = {}
        self._tls, self._replicas = tls, replicas
        self._nodes: dict[str, Node] = {}
        self._expected_until: dict[str, float] = {}
        # From the oldest to the newest, with where each comes from.
        self._handshakes: dict[Link, str] = {}
        self._knows_nodes, self._changed = asyncio.Event(), asyncio.Event()

    def set_nodes(self, nodes: dict[str, Node]) -> None:
        for name, old in self._nodes.items():
            if name not in nodes or nodes[name].uid != old.uid:
                del self._expected_until[name]
                if link := self.links.pop(name, None):
                    link.close(f"the Node {name} was deleted")
        for name in nodes:
            self._expected_until.setdefault(name, time.monotonic() + EXPECTED_SECONDS)
        self._nodes = nodes
        self._knows_nodes.set()
        self._wake_dials()

    def accept(self) -> Link:
        """The protocol for a connection to the agents' port."""
        return _Incoming(self._tls, self)

    async def dial(self, target: str) -> Stream:
        host, _ = split_address(target)
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                await self._knows_nodes.wait()
                while self._is_worth_waiting_for(host):
                    await self._changed.wait()
        if not self._knows_nodes.is_set():
            raise Refused("the tunnel has not yet been able to read the Nodes")
        names = route(host, self._nodes.values(), self.links)
        name = random.choice([n for n in names if self.links[n].is_responsive] or names)
        try:
            return await self.links[name].open(target)
        except Refused as refusal:
            raise Refused(f"node {name}: {refusal}") from None

    async def serve(self, link: Link) -> None:
        self._make_room_for(link)
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                hello = await link.hello()
                name = await self._authorize(link)
        except (Refused, TimeoutError) as refusal:
            # The agent logs it. Here, anybody could fill the log.
            link.close(str(refusal) or "the tunnel's server is not ready")
            return
        finally:
            self._handshakes.pop(link, None)
        link.greet(server=self.id, replicas=self._replicas)
        if isinstance(known := hello.get("servers"), list) and self.id in known:
            link.close("this agent is looking for another server")
        else:
            await self._keep(name, link)

    async def _authorize(self, link: Link) -> str:
        if not (name := node_of(link.peer)):
            raise Refused("only a kubelet's client certificate opens the tunnel")
        if link.version is None:
            raise Refused(f"this server speaks only {', '.join(VERSIONS)}")
        await self._knows_nodes.wait()
        if name not in self._nodes:
            raise Refused(f"there is no Node {name}")
        return name

    async def _keep(self, name: str, link: Link) -> None:
        if replaced := self.links.get(name):
            replaced.close(f"another agent has connected as {name}")
        self.links[name] = link
        self._wake_dials()
        log.info("node %s has connected", name)
        try:
            expires = ssl.cert_time_to_seconds(link.peer["notAfter"])
            async with asyncio.timeout(expires - time.time()):
                await link.closed.wait()
        except TimeoutError:
            link.close("the kubelet's certificate has expired")
        log.info("node %s has gone: %s", name, link.failure)
        if self.links.get(name) is link:
            del self.links[name]
            self._expected_until[name] = time.monotonic() + EXPECTED_SECONDS

    def _make_room_for(self, link: Link) -> None:
        """Turning the newest away would let a few idle connections keep every agent out."""
        self._handshakes[link] = (link.transport.get_extra_info("peername") or [""])[0]
        if len(self._handshakes) > MAX_HANDSHAKES:
            ((busiest, _),) = Counter(self._handshakes.values()).most_common(1)
            oldest = next(one for one, source in self._handshakes.items() if source == busiest)
            del self._handshakes[oldest]
            oldest.close("too many handshakes")

    def _is_worth_waiting_for(self, host: str) -> bool:
        try:
            route(host, self._nodes.values(), self.links)
        except NoAgent as missing:
            names = [missing.node] if missing.node else self._nodes
            return any(self._expected_until[name] > time.monotonic() for name in names)
        return False

    def _wake_dials(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


class _Incoming(Link):
    def __init__(self, tls: ssl.SSLContext, server: Server) -> None:
        super().__init__(tls)
        self._server = server

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        spawn(self._server.serve(self))
