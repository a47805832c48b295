"""The cluster and the inventory that each step of a dry run goes to."""

from dataclasses import dataclass, field, replace

from tenantry.apply.applier import Applier
from tenantry.apply.objects.ownership import Owner
from tenantry.clusters.direct import DirectCluster
from tenantry.clusters.names import read_tenant
from tenantry.kube.objects import Key, Object
from tenantry.render.request import Lookup
from tenantry.stacks.delivery import identity
from tenantry.stacks.delivery.destination import Destination
from tenantry.stacks.delivery.slot import Slot
from tenantry.stacks.records.instances import OUTPUT, Records
from tenantry.stacks.spec.behavior import Step
from tenantry.stacks.spec.permissions import Placement
from tenantry.stacks.spec.plan import GVK


async def open_slots(host: DirectCluster, records: Records, instance: Object) -> list[Slot]:
    """Only to be read. The first is there even if nothing was ever applied."""
    slots = [await _open_slot(host, records, instance, "")]
    for name in slots[0].notes.slots:
        slots.append(await _open_slot(host, records, instance, name))
    return slots


async def _open_slot(
    cluster: DirectCluster, records: Records, instance: Object, name: str, *, is_new: bool = False
) -> Slot:
    owner = Owner(GVK.of(instance).name, Key.of(instance), instance["metadata"]["uid"], name)
    applier = Applier(target=cluster.target, host=records.host, namespace=records.namespace)
    return Slot(instance, await applier.open(owner, is_new=is_new), records.record(owner, OUTPUT))


@dataclass
class Places:
    host: DirectCluster
    records: Records
    instance: Object
    slots: list[Slot]
    steps: list[Step]
    placements: dict[str, Placement]
    entered: dict[Key | None, Slot] = field(default_factory=dict)
    """By tenant, with None for the host."""

    async def enter(self, placement: Placement, *, is_checked: bool) -> tuple[Destination, Slot]:
        host, tenant = self.host, placement.tenant
        if not is_checked:
            cluster, target = (
                host,
                replace(host.target, name=f"tenant/{tenant}/" if tenant else host.name),
            )
            destination = Destination(target, placement.scope, account=placement.account)
        elif tenant:
            cluster = await host.tenant(tenant)
            lookup = Lookup(kubeconfig=cluster.kubeconfig)
            live = await read_tenant(host.client, tenant)
            destination = Destination(cluster.target, placement.scope, lookup, live)
        else:
            cluster, destination = host, Destination.on_host(host.target, placement)
        if (slot := self.entered.get(tenant)) is None:
            slot = next((s for s in self.slots if s.is_used and s.tenant == tenant), None)
            if not (slot and is_checked and await host.holding(slot.owned.inventory) is cluster):
                slot = await _open_slot(cluster, self.records, self.instance, "", is_new=True)
                slot.owned.retarget(destination.target)
            beside = [s for s in self.steps if self.placements[s.name].tenant == tenant]
            identity.carry_over(slot.owned.inventory, beside)
            self.entered[tenant] = slot
        return destination, slot
