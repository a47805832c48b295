"""Waiting for something that has no watch. The caller sets the deadline."""

import asyncio
from collections.abc import Awaitable, Callable

_POLL = 0.05


async def until(holds: Callable[[], Awaitable[object]]) -> None:
    while not await holds():
        await asyncio.sleep(_POLL)
