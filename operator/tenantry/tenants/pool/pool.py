"""Keeps unused control planes running, and hands each to at most one tenant.

The leader looks after spares, and a tenant's replica claims one. If that is another replica, it
waits until the leader has let go, which the leader shows by marking the spare as not ready.
"""

import asyncio
import uuid
from collections.abc import Callable
from dataclasses import replace
from weakref import WeakValueDictionary

from tenantry.api.clusterversion import CLUSTER_VERSIONS, ClusterVersionSpec, PoolSpec, PoolStatus
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, Phase, VirtualCluster
from tenantry.apply.applier import OwnedObjects
from tenantry.controller.problems import reporting
from tenantry.controller.queue import WorkQueue
from tenantry.controller.requeue import requeue_after
from tenantry.kube.durations import now
from tenantry.kube.objects import Key, Object, is_deleting
from tenantry.kube.problems import NotYet
from tenantry.manager.context import ControllerContext
from tenantry.tenants.pool.spares import RETIRED, Spare, Spares
from tenantry.tenants.provisioners.configured import ConfiguredProvisioner
from tenantry.tenants.provisioners.protocol import ControlPlane
from tenantry.tenants.runtime.desired import root_namespace, spare_owner, wanted_plane
from tenantry.tenants.runtime.runner import ControlPlanes
from tenantry.tenants.runtime.tenant import StatusPatch, Tenant
from tenantry.tenants.runtime.versions import as_recorded, dated, has_new_spec

_SIZES = Key("", "sizes")
# So that starting a successor does not compete with handing over.
_REFILL_DELAY = 1


async def claim(tenant: Tenant) -> None:
    """The step that gives a new tenant a spare, if there is one to be had."""
    if (version := tenant.new_version) is None:
        return
    if spare := await tenant.context.shared(Pool).claim(tenant.model, version.wire()):
        claimed = StatusPatch(
            phase=Phase.PENDING,
            spare=spare.id,
            cluster_namespace=spare.root,
            provisioner=spare.provisioner,
            cluster_version=dated(version),
        )
        await tenant.update_status(spare.serving | claimed.wire())
        tenant.new_version = None


def _pool_size(version: Object | None) -> int:
    """Only this field is parsed, so that a fault in another stops no pool."""
    pool = version and not is_deleting(version) and version.get("spec", {}).get("pool")
    return PoolSpec.model_validate(pool or {}).size


def _claimant(claim: Object) -> Key:
    return Key(claim["namespace"], claim["name"])


def _fits(tenant: VirtualCluster) -> bool:
    """Whether it wants nothing that a control plane is made with."""
    usual = ControlPlane(root="", version=ClusterVersionSpec())
    is_new = not tenant.status.cluster_namespace and not tenant.spec.restore_from
    return is_new and wanted_plane(tenant, usual.root, usual.version) == usual


class Pool:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._provisioner = context.shared(ConfiguredProvisioner)
        self._planes = context.shared(ControlPlanes)
        self._versions = context.informers.feed(CLUSTER_VERSIONS)
        self._spares = Spares(context.client, context.settings.namespace)
        self._seen: dict[Key, Spare] = {}
        self._queue: WorkQueue[Key] = WorkQueue()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._faults: dict[str, str] = {}
        """Why a spare is not ready, by its root namespace."""
        self.on_change: Callable[[str], None] = lambda version_name: None

    def start(self, look_again: Callable[[Key], None]) -> None:
        """`look_again` is called for a tenant whose spare the leader has let go."""
        self._look_again = look_again
        self._context.informers.informer(self._spares.selection).subscribe(self._record_changed)
        self._versions.subscribe(self._version_changed)
        self._context.run_queue(
            "virtualcluster/pool",
            self._queue,
            self._reconcile,
            everything=lambda: [_SIZES, *(Key("spare", s.id) for s in self._seen.values())],
            serves=lambda _: self._context.shares.leads,
        )

    def status_of(self, version: Object) -> PoolStatus:
        recorded = as_recorded(version).wire()
        waiting = [s for s in self._seen.values() if s.cluster_version == recorded and not s.claim]
        fault = next(filter(None, (self._faults.get(spare.root) for spare in waiting)), None)
        return PoolStatus(ready=sum(spare.is_ready for spare in waiting), message=fault)

    def control_plane_changed(self, root: str) -> None:
        for spare in self._seen.values():
            if spare.root == root:
                self._queue.add(Key("spare", spare.id))

    async def claim(self, tenant: VirtualCluster, version: Object) -> Spare | None:
        has_pool = self._seen or _pool_size(self._versions.objects.get(Key("", version["name"])))
        if not has_pool or not _fits(tenant):
            return None
        key = tenant.key
        claim = {"namespace": key.namespace, "name": key.name, "uid": tenant.metadata.uid}
        spares = [spare for spare in await self._spares.all() if self._is_current(spare, version)]
        # An earlier pass may have been killed between its claim and its status.
        spare = next((spare for spare in spares if spare.claim == claim), None)
        for candidate in spares:
            if spare is None and candidate.is_ready and not candidate.claim:
                spare = await self._take(candidate.id, claim)
        if spare and spare.is_ready and not self._context.shares.leads:
            raise NotYet("Starting", "the leader is handing over a spare", retry_in=1)
        return spare

    async def _take(self, spare_id: str, claim: Object) -> Spare | None:
        async with self._lock(spare_id):
            if (spare := await self._spares.get(spare_id)) and not spare.claim:
                return await self._spares.save(replace(spare, claim=claim))
        return None

    async def _reconcile(self, key: Key) -> None:
        if key == _SIZES:
            await self._resize()
            return
        async with self._lock(key.name):
            if spare := await self._spares.get(key.name):
                await (self._settle(spare, spare.claim) if spare.claim else self._keep_ready(spare))

    async def _resize(self) -> None:
        surplus = [spare for spare in await self._spares.all() if not spare.claim]
        ours = self._provisioner.name
        surplus.sort(key=lambda spare: not spare.is_ready)
        for version in list(self._versions.objects.values()):
            recorded, size = as_recorded(version).wire(), _pool_size(version)
            kept = [spare for spare in surplus if self._is_current(spare, recorded)][:size]
            surplus = [spare for spare in surplus if spare not in kept]
            for _ in range(size - len(kept)):
                new = Spare(id=str(uuid.uuid4()), provisioner=ours, cluster_version=recorded)
                await self._spares.save(new)
        for spare in surplus:
            await self._take(spare.id, RETIRED)

    async def _keep_ready(self, spare: Spare) -> None:
        if spare.provisioner != self._provisioner.name:
            return
        plane = ControlPlane(
            root=spare.root,
            version=ClusterVersionSpec.model_validate(spare.cluster_version["spec"]),
            service_cidr=spare.serving.get("serviceCidr"),
            has_run=bool(spare.serving),
            url=spare.serving.get("endpoint"),
        )
        unready = replace(spare, is_ready=False)
        async with reporting(lambda problem: self._record(spare, unready, problem.message)):
            owned = await self._open(spare)
            name = spare.cluster_version["name"]
            build = await self._planes.prepare(plane, name, owned, root_namespace(spare.root))
            running, shortfall = await self._planes.run(build, name)
        # Only after a pass with its address fixed, so that its tenant's first pass changes nothing.
        is_ready = plane.has_run and not shortfall
        served = replace(spare, serving=build.serving_status(running), is_ready=is_ready)
        await self._record(spare, served, shortfall)
        requeue_after((build.credentials.renew_at - now()).total_seconds())

    async def _record(self, old: Spare, new: Spare, fault: str | None) -> None:
        if self._faults.pop(old.root, None) != fault:
            self.on_change(old.cluster_version["name"])
        if fault:
            self._faults[old.root] = fault
        if new != old:
            await self._spares.save(new)

    async def _settle(self, spare: Spare, claim: Object) -> None:
        """A claim is never undone: the control plane becomes its tenant's, or is torn down."""
        is_kept = False
        if claim["uid"]:
            if not self._context.tenant_shares.serves(key := _claimant(claim)):
                self._planes.forget(spare.root)
                if spare.is_ready:
                    spare = await self._spares.save(replace(spare, is_ready=False))
            obj = await self._context.client.get(VIRTUAL_CLUSTERS, key)
            if obj and (tenant := VirtualCluster.of(obj)).metadata.uid == claim["uid"]:
                if not tenant.status.provisioner and not is_deleting(obj):
                    requeue_after(1)
                    return
                is_kept = tenant.status.spare == spare.id
            if not is_kept and (entry := await self._planes.index.get(key)):
                is_kept = entry.root == spare.root  # It had become a tenant's, who has orphaned it.
        if not is_kept:
            self._planes.forget(spare.root)
            await self._provisioner.remove(spare.root)
            await self._planes.delete_objects(spare.root, await self._open(spare), "Deleting")
        self._faults.pop(spare.root, None)
        await self._spares.delete(spare)

    async def _open(self, spare: Spare) -> OwnedObjects:
        return await self._context.applier.open(spare_owner(spare.id, spare.root))

    def _is_current(self, spare: Spare, version: Object) -> bool:
        return (spare.cluster_version, spare.provisioner) == (version, self._provisioner.name)

    def _lock(self, spare_id: str) -> asyncio.Lock:
        return self._locks.setdefault(spare_id, asyncio.Lock())

    def _record_changed(self, key: Key, _: Object | None, secret: Object | None) -> None:
        spare = self._seen.pop(key, None)
        if secret:
            spare = self._seen[key] = Spare.of(secret)
            self._queue.add(Key("spare", spare.id))
            if spare.claim and spare.claim != RETIRED and not spare.is_ready:
                self._look_again(_claimant(spare.claim))
        if spare:
            self._queue.add_after(_SIZES, _REFILL_DELAY)
            self.on_change(spare.cluster_version["name"])

    def _version_changed(self, _: Key, old: Object | None, new: Object | None) -> None:
        is_news = has_new_spec(old, new) or _pool_size(old) != _pool_size(new)
        if is_news and (_pool_size(old) or _pool_size(new)):
            self._queue.add(_SIZES)
