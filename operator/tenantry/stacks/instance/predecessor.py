"""A new instance goes on from a namesake that left its objects, or that a backup has replaced.

Its chart then draws no password again and runs no install hook, and no finished Job runs twice.
The objects themselves are taken over one by one, as the templates ask for them.
"""

from copy import deepcopy
from dataclasses import replace

from tenantry.apply import handover
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.inventory import Inventory
from tenantry.apply.objects.ownership import Owner
from tenantry.apply.target import Target
from tenantry.kube.kinds import NAMESPACES
from tenantry.kube.objects import Key, dig
from tenantry.stacks.delivery.slot import Slot
from tenantry.stacks.instance.record_index import RecordIndex
from tenantry.stacks.records.instances import INVENTORY, ORPHANED, Leftover, Leftovers
from tenantry.stacks.spec.names import is_hook


async def succeed(records: RecordIndex, slot: Slot) -> None:
    """Fill the inventory of a new instance, unless it is the first of its name in its cluster."""
    owner, target, inventory = slot.owned.owner, slot.owned.target, slot.owned.inventory
    host, home, namespace = records.host, records.namespace, owner.key.namespace
    for namesake in await records.namesakes(owner):
        leftovers = await _leftovers_of(records, namesake)
        if not (old := leftovers.inventory) or not await _is_present(leftovers, target):
            continue
        if stored := await leftovers.output.load():
            if namespace:
                what = f"the release of {owner.kind} {owner.key}"
                await handover.check(host, home, namespace, leftovers.namespace_uid, what)
            await slot.output_record.load()
            await slot.output_record.save(stored)
            inventory.notes.copy_step(old.notes)
            inventory.notes.steps = deepcopy(old.notes.steps)
            inventory.notes.has_output = True
            for notes in inventory.notes.of_steps.values():
                notes.is_recorded = False
            inventory.notes.rendered_for = old.notes.rendered_for or old.cluster
        inventory.notes.predecessor = f"{namesake.uid}/{namesake.slot}".rstrip("/")
        for ref, entry in old.entries.items():
            if entry.outcome is not None and not await target.client.get(entry.resource, entry.key):
                inventory.entries[ref] = entry
        await slot.owned.save()
        return


async def conclude(records: RecordIndex, owned: OwnedObjects) -> None:
    """Once all has been applied, nobody else is to go on from the same point."""
    if predecessor := owned.inventory.notes.predecessor:
        uid, _, slot = predecessor.partition("/")
        leftovers = await records.leftovers(replace(owned.owner, uid=uid, slot=slot))
        await leftovers.drop_inventory()
        await leftovers.save()
        owned.inventory.notes.predecessor = None
        await owned.save()


async def _leftovers_of(records: RecordIndex, namesake: Owner) -> Leftovers:
    """One that went without a last pass still has an inventory, all of which it has left."""
    leftovers, record = await records.leftovers(namesake), records.record(namesake, INVENTORY)
    if document := await record.load():
        old = leftovers.inventory = Inventory.from_document(document)
        leftovers.add(Leftover(old.cluster, entry, ORPHANED) for entry in old.entries.values())
        if leftovers.namespace_uid == handover.UNKNOWN and namesake.key.namespace:
            uid = old.notes.namespace_uid or await _namespace_uid(records, namesake)
            leftovers.namespace_uid = uid
        await leftovers.save()
        await record.delete()
    return leftovers


async def _namespace_uid(records: RecordIndex, namesake: Owner) -> str:
    """That of today's namespace, if it is no younger than the inventory."""
    moment = records.inventory_created(namesake)
    found = dig(await records.host.get(NAMESPACES, Key("", namesake.key.namespace)), "metadata")
    return str(found["uid"]) if found and found["creationTimestamp"] <= moment else handover.UNKNOWN


async def _is_present(leftovers: Leftovers, target: Target) -> bool:
    """In this cluster. Otherwise the name is all that the two have in common."""
    for left in leftovers.objects:
        if not is_hook(left.entry) and await left.is_still_left(
            target.client, target.discovery, leftovers.owner
        ):
            return True
    return False
