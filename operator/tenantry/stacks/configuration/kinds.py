"""The leader's part in serving a kind: it judges the rollout, and tells the replicas what holds."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from tenantry.kube.objects import Key
from tenantry.kube.problems import NotYet, Problem
from tenantry.manager.context import ControllerContext
from tenantry.stacks.configuration.census import Census
from tenantry.stacks.configuration.rollout import Rollout
from tenantry.stacks.instance.served_kinds import ServedKinds
from tenantry.stacks.records.revisions import Revisions
from tenantry.stacks.records.setups import Setup, SetupRecord


class Unknown(NotYet):
    """After an upgrade, until each instance has had a pass. The status stays as it was."""


@dataclass(frozen=True)
class Progress:
    instances: Collection[Key]
    revisions_in_use: set[str]
    problem: Problem | None
    """Until the last change has reached all instances, and has broken none."""


class Kinds:
    def __init__(
        self,
        context: ControllerContext,
        served: ServedKinds,
        *,
        on_news: Callable[[Setup, float], None],
        on_edit: Callable[[Setup], None],
    ) -> None:
        self._context = context
        self._served = served
        self._on_news, self._on_edit = on_news, on_edit
        self._censuses: dict[str, Census] = {}

    async def set_up(self, setup: Setup, revisions: Revisions, batch: int | str | None) -> Progress:
        """`setup` has no admissions yet. Those go on from the stored ones, whoever led before."""
        census, record = self._census(setup), self._record(setup.gvk.name)
        await census.wait_synced()
        stored = await record.load()
        is_same_goal = stored and (stored.revision, stored.in_batches) == (setup.revision, True)
        admitted = stored.admitted if stored and is_same_goal and batch else frozenset()
        rollout = Rollout((states := census.states()) or {})
        problem: Problem | None = None
        if states is None:
            problem = Unknown("Starting", "the instances have not all had a pass")
        elif setup.revision:
            if batch:
                admitted, problem = rollout.step(setup.revision, batch, admitted)
            problem = problem or rollout.outcome(setup.revision, setup.settings)
        census.is_awaited = problem is not None
        await record.save(setup := replace(setup, admitted=admitted))
        await self._served.serve(setup, revisions)
        if problem:
            problem = type(problem)(problem.reason, f"{setup.gvk.kind}: {problem.message}")
        return Progress(census.keys, rollout.revisions_in_use(), problem)

    def of(self, configuration: Key) -> set[str]:
        ours = (k for k, c in self._censuses.items() if c.setup.configuration.key == configuration)
        return {*ours, *self._served.of(configuration)}

    async def withdraw(self, configuration: Key, kinds: Collection[str]) -> None:
        """Not a kind that another configuration has taken over."""
        for kind in kinds:
            census = self._censuses.get(kind)
            if census and census.setup.configuration.key == configuration:
                self._censuses.pop(kind).stop()
            await self._served.stop(kind, configuration)
            stored = await (record := self._record(kind)).load()
            if stored and stored.configuration.key == configuration:
                await record.delete()

    def _census(self, setup: Setup) -> Census:
        kind = setup.gvk.name
        if kind in self._censuses and self._censuses[kind].setup.resource != setup.resource:
            self._censuses.pop(kind).stop()
        if kind not in self._censuses:
            self._censuses[kind] = Census(
                self._context, setup, on_news=self._on_news, on_edit=self._on_edit
            )
        self._censuses[kind].setup = setup
        return self._censuses[kind]

    def _record(self, kind: str) -> SetupRecord:
        return SetupRecord(self._context.client, self._context.settings.namespace, kind)
