"""All that an instance has in one cluster: an inventory, and its steps' stored output."""

from collections.abc import Collection
from dataclasses import dataclass, field

from tenantry.api.notes import Notes
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.jobs import run_again, settle_jobs
from tenantry.apply.record import Record
from tenantry.apply.target import Target
from tenantry.clusters.names import tenant_in
from tenantry.kube.objects import Key, Object, dig, digest
from tenantry.stacks.delivery import hooks
from tenantry.stacks.delivery.history import History
from tenantry.stacks.records.helm_secrets import HelmSecrets
from tenantry.stacks.records.instances import HOOK, ORPHANED
from tenantry.stacks.spec.names import RETRY, is_hook
from tenantry.stacks.spec.permissions import home_of


@dataclass(eq=False)
class Slot:
    """For one pass."""

    instance: Object
    owned: OwnedObjects
    output_record: Record
    _stored: dict[str, Object] | None = field(default=None, init=False)

    @property
    def notes(self) -> Notes:
        return self.owned.inventory.notes

    @property
    def tenant(self) -> Key | None:
        found = tenant_in(self.owned.inventory.cluster)
        return found[0] if found else None

    @property
    def is_used(self) -> bool:
        return bool(self.owned.inventory.entries) or any(
            n.has_begun for n in self.notes.of_steps.values()
        )

    def namespace_of(self, step: str) -> str:
        if self.tenant is None:
            return home_of(self.instance)
        return self.notes.of_step(step).namespace or "default"

    def release_of(self, step: str) -> Key:
        name = self.notes.of_step(step).release_name or self.owned.owner.key.name
        return Key(self.namespace_of(step), name)

    def history(self, step: str, target: Target) -> History:
        secrets = HelmSecrets(target.client, self.release_of(step), self.owned.owner)
        return History(secrets, self.notes.of_step(step), self.instance)

    async def stored(self, keys: Collection[str]) -> dict[str, Object]:
        if self._stored is None:
            document = await self.output_record.load() if self.notes.has_output else None
            self._stored = dig(document, "charts", default={})
        return {key: self._stored[key] for key in keys if key in self._stored}

    async def store(self, outputs: dict[str, Object]) -> None:
        """With what the notes still name, which are saved first."""
        named = [
            key
            for notes in self.notes.of_steps.values()
            for key in (
                *notes.charts,
                *notes.pending,
                *(notes.healthy.outputs if notes.healthy else ()),
            )
        ]
        kept = await self.stored(named)
        self.notes.has_output, self._stored = True, kept | outputs
        await self.owned.save()
        await self.output_record.save({"charts": self._stored})

    async def settle(self) -> None:
        """Note the Jobs that have ended, and run again what has failed if that is asked for."""
        await settle_jobs(self.owned)
        asked = dig(self.instance, "metadata", "annotations", RETRY)
        if asked and self.notes.retry != digest(asked):
            for notes in self.notes.of_steps.values():
                await hooks.retry_failed(self.owned, notes)
                if notes.attempt and notes.attempt.failure:
                    notes.attempt, notes.pending = None, []
            run_again(
                self.owned.inventory, lambda e: bool(e.outcome) and not is_hook(e), afresh=True
            )
            self.notes.retry = digest(asked)
            await self.owned.save()

    async def clear(self, target: Target | None) -> None:
        """After its steps. Without a `target`, the objects are only forgotten."""
        if target:
            self.owned.retarget(target)
            await self.owned.orphan(is_hook, HOOK)
            self.owned.inventory.revisions.clear()
            (await self.owned.prune(lambda _: True)).check_gone("Deleting")
        await self.stored(())
        await self.output_record.delete()
        inventory, old = self.owned.inventory, self.notes
        inventory.entries.clear()
        inventory.revisions.clear()
        inventory.notes = Notes(
            revision=old.revision, trial=old.trial, slots=old.slots, has_left=old.has_left
        )
        self._stored = None

    async def orphan(self, target: Target | None) -> None:
        """Leave every object, and the charts' output with them. No hook runs."""
        for step, notes in self.notes.of_steps.items():
            if target and notes.version:
                await self.history(step, target).give_back()
        await self.owned.orphan(is_hook, HOOK)
        if self.owned.inventory.entries:
            await self.owned.orphan(lambda _: True, ORPHANED)
        else:
            await self.clear(None)
