"""What a VirtualCluster's status says about the outcome of a pass."""

from tenantry.api.virtualcluster import Phase, VirtualClusterStatus
from tenantry.api.wellknown import ACCEPT_DATA_LOSS, ASLEEP, DATA_LOST, UPDATING
from tenantry.clusters.relay_job import relay_to
from tenantry.kube.conditions import cut
from tenantry.kube.durations import format_duration, seconds_since
from tenantry.kube.objects import Key
from tenantry.kube.problems import NeedsChange, Problem
from tenantry.tenants.runtime.tenant import StatusPatch, Tenant

_RUNNING = ("TenantControlPlaneRunning", "tenant control plane is running")
_UPSTREAM_REASONS = {Phase.PENDING: "ClusterCreating", Phase.ERROR: "TenantControlPlaneError"}


async def report_running(tenant: Tenant) -> None:
    running = StatusPatch(phase=Phase.RUNNING, reason=_RUNNING[0], message=_RUNNING[1])
    await tenant.report(_RUNNING, running.wire() | tenant.when_ready)


async def note_ways_in(tenant: Tenant) -> None:
    """For those who cannot reach its endpoint: the host's pods, and machines outside the host."""
    layout = tenant.build.layout
    relay = relay_to(layout.inner_url, tenant.context.settings.helper_image)
    ways = {
        "innerEndpoint": layout.inner_url if layout.inner_url != layout.url else None,
        "relay": relay.wire() if relay else None,
    }
    tenant.when_ready |= ways
    if tenant.status.has_run:  # It may stop short of Ready, and its users still need to get in.
        await tenant.update_status(ways)


async def report_problem(tenant: Tenant, problem: Problem) -> None:
    """Also makes sure that `problem` asks for a pass at the moment when patience runs out."""
    status, timeout = tenant.status, tenant.provisioner.timeout
    phase = Phase.RUNNING if status.has_run else Phase.PENDING
    if problem.reason == DATA_LOST:
        problem = NeedsChange(DATA_LOST, f"{problem.message}; {_ways_out(tenant.key)}")
    message = problem.message
    if status.upgrade or problem.reason == UPDATING or status.is_restoring:
        phase = Phase.UPDATING
    if problem.reason == ASLEEP:
        phase = Phase.SLEEPING
    elif isinstance(problem, NeedsChange):
        phase = Phase.ERROR
    elif tenant.is_deleting or problem.reason == "ClusterVersionNotFound":
        pass  # Not the provisioner's wait, so not its time-out.
    elif (waited := _seconds_waited(status)) >= timeout:
        phase, message = Phase.ERROR, f"not Ready within {format_duration(timeout)}: {message}"
    else:
        problem.retry_in = min(problem.retry_in or timeout, timeout - waited)
    reason = _UPSTREAM_REASONS.get(phase, problem.reason)
    await tenant.report(problem, StatusPatch(phase=phase, reason=reason, message=cut(message)))


def _ways_out(tenant: Key) -> str:
    where = f"-n {tenant.namespace}"
    return (
        f"choose from `tenantry cluster snapshots {where}` and run `tenantry cluster restore"
        f" {tenant.name} {where} --in-place --from SNAPSHOT`, or go on with what etcd holds now:"
        f" `kubectl annotate vc {tenant.name} {where} {ACCEPT_DATA_LOSS}=true`"
    )


def _seconds_waited(status: VirtualClusterStatus) -> float:
    """Since it stopped being Ready, woke, began a restore, or got its present spec."""
    if status.ready.status != "False":
        return 0
    stamps = (
        status.ready.last_transition_time,
        status.cluster_version and status.cluster_version.recorded_at,
        status.woke_at,
        status.restore and status.restore.started_at,
    )
    return min(seconds_since(stamp) for stamp in stamps if stamp)
