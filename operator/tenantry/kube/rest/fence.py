"""Keeps a replica whose lease has run out from starting a write.

Such a replica exits. But one that was paused wakes with work half done, which may run first.
A replica is a process, so one fence stands before all its clients, and none has to be given it.
Whatever writes in another way than through a `Connection` calls `check` just before.
"""

import asyncio
import math
from collections.abc import Callable

from tenantry.kube.problems import Transient


class LeaseLost(Transient):
    def __init__(self) -> None:
        super().__init__("LeaseLost", "this replica's lease has run out, so it writes no more")


class Fence:
    """It is open for ever until it is first extended."""

    def __init__(self) -> None:
        self._until = math.inf
        self._time: Callable[[], float] = float

    def extend(self, until: float) -> None:
        """`until` is in the event loop's time."""
        self._until, self._time = until, asyncio.get_running_loop().time

    def check(self) -> None:
        """Any thread may ask."""
        if self._time() >= self._until:
            raise LeaseLost


_fence = Fence()


def install(fence: Fence) -> None:
    global _fence
    _fence = fence


def check() -> None:
    _fence.check()
