"""The init functions of the tenant controllers: who hears of which change."""

from collections.abc import Callable
from functools import partial

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, Phase, VirtualCluster
from tenantry.clusters.conditions import TenantConditions
from tenantry.kube.cache.store import Store
from tenantry.kube.objects import Key, Object
from tenantry.manager import Controller, ControllerContext
from tenantry.manager.initializer import policy_steps
from tenantry.manager.settings import Settings
from tenantry.tenants.clusterversion import ClusterVersionReconciler
from tenantry.tenants.pool.pool import Pool
from tenantry.tenants.provisioners.configured import ConfiguredProvisioner, get_provisioner
from tenantry.tenants.runtime.desired import SPARE_KIND
from tenantry.tenants.runtime.runner import ControlPlanes
from tenantry.tenants.runtime.versions import has_new_spec, users_of
from tenantry.tenants.sleep.ports import SleepingTenants
from tenantry.tenants.virtualcluster import VirtualClusterReconciler

_KINDS = (VIRTUAL_CLUSTERS, CLUSTER_VERSIONS)


async def _init_virtual_clusters(context: ControllerContext) -> None:
    tenants = await context.informers.fed(VIRTUAL_CLUSTERS)
    versions = await context.informers.fed(CLUSTER_VERSIONS)
    reconciler = VirtualClusterReconciler(context)
    pool = context.shared(Pool)
    shares = context.tenant_shares
    queue = context.run_controller(
        "virtualcluster", tenants, reconciler.reconcile, serves=shares.serves
    )

    def version_changed(key: Key, old: Object | None, new: Object | None) -> None:
        if has_new_spec(old, new):
            for tenant in users_of(key.name, map(VirtualCluster.of, tenants.objects.values())):
                queue.add(tenant)

    def control_plane_changed(root: str) -> None:
        if (state := context.shared(ControlPlanes).states.get(root)) and state.tenant:
            queue.add(state.tenant)
        pool.control_plane_changed(root)

    pool.start(queue.add)
    context.shares.on_loss(reconciler.forget_the_lost)
    context.drift.share(VIRTUAL_CLUSTERS.kind, shares.holds)
    context.drift.subscribe(SPARE_KIND, lambda key: control_plane_changed(key.name))
    versions.subscribe(version_changed)
    context.drift.subscribe(VIRTUAL_CLUSTERS.kind, queue.add)
    context.shared(ConfiguredProvisioner).on_change = control_plane_changed
    context.shared(TenantConditions).on_change = control_plane_changed
    await context.shared(SleepingTenants).start()

    gauge = context.metrics.gauge("tenantry_tenants", "Tenants in each phase.", "phase")
    for phase in Phase:
        gauge.labels(phase).set_function(partial(_count_in_phase, tenants, shares.serves, phase))


async def _init_cluster_versions(context: ControllerContext) -> None:
    tenants = await context.informers.fed(VIRTUAL_CLUSTERS)
    versions = await context.informers.fed(CLUSTER_VERSIONS)
    reconciler = ClusterVersionReconciler(context, tenants)
    queue = context.run_controller("clusterversion", versions, reconciler.reconcile)

    def tenant_changed(_: Key, old: Object | None, new: Object | None) -> None:
        before, after = (VirtualCluster.of(t).version_names if t else set() for t in (old, new))
        for name in before ^ after:
            queue.add(Key("", name))

    tenants.subscribe(tenant_changed)
    context.shared(Pool).on_change = lambda name: queue.add(Key("", name))


def _check_provisioner(settings: Settings) -> None:
    get_provisioner(settings.provisioner)


def _count_in_phase(tenants: Store, serves: Callable[[Key], bool], phase: Phase) -> int:
    own = (tenant for key, tenant in tenants.objects.items() if serves(key))
    phases = (VirtualCluster.of(tenant).status.phase for tenant in own)
    return sum((found or Phase.PENDING) == phase for found in phases)


VIRTUAL_CLUSTER_CONTROLLER = Controller(
    init=_init_virtual_clusters,
    on_every_replica=lambda settings: settings.shares_tenants,
    requires=_KINDS,
    check=_check_provisioner,
    steps=partial(policy_steps, "protection"),
)
CLUSTER_VERSION_CONTROLLER = Controller(
    init=_init_cluster_versions, requires=_KINDS, check=_check_provisioner
)
