"""Removes an object whose creation arrives after its owner has given it up.

No precondition can stop a creation. But an inventory lists an object before that is sent, so a pass
that finds one listed and absent knows that an earlier pass's request may be on its way. If it is
then pruned or deleted, its name is watched a little longer. Only that decides, never a label alone.
"""

import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial

from tenantry.apply.inventory import Entry
from tenantry.apply.objects.changes import Ref
from tenantry.apply.objects.ownership import Owner, is_applied_in
from tenantry.apply.target import Target
from tenantry.kube import clock
from tenantry.kube.objects import Object
from tenantry.kube.problems import NotYet, Problem, Transient

log = logging.getLogger(__name__)

LONGEST_DELAY = 300
"""Of a request. An API server gives up on one after a minute."""
_MOST = 1000

Spawn = Callable[[str, Coroutine[None, None, None]], object]
# Given the UID of what has appeared.
Removal = Callable[[str], Awaitable[object]]


class LateCreations:
    def __init__(self, spawn: Spawn) -> None:
        self._spawn = spawn
        self._doubts: dict[tuple[str, Ref], clock.Timer] = {}
        self._watched: dict[tuple[str, Ref], Callable[[], object]] = {}
        """With what ends that."""

    def doubt(self, target: Target, entry: Entry) -> None:
        """Its creation may be on its way."""
        if (name := (target.name, entry.ref)) not in self._doubts:
            if len(self._doubts) >= _MOST:
                self._drop(next(iter(self._doubts)))
            self._doubts[name] = clock.call_later(LONGEST_DELAY, partial(self._drop, name))

    def want(self, target: Target, entry: Entry) -> None:
        if stop := self._watched.pop((target.name, entry.ref), None):
            stop()

    async def give_up(self, target: Target, entry: Entry, owner: Owner, remove: Removal) -> None:
        """It has gone, at its owner's wish."""
        if (name := (target.name, entry.ref)) not in self._doubts:
            return

        def appeared(seen: Object) -> None:
            # Not what a user or a backup brings back, which is somebody else's write.
            if seen["owner"] == owner.reference and is_applied_in(seen):
                removal = self._insist(name, partial(remove, seen["uid"]))
                self._spawn(f"removal of {entry.ref}", removal)

        self._watched[name] = target.drift.on_creation(entry.resource, entry.key, appeared)
        with suppress(Transient):  # Its kind, or our right to it, may have gone first.
            if await target.discovery.resolve(entry.resource.api_version, entry.resource.kind):
                seen = await target.drift.last_seen(entry.resource, entry.key)
                if seen and seen["uid"] != entry.uid:
                    appeared(seen)

    async def forget(self) -> None:
        """When owners go to another replica, after which nothing is known of their wishes."""
        for name in [*self._doubts]:
            self._drop(name)

    def _drop(self, name: tuple[str, Ref]) -> None:
        self._doubts.pop(name).cancel()
        if stop := self._watched.pop(name, None):
            stop()

    async def _insist(self, name: tuple[str, Ref], remove: Callable[[], Awaitable[object]]) -> None:
        """For as long as it is given up."""
        failures, watch = 0, self._watched.get(name)
        while watch and self._watched.get(name) is watch:
            try:
                await remove()
                return
            except Problem as problem:
                level = logging.DEBUG if isinstance(problem, NotYet) else logging.WARNING
                log.log(level, "Cannot remove %s, which was created late: %s", name[1], problem)
            await clock.sleep(clock.backoff(failures := failures + 1))
