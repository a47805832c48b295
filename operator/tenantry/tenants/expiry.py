"""`ttl`, and the annotation that protects a tenant from it and from deletion."""

from datetime import datetime, timedelta

from tenantry.kube.client import Client
from tenantry.kube.durations import now, parse_duration, timestamp
from tenantry.kube.objects import Object, is_deleting
from tenantry.kube.problems import NotYet
from tenantry.kube.subject import Subject
from tenantry.tenants.names import PROTECT, VIRTUAL_CLUSTERS, is_protected

_WARNING_SHARE, _LONGEST_WARNING = 0.25, timedelta(days=1)


def expiry_of(tenant: Object) -> tuple[datetime, datetime] | None:
    """When to warn, and when to delete."""
    if not (ttl := tenant["spec"].get("ttl")):
        return None
    life = timedelta(seconds=parse_duration(ttl))
    end = datetime.fromisoformat(tenant["metadata"]["creationTimestamp"]) + life
    return end - min(life * _WARNING_SHARE, _LONGEST_WARNING), end


async def enforce(client: Client, tenant: Subject) -> float | None:
    """Returns the seconds until it has more to do."""
    if is_deleting(tenant.obj):
        tenant.warnings["DeletionBlocked"] = (
            f"nothing is removed while it has the annotation {PROTECT}"
        )
    times = expiry_of(tenant.obj)
    await tenant.update_status(expiresAt=timestamp(times[1]) if times else None)
    if times is None or is_protected(tenant.obj):
        return None
    warning, end = times
    if now() >= end:
        await tenant.emit("Expired", f"its ttl ended at {timestamp(end)}", warning=True)
        # Of the version that was read: the ttl may have been extended since.
        options = {"preconditions": {"resourceVersion": tenant.obj["metadata"]["resourceVersion"]}}
        await client.request("DELETE", VIRTUAL_CLUSTERS.path(tenant.key), body=options)
        raise NotYet("Deleting", "its ttl has ended")
    if now() >= warning:
        tenant.warnings["ExpiresSoon"] = (
            f"it will be deleted at {timestamp(end)} unless spec.ttl is raised"
        )
    return ((end if now() >= warning else warning) - now()).total_seconds()
