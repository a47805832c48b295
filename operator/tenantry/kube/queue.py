"""The work queue: one pass per key at a time, with coalescing, backoff and due times."""

import asyncio
import random
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

_FIRST_BACKOFF = 0.1
LONGEST_BACKOFF = 60.0


def backoff(failures: int) -> float:
    """Doubles up to the limit. The jitter keeps keys that failed together from returning so."""
    return min(_FIRST_BACKOFF * 2.0 ** min(failures, 16), LONGEST_BACKOFF) * random.uniform(0.8, 1)


class WorkQueue(Generic[K]):
    def __init__(self) -> None:
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._wanted: set[K] = set()
        self._active: set[K] = set()
        self._due: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}

    def __len__(self) -> int:
        return len(self._wanted)

    def add(self, key: K) -> None:
        """Ask for a pass that starts after now. Asking again before it starts changes nothing."""
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._active:
                self._ready.put_nowait(key)

    def add_after(self, key: K, seconds: float) -> None:
        """The earliest due time wins. Any pass clears it, and is free to set another."""
        loop = asyncio.get_running_loop()
        if timer := self._due.get(key):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        self._due[key] = loop.call_later(seconds, self._fall_due, key)

    def add_with_backoff(self, key: K) -> None:
        failures = self._failures.get(key, 0)
        self._failures[key] = failures + 1
        self.add_after(key, backoff(failures))

    def reset_backoff(self, key: K) -> None:
        self._failures.pop(key, None)

    async def get(self) -> K:
        key = await self._ready.get()
        self._wanted.remove(key)
        self._active.add(key)
        if timer := self._due.pop(key, None):
            timer.cancel()
        return key

    def done(self, key: K) -> None:
        self._active.remove(key)
        if key in self._wanted:
            self._ready.put_nowait(key)

    def describe(self) -> dict[str, object]:
        now = asyncio.get_running_loop().time()
        return {
            "waiting": sorted(map(str, self._wanted)),
            "active": sorted(map(str, self._active)),
            "dueInSeconds": {
                str(k): round(timer.when() - now, 1) for k, timer in self._due.items()
            },
            "failures": {str(key): count for key, count in self._failures.items()},
        }

    def _fall_due(self, key: K) -> None:
        del self._due[key]
        self.add(key)
