"""Reads replies off the wire within bounds, so that no server can use up our memory."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, suppress
from typing import TypeVar

import aiohttp

from tenantry.kube.objects import Object
from tenantry.kube.problems import BadReply
from tenantry.kube.rest import replies
from tenantry.kube.rest.replies import Limit, Lines, Splitter

_S = TypeVar("_S", bound=Splitter)

# A watch event is one line, and holds an object of up to 3 MiB, which escaping can multiply.
_LONGEST_LINE = 32 * 2**20
_FROM_THE_HOST = Limit(_LONGEST_LINE)
_FROM_A_TENANT = Limit(8 * 2**20, values=150_000)
_LONGEST_TENANTS_REFUSAL = 64 * 2**10
# What any number of requests may hold of their replies at once.
BUFFER = 32 * 2**10
_SMALL_REPLY = 128 * 2**10


class BodyReader:
    def __init__(self, timeout: float, large_replies: asyncio.Semaphore | None) -> None:
        """`large_replies` marks a tenant's server, and holds the turns that all of those share."""
        self._is_trusted = large_replies is None
        self._turns = (asyncio.Semaphore(), large_replies) if large_replies else ()
        self._limit = _FROM_THE_HOST if self._is_trusted else _FROM_A_TENANT
        self._timeout = timeout

    async def whole(self, body: aiohttp.StreamReader) -> Object:
        limit = replies.limit_in_force() or (None if self._is_trusted else self._limit)
        text = bytearray()
        try:
            async with AsyncExitStack() as turn:
                while chunk := await body.readany():
                    text += chunk
                    if limit:
                        limit.check_size(len(text))
                    if len(text) - len(chunk) <= _SMALL_REPLY < len(text):
                        await self._take_turn(turn)
                if limit:
                    limit.check(text)
                return replies.parse(text)
        finally:
            text.clear()  # An error's traceback would keep it.

    async def pieces(
        self, body: aiohttp.StreamReader, splitter: Splitter
    ) -> AsyncGenerator[bytearray, None]:
        """Each is emptied when the next is asked for, so a silent stream holds nothing."""
        try:
            while chunk := await body.readany():
                pieces = [*splitter.feed(chunk)]
                if not pieces and len(splitter.pending) > _SMALL_REPLY:
                    async with AsyncExitStack() as turn:
                        await self._take_turn(turn)
                        async with asyncio.timeout(self._timeout):
                            while not pieces and (chunk := await body.readany()):
                                pieces = [*splitter.feed(chunk)]
                del chunk
                for piece in pieces:
                    yield piece
                    piece.clear()
        finally:
            splitter.pending.clear()

    async def _take_turn(self, turn: AsyncExitStack) -> None:
        """Meanwhile the rest of the reply waits in the server."""
        for semaphore in self._turns:
            await turn.enter_async_context(semaphore)

    def splitter(self, kind: type[_S], identity_only: bool = False) -> _S:
        return kind(self._limit, keep=replies.IDENTITY_BYTES if identity_only else None)

    async def status_of(self, response: aiohttp.ClientResponse) -> Object:
        longest = _LONGEST_LINE if self._is_trusted else _LONGEST_TENANTS_REFUSAL
        text = b""
        while len(text) < longest and (chunk := await response.content.readany()):
            text += chunk
        if response.content_type == "application/json":
            with suppress(BadReply):
                return replies.parse(text)
        return {"message": text[:longest].decode(errors="replace").strip()}


async def lines_of(body: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    splitter = Lines(_FROM_THE_HOST)
    async for chunk in body.iter_any():
        for line in splitter.feed(chunk):
            yield bytes(line)
