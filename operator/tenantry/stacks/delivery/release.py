"""Brings one step of an instance to one revision, in Helm's order."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tenantry.api.notes import StepNotes
from tenantry.api.stackconfiguration import KindBehavior
from tenantry.apply.objects.changes import ChangeSet
from tenantry.apply.objects.ownership import check_adoptable
from tenantry.apply.resolve import resolve
from tenantry.controller.requeue import requeue_after
from tenantry.controller.status import Warnings
from tenantry.kube.objects import Object, digest
from tenantry.kube.problems import NeedsChange, Problem
from tenantry.stacks.delivery import hooks
from tenantry.stacks.delivery.children import Children
from tenantry.stacks.delivery.destination import Destination
from tenantry.stacks.delivery.history import (
    NO_HELM_RECORD,
    rebuilt,
    title_of,
    without_distant_secrets,
)
from tenantry.stacks.delivery.output import (
    Output,
    Renderer,
    RenderInputs,
    render_step,
    template_view,
)
from tenantry.stacks.delivery.slot import Slot
from tenantry.stacks.delivery.values import Referenced
from tenantry.stacks.records.helm_secrets import DEPLOYED, FAILED
from tenantry.stacks.records.revisions import PinnedSource
from tenantry.stacks.spec.behavior import Step
from tenantry.stacks.spec.names import CHILDREN, GIVEN_UP, part_of

_RECORD_AGAIN_SECONDS = 60


@dataclass(kw_only=True)
class Release:
    """For one pass."""

    slot: Slot
    step: Step
    options: KindBehavior
    revision_id: str
    destination: Destination
    renderer: Renderer
    source: PinnedSource
    secrets_in: str
    """The configuration's namespace."""
    referenced: Referenced
    children: Children | None
    beside: Collection[str] | None
    """The parts that this pass has applied to that cluster. None if no other step goes there."""
    warnings: Warnings
    changes: ChangeSet = field(default_factory=ChangeSet)
    not_taken: list[str] = field(default_factory=list)
    """The objects of a release that it has just taken over, which the chart no longer renders."""

    def __post_init__(self) -> None:
        self.owned, self.part = self.slot.owned, part_of(self.step.name)
        self.history = self.slot.history(self.step.name, self.destination.target)
        self._rendered: tuple[RenderInputs, Output] | None = None

    @property
    def notes(self) -> StepNotes:
        return self.slot.notes.of_step(self.step.name)

    @property
    def fingerprint(self) -> str:
        """Of all that the render depends on, as far as that takes no program to find."""
        view, is_confined = template_view(self.slot.instance), self.destination.scope.confined
        more = (
            self.referenced.values,
            self.children and self.children.kinds_read and self.children.by_kind,
            self.notes.refresh,
            self.step.choice and self.source.source.digest,
        )
        return digest([self.revision_id, view, is_confined, *filter(None, more)])

    async def is_current(self) -> bool:
        notes = self.notes
        is_unfinished = notes.owed or notes.pending or (self.step.charts and not notes.is_recorded)
        has_other_hooks = notes.hooks and notes.hooks.release != notes.release
        if is_unfinished or has_other_hooks:
            return False
        return await self.owned.is_current(self.part, self.fingerprint)

    async def render(self, *, again: bool = False) -> tuple[RenderInputs, Output]:
        if self._rendered is None or again:
            self._rendered = await self._render()
        return self._rendered

    async def apply(self) -> None:
        (inputs, output), notes = await self.render(), self.notes
        await hooks.forget_other_release(self.owned, notes, inputs.release)
        is_new = (notes.release or "") != inputs.release
        if inputs.charts and not notes.release and await self.history.strangers():
            await self._check_names(output.objects)
        await self.destination.create_namespace(self.owned.owner)
        action = "Upgrade" if inputs.version > 1 else "Install"
        try:
            await self._in_helms_order(inputs, output, is_new=is_new)
        except Problem as problem:
            if inputs.charts and (is_new or notes.owed):
                failed = isinstance(problem, NeedsChange)
                status = FAILED if failed else f"pending-{inputs.action}"
                told = f"failed: {problem.reason}" if failed else "underway"
                await self.record(inputs, output, status, f"{action} {told}")
            raise
        if inputs.charts and not notes.has_history:
            self.not_taken = await self.history.dropped_by_takeover(output.objects)
        if inputs.charts and notes.has_history:
            notes.version = max(notes.version, await self.history.latest())
        if inputs.charts and notes.version > notes.deployed:
            await self._record_return(inputs, output)
        elif inputs.charts:
            notes.is_recorded = await self.record(inputs, output, DEPLOYED, f"{action} complete")
        elif notes.version:
            await self.history.delete()
            notes.version = notes.deployed = 0
        await self.owned.save()

    async def put(self, objects: list[Object], revision: str) -> None:
        """Beside other steps nothing is pruned yet: an object may be moving to one of them."""
        owned, inventory = self.owned, self.owned.inventory
        if self.beside is None:
            self.changes = await owned.apply(self.part, objects, revision=revision, once=True)
            return
        wanted = await resolve(objects, owned.target.discovery, self.destination.scope)
        for entry in inventory.having(lambda e: e.ref in wanted and e.part.startswith(CHILDREN)):
            if entry.part in self.beside:
                raise NeedsChange("Invalid", f"{entry.ref} is defined by an earlier step too")
            inventory.revisions.pop(entry.part, None)
        try:
            self.changes = await owned.apply(
                self.part, objects, revision=revision, once=True, prune=False
            )
        except Problem:
            await owned.save()
            raise
        for entry in inventory.having(lambda e: e.part == self.part and e.ref not in wanted):
            inventory.entries[entry.ref] = replace(entry, part=GIVEN_UP)
        await owned.save()

    async def record(
        self, inputs: RenderInputs, output: Output, status: str, description: str
    ) -> bool:
        """Whether Helm can see it now. The release works without that, so a failure only warns."""
        history, notes, version = self.history, self.notes, inputs.version

        shown = output if self.slot.tenant else without_distant_secrets(output, inputs.namespace)

        async def rebuild() -> Object:
            directory = self.step.charts[0]["directory"]
            source = await self.open_source()
            record = await rebuilt(history.secrets, shown, inputs.chart_values, source, directory)
            notes.chart = title_of(record)
            return record

        try:
            strangers = await history.strangers()
            # It was installed beside Helm's release of that name, which it takes over only now.
            if (
                strangers
                and strangers[-1].version >= version
                and (latest := await history.latest())
            ):
                version = notes.version = notes.deployed = latest + 1
            await history.record(version, status, description, fresh=shown.record, rebuild=rebuild)
        except Problem as problem:
            message = f"helm does not show the release {history.secrets.release}: {problem.message}"
            self.warnings[NO_HELM_RECORD] = message
            requeue_after(_RECORD_AGAIN_SECONDS)
            return False
        output.record = None
        return True

    async def _record_return(self, inputs: RenderInputs, output: Output) -> None:
        """After an undone edit, or somebody's `helm upgrade`, which Helm would go on showing."""
        notes, description = self.notes, f"Rollback to {inputs.version}"
        output.record = await self.history.secrets.read(inputs.version)
        notes.version = notes.deployed = notes.version + 1
        inputs = replace(inputs, version=notes.version)
        notes.is_recorded = await self.record(inputs, output, DEPLOYED, description)

    async def _in_helms_order(self, inputs: RenderInputs, output: Output, *, is_new: bool) -> None:
        owned, notes = self.owned, self.notes
        if is_new:
            await hooks.run(owned, notes, output.hooks, f"pre-{inputs.action}", inputs.release)
        await self.put(output.objects, self.fingerprint)
        notes.pending = []
        if inputs.charts:
            notes.deployed, notes.version = inputs.version, max(inputs.version, notes.version)
        if is_new:
            # An install whose last hooks have yet to pass still owes those.
            notes.owed = notes.owed or f"post-{inputs.action}"
            notes.release, notes.charts = inputs.release, sorted(output.charts)
            notes.chart = notes.pending_chart or notes.chart
        if notes.owed:
            if output.hooks:
                await owned.save()
            await hooks.run(owned, notes, output.hooks, notes.owed, inputs.release)
            notes.owed = None

    async def inputs(self) -> RenderInputs:
        inputs = self.destination.inputs_for(
            self.slot.instance, self.step, self.source.source.digest, self.owned.inventory
        )
        inputs = replace(inputs, children=self.children)
        return await inputs.with_values(self.referenced, self.renderer.engines)

    async def prepare(self) -> tuple[RenderInputs, dict[str, Object]]:
        """With the release's revision, and the stored outputs to use. It writes nothing."""
        inputs = await self.inputs()
        version, usable = await self._version_of(inputs) if inputs.charts else (1, [])
        return replace(inputs, version=version), await self.slot.stored(usable)

    async def _render(self) -> tuple[RenderInputs, Output]:
        notes, engines = self.notes, self.renderer.engines
        inputs, stored = await self.prepare()
        output = await render_step(
            inputs,
            engines,
            open_source=self.open_source,
            stored=stored,
            install_crds=partial(
                self.destination.install_crds, upgrading=self.options.upgrade_crds
            ),
        )
        await self.destination.check_grants(self.owned.owner, output)
        notes.reads = self.children.kinds_read if self.children else []
        is_new = inputs.release and inputs.release != notes.release
        if output.charts.keys() - stored.keys() or (is_new and notes.pending != inputs.charts):
            notes.pending, notes.version = inputs.charts, max(inputs.version, notes.version)
            notes.pending_chart = title_of(output.record) if output.record else ""
            # With the running release's, which is needed again if the upgrade is undone.
            await self.slot.store(output.charts)
        return inputs, output

    async def _version_of(self, inputs: RenderInputs) -> tuple[int, list[str]]:
        """The release's revision, and the stored outputs that can stand for it."""
        notes = self.notes
        if self.slot.notes.predecessor and await self.history.latest() > max(notes.version, 1):
            notes.release, notes.charts = "upgraded by Helm", []
        if notes.release == inputs.release:
            return notes.deployed or 1, notes.charts
        latest = await self.history.latest()
        last = max(latest, notes.version, 1) if notes.release or latest else 0
        is_resumed = notes.pending == inputs.charts and (notes.version > 1) == bool(last)
        if is_resumed and notes.version >= latest:
            return notes.version, [*notes.charts, *notes.pending]
        return last + 1, notes.charts

    async def _check_names(self, objects: list[Object]) -> None:
        """Before any hook runs against a release that turns out to be somebody else's."""
        target, owned = self.destination.target, self.owned
        for ref, item in (await resolve(objects, target.discovery, self.destination.scope)).items():
            live = await target.client.get(item.resource, ref.key, metadata_only=True)
            if live and not owned.owner.has(live, ""):
                await check_adoptable(ref, live, owned.adoption)

    async def open_source(self) -> Path:
        return await self.renderer.open(
            self.source.source, self.secrets_in, self.source.secret_name
        )
