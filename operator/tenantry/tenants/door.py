"""Answers at the address of a tenant that sleeps, and holds callers until it is awake."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from yarl import URL

from tenantry.tenants.streams import copy_until_one_ends

_TLS_HANDSHAKE = b"\x16"
_GREETING_SECONDS = 10
_LONGEST_WAIT = 120


class Door:
    def __init__(self, on_knock: Callable[[], None]) -> None:
        self.was_knocked_on = False
        self._on_knock = on_knock
        self._listener: asyncio.Server | None = None
        self._behind: asyncio.Future[URL | None] = asyncio.get_running_loop().create_future()

    async def listen(self, address: str, port: int) -> int:
        self._listener = self._listener or await asyncio.start_server(self._hold, address, port)
        return int(self._listener.sockets[0].getsockname()[1])

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None

    def release(self, url: str | None) -> None:
        """Pass those who wait on to `url`, or send them away."""
        self.stop_listening()
        self._behind.set_result(URL(url) if url else None)

    async def _hold(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            # A load balancer's check connects, and says nothing.
            if await asyncio.wait_for(reader.read(1), _GREETING_SECONDS) == _TLS_HANDSHAKE:
                self.was_knocked_on = True
                self._on_knock()
                if url := await asyncio.wait_for(asyncio.shield(self._behind), _LONGEST_WAIT):
                    from_server, to_server = await asyncio.open_connection(url.host, url.port)
                    to_server.write(_TLS_HANDSHAKE)
                    await copy_until_one_ends((reader, to_server), (from_server, writer))
                    to_server.close()
        writer.close()
