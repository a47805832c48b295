"""What the two ends of a tunnel say to each other, inside TLS."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

# TLS agrees on one (ALPN). An agent is upgraded before its servers, so a release that adds a
# version keeps the one before it.
VERSIONS = ("tenantry-tunnel/1",)
MAX_PAYLOAD = 64 * 1024
# How many bytes of a stream may be under way in one direction.
WINDOW = 512 * 1024
MAX_STREAMS = 512

_HEADER = struct.Struct("!BQI")
_LONGEST_TEXT = 300


class Kind(IntEnum):
    HELLO = 1  # A JSON object: first the agent's, then the server's.
    GOODBYE = 2  # Why the connection ends.
    PING = 3  # Each end sends its own, and none is answered.
    OPEN = 4  # From the server: HOST:PORT.
    OPENED = 5
    DATA = 6
    CREDIT = 7  # How many more bytes the other end may send.
    END = 8  # No more data in this direction.
    RESET = 9  # The stream is over in both, and why.


class Frame(NamedTuple):
    kind: Kind
    stream: int = 0
    payload: bytes = b""

    def encode(self) -> bytes:
        return _HEADER.pack(self.kind, self.stream, len(self.payload)) + self.payload


class Violation(Exception):
    """The other end broke the protocol, which ends the connection."""


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _HEADER.size:
            number, stream, length = _HEADER.unpack_from(buffer)
            if not Kind.HELLO <= number <= Kind.RESET:
                raise Violation(f"a frame of the unknown kind {number}")
            if length > MAX_PAYLOAD:
                raise Violation(f"a frame of {length} bytes")
            if len(buffer) < (end := _HEADER.size + length):
                return
            payload = bytes(memoryview(buffer)[_HEADER.size : end])
            del buffer[:end]
            yield Frame(Kind(number), stream, payload)


def printable(text: bytes) -> str:
    """The other end's words, made fit for a log and for the status line of an HTTP answer."""
    return bytes(b if 32 <= b < 127 else ord("?") for b in text[:_LONGEST_TEXT]).decode()


def split_address(address: str) -> tuple[str, int]:
    """Of HOST:PORT, with an IPv6 address in brackets."""
    host, _, port = address.rpartition(":")
    is_bracketed = host.startswith("[") and host.endswith("]")
    host = host[1:-1] if is_bracketed else host
    is_plain = address.isascii() and all(c.isalnum() or c in ".-_:" for c in host)
    is_whole = 0 < len(host) < 254 and is_bracketed == (":" in host) and port.isdecimal()
    if not (is_plain and is_whole and 0 < int(port) < 2**16):
        raise ValueError(f"{address!r} is not HOST:PORT")
    return host, int(port)
