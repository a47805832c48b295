"""The little of HTTP/1.1 that the syncer's port speaks."""

import asyncio
from collections.abc import Awaitable
from http import HTTPStatus

from yarl import URL

from tenantry.clusters.serving.peers import Answer
from tenantry.syncer.kubelet import api

READ_SECONDS = 10
JSON = "application/json"


async def read_head(reader: asyncio.StreamReader, seconds: float) -> api.Request:
    async with asyncio.timeout(seconds):
        head = await reader.readuntil(b"\r\n\r\n")
    (method, target, _version), headers = api.parse_head(head)
    return api.Request(method, URL(target, encoded=True), headers)


class Body:
    """It is read only when there is room for it."""

    def __init__(self, request: api.Request, reader: asyncio.StreamReader) -> None:
        self.length = int(request.headers["Content-Length"] or 0)
        self.is_read = not self.length
        self._reader = reader

    async def read(self) -> bytes:
        async with asyncio.timeout(READ_SECONDS):
            body = await self._reader.readexactly(self.length)
        self.is_read = True
        return body

    async def skip(self) -> None:
        """Or closing would reset the connection, and the caller might not get the reply."""
        async with asyncio.timeout(READ_SECONDS):
            left = 0 if self.is_read else self.length
            while left:
                left -= len(await self._reader.readexactly(min(left, 2**16)))
        self.is_read = True


def reply(
    writer: asyncio.StreamWriter,
    status: HTTPStatus,
    text: str,
    kind: str = "text/plain",
    *,
    is_last: bool = True,
) -> None:
    body = text.encode()
    head = _head(status, kind, is_last=is_last)
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)


async def reply_to_peer(
    writer: asyncio.StreamWriter, answer: Awaitable[Answer], *, is_last: bool
) -> None:
    head = _head(HTTPStatus.OK, "text/plain", is_last=is_last)
    writer.write(f"{head}Transfer-Encoding: chunked\r\n\r\n".encode())
    status, text = await answer
    body = f"{status.value} {text}".encode()
    writer.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))


def _head(status: HTTPStatus, kind: str, *, is_last: bool) -> str:
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {kind}\r\n"
    return head + "Connection: close\r\n" * is_last
