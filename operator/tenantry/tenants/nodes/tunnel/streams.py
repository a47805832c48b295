"""One connection that the tunnel carries: a local socket at each end, and credit in between.

An end reads its socket only while it has credit, and gives credit only for what its own socket has
taken. So a reader that stalls holds up its own stream and no other, and costs at most a window.
"""

import asyncio
import socket
from contextlib import suppress
from typing import Protocol, cast

from tenantry.tenants.nodes.tunnel.frames import WINDOW, Frame, Kind, Violation, printable
from tenantry.tenants.nodes.tunnel.process import spawn
from tenantry.tenants.nodes.tunnel.tls import READ_BUFFER

# How long a socket has to take what had arrived when its stream was cut off.
_LINGER_SECONDS = 30
# With its header and TLS's, such a frame is four records, and one read at the other end.
_CHUNK = READ_BUFFER[:-256]
# A read costs about the same whatever its size, so bulk data is left to gather for a moment.
_BULK_BYTES, _GATHER_SECONDS = 2048, 0.001


class Carrier(Protocol):
    streams: dict[int, "Stream"]
    is_congested: bool

    def send(self, frame: Frame) -> None: ...


class Stream(asyncio.BufferedProtocol):
    def __init__(self, carrier: Carrier, number: int, *, is_dialing: bool) -> None:
        self._carrier, self.number, self._is_dialing = carrier, number, is_dialing
        self._transport: asyncio.Transport | None = None
        # An API server fails a dial if a byte arrives with our answer, so the target gets no
        # credit until the API server has spoken.
        self._credit, self._allowed = (WINDOW, 0) if is_dialing else (0, WINDOW)
        self._has_spoken = not is_dialing
        self._unsent = b""
        self._is_blocked = self._has_read_all = self._sent_end = self._got_end = False
        self._is_deaf = False  # The socket takes nothing more.
        self._is_gathering = False
        self._last_data = 0.0
        self.failure: str | None = None
        self.answered = asyncio.Event()
        carrier.streams[number] = self

    def receive(self, frame: Frame) -> None:
        if frame.kind == Kind.RESET:
            self.cut_off(printable(frame.payload))
        elif frame.kind == Kind.OPENED and self._is_dialing:
            self.answered.set()
        elif frame.kind == Kind.CREDIT:
            self._credit += int.from_bytes(frame.payload)
            if self._credit > WINDOW:
                raise Violation("more credit than a window")
            self.pump()
        elif self._transport is None or self._got_end:
            raise Violation(f"{frame.kind.name} for a stream that is not open")
        elif frame.kind == Kind.DATA:
            self._allowed -= len(frame.payload)
            if self._allowed < 0:
                raise Violation("more data than credit")
            if not (self._is_deaf or self._transport.is_closing()):
                self._transport.write(frame.payload)
                self._grant()
        elif frame.kind == Kind.END:
            self._got_end = True
            with suppress(OSError):  # It has closed, and what it sent before is still to be read.
                self._transport.write_eof()
            self.pump()
        else:
            raise Violation(f"{frame.kind.name} for a stream that is open")

    def pump(self) -> None:
        """Sends what there is credit for, and reads on only if there is more."""
        if self._transport is None or self.failure is not None:
            return
        if self._unsent and self._credit:
            data, self._unsent = self._unsent[: self._credit], self._unsent[self._credit :]
            self._credit -= len(data)
            self._send(Kind.DATA, data)
        if not self._has_read_all:
            if self._credit and not (self._is_gathering or self._carrier.is_congested):
                self._transport.resume_reading()
            else:
                self._transport.pause_reading()
        elif not self._unsent:
            if not self._sent_end:
                self._sent_end = True
                self._send(Kind.END)
            if self._got_end and self._is_deaf:
                self.cut_off("the stream has ended")
            elif self._got_end:
                self._transport.close()
            # A target may never stop sending. An API server closes once it has read to the end.
            elif self._is_deaf and self._is_dialing:
                self.reset("the API server has left")

    def reset(self, reason: str) -> None:
        if self.failure is None:
            self._send(Kind.RESET, reason.encode())
            self.cut_off(reason)

    def cut_off(self, reason: str) -> None:
        self.failure = reason
        self.answered.set()
        self._carrier.streams.pop(self.number, None)
        if self._transport:
            self._transport.close()
            if self._transport.get_write_buffer_size():
                asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._abort)

    def is_abandoned(self, since: float) -> bool:
        """A socket that was closed reads like one half closed, and its target may never notice."""
        is_waiting = self._is_dialing and self._has_read_all and not self._is_blocked
        return is_waiting and self._last_data < since

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(0)
        if self.failure is not None:
            transport.close()
        elif not (self._is_dialing or self._is_deaf):
            self._send(Kind.OPENED)
        # Before Python 3.11.4, a pause from within this call is lost.
        asyncio.get_running_loop().call_soon(self.pump)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _CHUNK

    def buffer_updated(self, nbytes: int) -> None:
        self._unsent += _CHUNK[:nbytes]
        if _BULK_BYTES <= nbytes < len(_CHUNK):
            self._is_gathering = True
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._read_on)
        self._heard_from_socket()

    def eof_received(self) -> bool:
        self._has_read_all = True
        self._heard_from_socket()
        return True

    def pause_writing(self) -> None:
        self._is_blocked = True

    def resume_writing(self) -> None:
        self._is_blocked = False
        self._grant()

    def connection_lost(self, exc: Exception | None) -> None:
        if self.failure is not None or self._transport is None:
            return
        was_deaf, self._is_deaf, self._is_blocked = self._is_deaf, True, False
        if was_deaf or self._has_read_all:
            self._has_read_all = True
            self.pump()
        else:
            # A kubelet closes when its command ends, and the next ping fails to be written. asyncio
            # gives the socket up then, although the end of the output may still be in it.
            spawn(self._read_the_rest(self._transport.get_extra_info("socket").dup()))

    async def _read_the_rest(self, connection: socket.socket) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(lambda: self, connection)

    def _read_on(self) -> None:
        self._is_gathering = False
        self.pump()

    def _heard_from_socket(self) -> None:
        self._has_spoken = True
        self._grant()
        self.pump()

    def _grant(self) -> None:
        self._last_data = asyncio.get_running_loop().time()
        owed = WINDOW - self._allowed
        if owed >= WINDOW // 4 and self._has_spoken and not self._is_blocked:
            self._allowed = WINDOW
            self._send(Kind.CREDIT, owed.to_bytes(4))

    def _send(self, kind: Kind, payload: bytes = b"") -> None:
        self._carrier.send(Frame(kind, self.number, payload))

    def _abort(self) -> None:
        if self._transport and self._transport.get_write_buffer_size():
            self._transport.abort()
