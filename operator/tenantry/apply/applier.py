"""Makes a cluster hold an owner's objects, and no longer hold those that it has given up."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Protocol

from tenantry.apply.changes import Action, ChangeSet, Ref
from tenantry.apply.health import Ailment
from tenantry.apply.inventory import Entry, Inventory
from tenantry.apply.ownership import Adoption, Owner, check_adoptable, managers_beyond_metadata
from tenantry.apply.policy import deletion_priority, is_kept
from tenantry.apply.record import Record
from tenantry.apply.resolve import ANYWHERE, Scope, Wanted, resolve
from tenantry.apply.stages import in_stages
from tenantry.apply.target import Objection, Target, if_marked
from tenantry.kube.client import Client
from tenantry.kube.objects import Key, Object, Resource
from tenantry.kube.problems import NotYet, Problem, Transient

_CONCURRENCY = 16


class Keeper(Protocol):
    """For an owner whose objects may hold other people's things, and may outlive it."""

    def objection(self, target: Target, doomed: Collection[Entry]) -> Objection: ...

    async def note(self, inventory: Inventory, left: Mapping[Entry, str]) -> None:
        """These are about to leave the inventory though they stay, each for its cause."""


@dataclass(frozen=True, kw_only=True)
class Applier:
    target: Target
    host: Client
    """Where inventories are kept, whichever cluster is the target."""
    namespace: str
    on_change: Callable[[Action], None] = lambda action: None

    async def open(
        self,
        owner: Owner,
        *,
        adoption: Adoption | None = None,
        keeper: Keeper | None = None,
        is_new: bool = False,
    ) -> "OwnedObjects":
        """For one pass. `is_new` saves the read; if it is wrong, the first write fails instead."""
        record = Record(self.host, self.namespace, owner, "inventory")
        document = None if is_new else await record.load()
        inventory = Inventory.from_document(document) if document else Inventory(self.target.name)
        return OwnedObjects(self, owner, record, inventory, adoption, keeper=keeper)


class OwnedObjects:
    """An owner's objects, in named parts that are applied and pruned apart from each other."""

    def __init__(
        self,
        applier: Applier,
        owner: Owner,
        record: Record,
        inventory: Inventory,
        adoption: Adoption | None,
        *,
        keeper: Keeper | None = None,
    ) -> None:
        self.inventory = inventory
        self._target = applier.target
        self._scope = ANYWHERE
        self._on_change = applier.on_change
        self._owner = owner
        self._adoption = adoption
        self._keeper = keeper
        self._record = record
        self._entries = inventory.entries

    def aim(self, target: Target, scope: Scope = ANYWHERE) -> None:
        """At another client of the same cluster or, while it has no objects, at any cluster."""
        self._target, self._scope = target, scope
        if not self._entries:
            self.inventory.cluster = target.name

    def has_existed(self, resource: Resource, key: Key) -> bool:
        entry = self._entries.get(Ref.to(resource, key))
        return bool(entry and entry.uid)

    async def is_current(self, part: str, revision: str) -> bool:
        """Whether that revision was applied in full and has not drifted: no need to render."""
        if self.inventory.revisions.get(part) != revision:
            return False
        for entry in self._in(part):
            if not await self._target.is_intact(entry):
                return False
        return True

    async def is_intact(self) -> bool:
        """Whether everything that was applied, in any part, is as that left it."""
        for entry in list(self._entries.values()):
            if not entry.is_inherited and not await self._target.is_intact(entry):
                return False
        return True

    def would_delete(self, resource: Resource, live: Object) -> bool:
        entry = self._entries.get(Ref.to(resource, Key.of(live)))
        return bool(entry and self._owner.has(live, entry.uid)) and not is_kept(live)

    async def ailments(self, part: str) -> dict[Ref, Ailment]:
        found = {entry.ref: await self._target.ailment(entry) for entry in self._in(part)}
        return {ref: ailment for ref, ailment in sorted(found.items()) if ailment}

    async def settle_jobs(self) -> None:
        """Store the outcome of each Job that is to remove itself, and only then let it."""
        for entry in [entry for entry in self._entries.values() if entry.ttl is not None]:
            if entry.outcome is None:
                if (outcome := await self._target.outcome(entry)) is None:
                    continue
                self._entries[entry.ref] = replace(entry, outcome=outcome)
                await self.save()
            await self._target.hand_back(entry)
            self._entries[entry.ref] = replace(self._entries[entry.ref], ttl=None)
            await self.save()

    def run_again(self, is_chosen: Callable[[Entry], bool], *, afresh: bool) -> None:
        """Of Jobs that have ended. Unless `afresh`, one that is still there counts as that run."""
        for entry in [e for e in self._entries.values() if e.outcome is not None and is_chosen(e)]:
            outcome = entry.outcome if afresh else None
            self._entries[entry.ref] = replace(entry, run=None, digest="-", outcome=outcome)
            self.inventory.revisions.pop(entry.part, None)

    async def apply(
        self, part: str, manifests: Iterable[Object], *, revision: str = "", once: bool = False
    ) -> ChangeSet:
        """Apply these, then prune the rest of the part. After a failure nothing is pruned.

        With `once`, a Job with a TTL runs once for each manifest. That needs `settle_jobs`.
        """
        wanted = await resolve(manifests, self._target.discovery, self._scope)
        wanted = {ref: replace(item, runs_once=once) for ref, item in wanted.items()}
        changes = ChangeSet()
        entries = await self._enter(part, wanted)
        try:
            await self._put(entries, wanted, changes)
            await self._remove([e for e in self._in(part) if e.ref not in wanted], changes)
            if not changes.having(Action.DELETING):
                self.inventory.revisions[part] = revision
        except Problem:
            await self.save()
            raise
        await self.save()
        return changes

    async def add(
        self, part: str, manifests: Iterable[Object], *, revision: str = "", replacing: bool = False
    ) -> ChangeSet:
        """Apply these and prune nothing. Pruning and `save` are then up to the caller.

        With `replacing`, an object whose immutable field differs is deleted and made again.
        """
        wanted = await resolve(manifests, self._target.discovery, self._scope)
        changes = ChangeSet()
        wanted = {ref: replace(item, may_replace=replacing) for ref, item in wanted.items()}
        await self._put(await self._enter(part, wanted), wanted, changes)
        self.inventory.revisions[part] = revision
        return changes

    async def prune(self, is_doomed: Callable[[Entry], bool]) -> ChangeSet:
        """In whichever part they are. Call again while anything is DELETING."""
        self._check_cluster()
        changes = ChangeSet()
        await self._remove([entry for entry in self._entries.values() if is_doomed(entry)], changes)
        return changes

    def inherit(self, part: str, resource: Resource, live: Object) -> None:
        """Count a predecessor's object as ours, so that it is pruned unless it is applied."""
        entry = Entry(resource, Key.of(live), part, uid=live["metadata"]["uid"])
        self._entries.setdefault(entry.ref, entry)

    async def take_name(self, part: str, manifest: Object) -> None:
        """Inherit what has the manifest's name, or raise if that may not be adopted."""
        for ref, item in (await resolve([manifest], self._target.discovery, self._scope)).items():
            if ref not in self._entries:
                await self._check_watchable([Entry(item.resource, ref.key, part)])
                if live := await self._target.client.get(item.resource, ref.key):
                    if not self._owner.has(live, ""):
                        await check_adoptable(ref, live, self._adoption)
                    self.inherit(part, item.resource, live)

    async def reclaim(self, entry: Entry, *, tolerating: Collection[str]) -> Object | None:
        """Have the next apply also undo what others have added to its spec. Returns the object."""
        live = await self._target.client.get(entry.resource, entry.key, metadata_only=True)
        if not live or not self._owner.has(live, entry.uid):
            return None
        if strangers := managers_beyond_metadata(live).difference(tolerating):
            leaving = self._adoption.leaving if self._adoption else ()
            await self._target.take_fields(entry, live, strangers, leaving)
            self._entries[entry.ref] = replace(entry, fields="")
        return live

    async def remove(self, part: str) -> ChangeSet:
        """Call again while anything is DELETING."""
        self._check_cluster()
        changes = ChangeSet()
        if self.inventory.revisions.pop(part, None) is not None or self._in(part):
            await self._remove(self._in(part), changes)
            await self.save()
        return changes

    async def delete(self) -> ChangeSet:
        """Remove all parts. The inventory goes with the last object."""
        self._check_cluster()
        changes = ChangeSet()
        self.inventory.revisions.clear()
        await self._remove(list(self._entries.values()), changes)
        await (self.save() if self._entries else self._record.delete())
        return changes

    async def leave(self, is_chosen: Callable[[Entry], bool], cause: str) -> None:
        """Forget these, and have the keeper note them. Their cluster may be out of reach."""
        await self._leave({entry: cause for entry in self._entries.values() if is_chosen(entry)})

    def let_go(self, part: str | None = None) -> None:
        """Forget one part, or all, and leave the objects where they are."""
        self.forget(lambda entry: part in (None, entry.part))
        for name in list(self.inventory.revisions) if part is None else [part]:
            self.inventory.revisions.pop(name, None)

    def forget(self, is_chosen: Callable[[Entry], bool]) -> None:
        for entry in list(filter(is_chosen, self._entries.values())):
            del self._entries[entry.ref]

    async def save(self) -> None:
        await self._record.save(self.inventory.to_document())

    def _in(self, part: str) -> list[Entry]:
        return [entry for entry in self._entries.values() if entry.part == part]

    async def _enter(self, part: str, wanted: dict[Ref, Wanted]) -> list[Entry]:
        """An object is in the stored inventory before it is created."""
        self._check_cluster()
        entries = {
            ref: replace(
                self._entries.get(ref) or Entry(item.resource, ref.key, part),
                resource=item.resource,
                part=part,
                priority=deletion_priority(item.manifest),
                kept=is_kept(item.manifest) or None,
            )
            for ref, item in wanted.items()
        }
        if is_growing := bool(entries.keys() - self._entries.keys()):
            await self._check_watchable(entries.values())
        self.inventory.revisions.pop(part, None)
        self._entries.update(entries)
        if is_growing:
            await self.save()
        return list(entries.values())

    async def _put(
        self, entries: list[Entry], wanted: dict[Ref, Wanted], changes: ChangeSet
    ) -> None:
        async def put(entry: Entry) -> Action:
            await self._wait_for_kind(entry.resource)
            self._entries[entry.ref], action = await self._target.put(
                entry, wanted[entry.ref], self._owner, self._adoption, self._objection([entry])
            )
            return action

        for stage in in_stages(entries, _resource):
            await self._each(stage, put, changes)

    def _check_cluster(self) -> None:
        if self._entries and self.inventory.cluster != self._target.name:
            cause = f"it is for the cluster {self.inventory.cluster}, not {self._target.name}"
            raise self._record.unusable(cause)

    async def _check_watchable(self, entries: Iterable[Entry]) -> None:
        """An entry of a kind that we may not even read could never be cleared again."""
        for entry in entries:
            if entry.resource in self._target.discovery.versions(entry.ref.group, entry.ref.kind):
                try:
                    await self._target.check_readable(entry)
                except Transient as error:
                    hint = "; the chart's rbac.stackResources and rbac.extraRules grant more"
                    is_denied = error.reason == "Forbidden"
                    raise Transient(error.reason, error.message + hint * is_denied) from None

    async def _wait_for_kind(self, resource: Resource) -> None:
        if not await self._target.discovery.resolve(resource.api_version, resource.kind):
            message = f"the CRD {resource.qualified_name} is not established yet"
            raise NotYet("WaitingForCRD", message, retry_in=0.5)

    async def _remove(self, doomed: list[Entry], changes: ChangeSet) -> None:
        # One object can be served by two API groups, and so be both wanted and given up.
        refs = {entry.ref for entry in doomed}
        spare = {entry.uid for ref, entry in self._entries.items() if ref not in refs}

        objection, causes = self._objection(doomed), dict[Ref, str]()

        async def object_to(entry: Entry, live: Object) -> str:
            causes[entry.ref] = await objection(entry, live)
            return causes[entry.ref]

        async def remove(entry: Entry) -> Action:
            action = await self._target.remove(entry, self._owner, spare=spare, objection=object_to)
            if action is Action.DELETED:
                del self._entries[entry.ref]
            return action

        for _, level in groupby(sorted(doomed, key=_priority, reverse=True), _priority):
            for stage in reversed(in_stages(level, _resource)):
                await self._each(stage, remove, changes)
                await self._leave({e: causes[e.ref] for e in stage if causes.get(e.ref)})
                if changes.having(Action.DELETING):
                    return  # What is still ending may need the rest to finish.

    def _objection(self, doomed: Collection[Entry]) -> Objection:
        return self._keeper.objection(self._target, doomed) if self._keeper else if_marked

    async def _leave(self, left: Mapping[Entry, str]) -> None:
        if left and self._keeper:
            if self._target.name == self.inventory.cluster:
                for entry in left:
                    await self._target.hand_back(entry, detaching=self._owner)
            await self._keeper.note(self.inventory, left)
        self.forget(left.__contains__)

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


def _priority(entry: Entry) -> int:
    return entry.priority
