"""Stands between the operator's pods and a real server, with the hooks of `FaultyProxy`.

That one cannot be used here, since it carries neither a caller's credentials nor an `exec`. This
one reads only the heads of requests, and passes all else on as bytes.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from yarl import URL

from tenantry.dev.node.layout import ADDRESS

HALF = object()
"""An `answer`: the server gets half of the request's body, and then both connections break."""
_CHUNK = 2**16
_ENDS = (OSError, asyncio.IncompleteReadError)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str]
    source: str


class Relay:
    def __init__(self, side, upstream, *, serving=None, calling=None):
        self.side = side
        self.refusing = False
        self.refused = 0
        self.answer = self.on_reply = self.loses_reply = self.on_chunk = lambda *_: None
        self.upstream, self._serving, self._calling = upstream, serving, calling
        self._lines = set()

    async def start(self):
        self._server = await asyncio.start_server(self._serve, ADDRESS, ssl=self._serving)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def close(self):
        self._server.close()
        await self.cut()

    async def cut(self):
        for line in list(self._lines):
            line.caller.transport.abort()

    def silence(self, is_chosen):
        for line in self._lines:
            line.is_silent |= bool(line.request and is_chosen(line.request))

    async def _serve(self, from_caller, caller):
        with suppress(*_ENDS):
            self.refused += self.refusing
            if not self.refusing:
                from_server, server = await asyncio.open_connection(
                    *self.upstream, ssl=self._calling
                )
                self._lines.add(line := _Line(self, caller, server))
                try:
                    await line.carry(from_caller, from_server)
                finally:
                    self._lines.remove(line)
                    server.transport.abort()
        caller.close()


class _Line:
    """One connection. No client here sends a request before it has the reply to the last."""

    def __init__(self, relay, caller, server):
        self.caller, self.request, self.is_silent = caller, None, False
        self._relay, self._server = relay, server
        self._awaits_reply = False

    async def carry(self, from_caller, from_server):
        ways = [*map(asyncio.create_task, (self._send(from_caller), self._reply(from_server)))]
        try:
            await next(asyncio.as_completed(ways))
        finally:
            for way in ways:
                way.cancel()
            await asyncio.gather(*ways, return_exceptions=True)

    async def _send(self, reader):
        if (peer := self.caller.get_extra_info("peername")) is None:
            return None  # It has hung up already.
        source = peer[0]
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            first, *lines = head.decode().split("\r\n")
            headers = dict(line.lower().partition(": ")[::2] for line in lines)
            method, url = first.split()[0], URL(first.split()[1], encoded=True)
            if {"upgrade", "transfer-encoding"} & headers.keys():
                return await self._send_raw(head, reader)
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            request = Request(method, url.path, url.query, source)
            if (response := self._relay.answer(request)) is HALF:
                self._server.write(head + body[: len(body) // 2])
                return await self._server.drain()
            if response is not None:
                self.caller.write(_on_the_wire(response))
                continue
            self.request, self._awaits_reply = request, True
            self._server.write(head + body)
            await self._server.drain()

    async def _send_raw(self, chunk, reader):
        self.request = None
        while chunk:
            self._server.write(chunk)
            await self._server.drain()
            chunk = await reader.read(_CHUNK)

    async def _reply(self, reader):
        while chunk := await reader.read(_CHUNK):
            if self._awaits_reply:
                self._awaits_reply = False
                self._relay.on_reply(self.request)
                if chunk.startswith(b"HTTP/1.1 2") and self._relay.loses_reply(self.request):
                    return self.caller.transport.abort()
            if self.request:
                self._relay.on_chunk(self.request, chunk, not self.is_silent)
            if not self.is_silent:
                self.caller.write(chunk)
                await self.caller.drain()
        if self.is_silent:
            await asyncio.Event().wait()
        return None


def _on_the_wire(response):
    headers = {**response.headers, "Content-Length": len(response.body)}
    lines = [f"HTTP/1.1 {response.status} {response.reason}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + response.body
