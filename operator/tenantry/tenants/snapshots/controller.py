"""The `snapshot` controller."""

from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.manager import Controller, ControllerContext
from tenantry.tenants.names import SNAPSHOTS, VIRTUAL_CLUSTERS
from tenantry.tenants.snapshots.reconcile import ReconcileSnapshot
from tenantry.tenants.snapshots.schedule import Schedules
from tenantry.tenants.snapshots.store import check_url


async def _init(context: ControllerContext) -> None:
    snapshots = context.watch(SNAPSHOTS)
    tenants = await context.informer_factory.fed(VIRTUAL_CLUSTERS)
    # Not the status: a failure that words itself anew each time would leave no pause.
    context.run_controller(
        "snapshot",
        snapshots,
        ReconcileSnapshot(context).reconcile,
        about=lambda s: (s["metadata"]["uid"], is_deleting(s)),
    )
    schedules = context.run_controller(
        "snapshot/schedules", tenants, Schedules(context.client).reconcile, about=_schedule
    )

    def snapshot_changed(key: Key, _: Object | None, snapshot: Object | None) -> None:
        if snapshot:
            schedules.add(Key(key.namespace, snapshot["spec"]["virtualClusterName"]))

    snapshots.subscribe(snapshot_changed)


def _schedule(tenant: Object) -> object:
    plan = tenant["spec"].get("snapshots")
    return plan and (plan, tenant["metadata"]["uid"], dig(tenant, "status", "phase"))


SNAPSHOT_CONTROLLER = Controller(
    init=_init, requires=(SNAPSHOTS, VIRTUAL_CLUSTERS), check=check_url
)
