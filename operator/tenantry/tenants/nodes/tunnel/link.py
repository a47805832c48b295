"""The one connection between an agent and a server, which carries all of their streams."""

import asyncio
import itertools
import json
import ssl
from collections.abc import Callable
from typing import Any

from tenantry.tenants.nodes.tunnel.frames import (
    MAX_PAYLOAD,
    MAX_STREAMS,
    Decoder,
    Frame,
    Kind,
    Violation,
    printable,
)
from tenantry.tenants.nodes.tunnel.streams import Stream
from tenantry.tenants.nodes.tunnel.tls import TlsProtocol

# Often enough for any NAT to keep its entry.
PING_SECONDS = 5.0
DIAL_SECONDS = 10.0
_SILENT_PINGS = 4
_ABANDONED_PINGS = 12
# Streams stop reading long before this, so only an end that asks and never reads gets here.
_MOST_UNSENT = 2 * MAX_STREAMS * MAX_PAYLOAD


class Refused(Exception):
    """Why a link or a stream was not opened, in words for whoever asked."""


class Link(TlsProtocol):
    def __init__(
        self,
        tls: ssl.SSLContext,
        server_name: str | None = None,
        *,
        on_open: Callable[[Stream, str], object] | None = None,
    ) -> None:
        """Only the end that has `on_open`, the agent, can be made to dial."""
        super().__init__(tls, server_name)
        self.streams: dict[int, Stream] = {}
        self.is_congested = False
        self.failure: str | None = None
        self.closed = asyncio.Event()
        self._on_open = on_open
        self._decoder = Decoder()
        self._numbers = itertools.count(1)
        self._hello: dict[str, Any] | None = None
        self._handshaken, self._greeted = asyncio.Event(), asyncio.Event()
        self._silent_pings = 0
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(PING_SECONDS, self._tick)

    @property
    def is_responsive(self) -> bool:
        return self._silent_pings <= 2

    async def handshake(self) -> None:
        await self._handshaken.wait()
        if self.failure is not None:
            raise Refused(self.failure)

    async def hello(self) -> dict[str, Any]:
        await self._greeted.wait()
        if self._hello is None:
            raise Refused(self.failure)
        return self._hello

    def greet(self, **hello: object) -> None:
        self.send(Frame(Kind.HELLO, payload=json.dumps(hello).encode()))

    async def open(self, target: str) -> Stream:
        """The caller gives the stream its socket."""
        if self.failure is not None:
            raise Refused(self.failure)
        if len(self.streams) >= MAX_STREAMS:
            raise Refused(f"its tunnel already carries {MAX_STREAMS} connections")
        stream = Stream(self, next(self._numbers), is_dialing=True)
        self.send(Frame(Kind.OPEN, stream.number, target.encode()))
        try:
            async with asyncio.timeout(DIAL_SECONDS * 1.2):
                await stream.answered.wait()
        except TimeoutError:
            stream.reset("its agent does not answer")
        if stream.failure is not None:
            raise Refused(stream.failure)
        return stream

    def send(self, frame: Frame) -> None:
        if self.is_secured and not self.transport.is_closing():
            self.write(frame.encode())
            if self.is_congested and self.transport.get_write_buffer_size() > _MOST_UNSENT:
                self.transport.abort()

    def close(self, reason: str) -> None:
        if self.failure is not None:
            return
        self.failure = reason
        self.send(Frame(Kind.GOODBYE, payload=reason.encode()))
        self.transport.abort()
        self._timer.cancel()
        for stream in list(self.streams.values()):
            stream.cut_off(reason)
        for event in (self._handshaken, self._greeted, self.closed):
            event.set()

    def secured(self) -> None:
        self._handshaken.set()

    def received(self, data: bytes) -> None:
        self._silent_pings = 0
        try:
            for frame in self._decoder.feed(data):
                if self.failure is None:
                    self._dispatch(frame)
        except Violation as violation:
            self.close(f"the tunnel's protocol was broken by {violation}")

    def connection_lost(self, exc: Exception | None) -> None:
        self.close("the connection was lost")

    def pause_writing(self) -> None:
        self.is_congested = True

    def resume_writing(self) -> None:
        self.is_congested = False
        for stream in list(self.streams.values()):
            stream.pump()

    def _dispatch(self, frame: Frame) -> None:
        if frame.kind == Kind.GOODBYE:
            self.close(printable(frame.payload))
        elif frame.kind == Kind.PING:
            pass
        elif self._hello is None:
            self._hello = _hello_in(frame)
            self._greeted.set()
        elif frame.kind == Kind.OPEN and self._on_open and frame.stream not in self.streams:
            stream = Stream(self, frame.stream, is_dialing=False)
            if len(self.streams) > MAX_STREAMS:
                stream.reset(f"its tunnel already carries {MAX_STREAMS} connections")
            else:
                self._on_open(stream, printable(frame.payload))
        elif frame.kind in (Kind.OPEN, Kind.HELLO):
            raise Violation(f"{frame.kind.name} out of turn")
        # A frame for no stream has crossed our RESET.
        elif known := self.streams.get(frame.stream):
            known.receive(frame)

    def _tick(self) -> None:
        # Counted rather than timed, so that a pause of our own process ends no tunnel.
        self._silent_pings += 1
        if self._silent_pings > _SILENT_PINGS:
            self.close("the other end has fallen silent")
            return
        self._timer = self._loop.call_later(PING_SECONDS, self._tick)
        self.send(Frame(Kind.PING))
        since = self._loop.time() - _ABANDONED_PINGS * PING_SECONDS
        for stream in [s for s in self.streams.values() if s.is_abandoned(since)]:
            stream.reset("the API server has left")


def _hello_in(frame: Frame) -> dict[str, Any]:
    try:
        hello = json.loads(frame.payload) if frame.kind == Kind.HELLO else None
    except (ValueError, RecursionError):
        hello = None
    if not isinstance(hello, dict):
        raise Violation("a first frame that is no HELLO")
    return hello
