"""Brings one instance's children to one revision, or takes them away."""

from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from tenantry.api.notes import Notes
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.jobs import run_again, settle_jobs
from tenantry.apply.objects.changes import ChangeSet
from tenantry.apply.record import Record
from tenantry.apply.target import Target
from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Object, dig, digest
from tenantry.kube.problems import ApiError, NeedsChange, Transient
from tenantry.stacks.delivery import hooks
from tenantry.stacks.delivery.destination import Destination
from tenantry.stacks.delivery.output import Renderer, render_instance, template_view
from tenantry.stacks.records.instances import HOOK, ORPHANED
from tenantry.stacks.records.revisions import Revision
from tenantry.stacks.spec.names import CHILDREN, RETRY, SKIP_HOOKS, asks_to


@dataclass(frozen=True)
class Release:
    instance: Object
    owned: OwnedObjects
    output_record: Record

    @property
    def _notes(self) -> Notes:
        return self.owned.inventory.notes

    async def converge(
        self, revision: Revision, destination: Destination, renderer: Renderer, secrets_in: str
    ) -> ChangeSet:
        self.owned.retarget(destination.target, destination.scope)
        await settle_jobs(self.owned)
        await self._retry_on_request()
        inputs = destination.inputs_for(self.instance, revision, self._notes)
        await hooks.forget_other_release(self.owned, inputs.release)
        wanted = digest([revision.id, template_view(self.instance), destination.scope.confined])
        is_new = (self._notes.release or "") != inputs.release
        if not (is_new or self._notes.owed) and await self.owned.is_current(CHILDREN, wanted):
            return ChangeSet()
        stored = await self.output_record.load() if inputs.release else None
        output = await render_instance(
            inputs,
            renderer.engines,
            open_source=partial(
                renderer.open,
                revision.sources[""].source,
                secrets_in,
                revision.sources[""].secret_name,
            ),
            capabilities=destination.capabilities,
            stored=dig(stored, "charts", default={}),
        )
        await _create_missing(output.crds, destination)
        if output.charts:
            # The upgrade may fail and be undone, and then the running release is needed again.
            await self._store(self._released(stored) | output.charts)
        if is_new:
            await hooks.run(self.owned, output.hooks, f"pre-{inputs.action}", inputs.release)
        changes = await self.owned.apply(CHILDREN, output.objects, revision=wanted, once=True)
        if is_new:
            # An install whose last hooks have yet to pass still owes those.
            self._notes.owed = self._notes.owed or f"post-{inputs.action}"
            self._notes.release, self._notes.charts = inputs.release, sorted(output.charts)
        if owed := self._notes.owed:
            if output.hooks:
                await self.owned.save()
            await hooks.run(self.owned, output.hooks, owed, inputs.release)
            self._notes.owed = None
            await self.owned.save()
        return changes

    async def remove(self, target: Target | None, hooks_in: Destination | None) -> None:
        """Needs no template. Without a `target`, the children are only forgotten."""
        stored = await self.output_record.load() if self._notes.has_output else None
        released = [h for chart in self._released(stored).values() for h in chart["hooks"]]
        skipped = asks_to(SKIP_HOOKS, self.instance)
        # Until it has taken the release over, that is not this instance's to uninstall.
        is_released = self._notes.release is not None and not self._notes.predecessor
        if target is None:
            self.owned.inventory.entries.clear()
        elif released and hooks_in and is_released and not skipped:
            await self._delete_hooks(released, "pre-delete", hooks_in)
            self.owned.retarget(target)
            (await self.owned.prune(CHILDREN)).check_gone("Deleting")
            await self._delete_hooks(released, "post-delete", hooks_in)
        await self.output_record.delete()
        if target:
            self.owned.retarget(target)
            await self.owned.orphan(hooks.is_hook, HOOK)
        (await self.owned.delete()).check_gone("Deleting")
        self.owned.inventory.notes = Notes()

    async def orphan(self) -> None:
        """Leave every object, and the chart's output with them. No hook runs."""
        await self.owned.orphan(hooks.is_hook, HOOK)
        if self.owned.inventory.entries:
            await self.owned.orphan(lambda _: True, ORPHANED)
            await self.owned.delete()
        else:
            await self.remove(None, None)

    async def _retry_on_request(self) -> None:
        asked = dig(self.instance, "metadata", "annotations", RETRY)
        if asked and self._notes.retry != digest(asked):
            await hooks.retry_failed(self.owned)
            run_again(
                self.owned.inventory,
                lambda e: bool(e.outcome) and not hooks.is_hook(e),
                afresh=True,
            )
            self._notes.retry = digest(asked)
            await self.owned.save()

    def _released(self, stored: Object | None) -> dict[str, Object]:
        charts = dig(stored, "charts", default={})
        return {inputs: charts[inputs] for inputs in self._notes.charts if inputs in charts}

    async def _delete_hooks(self, released: list[Object], event: str, where: Destination) -> None:
        self.owned.retarget(where.target, where.scope)
        try:
            await settle_jobs(self.owned)
            await self._retry_on_request()
            await hooks.run(self.owned, released, event, self._notes.release or "")
        except Transient as error:
            # The namespace or the account went first. Waiting would hold their deletion up.
            if error.reason != "Forbidden" or "exceeded quota" in error.message:
                raise
        except NeedsChange as error:
            message = f"{error.message}, or annotate the instance with {SKIP_HOOKS}=true"
            raise NeedsChange(error.reason, message) from None

    async def _store(self, charts: dict[str, Object]) -> None:
        if not self._notes.has_output:
            self._notes.has_output = True
            await self.owned.save()
        await self.output_record.save({"charts": charts})


async def _create_missing(crds: list[Object], destination: Destination) -> None:
    """As Helm does. All instances share them, so none may change or remove them."""
    client = destination.target.applying_client
    for crd in filter(destination.lacks, crds):
        if destination.scope.confined:
            message = (
                f"the chart's CRD {Key.of(crd)} is missing: install it, or set allowClusterScope"
            )
            raise Transient("OutOfScope", message)
        try:
            await client.create(CRDS, crd)
        except ApiError as error:
            if error.code != HTTPStatus.CONFLICT:
                raise
