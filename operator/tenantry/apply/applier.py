"""The one applier: it makes a cluster hold an owner's objects, and lose those that it gives up.

Its verbs are apply, prune, delete, orphan and adopt. An object is in the inventory before it is
created, so any call can be killed, and the next one finishes the job.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Protocol

from tenantry.apply.inventory import Choice, Entry, Inventory
from tenantry.apply.late_creations import LateCreations
from tenantry.apply.objects.changes import Action, ChangeSet, Ref
from tenantry.apply.objects.health import Unhealthy
from tenantry.apply.objects.ownership import Adoption, Owner, check_adoptable
from tenantry.apply.objects.policy import deletion_priority, is_kept
from tenantry.apply.objects.stages import in_stages
from tenantry.apply.record import Record
from tenantry.apply.resolve import ANYWHERE, Scope, Wanted, resolve
from tenantry.apply.target import Objection, Target, if_marked
from tenantry.kube.objects import Object, Resource
from tenantry.kube.problems import NotYet, Problem, Transient
from tenantry.kube.rest.client import Client

_CONCURRENCY = 16


class DeletionGuard(Protocol):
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
    late: LateCreations | None = None

    async def open(
        self,
        owner: Owner,
        *,
        adoption: Adoption | None = None,
        guard: DeletionGuard | None = None,
        is_new: bool = False,
    ) -> "OwnedObjects":
        """For one pass. `is_new` saves the read; if it is wrong, the first write fails instead."""
        record = Record(self.host, self.namespace, owner, "inventory")
        document = None if is_new else await record.load()
        inventory = Inventory.from_document(document) if document else Inventory(self.target.name)
        return OwnedObjects(self, owner, record, inventory, adoption, guard=guard)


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
        guard: DeletionGuard | None = None,
    ) -> None:
        self.inventory = inventory
        self.target = applier.target
        self.owner = owner
        self.adoption = adoption
        self.annotate: Callable[[], Mapping[str, str]] = dict
        """Gives the annotations that each save stores with the inventory."""
        self._scope = ANYWHERE
        self._on_change = applier.on_change
        self._guard = guard
        self._record = record
        self._entries = inventory.entries
        self._applier = applier
        self._listed_before = set(inventory.entries)

    @property
    def annotations(self) -> dict[str, str] | None:
        """The stored inventory's. None while there is none."""
        return self._record.annotations

    def retarget(self, target: Target, scope: Scope = ANYWHERE) -> None:
        """To another client of the same cluster or, while it has no objects, to any cluster."""
        self.target, self._scope = target, scope
        if not self._entries:
            self.inventory.cluster = target.name

    async def is_current(self, part: str, revision: str) -> bool:
        """Whether that revision was applied in full and has not drifted: no need to render."""
        if self.inventory.revisions.get(part) != revision:
            return False
        return await self.target.are_intact(self.inventory.having(part))

    async def unhealthy(self, part: str) -> dict[Ref, Unhealthy]:
        found = {e.ref: await self.target.why_unhealthy(e) for e in self.inventory.having(part)}
        return {ref: why for ref, why in sorted(found.items()) if why}

    async def apply(
        self,
        part: str,
        manifests: Iterable[Object],
        *,
        revision: str = "",
        prune: bool = True,
        once: bool = False,
        replacing: bool = False,
    ) -> ChangeSet:
        """Apply these, then prune the rest of the part. After a failure nothing is pruned.

        Without `prune`, it is also up to the caller to `save`. With `once`, a Job with a TTL runs
        once for each manifest, which needs `jobs.settle_jobs`. With `replacing`, an object whose
        immutable field differs is deleted and made again.
        """
        wanted = await resolve(manifests, self.target.discovery, self._scope)
        wanted = {
            ref: replace(item, runs_once=once, may_replace=replacing)
            for ref, item in wanted.items()
        }
        changes = ChangeSet()
        entries = await self._enter(part, wanted)
        if not prune:
            await self._put(entries, wanted, changes)
            self.inventory.revisions[part] = revision
            return changes
        try:
            await self._put(entries, wanted, changes)
            rest = [entry for entry in self.inventory.having(part) if entry.ref not in wanted]
            await self._remove(rest, changes)
            if not changes.having(Action.DELETING):
                self.inventory.revisions[part] = revision
        except Problem:
            await self.save()
            raise
        await self.save()
        return changes

    async def prune(self, choice: Choice) -> ChangeSet:
        """Call again while anything is DELETING."""
        self._check_cluster()
        changes, doomed = ChangeSet(), self.inventory.having(choice)
        was_applied = (
            isinstance(choice, str) and self.inventory.revisions.pop(choice, None) is not None
        )
        if doomed or was_applied:
            await self._remove(doomed, changes)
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

    async def orphan(self, choice: Choice, cause: str) -> None:
        """Forget these, and have the guard note them. Their cluster may be out of reach."""
        await self._leave(dict.fromkeys(self.inventory.having(choice), cause))

    async def adopt(self, part: str, manifest: Object) -> None:
        """Inherit what has the manifest's name, or raise if that may not be adopted."""
        for ref, item in (await resolve([manifest], self.target.discovery, self._scope)).items():
            if ref not in self._entries:
                await self._check_watchable([Entry(item.resource, ref.key, part)])
                if live := await self.target.client.get(item.resource, ref.key):
                    if not self.owner.has(live, ""):
                        await check_adoptable(ref, live, self.adoption)
                        await self.target.check_writable(item.resource, ref.key)
                    self.inventory.inherit(part, item.resource, live)

    async def save(self) -> None:
        await self._record.save(self.inventory.to_document(), self.annotate())

    async def reannotate(self, annotations: Mapping[str, str]) -> None:
        """Without the inventory, which a pass that has failed may have left half changed."""
        await self._record.reannotate(annotations)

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
        if late := self._applier.late:
            for entry in entries.values():
                late.want(self.target, entry)
        if is_growing:
            await self.save()
        return list(entries.values())

    async def _put(
        self, entries: list[Entry], wanted: dict[Ref, Wanted], changes: ChangeSet
    ) -> None:
        async def put(entry: Entry) -> Action:
            await self._wait_for_kind(entry.resource)
            self._entries[entry.ref], action = await self.target.put(
                entry, wanted[entry.ref], self.owner, self.adoption, self._objection([entry])
            )
            if action is Action.CREATED:
                self._doubt(entry)
            return action

        for stage in in_stages(entries, _resource):
            await self._each(stage, put, changes)

    def _check_cluster(self) -> None:
        if self._entries and self.inventory.cluster != self.target.name:
            cause = f"it is for the cluster {self.inventory.cluster}, not {self.target.name}"
            raise self._record.unusable(cause)

    async def _check_watchable(self, entries: Iterable[Entry]) -> None:
        """An entry of a kind that we may not even read could never be cleared again."""
        for entry in entries:
            if entry.resource in self.target.discovery.versions(entry.ref.group, entry.ref.kind):
                try:
                    await self.target.check_readable(entry)
                except Transient as error:
                    hint = "; the chart's rbac.stackResources and rbac.extraRules grant more"
                    is_denied = error.reason == "Forbidden"
                    raise Transient(error.reason, error.message + hint * is_denied) from None

    async def _wait_for_kind(self, resource: Resource) -> None:
        if not await self.target.discovery.resolve(resource.api_version, resource.kind):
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
            action = await self.target.remove(entry, self.owner, spare=spare, objection=object_to)
            if action is Action.DELETED:
                del self._entries[entry.ref]
                await self._expect_late(entry)
            return action

        for _, level in groupby(sorted(doomed, key=_priority, reverse=True), _priority):
            for stage in reversed(in_stages(level, _resource)):
                await self._each(stage, remove, changes)
                await self._leave({e: causes[e.ref] for e in stage if causes.get(e.ref)})
                if changes.having(Action.DELETING):
                    return  # What is still ending may need the rest to finish.

    def _doubt(self, entry: Entry) -> None:
        if self._applier.late and entry.ref in self._listed_before:
            self._applier.late.doubt(self.target, entry)

    async def _expect_late(self, entry: Entry) -> None:
        if not entry.uid:
            self._doubt(entry)
        if late := self._applier.late:
            remove = partial(self._remove_late, self.target, entry)
            await late.give_up(self.target, entry, self.owner, remove)

    async def _remove_late(self, target: Target, entry: Entry, uid: str) -> None:
        """Long after the pass. It must be that very object, and still be labelled as ours."""
        if entry.ref in (await self._applier.open(self.owner)).inventory.entries:
            raise NotYet("Deleting", "the inventory lists it")
        objection = self._guard.objection(target, [entry]) if self._guard else if_marked

        async def object_to(entry: Entry, live: Object) -> str:
            return await objection(entry, live) if live["metadata"]["uid"] == uid else "a namesake"

        await target.remove(replace(entry, uid=""), self.owner, spare=set(), objection=object_to)

    def _objection(self, doomed: Collection[Entry]) -> Objection:
        return self._guard.objection(self.target, doomed) if self._guard else if_marked

    async def _leave(self, left: Mapping[Entry, str]) -> None:
        if left and self._guard:
            if self.target.name == self.inventory.cluster:
                for entry in left:
                    await self.target.hand_back(entry, detaching=self.owner)
            await self._guard.note(self.inventory, left)
        self.inventory.forget(left.__contains__)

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
