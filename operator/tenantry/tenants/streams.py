"""Joins two connections, byte for byte."""

import asyncio
from contextlib import suppress

_CHUNK = 64 * 1024

# A source, and where its bytes go. None drops them, and only waits for the end.
Flow = tuple[asyncio.StreamReader, asyncio.StreamWriter | None]


async def copy_until_one_ends(*flows: Flow) -> None:
    tasks = [asyncio.create_task(_copy(*flow)) for flow in flows]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter | None) -> None:
    with suppress(OSError):
        while chunk := await source.read(_CHUNK):
            if sink:
                sink.write(chunk)
                await sink.drain()
