"""An instance's inventories, one for each cluster that it uses. The first lists the rest."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import count

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.api.wellknown import WAKE
from tenantry.apply import handover
from tenantry.apply.objects.ownership import Owner
from tenantry.clusters.connections import Clusters
from tenantry.clusters.names import rename, tenant_in, was_placed_in
from tenantry.controller.status import Reconciled
from tenantry.kube.objects import Key
from tenantry.kube.problems import NotYet, Unreachable
from tenantry.manager.context import ControllerContext
from tenantry.stacks.delivery.account import Accounts
from tenantry.stacks.delivery.destination import Destination
from tenantry.stacks.delivery.removal import Removal
from tenantry.stacks.delivery.slot import Slot
from tenantry.stacks.instance import predecessor
from tenantry.stacks.instance.deletion_guard import DeletionGuard
from tenantry.stacks.instance.record_index import RecordIndex
from tenantry.stacks.records.adoption import Takeover
from tenantry.stacks.records.instances import OUTPUT
from tenantry.stacks.records.standing import KINDS, kinds_of
from tenantry.stacks.spec.permissions import Permissions


class Slots:
    """For one pass."""

    def __init__(
        self, context: ControllerContext, instance: Reconciled, kind: str, permissions: Permissions
    ) -> None:
        self.all: list[Slot] = []
        self.owner = Owner(kind, instance.key, instance.obj["metadata"]["uid"])
        self._context = context
        self._instance = instance
        self._permissions = permissions
        self._clusters = context.shared(Clusters)
        self._records = context.shared(RecordIndex)
        self._removal = Removal(permissions, context.shared(Accounts), self._clusters.named)
        self._guards: dict[Slot, DeletionGuard] = {}
        self._entered: dict[Key | None, Slot] = {}

    @property
    def first(self) -> Slot:
        return self.all[0]

    async def load(self, *, is_new: bool) -> None:
        await self._open("", is_new=is_new)
        for name in self.first.notes.slots:
            await self._open(name)

    async def warn(self) -> None:
        for slot, guard in self._guards.items():
            await guard.warn(slot.owned.inventory)

    def adopt_for(self, slot: Slot, release: Key | None) -> None:
        slot.owned.adoption = Takeover(
            records=self._records,
            owner=self.owner,
            instance=self._instance.obj,
            has_consent=self._permissions.allow_adoption,
            is_in_tenant=slot.tenant is not None,
            release=release,
        ).adoption

    async def enter(
        self, destination: Destination, wanted: Collection[Key | None], *, has_charts: bool
    ) -> Slot:
        """That cluster's. `wanted` are the tenants of all steps, with None for the host."""
        tenant = destination.tenant.key if destination.tenant else None
        if (slot := self._entered.get(tenant)) is None:
            slot = await self._choose(tenant, wanted)
            await self._leave_other_cluster(slot, destination)
            if not slot.is_used:
                await self._begin(slot, destination, has_charts=has_charts)
            self._entered[tenant] = slot
        return slot

    async def keep_only(self, wanted: dict[Slot, set[str]]) -> None:
        """Once all steps have been applied, the rest goes."""
        for slot in wanted:
            await predecessor.conclude(self._records, slot.owned)
        was_used = self.first.is_used
        await self._removal.remove(self.all, wanted)
        for slot in self.all[1:]:
            if slot not in wanted:
                await slot.owned.delete()
                self.first.notes.slots.remove(slot.owned.owner.slot)
                await self.first.owned.save()
        if was_used and self.first not in wanted:
            await self.first.owned.save()

    async def delete(self) -> None:
        await self._wake_own_tenants()
        await self._removal.remove(self.all, {})
        for slot in reversed(self.all):
            await slot.clear(None)
            await slot.owned.delete()

    async def orphan(self) -> None:
        for slot in reversed(self.all):
            entries, target = slot.owned.inventory.entries.values(), None
            has_release = any(notes.version for notes in slot.notes.of_steps.values())
            if has_release or any(entry.ttl is not None for entry in entries):
                with suppress(NotYet, Unreachable):
                    if target := await self._clusters.named(slot.owned.inventory.cluster):
                        slot.owned.retarget(target)
            await slot.orphan(target)
            await slot.owned.delete()

    async def _wake_own_tenants(self) -> None:
        """Or the steps in one that sleeps could never go, and so neither could the tenant."""
        own = {entry.uid for slot in self.all for entry in slot.owned.inventory.entries.values()}
        for key in (slot.tenant for slot in self.all if slot.tenant and slot.is_used):
            tenant = await self._clusters.look_up(key)
            if tenant and tenant.metadata.uid in own and tenant.status.is_sleeping:
                asked = {WAKE: self._instance.obj["metadata"]["deletionTimestamp"]}
                metadata = {"uid": tenant.metadata.uid, "annotations": asked}
                patch = {"metadata": metadata, "spec": {"sleep": None}}
                await self._context.client.patch(VIRTUAL_CLUSTERS, key, patch)

    async def _open(self, name: str, *, is_new: bool = False) -> Slot:
        owner = replace(self.owner, slot=name)
        guard = DeletionGuard(self._context, self._instance, owner)
        owned = await self._context.applier.open(owner, guard=guard, is_new=is_new)
        owned.annotate = lambda: {KINDS: kinds_of(owned.inventory)}
        self.all.append(
            slot := Slot(self._instance.obj, owned, self._records.record(owner, OUTPUT))
        )
        self._guards[slot] = guard
        self.adopt_for(slot, None)
        return slot

    async def _choose(self, tenant: Key | None, wanted: Collection[Key | None]) -> Slot:
        free = [slot for slot in self.all if slot not in self._entered.values()]
        own = [slot for slot in free if slot.is_used and slot.tenant == tenant]
        spare = [slot for slot in free if not (slot.is_used and slot.tenant in wanted)]
        for slot in (*own, *spare):
            return slot
        names = self.first.notes.slots
        names.append(name := next(str(n) for n in count(1) if str(n) not in names))
        await self.first.owned.save()
        return await self._open(name)

    async def _begin(self, slot: Slot, destination: Destination, *, has_charts: bool) -> None:
        """Note what a successor will need, and go on from a predecessor."""
        slot.owned.retarget(destination.target, destination.scope)
        tenant, namespace = destination.tenant, self.owner.key.namespace
        if has_charts and namespace:
            slot.notes.namespace_uid = await handover.namespace_uid(self._context.client, namespace)
        if tenant and (root := tenant.status.cluster_namespace):
            slot.notes.root = root
        await predecessor.succeed(self._records, slot)

    async def _leave_other_cluster(self, slot: Slot, destination: Destination) -> None:
        """Only once the cluster that is meant has answered, and has turned out to be another."""
        inventory, now, tenant = slot.owned.inventory, destination.target, destination.tenant
        if inventory.cluster == now.name or not slot.is_used:
            return
        if tenant and await was_placed_in(tenant, now.client, inventory):
            rename(inventory, now.name)
            await slot.owned.save()
            return
        target = await self._clusters.named(inventory.cluster)
        if target is None and inventory.entries and (was := tenant_in(inventory.cluster)):
            message = (
                f"VirtualCluster {was[0]} does not stand for the cluster that it was applied to;"
                f" if that still exists, these stay there: {', '.join(map(str, inventory.entries))}"
            )
            await self._instance.emit("LeftInAnotherCluster", message, warning=True)
        await replace(self._removal, runs_hooks=False).remove([slot], {})
        await slot.owned.save()
