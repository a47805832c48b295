"""The `syncer` controller: when a tenant starts and stops being served, and with what."""

import asyncio
from contextlib import suppress

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.api.wellknown import ADMIN, CLAIMS_KEPT, CLAIMS_LOST, NOT_SYNCED, UPDATING
from tenantry.api.workloads import workloads_of
from tenantry.clusters.cluster import Cluster
from tenantry.clusters.conditions import TenantConditions
from tenantry.clusters.connections import Clusters
from tenantry.clusters.serving.roots import TenantRoots
from tenantry.clusters.serving.service import SyncerService
from tenantry.clusters.syncer_ca import SyncerAuthority
from tenantry.controller.problems import as_problem
from tenantry.controller.queue import WorkQueue
from tenantry.controlplane.credentials import TRUST_BUNDLE
from tenantry.controlplane.dns import DNS_NAME, dns_fault
from tenantry.kube import clock
from tenantry.kube.cache.informer import Informer
from tenantry.kube.cache.store import Store, version_only
from tenantry.kube.conditions import READY
from tenantry.kube.durations import seconds_since
from tenantry.kube.kinds import DEPLOYMENTS, SECRETS
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NotYet, Problem
from tenantry.kube.rest.client import Selection
from tenantry.kube.rest.connection import from_inline
from tenantry.manager import Controller
from tenantry.manager.context import ControllerContext
from tenantry.syncer.access import Access, Accesses, is_running, version_of
from tenantry.syncer.engine.condition import PERIOD, SyncCondition
from tenantry.syncer.engine.guests import Guests
from tenantry.syncer.engine.syncer import NOTHING_IS_SYNCED, Syncer
from tenantry.syncer.kinds import CopiedKind, discover
from tenantry.syncer.kinds.custom import CustomResources
from tenantry.syncer.server.answers import Answers
from tenantry.syncer.server.callers import Callers
from tenantry.syncer.server.listener import Server
from tenantry.syncer.storage.conditions import ClaimConditions, discards_of
from tenantry.syncer.tenant.config import SyncConfig
from tenantry.syncer.tenant.tenant import NO_DNS, Callback

_TENANT_TIMEOUT = 15
_LONGEST_WAKING = 300


class SyncerController:
    def __init__(self, context: ControllerContext, tenants: Store, versions: Store) -> None:
        self._context = context
        self._client = context.client
        self._tenants = tenants
        self._syncer = Syncer(context, discover())
        self._roots = context.shared(TenantRoots)
        answers = Answers(self._syncer.host, Guests(self._syncer, self._connect_guest).visit)
        self._server = Server(self._syncer.host, Callers(context, self._is_synced), answers)
        self._starting: dict[Key, Access] = {}
        self._served: dict[Key, Access] = {}
        self._tenant_at: dict[str, Key] = {}
        self._accesses = Accesses(context, versions, self._queue_all)
        self._dns: Informer | None = None
        self._shown = context.shared(TenantConditions)
        self._shown.declare(CLAIMS_KEPT, CLAIMS_LOST, NOT_SYNCED)
        self._conditions: dict[Key, SyncCondition] = {}
        self._obstacles: dict[Key, str] = {}
        """Why a tenant's last pass could not start serving it."""
        self._judging: asyncio.Task[None] | None = None
        self.queue = context.run_controller(
            "syncer",
            tenants,
            self.reconcile,
            about=_what_matters,
            serves=context.tenant_shares.serves,
        )
        context.shares.on_loss(self._give_up)

    async def open_port(self) -> None:
        """Behind a Service, tenants call as soon as this replica is ready, whatever it holds."""
        queue = WorkQueue[str]()

        async def listen(_: str) -> None:
            await self._server.listen()

        self._context.shared(SyncerAuthority).subscribe(lambda: queue.add("port"))
        self._context.shared(SyncerService).service.subscribe(lambda *_: queue.add("port"))
        self._context.run_queue("syncer/port", queue, listen, everything=tuple, workers=1)
        queue.add("port")
        with suppress(Problem):  # The queue tries again, and says why.
            await self._server.listen()

    async def reconcile(self, key: Key) -> None:
        try:
            with as_problem():
                await self._serve(key)
            self._obstacles.pop(key, None)
        except Problem as problem:
            self._obstacles[key] = f"{NOTHING_IS_SYNCED}: {problem.message}"
            raise
        finally:
            self._starting.pop(key, None)
            self._drop_unused_kinds()
            self._keep_condition(key)
        if key in self._served:
            await self._follow_dns(self._served[key].config.root)

    def _drop_unused_kinds(self) -> None:
        accesses = (*self._served.values(), *self._starting.values())
        self._syncer.drop_unused({r for access in accesses for r in access.config.offers})

    async def _give_up(self) -> None:
        """Their conditions stay as they are written, for the next holder to judge."""
        serves = self._context.tenant_shares.serves
        lost = [self._served.pop(key) for key in list(self._served) if not serves(key)]
        self._conditions = {key: c for key, c in self._conditions.items() if serves(key)}
        self._obstacles = {key: why for key, why in self._obstacles.items() if serves(key)}
        self._tenant_at = {root: key for root, key in self._tenant_at.items() if serves(key)}
        for root, key in self._roots.keys.items():
            if not serves(key):
                self._shown.forget(root)
        await asyncio.gather(*(self._syncer.give_up(access.config.root) for access in lost))
        self._drop_unused_kinds()

    async def _serve(self, key: Key) -> None:
        found = self._tenants.objects.get(key)
        obj = VirtualCluster.of(found) if found else None
        if obj and self._accesses.policy_of(obj):
            self._tenant_at[obj.status.cluster_namespace or ""] = key
            self._watch_control_planes()
        access = await self._accesses.to(obj) if obj else None
        if key in self._served and self._served[key] != access:
            await self._syncer.stop(self._served.pop(key).config.root)
        if not obj or not access:
            self._tenant_at = {root: k for root, k in self._tenant_at.items() if k != key}
            return
        if key not in self._served:
            self._starting[key] = access
            await self._start(access)
            self._served[key] = access
        tenant = self._syncer.tenants[access.config.root]
        self._syncer.set_serving(tenant, _is_serving(obj))
        tenant.state(ClaimConditions).discard(tenant, discards_of(obj))

    async def _follow_dns(self, root: str) -> None:
        tenant = self._syncer.tenants[root]
        had_dns, had_fault = tenant.has_dns, tenant.dns_fault
        dns = self._dns and self._dns.objects.get(Key(root, DNS_NAME))
        tenant.has_dns |= bool(dig(dns, "available"))
        tenant.dns_fault = None if tenant.has_dns else await dns_fault(self._client, root)
        # Each pod is told of a fault once, however its words change.
        if tenant.has_dns != had_dns or (tenant.dns_fault and not had_fault):
            tenant.backlog.wake(NO_DNS)
        if not tenant.has_dns:
            raise NotYet(NO_DNS, "its DNS has not started yet", retry_in=10)

    def _keep_condition(self, key: Key) -> None:
        """For as long as the tenant should be synced."""
        if key in self._served or key in self._obstacles:
            self._conditions.setdefault(key, SyncCondition(clock.monotonic()))
            self._judging = self._judging or self._context.spawn("NotSynced", self._keep_judging())
        else:
            self._conditions.pop(key, None)
            if obj := self._tenants.objects.get(key):
                self._show(VirtualCluster.of(obj), None)

    async def _keep_judging(self) -> None:
        while True:
            await clock.sleep(PERIOD)
            for key, condition in self._conditions.items():
                if obj := self._tenants.objects.get(key):
                    model = VirtualCluster.of(obj)
                    self._show(model, self._judge(model, condition))

    def _judge(self, model: VirtualCluster, condition: SyncCondition) -> str | None:
        tenant = self._syncer.tenants.get(model.status.cluster_namespace or "")
        faults = self._syncer.faults(tenant) if tenant else {}
        if (key := model.key) in self._obstacles:
            faults = {key: self._obstacles[key], **faults}
        shown = self._shown.warnings(model).get(NOT_SYNCED)
        is_idle = bool(tenant and self._syncer.is_idle(tenant))
        faults = {} if _is_waking(model) else faults
        return condition.judge(faults, shown, is_idle=is_idle, now=clock.monotonic())

    def _show(self, model: VirtualCluster, message: str | None) -> None:
        """The VirtualCluster's own pass writes it, since a status has one writer."""
        if message != self._shown.warnings(model).get(NOT_SYNCED):
            self._shown.set(model.status.cluster_namespace or "", NOT_SYNCED, message)

    def _is_synced(self, root: str) -> bool:
        """Here or elsewhere."""
        if root in self._syncer.tenants:
            return True
        return bool((obj := self._roots.tenant(root)) and self._accesses.policy_of(obj))

    async def _start(self, access: Access) -> None:
        await self._syncer.watch_host()
        for resource in access.config.offers:
            await self._syncer.add(CustomResources(resource))
        self._syncer.start(access.config, *await self._connect(access))

    async def _connect(self, access: Access) -> tuple[Cluster, Callback]:
        callback = await self._server.callback(access.config.root, access.config.api_address)
        server = from_inline(access.kubeconfig, source=ADMIN)
        return self._context.shared(Clusters).connect(server, timeout=_TENANT_TIMEOUT), callback

    async def _connect_guest(
        self, root: str
    ) -> tuple[SyncConfig, Cluster, Callback, list[CopiedKind]]:
        obj = self._roots.tenant(root)
        if not (access := obj and await self._accesses.to(obj)):
            raise NotYet("Starting", f"the tenant in {root} is not synced")
        optional: list[CopiedKind] = [*map(CustomResources, access.config.offers)]
        return access.config, *await self._connect(access), optional

    def _watch_control_planes(self) -> None:
        if self._dns is None:
            informer = self._context.informers.informer
            named = f"metadata.name={DNS_NAME}"
            self._dns = informer(Selection(DEPLOYMENTS, fields=named), trim=_availability)
            secrets = (
                Selection(SECRETS, fields=f"metadata.name={name}", metadata_only=True)
                for name in (ADMIN, TRUST_BUNDLE)
            )
            for watch in (self._dns, *(informer(s, trim=version_only) for s in secrets)):
                watch.subscribe(self._control_plane_changed)

    def _queue_all(self) -> None:
        for tenant in self._tenant_at.values():
            self.queue.add(tenant)

    def _control_plane_changed(self, key: Key, *_: object) -> None:
        if tenant := self._tenant_at.get(key.namespace):
            self.queue.add(tenant)


def _availability(deployment: Object) -> Object:
    return {"available": bool(dig(deployment, "status", "availableReplicas"))}


def _is_serving(tenant: VirtualCluster) -> bool:
    ready = tenant.status.condition(READY)
    return bool(ready and (ready.status == "True" or ready.reason == UPDATING))


def _is_waking(tenant: VirtualCluster) -> bool:
    woke_at = tenant.status.woke_at
    return bool(woke_at and not _is_serving(tenant) and seconds_since(woke_at) < _LONGEST_WAKING)


def _what_matters(obj: Object) -> object:
    tenant = VirtualCluster.of(obj)
    states = is_running(tenant), _is_serving(tenant), tenant.status.data_id, tenant.status.woke_at
    return tenant.metadata.uid, tenant.spec, discards_of(tenant), version_of(tenant), states


async def _init(context: ControllerContext) -> None:
    tenants = await context.informers.fed(VIRTUAL_CLUSTERS)
    versions = await context.informers.fed(CLUSTER_VERSIONS)
    controller = SyncerController(context, tenants, versions)

    def version_changed(key: Key, old: Object | None, new: Object | None) -> None:
        if workloads_of(old) != workloads_of(new):
            for tenant in sorted(tenants.objects):
                if key.name in VirtualCluster.of(tenants.objects[tenant]).version_names:
                    controller.queue.add(tenant)

    versions.subscribe(version_changed)
    if context.settings.syncer_service and context.settings.shares_tenants:
        await controller.open_port()


SYNCER_CONTROLLER = Controller(
    init=_init, requires=(VIRTUAL_CLUSTERS, CLUSTER_VERSIONS), on_every_replica=True
)
