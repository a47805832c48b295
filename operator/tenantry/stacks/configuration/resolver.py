"""Remembers what each configuration's source was found to be, and when to ask again."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from tenantry.api.stackconfiguration import Source
from tenantry.apply.objects.ownership import Owner
from tenantry.kube import clock
from tenantry.kube.durations import parse_duration
from tenantry.kube.objects import Key
from tenantry.manager.context import ControllerContext
from tenantry.render.sources.sources import Sources
from tenantry.render.transport.spec import Pinned
from tenantry.stacks.records.revisions import PinnedSource, Revisions
from tenantry.stacks.spec.plan import origin_of
from tenantry.stacks.spec.source import read_source


@dataclass
class _Check:
    """The last time that one source was asked what its name means."""

    pinned: Pinned
    at: float
    interval: float | None = None

    @property
    def due_in(self) -> float | None:
        return self.interval and max(self.at + self.interval - clock.monotonic(), 0)


@dataclass
class _State:
    uid: str
    revisions: Revisions
    checks: dict[str, _Check] = field(default_factory=dict)
    """By origin."""


class SourceResolver:
    def __init__(
        self, context: ControllerContext, sources: Sources, served: Callable[[], set[str]]
    ) -> None:
        """`served` gives the digests in use, also by configurations that have had no pass here."""
        self._served = served
        self._client = context.client
        self._namespace = context.settings.namespace
        self._sources = sources
        self._states: dict[Key, _State] = {}

    async def load(self, owner: Owner, served: Collection[str]) -> Revisions:
        """Each pass begins with this. `served` are the revisions that the status names."""
        if owner.key not in self._states or self._states[owner.key].uid != owner.uid:
            state = _State(owner.uid, Revisions(self._client, self._namespace, owner))
            await state.revisions.load()
            # So that a restart runs no program, and asks no server, before the interval is up.
            for name in state.revisions.by_id.keys() & served:
                for found in state.revisions.by_id[name].sources.values():
                    state.checks[found.origin] = _Check(found.source, clock.monotonic())
            self._states[owner.key] = state
        return self._states[owner.key].revisions

    async def pin(self, key: Key, sources: Mapping[str, Source]) -> dict[str, PinnedSource]:
        """All the sources of a configuration, under the names that they are given by."""
        checks = self._states[key].checks
        for unused in checks.keys() - set(map(origin_of, sources.values())):
            del checks[unused]
        return {name: await self._pin(key, source) for name, source in sources.items()}

    def due_in(self, key: Key) -> float | None:
        checks = self._states[key].checks.values() if key in self._states else ()
        return min((c.due_in for c in checks if c.due_in is not None), default=None)

    async def keep_only(self, key: Key, ids: Collection[str]) -> None:
        revisions = self._states[key].revisions
        has_dropped = bool(revisions.by_id.keys() - set(ids))
        await revisions.keep_only(ids)
        if has_dropped:
            states = self._states.values()
            kept = (revision for s in states for revision in s.revisions.by_id.values())
            used = {found.source.digest for r in kept for found in r.sources.values()}
            checked = {check.pinned.digest for s in states for check in s.checks.values()}
            await self._sources.keep_only(used | checked | self._served())

    async def _pin(self, key: Key, source: Source) -> PinnedSource:
        checks, origin = self._states[key].checks, origin_of(source)
        # Only a remote source can change unseen.
        is_remote = source.files is None and source.config_map is None
        interval = max(parse_duration(source.interval), 1) if is_remote else None
        if last := checks.get(origin):
            last.interval = interval
        if not last or source.config_map or last.due_in == 0:
            checks.pop(origin, None)
            spec, credentials = await read_source(self._client.get, key.namespace, source)
            pinned = await self._sources.pin(spec, credentials)
            if not last or pinned != last.pinned:
                # Once here, rather than have every instance find that it cannot be fetched.
                await self._sources.open(pinned, credentials)
            checks[origin] = _Check(pinned, clock.monotonic(), interval)
        return PinnedSource(checks[origin].pinned, source.secret_name, origin)

    def forget(self, key: Key) -> None:
        self._states.pop(key, None)
