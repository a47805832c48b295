"""The least that any operator with our guarantees asks of the API server for a stack's instances.

It renders nothing, hashes nothing and keeps nothing. Each of its requests is there for a promise.
"""

import asyncio
from contextlib import AsyncExitStack

from benchmarks.measure import each, time_until
from benchmarks.stack_load import CHILDREN, create_instances
from tenantry.kube.cache.informer import Informer
from tenantry.kube.cache.store import presence_only
from tenantry.kube.conditions import READY
from tenantry.kube.kinds import CONFIG_MAPS, CONTROLLER_REVISIONS, SECRETS
from tenantry.kube.objects import Key, Object, Resource
from tenantry.kube.rest.client import Client, Selection
from tests.support.informers import following

# Not the operator's own label, or it would watch these objects too.
_OWNER = "bench.example/owner"


async def time_floor(host: Client, kind: str, count: int) -> float:
    resource = await create_instances(host, kind, count)
    # To hear of edits, of drift, of what a namesake has left, and of a marker that has come loose.
    followed = [
        Selection(resource),
        *(
            Selection(other, labels=_OWNER, metadata_only=True)
            for other in (CONFIG_MAPS, SECRETS, CONTROLLER_REVISIONS)
        ),
    ]
    async with AsyncExitStack() as watches:
        for selection in followed:
            await watches.enter_async_context(
                following(Informer(host, selection, trim=presence_only))
            )
        instances = await host.list(Selection(resource))
        work = each(instances, lambda instance: _nine_writes(host, resource, instance))
        return await time_until(host, work, resource, count)


async def _nine_writes(host: Client, resource: Resource, instance: Object) -> None:
    key, uid = Key.of(instance), instance["metadata"]["uid"]
    labelled = {"labels": {_OWNER: uid}}
    # Only a dependent shows afterwards that a deletion was meant to orphan.
    owner = {"apiVersion": resource.api_version, "kind": resource.kind, "name": key.name}
    attached = {**labelled, "ownerReferences": [{**owner, "uid": uid}]}
    marker = CONTROLLER_REVISIONS.new(key, metadata=attached, data={})
    await host.create(CONTROLLER_REVISIONS, marker)
    held = {"metadata": {"finalizers": ["bench.example/held"]}}
    instance = await host.patch(resource, key, held)
    # Before the children, so that a crash orphans none.
    record = SECRETS.new(key, metadata=labelled, stringData={"inventory": "x" * 300})
    record = await host.create(SECRETS, record)
    names = (Key(key.namespace, f"{key.name}-{n}") for n in range(CHILDREN))
    children = (CONFIG_MAPS.new(name, metadata=labelled, data=instance["spec"]) for name in names)
    await asyncio.gather(*(host.apply(CONFIG_MAPS, child) for child in children))
    # And after them, with their UIDs and hashes, so that a restart applies nothing again.
    metadata = {**record["metadata"], "managedFields": [{}]}
    record = {**record, "metadata": metadata, "stringData": {"inventory": "y" * 600}}
    await host.replace(SECRETS, record)
    status = {"conditions": [{"type": READY, "status": "True"}]}
    await host.replace(resource, {**instance, "status": status}, subresource="status")
