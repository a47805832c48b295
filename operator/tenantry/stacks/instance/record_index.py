"""Finds instances' records by name and namespace, and removes those that list nothing any more.

It indexes those of this replica's share. Of the others it keeps only what their annotations say,
which is the same for most.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from tenantry.apply.inventory import Inventory
from tenantry.apply.objects.ownership import OWNER_ANNOTATION, Owner
from tenantry.apply.target import Target
from tenantry.clusters.connections import Clusters
from tenantry.controller.queue import WorkQueue
from tenantry.controller.requeue import Request, requeue_after
from tenantry.kube.kinds import NAMESPACES, SECRETS
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NotYet, Transient
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.stacks.records.instances import INVENTORY, LEFT, Leftover, Leftovers, Records, slot_of
from tenantry.stacks.records.standing import KINDS, STANDING, Standing

_RECHECK_SECONDS = 3600


class RecordIndex(Records):
    def __init__(self, context: ControllerContext) -> None:
        super().__init__(context.client, context.settings.namespace)
        self.standing_listeners: dict[str, Callable[[Standing | None], None]] = {}
        """By the instances' kind."""
        self._shares = context.shares
        self._clusters = context.shared(Clusters)
        self._kinds = Counter[str]()
        self._by_reference: defaultdict[str, set[Key]] = defaultdict(set)
        self._queue: WorkQueue[Key] = WorkQueue()
        # One watch for both purposes, or a namesake could go unseen between its two records.
        selection = Selection(SECRETS, self.namespace, fields="type!=Opaque", metadata_only=True)
        self._secrets = context.informers.informer(selection, trim=self._summarize)
        self._secrets.subscribe(self._changed)
        context.share(self._secrets)
        context.run_queue(
            "leftovers",
            self._queue,
            self._sweep,
            everything=lambda: [k for k, r in self._secrets.objects.items() if _lists_leftovers(r)],
            workers=2,
            serves=self._serves,
        )

    async def wait_synced(self) -> None:
        await self._secrets.wait_synced()

    def standing(self, uid: str, default: Standing) -> Standing | None:
        """Of any replica's instance. `default` is for one that has no inventory."""
        found = self._secrets.objects.get(Key(self.namespace, f"{INVENTORY}-{uid}"))
        return found["standing"] if found else default

    async def watch_all_kinds(self, target: Target) -> None:
        """Also those that only other replicas apply, whose objects may depend on one of ours."""
        await self._secrets.wait_synced()
        there = (text for text in self._kinds if text.startswith(f"{target.name} "))
        for name in {name for text in there for name in text.split()[1:]}:
            kind, _, group = name.partition(".")
            for resource in target.discovery.versions(group, kind)[:1]:
                try:
                    await target.drift.last_seen(resource, Key("", ""))
                except Transient as error:
                    # As in the search itself, one such kind must not hold up every deletion.
                    if error.reason in ("Unreachable", "Stopped"):
                        raise

    async def namesakes(self, owner: Owner) -> list[Owner]:
        """Earlier instances of its kind and name that have a record, the latest first."""
        await self._secrets.wait_synced()
        found = (self._secrets.objects[key] for key in self._by_reference.get(owner.reference, ()))
        latest_first = sorted(found, key=lambda record: record["created"], reverse=True)
        return [*dict.fromkeys(r["owner"] for r in latest_first if r["owner"].uid != owner.uid)]

    async def owners_in(self, namespace: str) -> set[Owner]:
        """From the server. Cluster-scoped instances count as being in `default`."""
        records = await self.host.list(self._secrets.selection, trim=_identify)
        owners = (record["owner"] for record in records)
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
        if not _lists_leftovers(record := self._secrets.objects.get(key, {})):
            return
        # While the instance lives, its own passes do this.
        inventory = self.record(record["owner"], INVENTORY).key
        if not await self.host.get(SECRETS, inventory, metadata_only=True):
            await self.tidy(await self.leftovers(record["owner"]))
        requeue_after(_RECHECK_SECONDS)

    def _serves(self, key: Key) -> bool:
        owner = self._secrets.objects.get(key, {}).get("owner")
        return owner is not None and self._shares.serves(owner.key)

    def _changed(self, key: Key, old: Object | None, new: Object | None) -> None:
        old, new = old or {}, new or {}
        if owner := old.get("owner"):
            self._by_reference[owner.reference].discard(key)
            if not self._by_reference[owner.reference]:
                del self._by_reference[owner.reference]
            self.look_again(owner.kind, owner.key)
        if owner := new.get("owner"):
            self._by_reference[owner.reference].add(key)
            if _lists_leftovers(new):
                self._queue.add(key)
        if kinds := new.get("kinds"):
            self._kinds[kinds] += 1
        if kinds := old.get("kinds"):
            self._kinds[kinds] -= 1
            if not self._kinds[kinds]:
                del self._kinds[kinds]
        listener = self.standing_listeners.get((new or old).get("kind", ""))
        if listener and old.get("standing") != new.get("standing"):
            listener(new.get("standing"))

    def _summarize(self, secret: Object) -> Object:
        if not (record := _identify(secret)):
            return {}
        owner, annotations = record["owner"], secret["metadata"]["annotations"]
        told = _told(owner.kind, annotations.get(STANDING, ""), annotations.get(KINDS, ""))
        return told | record if self._shares.holds(owner.key) else told


def _identify(secret: Object) -> Object | None:
    metadata = secret["metadata"]
    reference = dig(metadata, "annotations", OWNER_ANNOTATION, default="")
    for purpose in (INVENTORY, LEFT):
        if owner := Owner.named(reference, dig(metadata, "labels", f"tenantry.dev/{purpose}")):
            owner = replace(owner, slot=slot_of(secret, purpose))
            return {"owner": owner, "purpose": purpose, "created": metadata["creationTimestamp"]}
    return None


@lru_cache(maxsize=256)
def _told(kind: str, standing: str, kinds: str) -> Object:
    """Cached, so that thousands of records share one."""
    return {"kind": kind, "standing": Standing.among({STANDING: standing}), "kinds": kinds}


def _lists_leftovers(record: Object) -> bool:
    return record.get("purpose") == LEFT
