"""An informer that runs for the length of a block."""

import asyncio
from contextlib import asynccontextmanager


@asynccontextmanager
async def following(informer):
    task = asyncio.create_task(informer.run())
    try:
        await informer.wait_synced()
        yield informer
    finally:
        task.cancel()
        await asyncio.wait([task])
