"""The controller `capi`: the bridge, and the control-plane provider."""

from functools import partial

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.api.controlplane import CONTROL_PLANE_TEMPLATES, CONTROL_PLANES
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.capi.bridge import BridgeReconciler
from tenantry.capi.provider import ControlPlaneReconciler
from tenantry.manager import Controller, ControllerContext
from tenantry.manager.initializer import policy_steps


async def _init(context: ControllerContext) -> None:
    tenants = await context.informers.fed(VIRTUAL_CLUSTERS)
    BridgeReconciler(context, tenants)
    ControlPlaneReconciler(context, tenants, await context.informers.fed(CLUSTER_VERSIONS))


CLUSTER_API_CONTROLLER = Controller(
    init=_init,
    requires=(VIRTUAL_CLUSTERS, CLUSTER_VERSIONS, CONTROL_PLANES, CONTROL_PLANE_TEMPLATES),
    drains=(CONTROL_PLANES,),
    steps=partial(policy_steps, "cluster-api"),
)
