"""Serves this replica's tenants from one queue, in turn, with one watch of the host for each kind.

Those watches keep only the copies of tenants that are held here. When a share goes, its tenants are
stopped before their copies are forgotten, so no pass takes that for a deletion.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Hashable, Mapping
from contextlib import suppress
from functools import partial

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.clusters.cluster import Cluster
from tenantry.clusters.copies.retained import OWNER_NAME, OWNER_NAMESPACE
from tenantry.clusters.serving.roots import TenantRoots
from tenantry.controller.problems import as_problem
from tenantry.controller.queue import WorkQueue
from tenantry.controller.requeue import requeue_after
from tenantry.kube.cache.budget import Budget
from tenantry.kube.cache.informer import Informer
from tenantry.kube.objects import Key, Object, Resource, dig
from tenantry.kube.problems import Problem, TooLarge, Transient
from tenantry.kube.rest.client import Selection
from tenantry.kube.rest.replies import Limit, limited_to
from tenantry.manager.context import ControllerContext
from tenantry.syncer.engine.watches import (
    MORE_FOR_A_TENANT,
    MORE_FOR_ALL,
    BoundedWatch,
    UncachedWatch,
    bounded_watch,
    copy_only,
)
from tenantry.syncer.kinds import CopiedKind, SyncedKind
from tenantry.syncer.tenant.backlog import Item
from tenantry.syncer.tenant.config import Refused, SyncConfig
from tenantry.syncer.tenant.copies import Copies
from tenantry.syncer.tenant.quota import EXCEEDED, OverQuota, Quota
from tenantry.syncer.tenant.tenant import (
    NEEDS_ADMINISTRATOR,
    NO_DNS,
    NO_NAMESPACE,
    Callback,
    Host,
    Tenant,
)

_PASSES_PER_TENANT = 4
# A pass mostly waits, and one for a tenant that hangs waits long.
_WORKERS = 64
# A pass that meets a larger reply starts again in another queue, which has few workers.
_USUAL_REPLY = Limit(128 * 2**10, values=2500)
_LARGEST_REPLY = Limit(8 * 2**20, values=50_000)
_LARGE_WORKERS = 2
_LONGEST_LARGE_PASS = 120
_TOO_LARGE, _TOO_LARGE_RETRY = "TooLarge", 300
# Besides errors. Other refusals and waits are for the tenant's users, who get an event.
_FAILURES = (_TOO_LARGE, NO_NAMESPACE, NEEDS_ADMINISTRATOR)
_UNWRITTEN_RETRY = 10
# Beyond the work that its objects explain, which is what those that have gone leave behind.
_MOST_ARREARS = 2000
_UNREADY = "Unready"
_EVERYTHING = Resource("tenantry.dev/v1", "Resync", "resyncs")
NOTHING_IS_SYNCED = "its workloads are not synced"


def quota_of(config: SyncConfig, copied: Mapping[Resource, CopiedKind]) -> Quota:
    limits = {r.plural: kind.default_limit for r, kind in copied.items() if kind.default_limit}
    return {**limits, **config.policy.limits}


class Syncer:
    def __init__(self, context: ControllerContext, kinds: Mapping[Resource, SyncedKind]) -> None:
        self._context = context
        self.kinds = dict(kinds)
        self._copied = {r: kind for r, kind in kinds.items() if isinstance(kind, CopiedKind)}
        self._followers = defaultdict[Resource | None, list[SyncedKind]](list)
        for kind in kinds.values():
            self._followers[kind.follows].append(kind)
        self.host = Host(context, self.kinds, self._copied)
        self.tenants = self.host.tenants
        self._queue = WorkQueue[Item](lambda i: i.root, _PASSES_PER_TENANT, shared=_WORKERS // 2)
        self._large = WorkQueue[Item](lambda i: i.root, 1)
        self._copies: dict[str, Copies] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._watched = Budget(MORE_FOR_ALL)
        self._roots = context.shared(TenantRoots)
        self._unshare: dict[Resource, Callable[[], None]] = {}
        held = context.metrics.gauge("tenantry_syncer_copies", "Copies that this replica follows.")
        held.set_function(lambda: sum(map(len, self._copies.values())))
        context.cleanup.push_async_callback(self.close)

    async def watch_host(self) -> None:
        """Nothing is watched before the first tenant, and no tenant served before all is seen."""
        if not self.host.watches:
            for copied in self._copied.values():
                self._watch_copies(copied)
            for kind in self.kinds.values():
                kind.watch_host(self.host)
            run = partial(self._context.run_queue, serves=self._serves)
            run("syncer/objects", self._queue, self._sync, everything=self._all, workers=_WORKERS)
            run(
                "syncer/large",
                self._large,
                self._sync_large,
                everything=tuple,
                workers=_LARGE_WORKERS,
            )
        for resource, watch in list(self.host.watches.items()):
            if not self.kinds[resource].is_optional:
                await watch.wait_synced()

    async def add(self, kind: CopiedKind) -> None:
        """An optional one, until `drop_unused`."""
        if kind.resource not in self.kinds:
            self.kinds[kind.resource] = self._copied[kind.resource] = kind
            self._watch_copies(kind)
        with suppress(Transient):  # `faults` tells.
            await self.host.watches[kind.resource].wait_synced()

    def drop_unused(self, wanted: Container[Resource]) -> None:
        """Its CRD may go from the host next."""
        for resource in [r for r, k in self._copied.items() if k.is_optional and r not in wanted]:
            self._unshare.pop(resource)()
            self._context.informers.stop(watch := self.host.watches.pop(resource))
            for key in list(watch.objects):
                watch.forget(key)
            del self.kinds[resource], self._copied[resource]

    def start(self, config: SyncConfig, cluster: Cluster, callback: Callback) -> None:
        tenant = self.tenants[config.root] = Tenant(
            config=config,
            cluster=cluster,
            host=self.host,
            copies=self._copies_of(config.root),
            quota=quota_of(config, self._copied),
            queue=self._queue,
            callback=callback,
        )
        pool = self.new_pool()
        for resource, kind in self.kinds_of(tenant).items():
            if kind.selector is not None:
                tenant.watches[resource] = self._watch_in(tenant, kind, pool)
                cluster.informers.run(tenant.watches[resource])
        catching_up = self._catch_up(tenant)
        self._tasks[tenant.root] = self._context.spawn(f"syncer of {tenant.root}", catching_up)

    def new_pool(self) -> Budget:
        """For the watches in one tenant."""
        return Budget(0, MORE_FOR_A_TENANT, self._watched)

    def kinds_of(self, tenant: Tenant) -> dict[Resource, SyncedKind]:
        return {r: kind for r, kind in self.kinds.items() if kind.serves(tenant.config)}

    async def stop(self, root: str) -> None:
        """What it has on the host stays."""
        self._tasks.pop(root).cancel()
        tenant = self.tenants.pop(root)
        tenant.is_held = False  # A review may still be under way.
        await tenant.cluster.close()

    async def give_up(self, root: str) -> None:
        """Also forgets what it has just created, of whose end the watches will not tell."""
        copies = self._copies_of(root)
        await self.stop(root)
        for copy in list(copies):
            if copy.key not in self.host.watches[copy.resource].objects:
                copies.forget(copy)
        if not copies:
            self._copies.pop(root, None)

    async def close(self) -> None:
        for root in list(self.tenants):
            await self.stop(root)

    def set_serving(self, tenant: Tenant, is_serving: bool) -> None:
        tenant.is_serving = is_serving
        if is_serving:
            tenant.backlog.wake(_UNREADY)

    def faults(self, tenant: Tenant) -> dict[Hashable, str]:
        """What keeps a tenant, or some of its objects, from being synced just now."""
        found: dict[Hashable, str] = {}
        if not tenant.is_serving:
            return {_UNREADY: f"{NOTHING_IS_SYNCED}: its API is not Ready"}
        hosts = {r: w for r, w in self.host.watches.items() if self.kinds[r].serves(tenant.config)}
        found |= {message: message for message in tenant.config.failed_offers}
        for whose, watches in (("the host's", hosts), ("its", tenant.watches)):
            for resource, watch in watches.items():
                what = f"{whose} {resource.plural}"
                if watch.last_error or not watch.synced.is_set():
                    cause = watch.last_error or "the list has not ended"
                    found[watch] = f"{self._stopped_by(watch)}: cannot watch {what}: {cause}"
                elif isinstance(watch, BoundedWatch) and watch.overflows:
                    found[watch] = (
                        f"some of {what} are not synced: too many objects wait for the host;"
                        " delete those that the quota has no room for"
                    )
        if tenant.dns_fault:
            found[NO_DNS] = f"its pods wait for its DNS, whose {tenant.dns_fault}"
        for item, cause in tenant.backlog.failing.items():
            found[item] = f"{item.resource.kind} {item.key} is not synced: {cause}"
        return found

    def is_idle(self, tenant: Tenant) -> bool:
        """Whether everything that it has has had a pass."""
        return self._can_work(tenant) and not self._depth(tenant)

    def _can_work(self, tenant: Tenant) -> bool:
        """An unreachable tenant is not an empty one."""
        return tenant.is_serving and all(w.synced.is_set() for w in self._needed_watches(tenant))

    def _needed_watches(self, tenant: Tenant) -> list[Informer]:
        return [watch for r, watch in tenant.watches.items() if not self.kinds[r].is_optional]

    def _stopped_by(self, watch: Informer) -> str:
        is_partial = watch.synced.is_set() or self.kinds[watch.selection.resource].is_optional
        return "some changes are not synced" if is_partial else NOTHING_IS_SYNCED

    def _depth(self, tenant: Tenant) -> int:
        return self._queue.depth(tenant.root) + self._large.depth(tenant.root)

    def _is_behind(self, tenant: Tenant) -> bool:
        objects = len(tenant.copies) + sum(len(watch.objects) for watch in tenant.watches.values())
        return self._depth(tenant) + len(tenant.backlog) > 2 * objects + _MOST_ARREARS

    def _serves(self, item: Item) -> bool:
        tenant = self.tenants.get(item.root)
        return bool(tenant and self._context.tenant_shares.serves(tenant.config.tenant))

    def _keeps(self, live: Object) -> bool:
        """Its tenant may be an orphan, or one that we have yet to hear of. In doubt it is kept."""
        labels = dig(live, "metadata", "labels", default={})
        owner = Key(labels.get(OWNER_NAMESPACE, ""), labels.get(OWNER_NAME, ""))
        tenant = self._roots.keys.get(labels.get(SYNCED_LABEL, ""), owner)
        return not tenant.name or self._context.tenant_shares.holds(tenant)

    def _watch_in(self, tenant: Tenant, kind: SyncedKind, pool: Budget) -> Informer:
        resource = kind.resource

        def changed(key: Key) -> None:
            if tenant.is_referenced(resource, key):
                tenant.enqueue(resource, key)

        if kind.is_on_demand:
            on_listed = partial(tenant.enqueue_sources, tenant.copies.of(resource))
            selection = Selection(resource, identity_only=True, **(kind.selector or {}))
            return UncachedWatch(tenant.client, selection, changed, on_listed)
        watch = bounded_watch(tenant, kind, pool, partial(self._is_behind, tenant))
        watch.subscribe(
            lambda key, _, new: tenant.echoes.changed(resource, key, dig(new, "version"))
        )
        return watch

    async def _catch_up(self, tenant: Tenant) -> None:
        for watch in self._needed_watches(tenant):
            await watch.synced.wait()
        tenant.is_listed = True
        self._enqueue_what_the_host_has(tenant)
        tenant.backlog.wake(_UNREADY)

    def _all(self) -> list[Item]:
        return [Item(root, _EVERYTHING, Key("", "")) for root in self.tenants]

    def _enqueue_everything(self, tenant: Tenant) -> None:
        self._enqueue_what_the_host_has(tenant)
        for resource, watch in tenant.watches.items():
            for key in watch.objects:
                tenant.enqueue(resource, key)

    def _enqueue_what_the_host_has(self, tenant: Tenant) -> None:
        for resource, kind in self.kinds_of(tenant).items():
            for key in kind.expected(tenant):
                tenant.enqueue(resource, key)
        for copy in tenant.copies:
            tenant.enqueue_sources([copy])
            for kind in self._followers[copy.resource]:
                kind.copy_changed(tenant, None, copy)

    def _watch_copies(self, kind: CopiedKind) -> None:
        selection = Selection(kind.resource, labels=SYNCED_LABEL, metadata_only=kind.is_on_demand)
        watch = self.host.watches[kind.resource] = self._context.informers.informer(
            selection, trim=copy_only(kind), keeps=self._keeps
        )
        self._unshare[kind.resource] = self._context.share(watch)
        watch.subscribe(partial(self._copy_changed, kind.resource))

    def _copy_changed(
        self, resource: Resource, key: Key, before: Object | None, after: Object | None
    ) -> None:
        old, new = (side["copy"] if side else None for side in (before, after))
        for root, last in {copy.root: copy for copy in (old, new) if copy and copy.root}.items():
            current = new if last is new else None
            self._copies_of(root).observe(resource, key, current)
            if tenant := self.tenants.get(root):
                tenant.enqueue_sources(c for c in (old, new) if c and c.root == root)
                for kind in self._followers[resource]:
                    kind.copy_changed(tenant, old, current)
                if (old and old.usage) != (current and current.usage):
                    for kind in self.kinds.values():
                        kind.usage_changed(tenant)
            elif not self._copies[root]:
                del self._copies[root]

    def _copies_of(self, root: str) -> Copies:
        """They are followed whether or not their tenant is being served."""
        if root not in self._copies:
            served = self.tenants.get
            self._copies[root] = Copies(
                on_room=lambda: t.backlog.wake_what_fits() if (t := served(root)) else None,
                on_unused=lambda copy: t.enqueue_sources([copy]) if (t := served(root)) else None,
            )
        return self._copies[root]

    async def _sync(self, item: Item) -> None:
        if item.resource == _EVERYTHING:
            self._enqueue_everything(self.tenants[item.root])
            return
        try:
            with limited_to(_USUAL_REPLY):
                await self._try(item, lambda kind, tenant, key: kind.run_pass(tenant, key))
        except TooLarge:
            self._large.add(item)

    async def _sync_large(self, item: Item) -> None:
        with limited_to(_LARGEST_REPLY):
            await self._try(item, _run_large_pass)

    async def _try(
        self, item: Item, run: Callable[[SyncedKind, Tenant, Key], Awaitable[None]]
    ) -> None:
        """Runs a pass, and notes what the item waits for after it."""
        tenant, kind = self.tenants.get(item.root), self.kinds.get(item.resource)
        if not (tenant and kind and kind.serves(tenant.config)):
            return
        backlog = tenant.backlog
        if not self._can_work(tenant):
            backlog.park(item, _UNREADY)
            return
        backlog.begin(item)
        wakes = backlog.wakes
        try:
            with as_problem():
                try:
                    await run(kind, tenant, item.key)
                finally:
                    if unwritten := tenant.unwritten.pop((item.resource, item.key), None):
                        self._queue.add_after(item, _UNWRITTEN_RETRY)
        except TooLarge:
            raise
        except Problem as problem:
            has_failed = isinstance(problem, Transient) or problem.reason in _FAILURES
            need = problem.need if isinstance(problem, OverQuota) else None
            if problem.reason == NO_NAMESPACE and item in backlog.failing:
                problem.retry_in = 1
            backlog.end(item, need=need, failure=problem.message if has_failed else unwritten)
            if problem.reason in (EXCEEDED, NO_DNS) and not need:
                backlog.park(item, problem.reason)
                if backlog.wakes != wakes:
                    problem.retry_in = 1  # What it waits for may have come meanwhile.
            if isinstance(problem, Transient):
                raise
            requeue_after(problem.retry_in)
        else:
            backlog.end(item, failure=unwritten)


async def _run_large_pass(kind: SyncedKind, tenant: Tenant, key: Key) -> None:
    try:
        async with asyncio.timeout(_LONGEST_LARGE_PASS):
            return await kind.run_pass(tenant, key)
    except TimeoutError:
        raise Transient("Timeout", f"it takes more than {_LONGEST_LARGE_PASS} s") from None
    except TooLarge as error:
        message = error.message
    if kind.resource in tenant.watches and (uid := tenant.uid_of(kind.resource, key)):
        about = kind.resource.new(key, metadata={"uid": uid})
        await tenant.warn(kind.resource, about, _TOO_LARGE, message)
    await kind.too_large(tenant, key)
    raise Refused(message, _TOO_LARGE, _TOO_LARGE_RETRY)
