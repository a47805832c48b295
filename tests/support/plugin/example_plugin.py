"""Another package's controllers and provisioners, written against the public names alone."""

import asyncio

from tenantry.kube import NotYet, Resource
from tenantry.manager import Controller

WIDGET = Resource("example.com/v1", "Widget", "widgets")


async def start_widgets(context):
    async def reconcile(key):
        if await context.client.get(WIDGET, key):
            await context.client.patch(WIDGET, key, {"seen": True})

    context.run_controller("widgets", context.watch(WIDGET), reconcile)


async def start_doomed(context):
    async def die():
        raise RuntimeError("on purpose")

    context.spawn("doomed watcher", die())


WIDGETS = Controller(init=start_widgets, requires=(WIDGET,))
DOOMED = Controller(init=start_doomed, enabled_by_default=False)


class Stuck:
    def __init__(self, context, changed):
        pass

    async def prepare(self, version):
        pass

    async def reserve(self, plane, owned):
        raise NotYet("NoRoom", "waiting for room")

    async def remove(self, root):
        pass


class Hung(Stuck):
    async def reserve(self, plane, owned):
        await asyncio.Event().wait()
