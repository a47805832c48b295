"""Takes a tenant's snapshots by its cron schedule, and keeps the newest that are good."""

from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

from tenantry.kube.client import Client, Selection
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.durations import now
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.problems import NeedsChange
from tenantry.tenants.names import BAD_SCHEDULE, SNAPSHOTS, VIRTUAL_CLUSTERS
from tenantry.tenants.status import has_run

SCHEDULED_FOR = "tenantry.dev/scheduled-for"
"""The label with the tenant's UID, so that one of the same name later leaves these alone."""
_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}


def slots_around(schedule: str, moment: datetime) -> tuple[datetime, datetime]:
    """The last time that it names up to `moment`, and the first after."""
    expression = _WORDS.get(schedule.strip(), schedule)
    try:
        following = next(CronSim(expression, moment.astimezone(UTC)))
        return next(CronSim(expression, following, reverse=True)), following
    except (CronSimError, StopIteration) as error:
        message = f"snapshots.schedule is no cron schedule such as '0 3 * * *': {error}"
        raise NeedsChange(BAD_SCHEDULE, message) from None


def surplus(snapshots: list[Object], keep: int) -> list[Object]:
    """One that has failed takes no good one's place, and goes when a newer one is asked for."""
    newest_first = sorted(snapshots, key=lambda s: (_created(s), Key.of(s)), reverse=True)
    good = [snapshot for snapshot in newest_first if is_true(snapshot, READY)]
    return good[keep:] + [s for s in newest_first[1:] if not is_true(s, READY) and _has_failed(s)]


class Schedules:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def reconcile(self, key: Key) -> float | None:
        tenant = await self._client.get(VIRTUAL_CLUSTERS, key)
        if not tenant or is_deleting(tenant) or not (plan := tenant["spec"].get("snapshots")):
            return None
        uid, (last, following) = tenant["metadata"]["uid"], slots_around(plan["schedule"], now())
        listed = await self._client.list(
            Selection(SNAPSHOTS, key.namespace, f"{SCHEDULED_FOR}={uid}")
        )
        is_due = all(last > _created(obj) for obj in (tenant, *listed))
        if is_due and has_run(tenant) and not dig(tenant, "status", "sleep"):
            snapshot = SNAPSHOTS.new(
                Key(key.namespace, f"{key.name}-{last:%Y%m%d-%H%M%S}"),
                metadata={"labels": {SCHEDULED_FOR: uid}},
                spec={"virtualClusterName": key.name},
            )
            await self._client.apply(SNAPSHOTS, snapshot)
        for snapshot in surplus([s for s in listed if not is_deleting(s)], plan["keep"]):
            await self._client.delete_object(SNAPSHOTS, snapshot)
        return (following - now()).total_seconds()


def _created(obj: Object) -> datetime:
    return datetime.fromisoformat(obj["metadata"]["creationTimestamp"])


def _has_failed(snapshot: Object) -> bool:
    """As against one that is still being written."""
    return bool(dig(snapshot, "status", "conditions"))
