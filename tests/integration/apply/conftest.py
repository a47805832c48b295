import asyncio
import uuid
from contextlib import asynccontextmanager

import pytest

from tenantry.apply.applier import Applier
from tenantry.apply.drift import DriftWatch
from tenantry.apply.late_creations import LateCreations
from tenantry.apply.objects.ownership import Owner
from tenantry.apply.target import Target
from tenantry.controller.tasks import Tasks
from tenantry.kube.cache.informer import InformerFactory
from tenantry.kube.objects import Key
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.discovery import Discovery
from tests.support.proxy import FaultyProxy
from tests.support.waiting import soon


class Rig:
    """An applier for one owner, whose requests are recorded."""

    def __init__(self, client, proxy, tasks):
        self.owner = Owner("Test", Key("default", "owner"), str(uuid.uuid4()))
        self.inventory_name = f"inventory-{self.owner.uid}"
        self.proxy = proxy
        self.drifted = []
        informers = InformerFactory(client, tasks.spawn)
        informers.start()
        drift = DriftWatch(informers)
        drift.subscribe("Test", self.drifted.append)
        target = Target(name="host", client=client, discovery=Discovery(client), drift=drift)
        late = LateCreations(tasks.spawn)
        self.applier = Applier(target=target, host=client, namespace="kube-system", late=late)

    async def open(self, adoption=None):
        return await self.applier.open(self.owner, adoption=adoption)

    async def apply(self, *manifests, part="main", adoption=None, **options):
        changes = await (await self.open(adoption)).apply(part, manifests, **options)
        return {ref.key.name: action for ref, action in changes.actions.items()}

    async def until_drifted(self, revision=""):
        async with asyncio.timeout(60):
            while await (await self.open()).is_current("main", revision):
                await soon(lambda: self.drifted)
                self.drifted.clear()

    def writes(self):
        return [(method, url.path) for method, url in self.proxy.requests if method != "GET"]


@asynccontextmanager
async def _rig(client):
    tasks = Tasks()
    async with FaultyProxy(client.connection) as proxy, Client(proxy.connection) as proxied:
        yield Rig(proxied, proxy, tasks)
        await tasks.cancel()
    assert not tasks.deaths


@pytest.fixture
async def rig(client):
    async with _rig(client) as rig:
        yield rig


@pytest.fixture
async def earlier(client, rig):
    """Another replica, which had the same owner before `rig`."""
    async with _rig(client) as earlier:
        earlier.owner = rig.owner
        yield earlier
