"""Makes a cluster hold an owner's objects, and no longer hold those that it has given up."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace

from tenantry.apply.changes import Action, ChangeSet, Ref
from tenantry.apply.inventory import Entry, Inventory, InventorySecret
from tenantry.apply.ownership import Adoption, Owner
from tenantry.apply.resolve import resolve
from tenantry.apply.stages import in_stages
from tenantry.apply.target import Target
from tenantry.kube.client import Client
from tenantry.kube.objects import Key, Object, Resource
from tenantry.kube.problems import NotYet, Problem

_CONCURRENCY = 16


@dataclass(frozen=True, kw_only=True)
class Applier:
    target: Target
    host: Client
    """Where inventories are kept, whichever cluster is the target."""
    namespace: str
    on_change: Callable[[Action], None] = lambda action: None

    async def open(self, owner: Owner, *, adoption: Adoption | None = None) -> "OwnedObjects":
        """For one pass: the inventory is read now."""
        secret = InventorySecret(self.host, self.namespace, owner)
        return OwnedObjects(self, owner, secret, await secret.load(self.target.name), adoption)


class OwnedObjects:
    """An owner's objects, in named parts that are applied and pruned apart from each other."""

    def __init__(
        self,
        applier: Applier,
        owner: Owner,
        secret: InventorySecret,
        inventory: Inventory,
        adoption: Adoption | None,
    ) -> None:
        self._target = applier.target
        self._on_change = applier.on_change
        self._owner = owner
        self._adoption = adoption
        self._secret = secret
        self._inventory = inventory
        self._entries = inventory.entries

    def has_existed(self, resource: Resource, key: Key) -> bool:
        entry = self._entries.get(Ref.to(resource, key))
        return bool(entry and entry.uid)

    async def is_current(self, part: str, revision: str) -> bool:
        """Whether that revision was applied in full and has not drifted: no need to render."""
        if self._inventory.revisions.get(part) != revision:
            return False
        return all([await self._target.is_intact(entry) for entry in self._in(part)])

    async def apply(
        self, part: str, manifests: Iterable[Object], *, revision: str = ""
    ) -> ChangeSet:
        """Apply these, then prune the rest of the part. After a failure nothing is pruned."""
        wanted = await resolve(manifests, self._target.discovery)
        changes = ChangeSet()
        before = dict(self._entries)
        for ref, item in wanted.items():
            entry = self._entries.get(ref) or Entry(item.resource, ref.key, part)
            self._entries[ref] = replace(entry, resource=item.resource, part=part)
        self._inventory.revisions.pop(part, None)
        if self._entries != before:
            await self._secret.save(self._inventory)

        async def put(entry: Entry) -> Action:
            await self._wait_for_kind(entry.resource)
            manifest = self._owner.mark(wanted[entry.ref].manifest)
            applied, action = await self._target.put(entry, manifest, self._owner, self._adoption)
            self._entries[entry.ref] = applied
            return action

        try:
            for stage in in_stages([self._entries[ref] for ref in wanted], _resource):
                await self._each(stage, put, changes)
            await self._remove([e for e in self._in(part) if e.ref not in wanted], changes)
            if not changes.having(Action.DELETING):
                self._inventory.revisions[part] = revision
        except Problem:
            await self._secret.save(self._inventory)
            raise
        await self._secret.save(self._inventory)
        return changes

    async def delete(self) -> ChangeSet:
        """Call again while anything is DELETING. The inventory goes with the last object."""
        changes = ChangeSet()
        self._inventory.revisions.clear()
        await self._remove(list(self._entries.values()), changes)
        await (self._secret.save(self._inventory) if self._entries else self._secret.delete())
        return changes

    def _in(self, part: str) -> list[Entry]:
        return [entry for entry in self._entries.values() if entry.part == part]

    async def _wait_for_kind(self, resource: Resource) -> None:
        if not await self._target.discovery.resolve(resource.api_version, resource.kind):
            message = f"the CRD {resource.qualified_name} is not established yet"
            raise NotYet("WaitingForCRD", message, retry_in=0.5)

    async def _remove(self, doomed: list[Entry], changes: ChangeSet) -> None:
        # One object can be served by two API groups, and so be both wanted and given up.
        refs = {entry.ref for entry in doomed}
        spare = {entry.uid for ref, entry in self._entries.items() if ref not in refs}

        async def remove(entry: Entry) -> Action:
            action = await self._target.remove(entry, self._owner, spare=spare)
            if action is Action.DELETED:
                del self._entries[entry.ref]
            return action

        for stage in reversed(in_stages(doomed, _resource)):
            await self._each(stage, remove, changes)
            if changes.having(Action.DELETING):
                return  # What is still ending may need the earlier stages to finish.

    async def _each(
        self, stage: list[Entry], act: Callable[[Entry], Awaitable[Action]], changes: ChangeSet
    ) -> None:
        """Let every object have its turn, then raise the first failure."""
        slots = asyncio.Semaphore(_CONCURRENCY)

        async def one(entry: Entry) -> None:
            async with slots:
                changes.actions[entry.ref] = action = await act(entry)
            if action not in (Action.UNCHANGED, Action.DELETING):
                self._on_change(action)

        for failure in await asyncio.gather(*map(one, stage), return_exceptions=True):
            if failure:
                raise failure


def _resource(entry: Entry) -> Resource:
    return entry.resource
