"""One object for a tenant's API: its client, its discovery and its watches, which end together."""

import asyncio
from typing import Self

from tenantry.controller.tasks import Tasks
from tenantry.kube.cache.budget import Budget
from tenantry.kube.cache.informer import InformerFactory
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.discovery import Discovery


class Cluster:
    def __init__(self, client: Client, budget: Budget | None = None) -> None:
        """`budget` bounds how many objects its watches hold."""
        self.client = client
        self.discovery = Discovery(client)
        self._tasks = Tasks()
        self.informers = InformerFactory(client, self._tasks.spawn, budget)
        self.informers.start()

    async def keep_open(self) -> None:
        """For a task, whose cancellation closes it."""
        async with self:
            await asyncio.Event().wait()

    async def close(self) -> None:
        await self._tasks.cancel()
        await self.client.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
