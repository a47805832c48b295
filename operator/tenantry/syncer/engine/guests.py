"""Tenants that another replica should answer for, followed for a while because it does not.

A guest has watches of its own on both sides, so that a kind's hooks make the same checks as ever.
It has no passes, and nothing is written to the host for it.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.clusters.cluster import Cluster
from tenantry.controller.problems import as_problem
from tenantry.controller.queue import WorkQueue
from tenantry.kube import clock
from tenantry.kube.cache.informer import Informer
from tenantry.kube.objects import Key, Object, Resource
from tenantry.kube.problems import Problem, Transient
from tenantry.kube.rest.client import Selection
from tenantry.syncer.engine.syncer import Syncer, quota_of
from tenantry.syncer.engine.watches import bounded_watch, copy_only
from tenantry.syncer.kinds import CopiedKind
from tenantry.syncer.tenant.config import SyncConfig
from tenantry.syncer.tenant.copies import Copies
from tenantry.syncer.tenant.tenant import Callback, Host, Tenant

_MOST_GUESTS, _IDLE_SECONDS, _LONGEST_STAY = 16, 10, 60

Connect = Callable[[str], Awaitable[tuple[SyncConfig, Cluster, Callback, Iterable[CopiedKind]]]]
"""From a root to what a tenant is made of, with its optional kinds. The caller closes it."""


@dataclass(eq=False)
class _Guest:
    tenant: Tenant | Problem | None = None
    is_ready: asyncio.Event = field(default_factory=asyncio.Event)
    visitors: int = 0
    visited_at: float = 0
    stay: asyncio.Task[None] | None = None


class Guests:
    def __init__(self, syncer: Syncer, connect: Connect) -> None:
        self._syncer = syncer
        self._context = syncer.host.context
        self._connect = connect
        self._guests: dict[str, _Guest] = {}
        gauge = self._context.metrics.gauge(
            "tenantry_syncer_guests", "Tenants that are followed because their holder is silent."
        )
        gauge.set_function(self._guests.__len__)

    @asynccontextmanager
    async def visit(self, root: str) -> AsyncIterator[Tenant]:
        if (guest := self._guests.get(root)) is None:
            if self._context.stop.is_set():
                raise _stopping()
            self._make_room()
            guest = self._guests[root] = _Guest()
            guest.stay = self._context.spawn(f"guest {root}", self._stay(root, guest))
            guest.stay.add_done_callback(lambda _: self._leave(root, guest))
        guest.visitors += 1
        try:
            await guest.is_ready.wait()
            if not isinstance(guest.tenant, Tenant):
                raise guest.tenant or _stopping()
            yield guest.tenant
        finally:
            guest.visitors -= 1
            guest.visited_at = clock.monotonic()

    def _make_room(self) -> None:
        if len(self._guests) >= _MOST_GUESTS:
            idle = {root: g.visited_at for root, g in self._guests.items() if not g.visitors}
            if not idle:
                raise Transient("Behind", "too many tenants have no holder")
            if stay := self._guests.pop(min(idle, key=idle.__getitem__)).stay:
                stay.cancel()

    async def _stay(self, root: str, guest: _Guest) -> None:
        """Its configuration is not followed, so even a busy one is read anew after a while."""
        try:
            with as_problem():
                await self._syncer.watch_host()
                config, cluster, callback, optional = await self._connect(root)
                async with cluster:
                    guest.tenant = await self._follow(config, cluster, callback, optional)
                    guest.is_ready.set()
                    began = guest.visited_at = clock.monotonic()
                    while clock.monotonic() < min(
                        guest.visited_at + _IDLE_SECONDS, began + _LONGEST_STAY
                    ):
                        await clock.sleep(1)
                    self._leave(root, guest)
                    while guest.visitors:
                        await clock.sleep(1)
        except Problem as problem:
            guest.tenant = problem

    def _leave(self, root: str, guest: _Guest) -> None:
        guest.is_ready.set()
        if self._guests.get(root) is guest:
            del self._guests[root]

    async def _follow(
        self,
        config: SyncConfig,
        cluster: Cluster,
        callback: Callback,
        optional: Iterable[CopiedKind],
    ) -> Tenant:
        every = self._syncer.kinds | {kind.resource: kind for kind in optional}
        kinds = {resource: kind for resource, kind in every.items() if kind.serves(config)}
        copied = {r: kind for r, kind in kinds.items() if isinstance(kind, CopiedKind)}
        host = Host(self._context, kinds, copied)
        host.watches = {r: w for r, w in self._syncer.host.watches.items() if r not in copied}
        host.reviews = self._syncer.host.reviews
        tenant = Tenant(
            config=config,
            cluster=cluster,
            host=host,
            copies=Copies(on_room=lambda: None, on_unused=lambda _: None),
            quota=quota_of(config, copied),
            queue=WorkQueue(),
            callback=callback,
            is_held=False,
        )
        watches, pool = [], self._syncer.new_pool()
        for resource, kind in kinds.items():
            if kind.is_on_demand:  # No hook asks about those.
                continue
            if isinstance(kind, CopiedKind):
                ours = Selection(resource, labels=f"{SYNCED_LABEL}={config.root}")
                watch = host.watches[resource] = Informer(host.client, ours, trim=copy_only(kind))
                watch.subscribe(partial(_copy_changed, tenant, resource))
                watches.append(watch)
            if kind.selector is not None:
                tenant.watches[resource] = bounded_watch(tenant, kind, pool, lambda: False)
                watches.append(tenant.watches[resource])
        for watch in watches:
            cluster.informers.run(watch)
        for watch in watches:
            try:
                await watch.wait_synced()
            except Transient:
                if not kinds[watch.selection.resource].is_optional:
                    raise
        return tenant


def _stopping() -> Problem:
    return Transient("Stopped", "the operator is stopping")


def _copy_changed(
    tenant: Tenant, resource: Resource, key: Key, _: Object | None, new: Object | None
) -> None:
    copy = new["copy"] if new and new["copy"].root == tenant.root else None
    tenant.copies.observe(resource, key, copy)
