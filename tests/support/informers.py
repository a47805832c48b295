"""An informer that runs for the length of a block."""

import asyncio
from contextlib import asynccontextmanager


@asynccontextmanager
async def running(informer):
    task = asyncio.create_task(informer.run())
    try:
        yield informer
        assert not task.done()
    finally:
        task.cancel()
        await asyncio.wait([task])


@asynccontextmanager
async def following(informer):
    async with running(informer):
        await informer.wait_synced()
        yield informer
