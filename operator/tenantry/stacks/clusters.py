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
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.discovery import Discovery
from tenantry.kube.informer import Informer, InformerFactory
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, dig, is_deleting, secret_data
from tenantry.kube.problems import NotYet
from tenantry.manager.context import ControllerContext
from tenantry.manager.tasks import Tasks
from tenantry.render.request import Capabilities, Lookup
from tenantry.stacks.names import VIRTUAL_CLUSTERS
from tenantry.stacks.placement import account_of, scope_of, tenant_of
from tenantry.stacks.plan import Behavior, Reach

_TENANT_TIMEOUT = 30
# A tenant's users can put our label on any number of objects.
_WATCHED_IN_A_TENANT, _MORE_WATCHED, _MORE_WATCHED_IN_ALL = 1000, 5000, 10_000


@dataclass(frozen=True)
class Destination:
    target: Target
    scope: Scope
    lookup: Lookup | None = None


async def read_kubeconfig(host: Client, tenant: Key) -> bytes:
    key = Key(tenant.namespace, f"{tenant.name}-kubeconfig")
    if not (kubeconfig := secret_data(await host.get(SECRETS, key) or {}).get("value")):
        raise NotYet(
            "WaitingForTenant", f"VirtualCluster {tenant} has no kubeconfig yet", retry_in=10
        )
    return kubeconfig


def cluster_name(tenant: Key, uid: str) -> str:
    return f"tenant/{tenant}/{uid}"


def tenant_in(cluster: str) -> tuple[Key, str] | None:
    """The VirtualCluster and its UID, from the name of an inventory's cluster."""
    _, *tenant = cluster.split("/")
    return (Key(*tenant[:2]), tenant[2]) if tenant else None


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
            return replace(await self._tenant(tenant, (requeue, Key.of(instance))), scope=scope)
        if user := account_of(instance, reach):
            lookup = Lookup(impersonate=user, host=self._host.client.connection)
            return Destination(replace(self._host, account=user), scope, lookup)
        return Destination(self._host, scope)

    async def named(self, cluster: str, waiter: tuple[Callable[[Key], None], Key]) -> Target | None:
        """An inventory's cluster, with the operator's own rights. None if it is no more."""
        if (tenant := tenant_in(cluster)) is None:
            return self._host
        key, uid = tenant
        # From the server, since what is let go of cannot be found again.
        live = await self._context.client.get(VIRTUAL_CLUSTERS, key, metadata_only=True)
        if live is None or live["metadata"]["uid"] != uid or is_deleting(live):
            return None
        return (await self._tenant(key, waiter)).target

    async def _tenant(self, key: Key, waiter: tuple[Callable[[Key], None], Key]) -> Destination:
        if self._tenants is None:
            factory = self._context.informer_factory
            self._tenants = factory.informer(Selection(VIRTUAL_CLUSTERS), trim=_availability)
            self._tenants.subscribe(self._tenant_changed)
        await self._tenants.wait_synced()
        self._waiting[key].add(waiter)
        if not dig(tenant := self._tenants.objects.get(key), "usable"):
            state = "is not Ready" if tenant else "does not exist"
            raise NotYet("WaitingForTenant", f"VirtualCluster {key} {state}")
        kubeconfig = await read_kubeconfig(self._context.client, key)
        name = cluster_name(key, dig(tenant, "uid"))
        known = self._connected[key][0] if key in self._connected else None
        if not known or (known.target.name, known.lookup) != (name, Lookup(kubeconfig=kubeconfig)):
            self._connect(key, name, kubeconfig)
        return self._connected[key][0]

    def _connect(self, key: Key, name: str, kubeconfig: bytes) -> None:
        server = connection.from_inline(kubeconfig, source=f"the kubeconfig of {key}")
        if key in self._connected:
            self._tenant_changed(key)
        client, tasks = self._context.client_builder(server, timeout=_TENANT_TIMEOUT), Tasks()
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


def _availability(tenant: Object) -> Object:
    usable = is_true(tenant, READY) and not is_deleting(tenant)
    return {"uid": tenant["metadata"]["uid"], "usable": usable, "deleting": is_deleting(tenant)}
