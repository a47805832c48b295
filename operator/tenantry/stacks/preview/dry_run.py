"""The operator's next pass over an instance, as far as it can be known without making it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.apply.applier import Applier
from tenantry.apply.diff import Difference, difference_of, preview_apply, preview_prune
from tenantry.apply.objects.changes import Action, Ref
from tenantry.apply.objects.ownership import Adoption, Owner
from tenantry.apply.resolve import Wanted, resolve
from tenantry.apply.target import dry_run
from tenantry.clusters.direct import DirectCluster
from tenantry.clusters.names import read_tenant
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.kinds import CRDS, NAMESPACES, SECRETS
from tenantry.kube.objects import Key, Object, Resource, dig
from tenantry.kube.problems import ApiError, NeedsChange, Problem, ignoring
from tenantry.kube.rest.discovery import Discovery
from tenantry.render.redaction import hiding_values_of, without_values
from tenantry.render.request import Lookup
from tenantry.stacks.delivery import identity
from tenantry.stacks.delivery.children import Children
from tenantry.stacks.delivery.destination import Destination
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
from tenantry.stacks.delivery.values import Referenced, read_references
from tenantry.stacks.preview.masking import Mask, decoy, texts_in, with_decoys
from tenantry.stacks.preview.objects import lacks_live_field, lacks_tenant, title_of
from tenantry.stacks.preview.results import Preview
from tenantry.stacks.preview.serving import no_record
from tenantry.stacks.records.adoption import Takeover
from tenantry.stacks.records.instances import OUTPUT, Records
from tenantry.stacks.records.revisions import Revision
from tenantry.stacks.spec.behavior import Step
from tenantry.stacks.spec.crd import plural_of
from tenantry.stacks.spec.names import OUTPUTS, SUSPEND, asks_to, is_hook, part_of
from tenantry.stacks.spec.permissions import Permissions, Placement
from tenantry.stacks.spec.plan import GVK

_ANY = Adoption(lambda _: True)


async def open_slots(host: DirectCluster, records: Records, instance: Object) -> list[Slot]:
    """Only to be read. The first is there even if nothing was ever applied."""
    slots = [await _open_slot(host, records, instance, "")]
    for name in slots[0].notes.slots:
        slots.append(await _open_slot(host, records, instance, name))
    return slots


async def _open_slot(
    cluster: DirectCluster, records: Records, instance: Object, name: str, *, is_new: bool = False
) -> Slot:
    owner = Owner(GVK.of(instance).name, Key.of(instance), instance["metadata"]["uid"], name)
    applier = Applier(target=cluster.target, host=records.host, namespace=records.namespace)
    return Slot(instance, await applier.open(owner, is_new=is_new), records.record(owner, OUTPUT))


class _Guessing(Discovery):
    """Takes a kind that is not served yet for one with a namespace."""

    def __init__(self, known: Discovery) -> None:
        self._known = known

    async def resolve(self, api_version: str, kind: str) -> Resource:
        found = self._known.versions(api_version.rpartition("/")[0], kind)
        return found[0] if found else Resource(api_version, kind, plural_of(kind))


async def _by_guessing(destination: Destination, output: Output) -> dict[Ref, Wanted]:
    await (discovery := destination.target.discovery).refresh()
    objects = [*filter(destination.lacks, output.crds), *output.objects]
    return await resolve(objects, _Guessing(discovery), destination.scope)


@dataclass
class _Shown:
    """A step that has been rendered."""

    release: Release
    is_checked: bool
    """Whether a server can be asked about its objects."""
    wanted: dict[Ref, Wanted] = field(default_factory=dict)
    actions: dict[Ref, str] = field(default_factory=dict)
    secret: dict[Ref, set[str]] = field(default_factory=dict)
    """The values in each manifest that may have come from a Secret or from `valuesFrom`."""

    async def child(self, ref: Ref) -> Object:
        """As it will be once the step has been applied."""
        item, target = self.wanted[ref], self.release.destination.target
        if ref not in self.actions:
            return await target.client.get(item.resource, ref.key) or item.manifest
        if self.actions[ref] != Action.CREATED:
            with suppress(ApiError):
                marked = self.release.owned.owner.mark(item.manifest)
                return await dry_run(target.applying_client, item.resource, marked)
        return item.manifest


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
        self._entered: dict[Key | None, Slot] = {}
        self._shown: dict[str, _Shown] = {}
        self._referenced: list[Object] = []
        earlier = self.applied.behavior.steps if self.applied else []
        self._has_secrets = any(step.values_from for step in (*self._steps, *earlier)) or any(
            SECRETS.kind in notes.reads for s in self.slots for notes in s.notes.of_steps.values()
        )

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
        if shown.is_checked:
            differences = await self._compare(shown, output)
        else:
            differences = await self._guess(shown, output)
        shown.actions = {difference.ref: difference.action for difference in differences}
        if differences or any(step.name in other.after for other in self._steps):
            shown.secret = await self._find_secret(shown, inputs)
        self._shown[step.name] = shown
        for difference in differences:
            self._add(release.slot, difference, shown.secret.get(difference.ref, set()))
        if (release.notes.release or "") != inputs.release:
            self._add_hooks(output.hooks, inputs.action)
        if release.notes.attempt and release.notes.attempt.failure and differences:
            self._note(
                step, "was rolled back, and the upgrade that failed is not tried again unasked"
            )

    async def _prepare(self, step: Step) -> _Shown:
        instance, placement = self.instance, self._placements[step.name]
        if unchecked := self._why_unchecked(step, placement):
            self._note(step, f"is shown as it renders, unchecked by any server: {unchecked}")
        destination, slot = await self._enter(placement, is_checked=not unchecked)
        placement, overruled = identity.settle(
            slot.owned.inventory, instance, self._steps, step, self._placements
        )
        if overruled:
            self._note(step, f"is not moved: {overruled}")
        children = self._children_of(step, decoys=False)
        may_quote = not (self._has_secrets or (children and SECRETS.kind in children.by_kind))
        renderer = self.frank if self.frank and may_quote else self.renderer
        notes, view = slot.notes.of_step(step.name), template_view(instance)
        referenced = await read_references(step, view, notes, renderer.engines, renderer.get)
        self._referenced += referenced.values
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
        return _Shown(release, is_checked=not unchecked)

    def _why_unchecked(self, step: Step, placement: Placement) -> str | None:
        tenant = placement.tenant and Ref.to(VIRTUAL_CLUSTERS, placement.tenant)
        if tenant and any(s.actions.get(tenant) == Action.CREATED for s in self._shown.values()):
            return f"{tenant} does not exist yet"
        if placement.account and placement.user and not self.live:
            return "its account gets its rights only when the instance is created"
        return None

    async def _enter(self, placement: Placement, *, is_checked: bool) -> tuple[Destination, Slot]:
        host, tenant = self.host, placement.tenant
        if not is_checked:
            cluster, target = (
                host,
                replace(host.target, name=f"tenant/{tenant}/" if tenant else host.name),
            )
            destination = Destination(target, placement.scope, account=placement.account)
        elif tenant:
            cluster = await host.tenant(tenant)
            lookup = Lookup(kubeconfig=cluster.kubeconfig)
            live = await read_tenant(host.client, tenant)
            destination = Destination(cluster.target, placement.scope, lookup, live)
        else:
            cluster, destination = host, Destination.on_host(host.target, placement)
        if (slot := self._entered.get(tenant)) is None:
            slot = next((s for s in self.slots if s.is_used and s.tenant == tenant), None)
            if not (slot and is_checked and await host.holding(slot.owned.inventory) is cluster):
                slot = await _open_slot(cluster, self.records, self.instance, "", is_new=True)
                slot.owned.retarget(destination.target)
            beside = [s for s in self._steps if self._placements[s.name].tenant == tenant]
            identity.carry_over(slot.owned.inventory, beside)
            self._entered[tenant] = slot
        return destination, slot

    def _children_of(self, step: Step, *, decoys: bool) -> Children | None:
        refs = [(self._shown[name], ref) for name in step.after for ref in self._shown[name].wanted]

        async def read(kind: str) -> list[Object]:
            found = [(s, ref, await s.child(ref)) for s, ref in refs if ref.kind == kind]
            return [with_decoys(c, s.secret.get(r, ())) if decoys else c for s, r, c in found]

        return Children({ref.kind for _, ref in refs}, read) if step.after else None

    async def _render(self, release: Release, *, is_checked: bool) -> tuple[RenderInputs, Output]:
        if is_checked:
            inputs, stored = await release.prepare()
        else:
            inputs, stored = replace(await release.inputs(), client=None), {}
        engines, open_source = release.renderer.engines, release.open_source
        return inputs, await render_step(inputs, engines, open_source=open_source, stored=stored)

    async def _compare(self, shown: _Shown, output: Output) -> list[Difference]:
        release, slot = shown.release, shown.release.slot
        destination, owner = release.destination, release.owned.owner
        target, scope = destination.target, destination.scope
        beside = [other for other in self._shown.values() if other.release.slot is slot]
        # Those that a dry run of the earlier steps has not made, but that this one may need.
        promised = {
            ref: other.wanted.get(ref)
            for other in beside
            for ref, action in other.actions.items()
            if action == Action.CREATED and ref.kind in (CRDS.kind, NAMESPACES.kind)
        }
        needed = [item.manifest for item in promised.values() if item]
        await target.discovery.refresh()
        crds = [crd for crd in output.crds if destination.lacks(crd)]
        wanted = await resolve([*needed, *crds, *output.objects], target.discovery, scope)
        shown.wanted = {ref: item for ref, item in wanted.items() if ref not in promised}
        for ref in (ref for other in beside for ref in other.wanted.keys() & shown.wanted.keys()):
            raise NeedsChange("Invalid", f"{ref} is defined by an earlier step too")
        home = Key("", scope.namespace)
        if slot.tenant and not await target.client.get(NAMESPACES, home, metadata_only=True):
            wanted.setdefault(Ref.to(NAMESPACES, home), Wanted(NAMESPACES, NAMESPACES.new(home)))
        client, entries = target.applying_client, slot.owned.inventory.entries
        found = await preview_apply(
            client, wanted, entries, owner, self._adoption(release), discovery=target.discovery
        )
        if self._options.upgrade_crds:
            there = await resolve(
                [c for c in output.crds if c not in crds], target.discovery, scope
            )
            upgrades = await preview_apply(client, there, {}, owner, _ANY)
            found += [replace(d, action=Action.CONFIGURED) for d in upgrades if d.before != d.after]
        told = {ref for other in beside for ref in other.actions}
        return [difference for difference in found if difference.ref not in told]

    async def _guess(self, shown: _Shown, output: Output) -> list[Difference]:
        """All counts as new, but for what would be refused or taken over in its own namespace."""
        release, client = shown.release, self.host.client
        shown.wanted, there = await _by_guessing(release.destination, output), {}
        # With consent, any object there could be read this way.
        if not (release.slot.tenant or self.permissions.allow_adoption):
            for ref, item in shown.wanted.items():
                if ref.key.namespace == Key.of(self.instance).namespace:
                    with ignoring(HTTPStatus.FORBIDDEN):
                        if await client.get(item.resource, ref.key, metadata_only=True):
                            there[ref] = item
        taken = await preview_apply(client, there, {}, release.owned.owner, self._adoption(release))
        new = sorted((ref, item) for ref, item in shown.wanted.items() if ref not in there)
        return taken + [difference_of(ref, Action.CREATED, None, w.manifest) for ref, w in new]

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

    async def _find_secret(self, shown: _Shown, inputs: RenderInputs) -> dict[Ref, set[str]]:
        release, step = shown.release, shown.release.step
        read = release.children.kinds_read if release.children else []
        earlier = [self._shown[name].secret for name in step.after]
        has_read = SECRETS.kind in read or any(r.kind in read for refs in earlier for r in refs)
        may_look_up = step.charts and inputs.lookup and not self.frank
        if not (release.referenced.values or has_read or may_look_up):
            return {}
        self._has_secrets |= has_read
        decoys = Referenced(list(map(decoy, release.referenced.values)))
        children, engines = self._children_of(step, decoys=True), release.renderer.engines
        control: dict[Ref, Object] = {}
        with suppress(Problem):  # Then all is hidden.
            inputs = replace(inputs, lookup=None, children=children, values=None)
            inputs = await inputs.with_values(decoys, engines)
            output = await render_step(inputs, engines, open_source=release.open_source, stored={})
            found = await _by_guessing(release.destination, output)
            control = {ref: item.manifest for ref, item in found.items()}
        secret = {r: set(texts_in(w.manifest, control.get(r))) for r, w in shown.wanted.items()}
        return {ref: texts for ref, texts in secret.items() if texts}

    async def _prune(self, slot: Slot) -> None:
        """A step that is not shown keeps all that it has."""
        inventory, is_entered = slot.owned.inventory, slot in self._entered.values()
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
        is_afar = (
            not slot.tenant and difference.ref.key.namespace != Key.of(self.instance).namespace
        )
        if is_afar and not self.frank:
            difference = replace(difference, before=None, after=None)
        harmless = set(texts_in(dig(self.live, "spec"))) if self._has_secrets else None
        if secret or harmless is not None:
            difference = Mask(secret, harmless, self._scrubbed).over(difference)
        self._preview.differences.append((slot.owned.inventory.cluster, difference))

    def _add_hooks(self, hooks: list[Object], action: str) -> None:
        for event in (f"pre-{action}", f"post-{action}"):
            titles = (self._scrubbed(title_of(hook)) for hook in hooks_for(event, hooks))
            self._preview.hooks += [(event, title) for title in titles]

    def _skip(self, step: Step, cause: str) -> None:
        self._preview.is_whole = False
        self._note(step, f"is not shown: {cause}")

    def _note(self, step: Step, text: str) -> None:
        which = f": {step.title}" if len(self._steps) > 1 else ""
        self._preview.notes.append(self._scrubbed(f"{self._preview.title}{which} {text}."))

    def _scrubbed(self, text: str) -> str:
        return without_values(self._referenced, self.instance, text)

    @contextmanager
    def _explaining(self, step: Step) -> Iterator[None]:
        """As the instance's status would have it."""
        hidden = {**self.instance, "values": self._referenced}
        try:
            with hiding_values_of(hidden) if self._has_secrets or not self.frank else nullcontext():
                yield
        except Problem as problem:
            prefix = f"{step.title}: " if len(self._steps) > 1 else ""
            raise NeedsChange(problem.reason, prefix + self._scrubbed(problem.message)) from None
