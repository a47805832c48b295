"""The interface of a step: an async function of the `Tenant` that a pass is about.

A step makes the next move and returns, or raises a Problem, which ends the pass and shows in the
status. It writes its own part of the status, and asks for a later pass with `requeue_after`.
"""

from collections.abc import Awaitable, Callable

from tenantry.api.virtualcluster import (
    RecordedVersion,
    VirtualCluster,
    VirtualClusterSpec,
    VirtualClusterStatus,
)
from tenantry.api.wellknown import root_namespace_name
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.objects.ownership import OWNER_ANNOTATION, Adoption, Owner
from tenantry.controller.status import Reconciled
from tenantry.kube.objects import Object, dig
from tenantry.kube.problems import NotYet
from tenantry.manager.context import ControllerContext
from tenantry.tenants.provisioners.configured import ConfiguredProvisioner
from tenantry.tenants.runtime.desired import owner_of
from tenantry.tenants.runtime.metrics import TenantMetrics
from tenantry.tenants.runtime.runner import ControlPlanes, Prepared
from tenantry.tenants.runtime.state import TenantState

StatusPatch = VirtualClusterStatus
"""For `update_status`: only the fields that are given are written, and None removes one."""


class Tenant(Reconciled[VirtualCluster]):
    build: Prepared
    """Its addresses, keys and inventory, from the step `plane.prepare` on."""
    built_from: Object
    """The spec of the ClusterVersion that went into `build`."""

    def __init__(self, context: ControllerContext, obj: Object) -> None:
        super().__init__(context.client, VirtualCluster.resource, obj, VirtualCluster)
        self.context, self.client = context, context.client
        self.provisioner = context.shared(ConfiguredProvisioner)
        self.planes = context.shared(ControlPlanes)
        self.metrics = context.shared(TenantMetrics)
        self.uid = self.model.metadata.uid
        self.new_version: RecordedVersion | None = None
        """What it is to be built from, until a step has recorded that."""
        self.upgrade_waits: NotYet | None = None
        self.has_failed_addon = False
        self.when_ready: Object = {}
        """Fields of the status that are written together with Ready."""

    @property
    def spec(self) -> VirtualClusterSpec:
        return self.model.spec

    @property
    def root(self) -> str:
        return self.status.cluster_namespace or root_namespace_name(self.key, self.uid)

    @property
    def version(self) -> RecordedVersion:
        return self.status.cluster_version or RecordedVersion()

    @property
    def state(self) -> TenantState:
        return self.planes.state_for(self.key, self.root)

    def annotation(self, name: str) -> str | None:
        return self.model.metadata.annotations.get(name)

    async def own_objects(self) -> OwnedObjects | None:
        """What it has beside a control plane that was built for a pool or for a namesake."""
        if (owner := Owner.of(self.obj)) == owner_of(self.key, self.uid, self.status):
            return None
        namesakes = Adoption(
            lambda live: dig(live, "metadata", "annotations", OWNER_ANNOTATION) == owner.reference
        )
        return await self.context.applier.open(owner, adoption=namesakes)


Step = Callable[[Tenant], Awaitable[None]]


def in_order(*steps: Step) -> Step:
    return when(lambda _: True, *steps)


def when(condition: Callable[[Tenant], bool], *steps: Step) -> Step:
    """The condition is looked at once, before the first of them."""

    async def run(tenant: Tenant) -> None:
        for step in steps if condition(tenant) else ():
            await step(tenant)

    return run
