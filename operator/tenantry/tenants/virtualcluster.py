"""Turns a VirtualCluster into a control plane, keeps it one, and takes it away again.

Each pass runs these steps from the top, until one raises. `runtime/tenant.py` says what a step is.
"""

from typing import cast

from tenantry.api.virtualcluster import VirtualCluster
from tenantry.clusters.conditions import TenantConditions
from tenantry.controller.finalizers import Finalizer
from tenantry.controller.reconciler import Reconciler
from tenantry.controller.status import Reconciled
from tenantry.kube.objects import Key
from tenantry.kube.problems import Problem
from tenantry.manager.context import ControllerContext
from tenantry.manager.markers import deletion_markers
from tenantry.tenants.lifecycle import (
    admission,
    etcd,
    expiry,
    orphans,
    plane,
    revocations,
    rotation,
    status,
    upgrade,
)
from tenantry.tenants.lifecycle.adoption import UPSTREAM_FINALIZER
from tenantry.tenants.nodes import joined
from tenantry.tenants.nodes import steps as nodes
from tenantry.tenants.pool import pool
from tenantry.tenants.restore import clone, in_place
from tenantry.tenants.runtime.metrics import TenantMetrics
from tenantry.tenants.runtime.runner import ControlPlanes
from tenantry.tenants.runtime.tenant import Tenant, in_order, when
from tenantry.tenants.sleep import sleep

FINALIZER = "tenantry.dev/control-plane"

CONVERGE = in_order(
    # Decide what is to run, and record that before anything is built.
    expiry.enforce,
    when(lambda t: not t.status.provisioner, admission.admit),
    when(lambda t: t.status.has_run, in_place.begin, sleep.decide, rotation.begin),
    when(lambda t: not t.status.has_run, admission.follow_version, pool.claim, admission.record),
    orphans.update_index,
    # Its namespace, addresses, keys and data.
    plane.prepare,
    when(lambda t: t.status.is_being_refilled, in_place.refill, plane.prepare),
    when(lambda t: t.build.plane.is_asleep, plane.publish_kubeconfig, sleep.keep_asleep),
    nodes.check_spec,
    sleep.make_way,
    clone.fill,
    upgrade.begin,
    when(lambda t: t.version.spec != t.built_from, plane.prepare),
    # Its programs. What follows runs only once they serve.
    plane.run,
    sleep.let_in,
    clone.tidy,
    when(lambda t: t.status.is_restoring, revocations.repeat, joined.bring_back),
    in_place.finish,
    plane.publish_kubeconfig,
    status.note_ways_in,
    when(lambda t: t.status.has_own_nodes, nodes.serve),
    upgrade.report_wait,
    etcd.refuse_if_full,
    rotation.advance,
    sleep.watch_for_idleness,
    status.report_running,
    orphans.update_index,
)
DELETE = in_order(admission.check_provisioner, plane.remove_programs, plane.remove_objects)
ORPHAN = when(lambda t: bool(t.status.provisioner), orphans.update_index)


class VirtualClusterReconciler(Reconciler[VirtualCluster]):
    def __init__(self, context: ControllerContext) -> None:
        markers = context.shared(deletion_markers)
        finalizer = Finalizer(FINALIZER, UPSTREAM_FINALIZER, markers=markers)
        super().__init__(VirtualCluster, context.informers, finalizer)
        self._context = context
        self._planes = context.shared(ControlPlanes)
        self._metrics = context.shared(TenantMetrics)
        self._conditions = context.shared(TenantConditions)
        self._conditions.declare(*etcd.CONDITIONS)

    async def fetch(self, key: Key) -> Tenant | None:
        if (found := await super().fetch(key)) and found.model.follows_cluster_api:
            # It may have been ours while it waited for a ClusterVersion.
            await found.remove_finalizers(FINALIZER)
            return None
        return Tenant(self._context, found.obj) if found else None

    def is_leaving(self, tenant: Reconciled[VirtualCluster]) -> bool:
        return tenant.model.is_leaving

    async def converge(self, tenant: Reconciled[VirtualCluster]) -> None:
        await admission.check_provisioner(tenant := cast(Tenant, tenant))
        tenant.warnings |= self._conditions.warnings(tenant.model)
        await self.finalizer.add(tenant)
        await CONVERGE(tenant)

    async def finalize(self, tenant: Reconciled[VirtualCluster]) -> None:
        await (ORPHAN if await self.finalizer.is_orphaned(tenant) else DELETE)(cast(Tenant, tenant))

    async def report_problem(self, tenant: Reconciled[VirtualCluster], problem: Problem) -> None:
        await status.report_problem(cast(Tenant, tenant), problem)

    async def forget(self, key: Key) -> None:
        self._metrics.remove_certificates(key)
        for root in [root for root, state in self._planes.states.items() if state.tenant == key]:
            self._planes.forget(root)

    async def forget_the_lost(self) -> None:
        """Tenants whose share is going to another replica. Their programs run on."""
        for root, state in list(self._planes.states.items()):
            if state.tenant and not self._context.tenant_shares.serves(state.tenant):
                self._metrics.remove_certificates(state.tenant)
                self._planes.forget(root)
