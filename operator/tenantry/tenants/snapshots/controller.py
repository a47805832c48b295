"""The `snapshot` controller: who hears of which change.

A tenant's schedule runs where the tenant does, since it reports in that one's status. The store is
the leader's alone: not every store can make a write conditional.
"""

from functools import partial

from tenantry.api.snapshots import SNAPSHOTS, STORED_SNAPSHOTS, ClusterSnapshot
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.api.wellknown import ADOPT_SNAPSHOT
from tenantry.apply.handover import CONSENT
from tenantry.controller.queue import WorkQueue
from tenantry.kube.cache.store import presence_only, version_only
from tenantry.kube.kinds import NAMESPACES, SECRETS
from tenantry.kube.objects import Key, Object, is_deleting
from tenantry.kube.rest.client import Selection
from tenantry.manager import Controller, ControllerContext
from tenantry.tenants.snapshots.backup.listing import Listing, origin_of
from tenantry.tenants.snapshots.backup.maintenance import StoreMaintenance
from tenantry.tenants.snapshots.backup.reconciler import SnapshotReconciler
from tenantry.tenants.snapshots.backup.schedule import Schedules
from tenantry.tenants.snapshots.store.backend import check_url
from tenantry.tenants.snapshots.store.catalog import Catalog
from tenantry.tenants.snapshots.store.records import Entry
from tenantry.tenants.snapshots.store.sources import path_in_status

# With the queue's backoff that is five minutes, after which each snapshot says so.
_FAILURES_WORTH_SHOWING = 14


async def _init(context: ControllerContext) -> None:
    tenants, shares = await context.informers.fed(VIRTUAL_CLUSTERS), context.tenant_shares
    schedules = context.run_controller(
        "snapshot/schedules",
        tenants,
        Schedules(context).reconcile,
        about=_schedule,
        serves=shares.serves,
    )
    own = context.informers.informer(
        Selection(SNAPSHOTS),
        trim=_tenant_and_version,
        keeps=lambda snapshot: shares.holds(ClusterSnapshot.of(snapshot).tenant),
    )
    own.subscribe(lambda _, old, new: schedules.add(new["tenant"]) if new else None)
    context.share(own)
    context.when_leading("snapshot store", partial(_keep_store, context))


async def _keep_store(context: ControllerContext) -> None:
    snapshots = context.watch(SNAPSHOTS)
    queue = context.run_controller(
        "snapshot", snapshots, SnapshotReconciler(context).reconcile, about=_wish
    )
    listings = _start_listing(context, queue)
    holders: dict[str, set[Key]] = {}  # By the path of their file.

    def snapshot_changed(key: Key, old: Object | None, new: Object | None) -> None:
        if old:
            path = path_in_status(ClusterSnapshot.of(old))
            if others := holders.pop(path, set()) - {key}:
                holders[path] = others
        if new and (snapshot := ClusterSnapshot.of(new)).status.sha256:
            holders.setdefault(path_in_status(snapshot), set()).add(key)
        listings.add(key.namespace)

    def entry_changed(entry: Entry) -> None:
        listings.add(entry.record.namespace)
        for key in holders.get(entry.record.path, ()):
            queue.add(key)

    snapshots.subscribe(snapshot_changed)
    context.shared(Catalog).on_change = entry_changed


def _start_listing(context: ControllerContext, queue: WorkQueue[Key]) -> WorkQueue[str]:
    listing, store = Listing(context), StoreMaintenance(context)
    listings, scans = WorkQueue[str](), WorkQueue[str]()
    failures = 0

    def list_all(*_: object) -> None:
        for namespace in listing.namespaces():
            listings.add(namespace)

    async def scan(_: str) -> None:
        nonlocal failures
        await (snapshots := context.watch(SNAPSHOTS)).synced.wait()
        if (failures := failures + 1) == _FAILURES_WORTH_SHOWING:
            for key in snapshots.objects:
                queue.add(key)
        was_complete = context.shared(Catalog).is_complete
        await store.scan()
        failures = 0
        if not was_complete:
            list_all()

    listing.shown.subscribe(lambda _, old, new: listings.add(origin_of(new or old)))
    if context.shared(Catalog).store.exists:
        for selection, handler in (
            (Selection(NAMESPACES, metadata_only=True), lambda key, *_: listings.add(key.name)),
            (Selection(SECRETS, context.settings.namespace, "", f"type={CONSENT}", True), list_all),
        ):
            context.informers.informer(selection, trim=presence_only).subscribe(handler)
    scans.add("store")
    context.run_queue("snapshot/survey", scans, scan, everything=tuple, workers=1)
    context.run_queue(
        "snapshot/checks", store.due, store.expire_or_check, everything=tuple, workers=1
    )
    context.run_queue(
        "snapshot/listing", listings, listing.reconcile, everything=listing.namespaces, workers=2
    )
    return listings


def _wish(snapshot: Object) -> object:
    """Not the status: a failure that words itself anew each time would leave no pause."""
    metadata = ClusterSnapshot.of(snapshot).metadata
    return metadata.uid, is_deleting(snapshot), metadata.annotations.get(ADOPT_SNAPSHOT)


def _tenant_and_version(snapshot: Object) -> Object:
    return {"tenant": ClusterSnapshot.of(snapshot).tenant, **version_only(snapshot)}


def _schedule(obj: Object) -> object:
    plan = (tenant := VirtualCluster.of(obj)).spec.snapshots
    return plan and (plan, tenant.metadata.uid, tenant.status.phase)


SNAPSHOT_CONTROLLER = Controller(
    init=_init,
    on_every_replica=lambda settings: settings.shares_tenants,
    requires=(SNAPSHOTS, STORED_SNAPSHOTS, VIRTUAL_CLUSTERS),
    drains=(SNAPSHOTS,),
    check=check_url,
)
