"""For a host that has an event loop in a thread of its own, as `_loop`, and a `client` there."""

import asyncio
from contextlib import contextmanager

from tenantry.kube.cache.informer import Informer
from tenantry.kube.durations import now
from tenantry.kube.rest.client import Selection


class Background:
    def call(self, coroutine):
        """Runs it in that loop, where `client` can be used."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    @contextmanager
    def recording(self, *resources, may_be_absent=False, **selection):
        """Yields a list that grows by every state of these kinds, in the order of their writes."""
        history, tasks = [], []

        def record(key, old, new):
            history.append({**(new or old), "seenAt": now()})

        async def start():
            for resource in resources:
                informer = Informer(self.client, Selection(resource, **selection))
                informer.subscribe(record)
                tasks.append(asyncio.create_task(informer.run()))
                if not may_be_absent:
                    await informer.wait_synced()

        self.call(start())
        try:
            yield history
        finally:
            for task in tasks:
                self._loop.call_soon_threadsafe(task.cancel)
        history.sort(key=lambda obj: int(obj["metadata"]["resourceVersion"]))
