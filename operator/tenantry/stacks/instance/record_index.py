"""Finds instances' records by name and namespace, and removes those that list nothing any more."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from tenantry.apply.inventory import Inventory
from tenantry.apply.objects.ownership import OWNER_ANNOTATION, Owner
from tenantry.clusters.connections import Clusters
from tenantry.controller.queue import WorkQueue
from tenantry.controller.requeue import Request, requeue_after
from tenantry.kube.kinds import NAMESPACES, SECRETS
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NotYet, Transient
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.stacks.records.instances import INVENTORY, LEFT, Leftover, Leftovers, Records, slot_of

_RECHECK_SECONDS = 3600


class RecordIndex(Records):
    def __init__(self, context: ControllerContext) -> None:
        super().__init__(context.client, context.settings.namespace)
        self._clusters = context.shared(Clusters)
        self._by_reference: defaultdict[str, set[Key]] = defaultdict(set)
        self._queue: WorkQueue[Key] = WorkQueue()
        # One watch for both purposes, or a namesake could go unseen between its two records.
        selection = Selection(SECRETS, self.namespace, fields="type!=Opaque", metadata_only=True)
        self._secrets = context.informers.informer(selection, trim=_summarize)
        self._secrets.subscribe(self._changed)
        context.run_queue("leftovers", self._queue, self._sweep, everything=tuple, workers=2)

    async def namesakes(self, owner: Owner) -> list[Owner]:
        """Earlier instances of its kind and name that have a record, the latest first."""
        await self._secrets.wait_synced()
        found = (self._secrets.objects[key] for key in self._by_reference.get(owner.reference, ()))
        latest_first = sorted(found, key=lambda record: record["created"], reverse=True)
        return [*dict.fromkeys(r["owner"] for r in latest_first if r["owner"].uid != owner.uid)]

    async def owners_in(self, namespace: str) -> set[Owner]:
        """Cluster-scoped instances count as being in `default`."""
        await self._secrets.wait_synced()
        owners = (record["owner"] for record in self._secrets.objects.values() if record)
        return {owner for owner in owners if (owner.key.namespace or "default") == namespace}

    def inventory_created(self, owner: Owner) -> str:
        key = self.record(owner, INVENTORY).key
        return str(dig(self._secrets.objects.get(key), "created", default=""))

    def look_again(self, kind: str, key: Key) -> None:
        """Something has happened to an instance of that name, or to an object that names it."""
        for secret in self._by_reference.get(Owner(kind, key, "").reference, ()):
            if self._secrets.objects[secret]["purpose"] == LEFT:
                self._queue.add(secret)

    async def tidy(self, leftovers: Leftovers, inventory: Inventory | None = None) -> None:
        """Drop what has gone or was taken over, also by the `inventory` of the owner itself."""
        back = {(inventory.cluster, ref) for ref in inventory.entries} if inventory else set()
        leftovers.objects = [
            left
            for left in leftovers.objects
            if (left.cluster, left.entry.ref) not in back and await self._is_left(leftovers, left)
        ]
        await leftovers.save()

    async def _is_left(self, leftovers: Leftovers, left: Leftover) -> bool:
        waiter = Request(self._queue, self.record(leftovers.owner, LEFT).key)
        with suppress(NotYet, Transient):
            if (target := await self._clusters.named(left.cluster, waiter)) is None:
                root = leftovers.roots.get(left.cluster)
                return bool(root and await self.host.get(NAMESPACES, Key("", root)))
            if not await left.is_still_left(target.client, target.discovery, leftovers.owner):
                return False
            await target.drift.last_seen(left.entry.resource, left.entry.key)
        return True

    async def _sweep(self, key: Key) -> None:
        if not (record := self._secrets.objects.get(key)):
            return
        # While the instance lives, its own passes do this.
        inventory = self.record(record["owner"], INVENTORY).key
        if not await self.host.get(SECRETS, inventory, metadata_only=True):
            await self.tidy(await self.leftovers(record["owner"]))
        requeue_after(_RECHECK_SECONDS)

    def _changed(self, key: Key, old: Object | None, new: Object | None) -> None:
        if old:
            self._by_reference[old["owner"].reference].discard(key)
            if not self._by_reference[old["owner"].reference]:
                del self._by_reference[old["owner"].reference]
            self.look_again(old["owner"].kind, old["owner"].key)
        if new:
            self._by_reference[new["owner"].reference].add(key)
            if new["purpose"] == LEFT:
                self._queue.add(key)


def _summarize(secret: Object) -> Object:
    metadata = secret["metadata"]
    reference = dig(metadata, "annotations", OWNER_ANNOTATION, default="")
    for purpose in (INVENTORY, LEFT):
        if owner := Owner.named(reference, dig(metadata, "labels", f"tenantry.dev/{purpose}")):
            owner = replace(owner, slot=slot_of(secret, purpose))
            return {"owner": owner, "purpose": purpose, "created": metadata["creationTimestamp"]}
    return {}
