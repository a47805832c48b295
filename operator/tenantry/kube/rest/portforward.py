"""One connection to a pod's port through the API server, as a WebSocket. It needs no kubectl."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

import aiohttp

from tenantry.kube.kinds import PODS
from tenantry.kube.objects import Key
from tenantry.kube.problems import NeedsChange, Unreachable
from tenantry.kube.rest.connection import Connection
from tenantry.kube.rest.failures import cause_of

_PROTOCOL = "v4.channel.k8s.io"
# Each message begins with its channel. The first on a channel only repeats the port.
_DATA = b"\0"
_OPEN_SECONDS = 30
# Balancers in front of API servers drop a connection that is silent for a minute.
_PING_SECONDS = 20


class PortForward:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self.error = ""
        """Why the node has ended it, if it has said."""
        self._socket = socket
        self._begun: set[bytes] = set()

    async def send(self, data: bytes) -> None:
        await self._socket.send_bytes(_DATA + data)

    async def receive(self) -> bytes:
        """Empty at the end."""
        while (message := await self._socket.receive()).type == aiohttp.WSMsgType.BINARY:
            channel, data = message.data[:1], bytes(message.data[1:])
            if channel not in self._begun:
                self._begun.add(channel)
            elif data and channel == _DATA:
                return data
            elif data:
                self.error = data.decode(errors="replace")
                break
        return b""


@asynccontextmanager
async def port_forward(host: Connection, pod: Key, port: int) -> AsyncIterator[PortForward]:
    async with host.open_session() as session:
        try:
            async with asyncio.timeout(_OPEN_SECONDS):
                socket = await session.ws_connect(
                    f"{host.server}{PODS.path(pod)}/portforward",
                    params={"ports": port},
                    protocols=(_PROTOCOL,),
                )
        except aiohttp.WSServerHandshakeError as refusal:
            message = f"the host refuses to forward a port to pod {pod}: HTTP {refusal.status}"
            if refusal.status == HTTPStatus.FORBIDDEN:
                raise NeedsChange("Forbidden", f"{message}; that takes `edit`") from None
            raise Unreachable(message) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(f"cannot reach {host.server}: {cause_of(error)}") from None
        pinging = asyncio.create_task(_ping(socket))
        try:
            yield PortForward(socket)
        finally:
            pinging.cancel()
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await socket.close()


async def _ping(socket: aiohttp.ClientWebSocketResponse) -> None:
    """No answer is expected: it would wait behind whatever a slow reader has not taken yet."""
    with suppress(OSError):
        while True:
            await asyncio.sleep(_PING_SECONDS)
            await socket.ping()
