"""How much a source may cost. The cache is memory in production, so each size is memory too."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tenantry.kube.problems import NeedsChange, Transient

MIB = 2**20
MAX_UNPACKED = 64 * MIB
MAX_FILES = 10_000
MAX_DOWNLOAD = 64 * MIB
# These are streamed, and most of an image is skipped: they cost time and no memory.
MAX_INDEX = 256 * MIB
MAX_IMAGE_DOWNLOAD = 512 * MIB
MAX_IMAGE_SCANNED = 1024 * MIB
SECONDS = 120

_T = TypeVar("_T")


def too_large(what: str, limit: int) -> NeedsChange:
    return NeedsChange("SourceTooLarge", f"{what} is larger than {limit / MIB:g} MiB")


def too_slow() -> Transient:
    return Transient("SourceUnavailable", f"the source takes longer than {SECONDS} s to fetch")


class Deadline:
    """A thread cannot be cancelled, so it asks this between reads."""

    def __init__(self) -> None:
        self._end = time.monotonic() + SECONDS

    def check(self) -> None:
        if time.monotonic() > self._end:
            raise too_slow()

    def expire(self) -> None:
        self._end = float("-inf")


async def off_loop(work: Callable[[Deadline], _T]) -> _T:
    """In a thread of its own: slow remotes must not fill the pool that everything else shares."""
    deadline = Deadline()
    thread = ThreadPoolExecutor(1, thread_name_prefix="source")
    try:
        async with asyncio.timeout(SECONDS):
            return await asyncio.get_running_loop().run_in_executor(thread, work, deadline)
    except TimeoutError:
        raise too_slow() from None
    finally:
        deadline.expire()
        thread.shutdown(wait=False)
