"""What has to stay inside a tenant that is an instance's child.

Its users' ordinary objects do not count: holding those for as long as it lives is what it is for.
"""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.apply.containers import is_marked
from tenantry.apply.contents import living, stored_kinds
from tenantry.apply.inventory import Entry, Inventory
from tenantry.apply.objects.ownership import Owner
from tenantry.apply.objects.policy import is_kept
from tenantry.apply.target import Target
from tenantry.clusters.connections import Clusters
from tenantry.clusters.names import may_stand_for
from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Object, is_deleting
from tenantry.kube.problems import ApiError, NotYet
from tenantry.manager.context import ControllerContext
from tenantry.stacks.instance.record_index import RecordIndex
from tenantry.stacks.records.instances import HOOK


async def casualty_in_tenant(
    context: ControllerContext, host: Target, seen: Object, doomed: Collection[Entry]
) -> str:
    key, records = Key.of(seen), context.shared(RecordIndex)
    tenant = VirtualCluster.of(await host.client.get(VIRTUAL_CLUSTERS, key) or seen)
    owners = sorted(await records.owners_in(key.namespace), key=lambda owner: owner.reference)
    inventories = {owner: found for owner in owners if (found := await records.inventory(owner))}
    going = await _going(host, doomed, inventories)
    for owner in owners:
        inventory = inventories.get(owner)
        if inventory and inventory.entries and may_stand_for(tenant, inventory.cluster):
            for ref, entry in inventory.entries.items():
                if entry.kept and entry.resource != CRDS:
                    return f"{ref} inside it, which is marked to stay"
            if owner.uid not in going and await _lives(host, owner):
                return f"what {owner.kind} {owner.key} has inside it"
        if not inventory or inventory.notes.has_left:
            for left in (await records.leftovers(owner)).objects:
                is_inside = may_stand_for(tenant, left.cluster)
                if is_inside and left.cause != HOOK and left.entry.resource != CRDS:
                    return f"{left.entry.ref} inside it, which {owner.kind} {owner.key} has left"
    # Of one that sleeps or is broken, the records are all that can be known.
    with suppress(NotYet):
        await (clusters := context.shared(Clusters)).look_up(key)
        return await _marked_in((await clusters.reach(tenant)).target)
    return ""


async def _going(
    host: Target, doomed: Collection[Entry], inventories: dict[Owner, Inventory]
) -> set[str]:
    """The UIDs of the instances that are deleted along with the tenant, and delete their own."""
    by_uid = defaultdict[str, list[Entry]](list)
    for owner, inventory in inventories.items():
        by_uid[owner.uid] += inventory.entries.values()
    going, entries = set[str](), list(doomed)
    while entries:
        entry = entries.pop()
        if entry.uid in by_uid and entry.uid not in going:
            live = await host.client.get(entry.resource, entry.key, metadata_only=True)
            if not live or not is_kept(live):
                going.add(entry.uid)
                entries += by_uid[entry.uid]
    return going


async def _lives(host: Target, owner: Owner) -> bool:
    kind, _, group = owner.kind.partition(".")
    for resource in host.discovery.versions(group, kind)[:1]:
        live = await host.client.get(resource, owner.key, metadata_only=True)
        return bool(live and (is_kept(live) or not is_deleting(live)))
    return False


async def _marked_in(target: Target) -> str:
    """Many charts mark their CRDs, which are worth nothing without the objects."""
    for kind in await stored_kinds(target.client):
        try:
            for obj in await living(target.client, kind, where=is_kept):
                if kind != CRDS and is_marked(kind, obj):
                    return f"{kind.kind} {Key.of(obj)} inside it, which is marked to stay"
        except ApiError:
            # A tenant's own aggregated API or conversion webhook may be down for good.
            if not kind.group:
                raise
    return ""
