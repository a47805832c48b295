"""One pass over an instance's steps, in order, and then over its outputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from tenantry.api.wellknown import ASLEEP
from tenantry.apply.objects.changes import Action, ChangeSet
from tenantry.apply.resolve import Scope
from tenantry.clusters.connections import Clusters
from tenantry.controller.problems import is_stale_write
from tenantry.controller.requeue import requeue_after
from tenantry.controller.status import Reconciled
from tenantry.kube.conditions import first_few
from tenantry.kube.objects import Key, Object
from tenantry.kube.problems import NeedsChange, NotYet, Problem, Transient
from tenantry.manager.context import ControllerContext
from tenantry.render.redaction import hiding_values_of, without_values
from tenantry.render.request import Lookup
from tenantry.stacks.delivery import identity, rollback
from tenantry.stacks.delivery.account import Accounts
from tenantry.stacks.delivery.children import Children
from tenantry.stacks.delivery.destination import Destination
from tenantry.stacks.delivery.health import check_health
from tenantry.stacks.delivery.output import Renderer, template_view
from tenantry.stacks.delivery.release import Release
from tenantry.stacks.delivery.slot import Slot
from tenantry.stacks.delivery.values import Referenced, read_references
from tenantry.stacks.instance.deletion_guard import LEFT_BEHIND
from tenantry.stacks.instance.outputs import Outputs
from tenantry.stacks.instance.references import References
from tenantry.stacks.instance.slots import Slots
from tenantry.stacks.records.revisions import Revision
from tenantry.stacks.spec.behavior import Step
from tenantry.stacks.spec.names import OUTPUTS, part_of
from tenantry.stacks.spec.permissions import Permissions, Placement, home_of

_NOTEWORTHY = set(Action) - {Action.UNCHANGED, Action.DELETING}
_RETRY_SECONDS = 10


@dataclass(kw_only=True)
class Steps:
    context: ControllerContext
    renderer: Renderer
    instance: Reconciled
    slots: Slots
    revision: Revision
    permissions: Permissions
    secrets_in: str
    """The configuration's namespace."""
    status: Object = field(default_factory=dict)
    """The fields that the pass has got far enough to know."""

    def __post_init__(self) -> None:
        obj, behavior = self.instance.obj, self.revision.behavior
        self._steps, self._options = behavior.steps, behavior.options
        self._placements = {step.name: self.permissions.place(obj, step) for step in self._steps}
        self._clusters = {placement.tenant for placement in self._placements.values()}
        self._clusters |= {None} if self._options.secret_outputs else set()
        self._entered: dict[str, Slot] = {}
        self._applied: set[str] = set()
        self._healthy: set[str] = set()
        self._referenced = Referenced()
        self._changes = ChangeSet()
        self._problems: list[Problem] = []

    async def run(self) -> None:
        """Raises the worst that has stopped any of them."""
        is_first = not any(slot.owned.inventory.entries for slot in self.slots.all)
        for step in self._steps:
            if self._healthy.issuperset(step.after):
                with self._collecting(f"{step.title}: " if len(self._steps) > 1 else ""):
                    await self._run(step)
        if all(step.name in self._entered for step in self._steps):
            self.status["releases"] = list(self._releases()) or None
            # Until it is applied, a step's children may hold secrets that this pass has not read.
            if all(step.name in self._applied for step in self._steps if step.values_from):
                with self._collecting():
                    await self._publish_outputs()
        if len(self._applied) == len(self._steps):
            with self._collecting():
                await self._remove_the_rest()
        await self.slots.warn()
        # A first apply needs no event: the instance's own creation says as much.
        if not is_first and (refs := self._changes.having(*_NOTEWORTHY)):
            told = ", ".join(f"{ref} {self._changes.actions[ref]}" for ref in refs)
            await self.instance.emit("Applied", self._scrubbed(told))
        for name, text in self.instance.warnings.items():
            self.instance.warnings[name] = self._scrubbed(text)
        if self._problems:
            worst, *others = sorted(self._problems, key=lambda problem: isinstance(problem, NotYet))
            for other in others:
                requeue_after(_RETRY_SECONDS if isinstance(other, Transient) else other.retry_in)
            raise worst

    async def _run(self, step: Step) -> None:
        release = await self._prepare(step)
        try:
            with hiding_values_of({**self.instance.obj, "values": release.referenced.values}):
                if not await release.is_current():
                    await rollback.begin(release)
                    await release.apply()
                if release.not_taken:
                    told = f"Helm's release also had {first_few(release.not_taken)}, which stay"
                    advice = "; `kubectl delete` removes them"
                    await self.instance.emit(
                        LEFT_BEHIND, self._scrubbed(told + advice), warning=True
                    )
                self._applied.add(step.name)
                release.changes.check_gone("Pruning")
                await check_health(release.owned, release.part, self._options.health)
        except Problem as problem:
            if not is_stale_write(problem):
                was_applied = step.name in self._applied
                # One that is rolled back has its old objects, which may need what is left over.
                self._applied.discard(step.name)
                await rollback.if_due(release, _reworded(problem, self._scrubbed(problem.message)))
                self._applied |= {step.name} if was_applied else set()
            raise
        finally:
            self._changes.actions |= release.changes.actions
        await rollback.remember(release)
        self._healthy.add(step.name)

    async def _prepare(self, step: Step) -> Release:
        obj, placement = self.instance.obj, self._placements[step.name]
        destination = await self._reach(placement)
        beside = [s for s in self._steps if self._placements[s.name].tenant == placement.tenant]
        has_charts = any(other.charts for other in beside)
        slot = await self.slots.enter(destination, self._clusters, has_charts=has_charts)
        owned, is_first_there = slot.owned, slot not in self._entered.values()
        if is_first_there:
            identity.carry_over(owned.inventory, beside)
        placement, overruled = identity.settle(
            owned.inventory, obj, self._steps, step, self._placements
        )
        if overruled:
            message = f"{overruled}, since the change would delete its data; a new instance gets it"
            self.instance.warnings[identity.NOT_MOVED] = message
        destination = replace(destination, scope=placement.scope)
        owned.retarget(destination.target, destination.scope)
        self.slots.adopt_for(slot, slot.release_of(step.name) if step.charts else None)
        self._entered[step.name] = slot
        if is_first_there:
            await slot.settle()
        notes, get = slot.notes.of_step(step.name), self.context.shared(References).get
        referenced = await read_references(
            step, template_view(obj), notes, self.renderer.engines, get
        )
        self._referenced.values += referenced.values
        self._referenced.secret += referenced.secret
        source = self.revision.sources[step.source]
        if chosen := await self.renderer.choose(step, obj, self.secrets_in, notes):
            source = replace(source, source=chosen)
        children = self._children_of(step.after) if step.after else None
        if children:
            await children.fetch(notes.reads)
        applied = [part_of(other.name) for other in beside if other.name in self._applied]
        return Release(
            slot=slot,
            step=step,
            options=self._options,
            revision_id=self.revision.id,
            destination=destination,
            renderer=self.renderer,
            source=source,
            secrets_in=self.secrets_in,
            referenced=referenced,
            children=children,
            beside=applied if len(beside) > 1 else None,
            warnings=self.instance.warnings,
        )

    async def _reach(self, placement: Placement) -> Destination:
        if not (key := placement.tenant):
            await self.context.shared(Accounts).bind(self.slots.owner, placement)
            return Destination.on_host(self.context.applier.target, placement)
        clusters = self.context.shared(Clusters)
        if (live := await clusters.look_up(key)) is None:
            raise NotYet("WaitingForTenant", f"VirtualCluster {key} does not exist")
        if live.status.is_sleeping and not live.is_deleting:
            raise NotYet(ASLEEP, f"nothing is applied until VirtualCluster {key} wakes")
        reached = await clusters.reach(live)
        return Destination(
            reached.target, placement.scope, Lookup(kubeconfig=reached.kubeconfig), live
        )

    def _children_of(self, steps: tuple[str, ...]) -> Children:
        return Children.of((self._entered[name].owned, part_of(name)) for name in steps)

    async def _publish_outputs(self) -> None:
        options, first = self._options, self.slots.first
        if not (options.outputs or options.secret_outputs):
            self.status |= {"outputs": None, "outputsSecret": None}
            return
        children = partial(self._children_of, tuple(self._entered))
        engines, secret_values = self.renderer.engines, self._referenced.secret
        outputs = Outputs(self.instance.obj, options, children, engines, secret_values)
        if options.secret_outputs:
            with self._collecting():
                await self._publish_secret(outputs)
        else:
            self.status["outputsSecret"] = None
        shown, trouble = await outputs.for_status(first.notes)
        self.status["outputs"] = shown or None
        await first.owned.save()
        if trouble:
            raise trouble

    async def _publish_secret(self, outputs: Outputs) -> None:
        """With the operator's rights, since the configuration has chosen its name and keys."""
        scope = Scope(home_of(self.instance.obj), confined=True)
        destination = Destination(self.context.applier.target, scope)
        slot = await self.slots.enter(destination, self._clusters, has_charts=False)
        self._entered[OUTPUTS] = slot
        slot.owned.retarget(destination.target, scope)
        self.slots.adopt_for(slot, None)
        slot.notes.of_step(OUTPUTS).position = len(self._steps)
        await outputs.apply_secret(slot.owned)
        self.status["outputsSecret"] = outputs.secret_key.name

    async def _remove_the_rest(self) -> None:
        wanted: dict[Slot, set[str]] = {}
        for name, slot in self._entered.items():
            wanted.setdefault(slot, set()).add(name)
        if OUTPUTS in self._entered or not self._options.secret_outputs:
            await self.slots.keep_only(wanted)

    def _releases(self) -> Iterator[Object]:
        """Notes often hold passwords, so this only says how to read them."""
        for step in self._steps:
            slot = self._entered[step.name]
            notes, key = slot.notes.of_step(step.name), slot.release_of(step.name)
            if step.charts and notes.is_recorded:
                yield {
                    "name": key.name,
                    "namespace": key.namespace,
                    "revision": notes.deployed,
                    "chart": notes.chart,
                    "notes": _in(slot.tenant, f"helm get notes {key.name} -n {key.namespace}"),
                }

    def _scrubbed(self, text: str) -> str:
        return without_values(self._referenced.values, self.instance.obj, text)

    @contextmanager
    def _collecting(self, prefix: str = "") -> Iterator[None]:
        """So that trouble with one step holds up only those that wait for it."""
        try:
            yield
        except Problem as problem:
            if is_stale_write(problem):
                raise
            self._problems.append(_reworded(problem, prefix + self._scrubbed(problem.message)))


def _reworded(problem: Problem, message: str) -> Problem:
    """A new one, since all who waited for a chart share its failure."""
    kind = next((k for k in (NotYet, Transient) if isinstance(problem, k)), NeedsChange)
    return kind(problem.reason, message, retry_in=problem.retry_in)


def _in(tenant: Key | None, command: str) -> str:
    return (
        f"tenantry cluster connect {tenant.name} -n {tenant.namespace} -- {command}"
        if tenant
        else command
    )
