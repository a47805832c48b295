"""The least that runs a control plane's pods on the host: a copy, a binding and each status.

It has no admission, no token, no quota and no events, and it checks and repairs nothing.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

from benchmarks.measure import delete_and_wait, kubeconfig_of, time_tenant, wait_for_path
from benchmarks.native_tenant import apply_all, export
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.kube.cache.informer import Informer
from tenantry.kube.kinds import NAMESPACES, PODS, SERVICE_ACCOUNTS
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.rest import connection
from tenantry.kube.rest.client import Client, Selection
from tests.support.informers import following
from tests.support.workloads import pod

_COPY = "bench.example/copy-of"


@asynccontextmanager
async def bare_control_plane(host: Client) -> AsyncIterator[Client]:
    """A tenant's manifests, applied again once the operator has forgotten it."""
    _, tenant = await time_tenant(host, "floor")
    root, kubeconfig = tenant["status"]["clusterNamespace"], await kubeconfig_of(host, tenant)
    objects = await export(host, root)
    await delete_and_wait(host, VIRTUAL_CLUSTERS, tenant)
    namespace = await apply_all(host, root, objects)
    server = connection.from_inline(kubeconfig, source="kubeconfig")
    async with Client(server, timeout=1) as impatient:
        await wait_for_path(impatient, SERVICE_ACCOUNTS.path(Key("default", "default")))
    async with Client(server) as client:
        yield client
    await delete_and_wait(host, NAMESPACES, namespace)


@asynccontextmanager
async def bare_syncer(host: Client, tenant: Client) -> AsyncIterator[None]:
    turns: dict[Key, asyncio.Lock] = defaultdict(asyncio.Lock)
    copies: dict[Key, Object] = {}

    async def downward(key: Key, old: Object | None, new: Object | None) -> None:
        if new and not old:
            uid = new["metadata"]["uid"]
            copies[key] = await host.create(PODS, pod(key.name, metadata={"labels": {_COPY: uid}}))
            # In time, Kubernetes deletes the pods of a missing node, so no name is used twice.
            binding = {"metadata": {"name": key.name}, "target": {"name": uid}}
            await tenant.request("POST", f"{PODS.path(key)}/binding", body=binding)
        elif new and is_deleting(new) and key in copies:
            await host.delete_object(PODS, copies.pop(key))

    async def upward(key: Key, old: Object | None, new: Object | None) -> None:
        if old and not new:
            await tenant.delete(PODS, key, uid=old["metadata"]["labels"][_COPY], grace=0)
        elif new and key in copies and dig(new, "status", "containerStatuses"):
            await tenant.patch(PODS, key, {"status": new["status"]}, subresource="status")

    async def in_turn(key: Key, work: Awaitable[None]) -> None:
        async with turns[key]:
            await work

    originals = Informer(tenant, Selection(PODS))
    on_the_host = Informer(host, Selection(PODS, labels=_COPY))
    originals.subscribe(lambda key, *pair: tasks.create_task(in_turn(key, downward(key, *pair))))
    on_the_host.subscribe(lambda key, *pair: tasks.create_task(in_turn(key, upward(key, *pair))))
    async with asyncio.TaskGroup() as tasks, following(originals), following(on_the_host):
        yield
