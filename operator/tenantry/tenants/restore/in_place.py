"""Replaces the data of a tenant that keeps its address and its CA: with a snapshot's, or with none.

`status.restore` goes through `startedAt`, from which the tenant is stopped as for sleep, `filledAt`
and `finishedAt`. Pods are stopped too, since whatever they have cached of the tenant's API is newer
than the data.
"""

from tenantry.api.snapshots import SNAPSHOTS, ClusterSnapshot
from tenantry.api.virtualcluster import RestoreStatus, VirtualClusterStatus
from tenantry.api.wellknown import (
    ACCEPT_DATA_LOSS,
    RESTORE,
    RESTORE_PENDING,
    RESTORE_REFUSED,
    RESTORING,
)
from tenantry.controller.requeue import requeue_after
from tenantry.controlplane.spec import Secrets
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.durations import now, timestamp
from tenantry.kube.objects import DNS_NAME, Key, digest
from tenantry.kube.problems import NeedsChange, NotYet, Problem
from tenantry.tenants.provisioners.operations import CANNOT_RESTORE
from tenantry.tenants.restore import source
from tenantry.tenants.runtime.tenant import StatusPatch, Tenant
from tenantry.tenants.runtime.versions import check_step
from tenantry.tenants.snapshots.backup import safety
from tenantry.tenants.snapshots.store.sources import Source

# More writes than a tenant makes between a snapshot and its restore.
_REVISIONS_SKIPPED = 10**9


def ignoring_request(tenant: Tenant, status: VirtualClusterStatus) -> RestoreStatus | None:
    """For the status of a new VirtualCluster: a request in its manifest was meant for another."""
    request = _requested(tenant, status)
    return RestoreStatus(request=request) if request and not status.is_restoring else status.restore


def revision_bump(earlier_restores: list[str], taken_at: str) -> int:
    """So that resource versions never go back, which would leave clients' watches silent."""
    return _REVISIONS_SKIPPED * (1 + sum(moment >= taken_at for moment in earlier_restores))


async def begin(tenant: Tenant) -> None:
    """It serves on until all is set."""
    accepts_loss = tenant.annotation(ACCEPT_DATA_LOSS) == "true"
    if request := _requested(tenant, tenant.status):
        await _take_up(tenant, request, accepts_loss)
    elif accepts_loss and tenant.status.has_lost_data and not tenant.status.is_being_refilled:
        restore = RestoreStatus(request=_last(tenant.status).request, started_at=timestamp(now()))
        await tenant.update_status(StatusPatch(restore=restore, sleep=None))
        message = "it starts again with what etcd holds now"
        await tenant.emit("DataLossAccepted", message, warning=True)
    # It answers for one loss, and never for the next.
    has_served = tenant.status.is_restoring or is_true(tenant.obj, READY)
    if accepts_loss and has_served and not _requested(tenant, tenant.status):
        await tenant.annotate({ACCEPT_DATA_LOSS: None})
    if (last := _last(tenant.status)).refusal and tenant.annotation(RESTORE) == last.request:
        tenant.warnings[RESTORE_REFUSED] = last.refusal


async def keys_for(tenant: Tenant) -> Secrets:
    """Of these it takes the one for its Secrets, and any that it has lost."""
    restore = _last(tenant.status)
    if not (tenant.status.is_being_refilled and restore.snapshot and restore.request):
        return {}
    return await source.keys_to_restore(tenant, await _open(tenant, restore.request))


async def refill(tenant: Tenant) -> None:
    restore = _last(tenant.status)
    tenant.planes.stop_watching(tenant.root)
    try:
        await tenant.planes.support(tenant.build, tenant.version.name)
        # There is no telling how a bundle takes being stopped.
        if tenant.provisioner.has_operations and tenant.status.is_short_form:
            await tenant.provisioner.operations.stop(tenant.build)
            await tenant.planes.stop_workloads(tenant.root)
        if restore.snapshot and restore.request:
            await _fill(tenant, restore.request)
    except NotYet as waiting:
        raise NotYet(RESTORING, waiting.message, retry_in=waiting.retry_in) from None
    moment = timestamp(now())
    restore = restore.model_copy(update={"filled_at": moment})
    filled = StatusPatch(restore=restore, data_id=None, woke_at=moment, last_activity=None)
    await tenant.update_status(filled)
    tenant.state.snapshot = None


async def finish(tenant: Tenant) -> None:
    if not tenant.status.is_restoring:
        return
    # It may name a CA that has been replaced since. The API server makes it again.
    async with tenant.planes.connect(tenant.build) as cluster:
        await source.discard(cluster.client, *source.CLIENT_AUTHORITIES)
    restore = _last(tenant.status).model_copy(update={"finished_at": timestamp(now())})
    await tenant.update_status(StatusPatch(restore=restore))
    if restore.snapshot:
        await tenant.emit("Restored", f"it has the data of the snapshot {restore.snapshot}")


def _last(status: VirtualClusterStatus) -> RestoreStatus:
    return status.restore or RestoreStatus()


def _requested(tenant: Tenant, status: VirtualClusterStatus) -> str | None:
    """The annotation's value is a snapshot, then `@` and anything that tells requests apart."""
    return request if (request := tenant.annotation(RESTORE)) != _last(status).request else None


async def _take_up(tenant: Tenant, request: str, accepts_loss: bool) -> None:
    name = request.partition("@")[0]
    try:
        await _check(tenant, request)
    except NeedsChange as refusal:
        message = f"{name} is not restored: {refusal}"
        if tenant.status.is_restoring:
            tenant.warnings[RESTORE_REFUSED] = message  # The one that has begun goes on.
            return None
        # For good: a snapshot that turns up next week must not take the tenant back.
        refused = RestoreStatus(request=request, refusal=message)
        return await tenant.update_status(StatusPatch(restore=refused))
    except Problem as problem:
        return _wait(tenant, problem)
    before = f"{tenant.key.name}-before-restore-{digest([tenant.uid, request])[:6]}"
    restore = RestoreStatus(request=request, snapshot=name)
    if accepts_loss or tenant.status.has_lost_data or tenant.status.is_restoring:
        # One that is still being tried would be taken afterwards, and belie its name.
        pending = await tenant.client.get(SNAPSHOTS, Key(tenant.key.namespace, before))
        if pending and not ClusterSnapshot.of(pending).status.sha256:
            await tenant.client.delete_object(SNAPSHOTS, pending)
    else:
        try:
            await safety.take(tenant.client, tenant.key, before)
        except Problem as problem:
            way_out = f"; the annotation {ACCEPT_DATA_LOSS}=true does without"
            is_stuck = not isinstance(problem, NotYet) or not is_true(tenant.obj, READY)
            return _wait(tenant, problem, way_out * is_stuck)
        restore = RestoreStatus(request=request, snapshot=name, snapshot_before=before)
    restore = restore.model_copy(update={"started_at": timestamp(now())})
    return await tenant.update_status(StatusPatch(restore=restore, sleep=None))


async def _check(tenant: Tenant, request: str) -> None:
    if not tenant.provisioner.has_operations or not tenant.status.is_short_form:
        raise NeedsChange("NotSupported", "this tenant cannot have snapshots")
    if cause := tenant.status.message_of(CANNOT_RESTORE):
        raise NeedsChange(CANNOT_RESTORE, cause)
    if tenant.spec.sleep:
        raise NeedsChange("Asleep", "it is asleep; wake it first")
    manifest = (await _open(tenant, request)).manifest
    if manifest["tenant"] != tenant.key.name:
        message = f"it is of the tenant {manifest['tenant']}; restore it into a new tenant"
        raise NeedsChange("Invalid", message)
    if manifest["serviceCidr"] != tenant.status.service_cidr:
        message = f"its Services are in another range, {manifest['serviceCidr']}"
        raise NeedsChange("Invalid", message)
    source.check_kind_of_nodes(tenant, manifest)
    if manifest.get("podCidr") != tenant.status.pod_cidr:
        raise NeedsChange("Invalid", f"its pods are in another range, {manifest['podCidr']}")
    check_step(manifest["kubernetesVersion"], tenant.version.spec["kubernetesVersion"])


async def _open(tenant: Tenant, request: str) -> Source:
    if not DNS_NAME.fullmatch(request.partition("@")[0]):
        raise NeedsChange("Invalid", f"{RESTORE} must start with a snapshot's name")
    return (await source.open_snapshot(tenant, request)).source


def _wait(tenant: Tenant, problem: Problem, advice: str = "") -> None:
    tenant.warnings[RESTORE_PENDING] = problem.message + advice
    requeue_after(problem.retry_in or 5)


async def _fill(tenant: Tenant, request: str) -> None:
    build, stored = tenant.build, await _open(tenant, request)
    earlier = build.owned.inventory.notes.restores
    bump = revision_bump(earlier, stored.manifest["takenAt"])
    await tenant.provisioner.operations.restore(build, stored.database, revision_bump=bump)
    earlier.append(timestamp(now()))
    await build.owned.save()
