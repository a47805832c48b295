"""Waiting on conditions. The deadlines are generous: they only bound a failure."""

import asyncio
import time

POLL = 0.1
_LONGEST_POLL = 0.5


def eventually(check, timeout=120):
    """The first true result of `check`. A failed assertion inside it counts as "not yet"."""
    started = time.monotonic()
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {timeout}s"
            return result
        except AssertionError:
            if (waited := time.monotonic() - started) > timeout:
                raise
        # Most checks run kubectl, which would otherwise take the cores from what they wait for.
        time.sleep(min(POLL + waited / 10, _LONGEST_POLL))


async def soon(check, timeout=60):
    async with asyncio.timeout(timeout):
        while not (result := check()):
            await asyncio.sleep(POLL / 5)
    return result
