"""Replacing a tenant's CA: both are trusted for a while, and then only the new one."""

from datetime import timedelta

from tenantry.api.virtualcluster import CARotationStatus, VirtualClusterStatus
from tenantry.api.wellknown import ROTATE_CA
from tenantry.controller.requeue import requeue_after
from tenantry.controlplane.spec import Rotation
from tenantry.kube.durations import now, parse_duration, seconds_since, timestamp
from tenantry.tenants.nodes import steps as nodes
from tenantry.tenants.runtime.tenant import StatusPatch, Tenant

_REFUSED = "RotationRefused"
_LONGEST_OVERLAP = timedelta(days=365).total_seconds()


def is_rolling(status: VirtualClusterStatus) -> bool:
    """Whether programs have yet to pick up what the stage brings."""
    if (rotation := status.ca_rotation) is None:
        return False
    return not (rotation.overlap_ends_at if status.is_overlapping else rotation.finished_at)


async def begin(tenant: Tenant) -> None:
    """The annotation's value is the overlap, then `@` and anything that tells requests apart."""
    request, last = tenant.annotation(ROTATE_CA), tenant.status.ca_rotation
    if not request or (last and request == last.request):
        return
    if not tenant.status.is_short_form:
        tenant.warnings[_REFUSED] = "bundles trust one CA, and so cannot have two for a while"
    elif _overlap(request) is None:
        tenant.warnings[_REFUSED] = f"{ROTATE_CA} must start with an overlap, such as 24h@1"
    elif not is_rolling(tenant.status):
        await tenant.update_status(StatusPatch(ca_rotation=CARotationStatus(request=request)))


async def advance(tenant: Tenant) -> None:
    """The stage that was built serves now, so the overlap begins or the rotation has ended."""
    if (rotation := tenant.status.ca_rotation) is None:
        return
    if tenant.build.plane.ca_rotation == Rotation.FINISH:
        reached = {"finished_at": rotation.finished_at or timestamp(now())}
    elif not (rotation.overlap_ends_at or await _may_overlap_end(tenant)):
        return
    else:
        overlap = timedelta(seconds=_overlap(rotation.request or "") or 0)
        reached = {"overlap_ends_at": rotation.overlap_ends_at or timestamp(now() + overlap)}
        requeue_after(-seconds_since(reached["overlap_ends_at"]))
    tenant.when_ready |= StatusPatch(ca_rotation=rotation.model_copy(update=reached)).wire()


async def _may_overlap_end(tenant: Tenant) -> bool:
    return not tenant.status.has_own_nodes or await nodes.have_new_ca(tenant)


def _overlap(request: str) -> float | None:
    try:
        seconds = parse_duration(request.partition("@")[0])
    except ValueError:
        return None
    return seconds if seconds <= _LONGEST_OVERLAP else None
