"""What a TenantryControlPlane says of its tenant, in the words of both contracts."""

from dataclasses import dataclass

from tenantry.api.controlplane import (
    ControlPlaneStatus,
    Initialization,
    RunningVersion,
    TenantryControlPlane,
)
from tenantry.api.virtualcluster import Phase, VirtualCluster, VirtualClusterStatus
from tenantry.api.wellknown import UPDATING, UPGRADE_FAILED
from tenantry.capi.pause import PAUSED
from tenantry.capi.tenant import TENANT_GONE
from tenantry.capi.versions import release
from tenantry.controller.status import Conditions
from tenantry.kube.conditions import READY
from tenantry.kube.problems import NeedsChange, NotYet, Problem

_AVAILABLE, _ROLLING_OUT = "Available", "RollingOut"
RUNNING = ("TenantControlPlaneRunning", "tenant control plane is running")


@dataclass
class Found:
    """What a pass has got to. Of the rest, the status goes on saying what it said."""

    is_unpaused: bool = False
    tenant: VirtualCluster | None = None
    is_gone: bool = False
    is_published: bool = False
    """Whether the Cluster's Secrets and the endpoint are in place."""


def shortfall(tenant: VirtualCluster, wanted: str) -> Problem | None:
    """Why the tenant is not yet what was asked for."""
    status, about = tenant.status, f"VirtualCluster {tenant.key.name}"
    if status.ready.status == "False":
        kind = NeedsChange if status.phase == Phase.ERROR else NotYet
        return kind(status.ready.reason, f"{about}: {status.ready.message}")
    if not tenant.is_true(READY):
        reason = UPDATING if status.has_run else "ClusterCreating"
        return NotYet(reason, f"waiting for the operator to pick up {about}")
    if tenant.is_true(UPGRADE_FAILED):
        return NeedsChange(UPGRADE_FAILED, f"{about}: {status.message_of(UPGRADE_FAILED)}")
    if (running := release(status.kubernetes_version)) != release(wanted):
        return NotYet(UPDATING, f"{about} runs {running}, not {release(wanted)}")
    return None


def running_versions(tenant: VirtualCluster) -> list[str]:
    """The oldest first. Until an upgrade has ended, some program may run either."""
    status = tenant.status
    found = [status.kubernetes_version]
    if status.upgrade and status.cluster_version:
        found = [status.upgrade.from_, status.cluster_version.spec.get("kubernetesVersion")]
    return [*dict.fromkeys(filter(None, map(release, found)))]


def _serves(status: VirtualClusterStatus) -> bool:
    """It does while an upgrade is only prepared, and while its programs pick up a new CA."""
    return status.ready.status == "True" or (status.ready_reason == UPDATING and not status.upgrade)


def describe(
    plane: TenantryControlPlane, found: Found, problem: Problem | None
) -> tuple[ControlPlaneStatus, Conditions]:
    """A refused change makes Ready false, and leaves Available to say that the tenant serves."""
    tenant, why = found.tenant, (problem.reason, problem.message) if problem else RUNNING
    is_known = tenant is not None or found.is_gone or why[0] == TENANT_GONE
    is_available = plane.status.is_available and not is_known
    if tenant and (found.is_published or plane.status.initialized):
        is_available = _serves(tenant.status)
    is_initialized = plane.status.initialized or is_available
    fields: dict[str, object] = {}
    if tenant:
        recorded = tenant.status.cluster_version
        fields["virtual_cluster_name"] = tenant.key.name
        fields["cluster_version_name"] = recorded.name if recorded else None
    # Cluster API takes a version as the end of provisioning, and begins to make Machines.
    if tenant and is_initialized and (versions := running_versions(tenant)):
        fields["version"] = versions[0]
        fields["versions"] = [RunningVersion(version=version) for version in versions]
    status = ControlPlaneStatus(
        initialization=Initialization(control_plane_initialized=is_initialized),
        initialized=is_initialized,
        is_available=is_available,
        external_managed_control_plane=True,
    ).model_copy(update=fields)
    is_rolling = bool(tenant and (tenant.status.upgrade or why[0] == UPDATING))
    conditions: Conditions = {
        _AVAILABLE: (is_available, *(RUNNING if is_available else why)),
        _ROLLING_OUT: (True, UPDATING, why[1]) if is_rolling else (False, "NotRollingOut", ""),
        PAUSED: (False, "NotPaused", ""),
    }
    for name, is_fresh in ((_ROLLING_OUT, is_known), (PAUSED, found.is_unpaused)):
        if not is_fresh and (old := plane.status.condition(name)):
            conditions[name] = (old.status == "True", old.reason, old.message)
    return status, conditions
