"""Waiting on conditions. The deadlines are generous: they only bound a failure."""

import asyncio
import time

POLL = 0.1


def eventually(check, timeout=120):
    """The first true result of `check`. A failed assertion inside it counts as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {timeout}s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(POLL)


async def soon(check, timeout=60):
    async with asyncio.timeout(timeout):
        while not (result := check()):
            await asyncio.sleep(POLL / 5)
    return result
