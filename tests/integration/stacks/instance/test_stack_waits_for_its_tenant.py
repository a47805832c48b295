"""A pass that finds its tenant just edited, and so not Ready, is told when that is over."""

import asyncio
from dataclasses import dataclass, field

import pytest

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.clusters.connections import Clusters
from tenantry.kube.objects import Key
from tenantry.kube.problems import NotYet
from tests.integration.tenants.provisioners.conftest import context  # noqa: F401
from tests.support.objects import virtual_cluster
from tests.support.syncing import until

READY = {
    "type": "Ready",
    "status": "True",
    "reason": "Running",
    "message": "",
    "lastTransitionTime": "2026-01-01T00:00:00Z",
}


@dataclass(eq=False)
class Waiter:
    requeued: asyncio.Event = field(default_factory=asyncio.Event)

    def requeue(self):
        self.requeued.set()


async def test_it_is_requeued_when_the_tenants_status_has_caught_up(context, namespace):  # noqa: F811
    client, clusters, key = context.client, Clusters(context), Key(namespace, "edited")

    async def observe(generation):
        status = {"conditions": [{**READY, "observedGeneration": generation}]}
        await client.patch(VIRTUAL_CLUSTERS, key, {"status": status}, subresource="status")

    await client.create(VIRTUAL_CLUSTERS, virtual_cluster(key.name, namespace))
    await observe(1)
    await client.patch(VIRTUAL_CLUSTERS, key, {"spec": {"opaqueMetaPrefixes": ["a.example"]}})
    with pytest.raises(NotYet, match="is not Ready"):
        await clusters.reach(await clusters.look_up(key, waiter := Waiter()))

    await observe(2)

    await until(waiter.requeued.is_set, timeout=30)
