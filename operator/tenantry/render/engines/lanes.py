"""A capacity that is shared so that no lane can take all of it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary


class Lanes:
    def __init__(self, *, at_once: int, in_a_lane: int) -> None:
        self._slots = asyncio.Semaphore(at_once)
        self._in_a_lane = in_a_lane
        self._lanes = WeakValueDictionary[str, asyncio.Semaphore]()

    @asynccontextmanager
    async def slot(self, lane: str) -> AsyncIterator[None]:
        # The lane's first, so that those who wait for it hold nothing that another lane needs.
        own = self._lanes.setdefault(lane, asyncio.Semaphore(self._in_a_lane))
        async with own, self._slots:
            yield
