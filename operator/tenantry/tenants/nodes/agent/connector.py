"""Keeps a tunnel open to each of the tenant's API servers, and dials what they ask for."""

import asyncio
import logging
import os
import random
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from tenantry.kube.problems import NeedsChange
from tenantry.tenants.nodes.tunnel.frames import split_address
from tenantry.tenants.nodes.tunnel.link import DIAL_SECONDS, Link, Refused
from tenantry.tenants.nodes.tunnel.process import spawn
from tenantry.tenants.nodes.tunnel.streams import Stream
from tenantry.tenants.nodes.tunnel.tls import for_tunnel, node_of

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 5
_GREETING_SECONDS = 15
# With all servers connected, this is how a new one is noticed when their number grows.
_LOOK_AGAIN_SECONDS = 60
_EAGER_ATTEMPTS = 120


def pause_after(attempts: int) -> float:
    """Short for as long as a restart takes, since only trying again finds a given server."""
    longest = 1 if attempts < _EAGER_ATTEMPTS else 5
    return min(0.05 * 1.5 ** min(attempts, 20), longest) * random.uniform(0.5, 1)


class Connector:
    def __init__(self, address: str, credentials: Callable[[], ssl.SSLContext]) -> None:
        """`credentials` is asked for each connection, as the kubelet rotates them."""
        self._address, self._credentials = address, credentials
        self._host, self._port = split_address(address)
        self.links: dict[str, Link] = {}
        self._replicas: dict[str, int] = {}
        self._lost_one = asyncio.Event()
        self._attempts = 0

    async def run(self) -> NoReturn:
        said = ""
        try:
            while True:
                try:
                    await self._connect()
                    said = ""
                except (OSError, Refused, NeedsChange) as error:
                    if said != (cause := _cause(error)):
                        log.warning("no tunnel to %s: %s", self._address, cause)
                    said = cause
                self._lost_one.clear()
                if len(self.links) >= max(self._replicas.values(), default=1):
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_LOOK_AGAIN_SECONDS * random.uniform(0.5, 1)):
                            await self._lost_one.wait()
                else:
                    self._attempts += 1
                await asyncio.sleep(pause_after(self._attempts))
        finally:
            for link in self.links.values():
                link.close("the agent is stopping")

    async def _connect(self) -> None:
        """All servers share one address, so this may well reach one that it already has."""
        loop, tls = asyncio.get_running_loop(), for_tunnel(self._credentials())
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, link = await loop.create_connection(
                lambda: Link(tls, self._host, on_open=lambda *asked: spawn(_dial(*asked))),
                self._host,
                self._port,
                happy_eyeballs_delay=0.25,
            )
        known = list(self.links)
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                await link.handshake()
                if node_of(link.peer):
                    raise Refused("a kubelet's certificate answers there")
                link.greet(servers=known)
                hello = await link.hello()
            server, replicas = hello.get("server"), hello.get("replicas")
            if not (isinstance(server, str) and isinstance(replicas, int)):
                raise Refused("the server does not say which one it is")
        except BaseException:
            link.close("the agent has given up")
            raise
        if server in known:
            link.close("this agent is looking for another server")
            return
        self.links[server], self._replicas[server] = link, replicas
        log.info("connected to %d of %d at %s", len(self.links), replicas, self._address)
        spawn(self._keep(server, link))

    async def _keep(self, server: str, link: Link) -> None:
        opened = asyncio.get_running_loop().time()
        await link.closed.wait()
        log.warning("lost a tunnel to %s: %s", self._address, link.failure)
        del self.links[server], self._replicas[server]
        # Two machines with one name take the tunnel from each other, and should do so slowly.
        has_lasted = asyncio.get_running_loop().time() - opened > _GREETING_SECONDS
        self._attempts = 0 if has_lasted else self._attempts + 1
        self._lost_one.set()


async def _dial(stream: Stream, target: str) -> None:
    try:
        async with asyncio.timeout(DIAL_SECONDS):
            loop = asyncio.get_running_loop()
            transport, _ = await loop.create_connection(lambda: stream, *split_address(target))
    except (OSError, ValueError) as error:
        stream.reset(_cause(error))
        return
    # A pod that has gone takes its address along, and nothing would end its connections.
    with suppress(OSError):
        connection = transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and (error.errno or 0) > 0:
        return os.strerror(error.errno or 0).lower()
    return str(error) or "timed out"
