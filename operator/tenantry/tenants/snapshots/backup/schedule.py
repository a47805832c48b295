"""Takes a tenant's snapshots by its cron schedule, and keeps the newest that are good."""

from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

from tenantry.api.snapshots import SNAPSHOTS, ClusterSnapshot
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, SnapshotSchedule, VirtualCluster
from tenantry.api.wellknown import ASLEEP, BAD_SCHEDULE, SNAPSHOT_FAILING, STORED_AS
from tenantry.clusters.conditions import TenantConditions
from tenantry.controller.requeue import requeue_after
from tenantry.controller.status import Warnings
from tenantry.kube.conditions import READY
from tenantry.kube.durations import now
from tenantry.kube.objects import Key, Object, is_deleting
from tenantry.kube.problems import ApiError, NeedsChange
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.tenants.snapshots.store.catalog import Catalog
from tenantry.tenants.snapshots.store.sources import path_in_status

SCHEDULED_FOR = "tenantry.dev/scheduled-for"
"""The label with the tenant's UID, so that one of the same name later leaves these alone."""
_SCHEDULED_IN = "tenantry.dev/scheduled-in"
"""With its root namespace, which unlike the UID stays when an orphaned tenant is taken back."""
_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
_FIELDS = 5


def without_seconds(schedule: str) -> str:
    """The first release took a sixth field. Such a tenant goes on getting its snapshots."""
    fields = schedule.split()
    return " ".join(fields[1:]) if len(fields) == _FIELDS + 1 else schedule


def slots_around(schedule: str, moment: datetime) -> tuple[datetime, datetime]:
    """The last time that it names up to `moment`, and the first after."""
    expression = _WORDS.get(schedule.strip(), without_seconds(schedule))
    try:
        following = next(CronSim(expression, moment.astimezone(UTC)))
        return next(CronSim(expression, following, reverse=True)), following
    except (CronSimError, StopIteration) as error:
        message = f"snapshots.schedule is no cron schedule such as '0 3 * * *': {error}"
        raise NeedsChange(BAD_SCHEDULE, message) from None


def schedule_warnings(plan: SnapshotSchedule | None) -> Warnings:
    if plan:
        try:
            slots_around(plan.schedule, now())
        except NeedsChange as problem:
            return {problem.reason: problem.message}
        if (followed := without_seconds(plan.schedule)) != plan.schedule:
            return {BAD_SCHEDULE: f"snapshots.schedule has seconds, so it is taken as {followed!r}"}
    return {}


def surplus(
    snapshots: list[ClusterSnapshot], keep: int, good: list[ClusterSnapshot]
) -> list[ClusterSnapshot]:
    """What is older than `keep` good ones, and failures that a newer attempt has followed.

    One that was stored and is not good now may be mended, and so goes no sooner than a good one.
    """
    doomed, kept = [], 0
    for place, snapshot in enumerate(_newest_first(snapshots)):
        # With the annotation it has come back from a backup of the host, and may yet find its file.
        had_a_file = snapshot.metadata.annotations.get(STORED_AS)
        if snapshot.status.sha256:
            doomed += [snapshot] * (kept >= keep)
            kept += snapshot in good
        elif place and snapshot.status.ready.status == "False" and not had_a_file:
            doomed.append(snapshot)
    return doomed


def trouble(snapshots: list[ClusterSnapshot]) -> str | None:
    """With the newest that has an outcome."""
    for snapshot in _newest_first(snapshots):
        if snapshot.is_true(READY):
            break
        if (ready := snapshot.status.ready).status == "False" and ready.reason != ASLEEP:
            cause = ready.message or "it has failed"
            return f"the scheduled ClusterSnapshot {snapshot.key.name} is not Ready: {cause}"
    return None


class Schedules:
    """No `Reconciler`: it holds nothing with a finalizer, and the tenant's pass writes for it."""

    def __init__(self, context: ControllerContext) -> None:
        self._client = context.client
        self._catalog = context.shared(Catalog)
        self._conditions = context.shared(TenantConditions)
        self._conditions.declare(SNAPSHOT_FAILING)

    async def reconcile(self, key: Key) -> None:
        if not (obj := await self._client.get(VIRTUAL_CLUSTERS, key)) or is_deleting(obj):
            return
        if not (plan := (tenant := VirtualCluster.of(obj)).spec.snapshots):
            self._notify(tenant, None)
            return
        last, following = slots_around(plan.schedule, now())
        status = tenant.status
        labels = {SCHEDULED_FOR: tenant.metadata.uid, _SCHEDULED_IN: status.cluster_namespace}
        listed = await self._client.list(Selection(SNAPSHOTS, key.namespace, SCHEDULED_FOR))
        named = [snapshot for snapshot in map(ClusterSnapshot.of, listed) if snapshot.tenant == key]
        own = [snapshot for snapshot in named if labels.items() & snapshot.metadata.labels.items()]
        newest = max(made.metadata.creation_timestamp for made in (tenant, *own))
        if last > datetime.fromisoformat(newest) and status.has_run and not status.sleep:
            await self._ask(tenant, f"{key.name}-{last:%Y%m%d-%H%M%S}", labels)
        staying = [snapshot for snapshot in own if not snapshot.is_deleting]
        self._notify(tenant, trouble(staying))
        await self._prune(staying, plan.keep)
        requeue_after((following - now()).total_seconds())

    async def _ask(self, tenant: VirtualCluster, name: str, labels: Object) -> None:
        key, spec = Key(tenant.key.namespace, name), {"virtualClusterName": tenant.key.name}
        snapshot = SNAPSHOTS.new(key, metadata={"labels": labels}, spec=spec)
        try:
            await self._client.create(SNAPSHOTS, snapshot)
        except ApiError as error:
            if error.reason != "AlreadyExists":  # Which is not ours to label, and later delete.
                self._notify(tenant, f"cannot create the ClusterSnapshot {name}: {error}")
                raise

    async def _prune(self, snapshots: list[ClusterSnapshot], keep: int) -> None:
        """A Ready may be a minute old, so the store is asked about those that are to stay."""
        ready, good = (
            [snapshot for snapshot in _newest_first(snapshots) if snapshot.is_true(READY)],
            [],
        )
        if any(snapshot.status.sha256 for snapshot in surplus(snapshots, keep, ready)):
            await self._catalog.read_key()
            for snapshot in ready:
                entry = await self._catalog.load(path_in_status(snapshot))
                if entry and entry.is_checked and not self._catalog.fault(entry):
                    good.append(snapshot)
                if len(good) == keep:
                    break
        for snapshot in surplus(snapshots, keep, good):
            uid, version = snapshot.metadata.uid, snapshot.metadata.resource_version
            await self._client.delete(SNAPSHOTS, snapshot.key, uid=uid, version=version)

    def _notify(self, tenant: VirtualCluster, message: str | None) -> None:
        root = tenant.status.cluster_namespace
        if root and (message or SNAPSHOT_FAILING in self._conditions.warnings(tenant)):
            self._conditions.set(root, SNAPSHOT_FAILING, message)


def _newest_first(snapshots: list[ClusterSnapshot]) -> list[ClusterSnapshot]:
    """By when they were taken, since a backup of the host makes them all anew."""

    def age(snapshot: ClusterSnapshot) -> tuple[str, Key]:
        created = snapshot.metadata.creation_timestamp
        return min(created, snapshot.status.taken_at or created), snapshot.key

    return sorted(snapshots, key=age, reverse=True)
