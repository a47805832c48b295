"""The operator's next pass over an instance, as far as it can be known without making it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.apply.diff import Difference, preview_prune
from tenantry.apply.objects.changes import Action, Ref
from tenantry.apply.objects.ownership import Adoption
from tenantry.clusters.direct import DirectCluster
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange, Problem
from tenantry.stacks.delivery import identity
from tenantry.stacks.delivery.hooks import hooks_for
from tenantry.stacks.delivery.output import (
    Output,
    Renderer,
    RenderInputs,
    render_step,
    template_view,
)
from tenantry.stacks.delivery.release import Release
from tenantry.stacks.delivery.slot import Slot
from tenantry.stacks.delivery.values import read_references
from tenantry.stacks.preview.dry_run.comparing import compare, guess
from tenantry.stacks.preview.dry_run.places import Places
from tenantry.stacks.preview.dry_run.secrecy import Secrecy
from tenantry.stacks.preview.dry_run.shown import Shown, children_of
from tenantry.stacks.preview.findings.objects import lacks_live_field, lacks_tenant, title_of
from tenantry.stacks.preview.findings.results import Preview
from tenantry.stacks.preview.findings.serving import no_record
from tenantry.stacks.records.adoption import Takeover
from tenantry.stacks.records.instances import Records
from tenantry.stacks.records.revisions import Revision
from tenantry.stacks.spec.behavior import Step
from tenantry.stacks.spec.names import OUTPUTS, SUSPEND, asks_to, is_hook, part_of
from tenantry.stacks.spec.permissions import Permissions, Placement


@dataclass(kw_only=True)
class DryRun:
    host: DirectCluster
    records: Records
    instance: Object
    live: Object
    """Empty if there is none yet."""
    slots: list[Slot]
    revision: Revision
    applied: Revision | None
    permissions: Permissions
    secrets_in: str
    """The configuration's namespace."""
    renderer: Renderer
    """Its errors quote no value."""
    frank: Renderer | None = None
    """Its errors do. Only for whoever may read all that the operator may."""

    def __post_init__(self) -> None:
        self._steps, self._options = self.revision.behavior.steps, self.revision.behavior.options
        self._placements = {s.name: self.permissions.place(self.instance, s) for s in self._steps}
        self._preview = Preview(title_of(self.instance))
        self._places = Places(
            self.host, self.records, self.instance, self.slots, self._steps, self._placements
        )
        self._shown: dict[str, Shown] = {}
        earlier = self.applied.behavior.steps if self.applied else []
        has_secrets = any(step.values_from for step in (*self._steps, *earlier)) or any(
            SECRETS.kind in notes.reads for s in self.slots for notes in s.notes.of_steps.values()
        )
        self._secrecy = Secrecy(self.instance, self.live, bool(self.frank), has_secrets)

    async def run(self) -> Preview:
        preview, first = self._preview, self.slots[0]
        if self.live and is_true(self.live, READY) and first.notes.revision is None:
            raise no_record("its inventory", self.records)
        if asks_to(SUSPEND, self.instance):
            preview.notes.append(
                f"{preview.title} is suspended: it changes only once it is resumed."
            )
        for step in self._steps:
            if self._shown.keys() >= set(step.after):
                with self._explaining(step):
                    await self._run(step)
            else:
                self._skip(step, "it waits for one that is not")
        for slot in self.slots:
            await self._prune(slot)
        return preview

    async def _run(self, step: Step) -> None:
        shown = await self._prepare(step)
        release = shown.release
        try:
            inputs, output = await self._render(release, is_checked=shown.is_checked)
        except Problem as problem:
            if step.target and not shown.is_checked and lacks_tenant(problem):
                self._skip(step, f"it reads what its tenant has only once that runs ({problem})")
                return
            is_settled = not self._preview.differences and self.live and is_true(self.live, READY)
            if is_settled or not lacks_live_field(problem, release.children):
                raise
            self._skip(step, f"it reads what earlier steps have only once they run ({problem})")
            return
        await release.destination.check_grants(release.owned.owner, output)
        adoption, has_consent = self._adoption(release), self.permissions.allow_adoption
        if shown.is_checked:
            differences = await compare(shown, output, self._shown.values(), adoption)
        else:
            client = self.host.client
            differences = await guess(shown, output, client, adoption, may_adopt=has_consent)
        shown.actions = {difference.ref: difference.action for difference in differences}
        if differences or any(step.name in other.after for other in self._steps):
            shown.secret = await self._secrecy.find(shown, inputs, self._shown)
        self._shown[step.name] = shown
        for difference in differences:
            self._add(release.slot, difference, shown.secret.get(difference.ref, set()))
        if (release.notes.release or "") != inputs.release:
            self._add_hooks(output.hooks, inputs.action)
        if release.notes.attempt and release.notes.attempt.failure and differences:
            self._note(
                step, "was rolled back, and the upgrade that failed is not tried again unasked"
            )

    async def _prepare(self, step: Step) -> Shown:
        instance, placement = self.instance, self._placements[step.name]
        if unchecked := self._why_unchecked(step, placement):
            self._note(step, f"is shown as it renders, unchecked by any server: {unchecked}")
        destination, slot = await self._places.enter(placement, is_checked=not unchecked)
        placement, overruled = identity.settle(
            slot.owned.inventory, instance, self._steps, step, self._placements
        )
        if overruled:
            self._note(step, f"is not moved: {overruled}")
        children = children_of(step, self._shown, decoys=False)
        reads_secrets = children and SECRETS.kind in children.by_kind
        may_quote = not (self._secrecy.has_secrets or reads_secrets)
        renderer = self.frank if self.frank and may_quote else self.renderer
        notes, view = slot.notes.of_step(step.name), template_view(instance)
        referenced = await read_references(step, view, notes, renderer.engines, renderer.get)
        self._secrecy.referenced += referenced.values
        source = self.revision.sources[step.source]
        if chosen := await renderer.choose(step, instance, self.secrets_in, notes):
            source = replace(source, source=chosen)
        release = Release(
            slot=slot,
            step=step,
            options=self._options,
            revision_id=self.revision.id,
            destination=replace(destination, scope=placement.scope),
            renderer=renderer,
            source=source,
            secrets_in=self.secrets_in,
            referenced=referenced,
            children=children,
            beside=None,
            warnings={},
        )
        return Shown(release, is_checked=not unchecked)

    def _why_unchecked(self, step: Step, placement: Placement) -> str | None:
        tenant = placement.tenant and Ref.to(VIRTUAL_CLUSTERS, placement.tenant)
        if tenant and any(s.actions.get(tenant) == Action.CREATED for s in self._shown.values()):
            return f"{tenant} does not exist yet"
        if placement.account and placement.user and not self.live:
            return "its account gets its rights only when the instance is created"
        return None

    async def _render(self, release: Release, *, is_checked: bool) -> tuple[RenderInputs, Output]:
        if is_checked:
            inputs, stored = await release.prepare()
        else:
            inputs, stored = replace(await release.inputs(), client=None), {}
        engines, open_source = release.renderer.engines, release.open_source
        return inputs, await render_step(inputs, engines, open_source=open_source, stored=stored)

    def _adoption(self, release: Release) -> Adoption:
        slot = release.slot
        return Takeover(
            records=self.records,
            owner=release.owned.owner,
            instance=self.instance,
            has_consent=self.permissions.allow_adoption,
            is_in_tenant=slot.tenant is not None,
            release=slot.release_of(release.step.name) if release.step.charts else None,
        ).adoption

    async def _prune(self, slot: Slot) -> None:
        """A step that is not shown keeps all that it has."""
        inventory, is_entered = slot.owned.inventory, slot in self._places.entered.values()
        stay = {step.name for step in self._steps if step.name not in self._shown}
        stay |= {OUTPUTS} if self._options.secret_outputs else set()
        here = {name: s for name, s in self._shown.items() if s.release.slot is slot}
        wanted = {ref for shown in here.values() for ref in shown.wanted}
        doomed = inventory.having(
            lambda e: not (is_hook(e) or e.ref in wanted or e.part in map(part_of, stay))
        )
        if not doomed or (cluster := await self.host.holding(inventory)) is None:
            return
        for difference in await preview_prune(cluster.client, doomed, slot.owned.owner):
            self._add(slot, difference, set())
        # An instance that goes to another cluster runs no hook in the one that it leaves.
        if is_entered or all(shown.release.slot in self.slots for shown in self._shown.values()):
            for name in sorted(identity.steps_in(inventory) - stay - here.keys()):
                stored = await slot.stored(slot.notes.of_step(name).charts)
                self._add_hooks(Output.of(stored.values()).hooks, "delete")

    def _add(self, slot: Slot, difference: Difference, secret: set[str]) -> None:
        difference = self._secrecy.masked(slot, difference, secret)
        self._preview.differences.append((slot.owned.inventory.cluster, difference))

    def _add_hooks(self, hooks: list[Object], action: str) -> None:
        for event in (f"pre-{action}", f"post-{action}"):
            titles = (self._secrecy.scrubbed(title_of(hook)) for hook in hooks_for(event, hooks))
            self._preview.hooks += [(event, title) for title in titles]

    def _skip(self, step: Step, cause: str) -> None:
        self._preview.is_whole = False
        self._note(step, f"is not shown: {cause}")

    def _note(self, step: Step, text: str) -> None:
        which = f": {step.title}" if len(self._steps) > 1 else ""
        self._preview.notes.append(self._secrecy.scrubbed(f"{self._preview.title}{which} {text}."))

    @contextmanager
    def _explaining(self, step: Step) -> Iterator[None]:
        """As the instance's status would have it."""
        try:
            with self._secrecy.hiding():
                yield
        except Problem as problem:
            prefix = f"{step.title}: " if len(self._steps) > 1 else ""
            message = prefix + self._secrecy.scrubbed(problem.message)
            raise NeedsChange(problem.reason, message) from None
