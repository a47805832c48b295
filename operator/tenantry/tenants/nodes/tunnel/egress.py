"""The API server's side of the tunnel: its egress selector sends an HTTP CONNECT for each dial."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import cast

from tenantry.tenants.nodes.tunnel.frames import printable, split_address
from tenantry.tenants.nodes.tunnel.link import Refused
from tenantry.tenants.nodes.tunnel.process import spawn
from tenantry.tenants.nodes.tunnel.streams import Stream

_LONGEST_REQUEST = 4096


def target_of(request: bytes) -> str:
    head, _, rest = request.partition(b"\r\n\r\n")
    match head.partition(b"\r\n")[0].decode("ascii").split(" "):
        case ["CONNECT", target, "HTTP/1.1"] if not rest and len(request) <= _LONGEST_REQUEST:
            split_address(target)
            return target
    raise ValueError("the tunnel takes only CONNECT HOST:PORT")


class Egress(asyncio.Protocol):
    def __init__(self, dial: Callable[[str], Awaitable[Stream]]) -> None:
        self._dial = dial
        self._request = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._request += data
        if b"\r\n\r\n" in self._request or len(self._request) > _LONGEST_REQUEST:
            self._transport.pause_reading()
            spawn(self._answer())

    async def _answer(self) -> None:
        try:
            stream = await self._dial(target_of(self._request))
        except ValueError as error:
            self._refuse(400, error)
        except Refused as refusal:
            self._refuse(503, refusal)
        else:
            self._transport.set_protocol(stream)
            self._transport.write(b"HTTP/1.1 200 OK\r\n\r\n")
            stream.connection_made(self._transport)

    def _refuse(self, code: int, cause: Exception) -> None:
        # The status line is all that the API server passes on to its client.
        status = f"HTTP/1.1 {code} {printable(str(cause).encode())}"
        self._transport.write(f"{status}\r\nContent-Length: 0\r\n\r\n".encode())
        self._transport.close()
