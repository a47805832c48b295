"""Keeps a replica whose lease has run out from starting a write.

Such a replica exits. But one that was paused wakes with work half done, which may run first.
"""

import asyncio
import math

from tenantry.kube.problems import Transient


class Fence:
    """It is open for ever until it is first extended."""

    def __init__(self) -> None:
        self._until = math.inf

    def extend(self, until: float) -> None:
        """`until` is in the event loop's time."""
        self._until = until

    def check(self) -> None:
        if asyncio.get_running_loop().time() >= self._until:
            raise Transient("LeaseLost", "this replica's lease has run out, so it writes no more")
