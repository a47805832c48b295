"""The clusters that stacks are applied to: the host, the host as somebody else, and tenants."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from tenantry.apply.drift import DriftWatch
from tenantry.apply.resolve import Scope
from tenantry.apply.target import Target
from tenantry.kube import connection
from tenantry.kube.budget import Budget
from tenantry.kube.client import Client, Selection
from tenantry.kube.conditions import READY, find_condition, is_true
from tenantry.kube.discovery import Discovery
from tenantry.kube.informer import Informer, InformerFactory
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.problems import NotYet
from tenantry.kube.virtualclusters import ASLEEP, CLUSTER_API_NAME, SECRET_NAME, is_sleeping
from tenantry.manager.context import ControllerContext
from tenantry.manager.tasks import Tasks
from tenantry.render.request import Capabilities, Lookup
from tenantry.stacks.names import VIRTUAL_CLUSTERS
from tenantry.stacks.placement import account_of, scope_of, tenant_of
from tenantry.stacks.plan import Behavior, Reach
from tenantry.stacks.whereabouts import (
    cluster_name,
    is_named_by_uid,
    may_stand_for,
    read_kubeconfig,
    tenant_in,
)

_TENANT_TIMEOUT = 30
# A tenant's users can put our label on any number of objects.
_WATCHED_IN_A_TENANT, _MORE_WATCHED, _MORE_WATCHED_IN_ALL = 1000, 5000, 10_000


@dataclass(frozen=True)
class Destination:
    target: Target
    scope: Scope
    lookup: Lookup | None = None
    tenant: Object | None = None


async def capabilities_of(client: Client, discovery: Discovery) -> Capabilities:
    version, _ = await asyncio.gather(client.request("GET", "/version"), discovery.refresh())
    names = {n for r in discovery.resources for n in (r.api_version, f"{r.api_version}/{r.kind}")}
    return Capabilities(kube_version=version["gitVersion"], api_versions=tuple(sorted(names)))


class Clusters:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._host = context.applier.target
        self._tenants: Informer | None = None
        self._watched = Budget(_MORE_WATCHED_IN_ALL)
        self._connected: dict[Key, tuple[Destination, asyncio.Task[None]]] = {}
        self._waiting: defaultdict[Key, set[tuple[Callable[[Key], None], Key]]] = defaultdict(set)

    async def destination(
        self, instance: Object, behavior: Behavior, reach: Reach, requeue: Callable[[Key], None]
    ) -> Destination:
        scope = scope_of(instance, behavior, reach)
        if tenant := tenant_of(instance, behavior):
            live = await self._look_up(tenant, (requeue, Key.of(instance)))
            if live is None:
                raise NotYet("WaitingForTenant", f"VirtualCluster {tenant} does not exist")
            if is_sleeping(live) and not is_deleting(live):
                raise NotYet(ASLEEP, f"nothing is applied until VirtualCluster {tenant} wakes")
            return replace(await self._reach(live), scope=scope, tenant=live)
        if user := account_of(instance, reach):
            lookup = Lookup(impersonate=user, host=self._host.client.connection)
            return Destination(replace(self._host, account=user), scope, lookup)
        return Destination(self._host, scope)

    async def named(self, cluster: str, waiter: tuple[Callable[[Key], None], Key]) -> Target | None:
        """An inventory's cluster, with the operator's own rights. None if it is no more."""
        if (tenant := tenant_in(cluster)) is None:
            return self._host
        live = await self._look_up(tenant[0], waiter)
        if live is None or is_deleting(live) or not may_stand_for(live, cluster):
            return None
        target = (await self._reach(live)).target
        if is_named_by_uid(cluster):
            return replace(target, name=cluster)
        return target if target.name == cluster else None

    async def behind(self, tenant: Object) -> Target:
        """The cluster that a VirtualCluster stands for now."""
        await self._look_up(Key.of(tenant), (_nobody, Key.of(tenant)))
        return (await self._reach(tenant)).target

    async def _look_up(self, key: Key, waiter: tuple[Callable[[Key], None], Key]) -> Object | None:
        """From the server, since what is let go of cannot be found again."""
        if self._tenants is None:
            factory = self._context.informer_factory
            self._tenants = factory.informer(Selection(VIRTUAL_CLUSTERS), trim=_availability)
            self._tenants.subscribe(self._tenant_changed)
        await self._tenants.wait_synced()
        self._waiting[key].add(waiter)
        return await self._context.client.get(VIRTUAL_CLUSTERS, key)

    async def _reach(self, tenant: Object) -> Destination:
        """The cluster is asked who it is each time, since nothing tells us when it is replaced."""
        key = Key.of(tenant)
        if not is_true(tenant, READY) or is_deleting(tenant):
            reason = (
                "Deleting" if is_deleting(tenant) else dig(find_condition(tenant, READY), "reason")
            )
            why = f" ({reason})" if reason else ""
            raise NotYet("WaitingForTenant", f"VirtualCluster {key} is not Ready{why}")
        kubeconfig = await read_kubeconfig(self._context.client, tenant)
        lookup = Lookup(kubeconfig=kubeconfig)
        if (known := self._connection(key)) and known.lookup == lookup:
            name = await cluster_name(tenant, known.target.client)
        else:
            async with self._client_for(key, kubeconfig) as client:
                name = await cluster_name(tenant, client)
        if not (known := self._connection(key)) or (known.target.name, known.lookup) != (
            name,
            lookup,
        ):
            self._connect(key, name, kubeconfig)
        return self._connected[key][0]

    def _connection(self, key: Key) -> Destination | None:
        return self._connected[key][0] if key in self._connected else None

    def _client_for(self, key: Key, kubeconfig: bytes) -> Client:
        server = connection.from_inline(kubeconfig, source=f"the kubeconfig of {key}")
        return self._context.client_builder(server, timeout=_TENANT_TIMEOUT)

    def _connect(self, key: Key, name: str, kubeconfig: bytes) -> None:
        if key in self._connected:
            self._tenant_changed(key)
        client, tasks = self._client_for(key, kubeconfig), Tasks()
        budget = Budget(_WATCHED_IN_A_TENANT, _MORE_WATCHED, self._watched)
        informers = InformerFactory(client, tasks.spawn, budget)
        informers.start()
        drift = DriftWatch(informers, self._context.drift.listeners)
        target = Target(name=name, client=client, discovery=Discovery(client), drift=drift)

        async def keep_open() -> None:
            try:
                await asyncio.Event().wait()
            finally:
                await tasks.cancel()
                await client.close()

        destination = Destination(target, Scope(), Lookup(kubeconfig=kubeconfig))
        self._connected[key] = destination, self._context.spawn(f"watches of {name}", keep_open())

    def _tenant_changed(self, key: Key, *_: object) -> None:
        """Its watches go, and whoever still needs them starts new ones."""
        if key in self._connected:
            self._connected.pop(key)[1].cancel()
        for requeue, instance in self._waiting.pop(key, ()):
            requeue(instance)


def _nobody(_: Key) -> None:
    """For a caller that does not wait."""


def _availability(tenant: Object) -> Object:
    """A restore takes resource versions back, so no watch may outlast a time of not Ready."""
    ready, status = find_condition(tenant, READY) or {}, dig(tenant, "status", default={})
    annotations = dig(tenant, "metadata", "annotations", default={})
    return {
        "uid": tenant["metadata"]["uid"],
        "deleting": is_deleting(tenant),
        "ready": [ready.get("status"), ready.get("reason"), ready.get("lastTransitionTime")],
        "cluster": [status.get("dataId"), status.get("endpoint")],
        "choice": [annotations.get(name) for name in (CLUSTER_API_NAME, SECRET_NAME)],
    }
