"""The control-plane provider: a thin controller over one VirtualCluster for each control plane."""

from functools import partial
from typing import cast

from tenantry.api.controlplane import CLUSTER_KIND, CONTROL_PLANES, TenantryControlPlane
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.api.wellknown import PROTECT
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.objects.changes import Action
from tenantry.apply.objects.ownership import OWNER_ANNOTATION, OWNER_LABEL, Adoption, Owner
from tenantry.apply.objects.policy import is_kept
from tenantry.capi import infrastructure, pause, secrets, status
from tenantry.capi import tenant as tenants
from tenantry.capi.clusters import Cluster, Clusters
from tenantry.controller.finalizers import Finalizer
from tenantry.controller.problems import is_stale_write
from tenantry.controller.reconciler import Reconciler
from tenantry.controller.requeue import requeue_after
from tenantry.controller.status import Reconciled
from tenantry.kube.cache.informer import Informer
from tenantry.kube.cache.store import Store, version_only
from tenantry.kube.conditions import READY
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import ApiError, NeedsChange, NotYet, Problem
from tenantry.kube.rest.client import Client, Selection
from tenantry.manager import ControllerContext
from tenantry.manager.markers import deletion_markers

FINALIZER = "tenantry.dev/cluster-api"
_BLOCK_MOVE = "clusterctl.cluster.x-k8s.io/block-move"
_DELETE_FOR_MOVE = "clusterctl.cluster.x-k8s.io/delete-for-move"
_RECHECK_SECONDS = 10
# Each costs a request, and a user can list thousands.
_MOST_OWNERS = 4


class Plane(Reconciled[TenantryControlPlane]):
    def __init__(self, client: Client, obj: Object) -> None:
        super().__init__(client, CONTROL_PLANES, obj, TenantryControlPlane)
        self.found = status.Found()


class ControlPlaneReconciler(Reconciler[TenantryControlPlane]):
    def __init__(self, context: ControllerContext, all_tenants: Store, versions: Store) -> None:
        finalizer = Finalizer(FINALIZER, markers=context.shared(deletion_markers))
        super().__init__(TenantryControlPlane, context.informers, finalizer)
        self._context, self._client = context, context.client
        self._tenants, self._versions = all_tenants, versions
        self._planes = context.watch(CONTROL_PLANES)
        self._kubeconfigs: Informer | None = None
        self._queue = context.run_controller("capi/control-plane", self._planes, self.reconcile)
        self._clusters = context.shared(Clusters)
        self._clusters.subscribe(self._cluster_changed)
        all_tenants.subscribe(self._tenant_changed)
        versions.subscribe(self._version_changed)
        context.drift.subscribe(CONTROL_PLANES.kind, self._queue.add)

    async def fetch(self, key: Key) -> Plane | None:
        obj = await self._client.get(CONTROL_PLANES, key)
        return Plane(self._client, obj) if obj else None

    async def converge(self, plane: Reconciled[TenantryControlPlane]) -> None:
        found = (plane := cast(Plane, plane)).found
        cluster = await self._cluster_of(plane.model)
        pause.check(plane.model, cluster)
        found.is_unpaused = True
        if cluster is None:
            raise await self._without_cluster(plane)
        await self.finalizer.add(plane)
        await plane.annotate({_BLOCK_MOVE: "the tenant's data would stay on this host"})
        owned, refusal = await self._open(plane), None
        tenant = found.tenant = await tenants.find(plane.model, owned, self._tenants)
        try:
            tenant = await self._apply_tenant(plane, cluster, owned)
        except Problem as problem:
            # A change that is refused must not keep the Secrets from being renewed.
            if tenant is None or is_stale_write(problem):
                raise
            refusal = problem
        if tenant.status.has_run:
            await self._publish(plane, cluster, owned, tenant)
        if stop := refusal or status.shortfall(tenant, plane.model.spec.version):
            raise stop
        await plane.report(status.RUNNING, *status.describe(plane.model, found, None))

    async def report_problem(
        self, plane: Reconciled[TenantryControlPlane], problem: Problem
    ) -> None:
        if isinstance(problem, pause.Paused):
            await plane.update_status(conditions=problem.conditions)
        else:
            found = cast(Plane, plane).found
            await plane.report(problem, *status.describe(plane.model, found, problem))

    async def finalize(self, plane: Reconciled[TenantryControlPlane]) -> None:
        found = (plane := cast(Plane, plane)).found
        cluster = await self._cluster_of(plane.model)
        is_moved = pause.has_lost_cluster(plane.model, cluster)
        pause.check(plane.model, cluster)
        found.is_unpaused = not is_moved
        owned = await self._open(plane)
        live = await tenants.applied(owned)
        if is_moved or _DELETE_FOR_MOVE in plane.model.metadata.annotations:
            await owned.orphan(tenants.PART, "moved")  # It stays annotated, for a move back.
        elif await self.finalizer.is_orphaned(plane) or (live and is_kept(live)):
            if live:
                await tenants.let_go(owned, live)
            await owned.orphan(lambda _: True, "orphaned")
        elif live:
            found.tenant = VirtualCluster.of(live)
            _insist_on_no_protection(plane.obj, live)
        if left := (await owned.delete()).having(Action.DELETING):
            found.tenant, found.is_gone = None, True
            raise NotYet("Deleting", f"waiting for {left[0]} to go", retry_in=_RECHECK_SECONDS)

    async def _cluster_of(self, plane: TenantryControlPlane) -> Cluster | None:
        """Anybody can write an owner reference, so the Cluster has to name it too."""
        owners = [
            owner
            for owner in plane.metadata.owner_references
            if (owner["apiVersion"].partition("/")[0], owner["kind"]) == CLUSTER_KIND
        ]
        if not owners or (resource := await self._clusters.resource()) is None:
            return None
        for owner in owners[:_MOST_OWNERS]:
            live = await self._client.get(resource, Key(plane.key.namespace, owner["name"]))
            is_same = dig(live, "metadata", "uid") == owner["uid"]
            if live and is_same and Cluster(live).control_plane == plane.key:
                return Cluster(live)
        return None

    async def _without_cluster(self, plane: Plane) -> NotYet:
        if await self._clusters.resource() is None:
            return NotYet("NoCluster", "Cluster API is not installed", retry_in=_RECHECK_SECONDS)
        message = f"waiting for a Cluster that owns it, and has {plane.key.name} as controlPlaneRef"
        return NotYet("NoCluster", message)

    async def _open(self, plane: Plane) -> OwnedObjects:
        owner = Owner.of(plane.obj)

        def is_given(live: Object) -> bool:
            if live["kind"] == VIRTUAL_CLUSTERS.kind:
                return tenants.served_by(live) == plane.key.name
            return bool(dig(live, "metadata", "annotations", OWNER_ANNOTATION) == owner.reference)

        return await self._context.applier.open(owner, adoption=Adoption(is_given))

    async def _apply_tenant(
        self, plane: Plane, cluster: Cluster, owned: OwnedObjects
    ) -> VirtualCluster:
        found = plane.found
        tenant, versions = found.tenant, self._versions.objects.values()
        wanted = tenants.manifest(plane.model, cluster, tenant, versions)
        changes = await owned.apply(tenants.PART, [wanted])
        if tenant is None or not changes.having(Action.UNCHANGED):
            if (live := await tenants.applied(owned)) is None:
                raise NotYet("ClusterCreating", f"waiting for VirtualCluster {Key.of(wanted)}")
            tenant = found.tenant = VirtualCluster.of(live)
        return tenant

    async def _publish(
        self, plane: Plane, cluster: Cluster, owned: OwnedObjects, tenant: VirtualCluster
    ) -> None:
        """It waits for neither the infrastructure nor an endpoint, which may wait for us."""
        await self._watch_kubeconfigs()
        own, given = tenants.endpoint_of(tenant), tenants.endpoint_for(plane.model, cluster)
        endpoint = given if given.is_set else own
        if not endpoint.is_set:
            return
        if not plane.status.initialized and not tenant.is_true(READY):
            return  # Its certificate may not have the endpoint's name yet.
        kubeconfig = await secrets.kubeconfig_of(self._client, tenant)
        wanted = secrets.manifests(plane.model, cluster.key, kubeconfig, endpoint)
        await plane.annotate({tenants.RAN_AS: tenant.key.name})
        await owned.apply(secrets.PART, wanted)
        if not plane.model.spec.control_plane_endpoint.is_set:
            await plane.patch_spec({"controlPlaneEndpoint": endpoint.wire()})
        plane.found.is_published = True
        if endpoint != own:
            plane.warnings["ExternalEndpoint"] = (
                f"{endpoint} is not the tenant's own address, so it has to lead to {own};"
                " nodes have to reach both"
            )
        try:
            await infrastructure.pass_endpoint_on(self._context, cluster)
        except ApiError as error:
            requeue_after(_RECHECK_SECONDS)
            if not is_stale_write(error):
                plane.warnings["EndpointNotPassedOn"] = f"to the infrastructure: {error.message}"

    async def _watch_kubeconfigs(self) -> None:
        """A renewal shows nowhere else. An operator without control planes does not pay for it."""
        if self._kubeconfigs is None:
            selection = Selection(SECRETS, labels=OWNER_LABEL, metadata_only=True)
            self._kubeconfigs = self._context.informers.informer(selection, trim=version_only)
            self._kubeconfigs.subscribe(self._secret_changed)
        await self._kubeconfigs.wait_synced()

    def _secret_changed(self, key: Key, *_: object) -> None:
        if (name := key.name.removesuffix("-kubeconfig")) != key.name:
            tenant = Key(key.namespace, name)
            self._tenant_changed(tenant, self._tenants.objects.get(tenant))

    def _tenant_changed(self, key: Key, *states: Object | None) -> None:
        for name in filter(None, map(tenants.served_by, states)):
            self._requeue(Key(key.namespace, name))

    def _cluster_changed(self, _: Key, *summaries: Object | None) -> None:
        for summary in summaries:
            self._requeue(dig(summary, "controlPlane"))

    def _version_changed(self, _: Key, old: Object | None, new: Object | None) -> None:
        if _offer(old) != _offer(new):
            for key in self._planes.objects:
                self._queue.add(key)

    def _requeue(self, key: Key | None) -> None:
        if key and key in self._planes.objects:
            self._queue.add(key)


def _offer(version: Object | None) -> tuple[object, ...]:
    of_metadata = partial(dig, version, "metadata")
    return dig(version, "spec"), of_metadata("labels"), of_metadata("deletionTimestamp")


def _insist_on_no_protection(*objects: Object) -> None:
    for obj in objects:
        if dig(obj, "metadata", "annotations", PROTECT, default="false") != "false":
            message = (
                f"{obj['kind']} {Key.of(obj).name} is protected; remove its annotation {PROTECT},"
                " or delete the TenantryControlPlane with --cascade=orphan to keep the tenant"
            )
            raise NeedsChange("Protected", message)
