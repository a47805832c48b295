"""Takes steps away, the last one first. It needs only their inventories, and never a template."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from tenantry.apply.inventory import Entry
from tenantry.apply.resolve import Scope
from tenantry.apply.target import Target
from tenantry.kube.problems import NeedsChange, Transient
from tenantry.stacks.delivery import hooks
from tenantry.stacks.delivery.account import NO_ROLE, Accounts
from tenantry.stacks.delivery.destination import Destination
from tenantry.stacks.delivery.identity import steps_in
from tenantry.stacks.delivery.output import Output
from tenantry.stacks.delivery.slot import Slot
from tenantry.stacks.spec.names import GIVEN_UP, SKIP_HOOKS, asks_to, is_hook, part_of
from tenantry.stacks.spec.permissions import Permissions


@dataclass(frozen=True)
class Removal:
    permissions: Permissions
    accounts: Accounts
    find: Callable[[str], Awaitable[Target | None]]
    """An inventory's cluster, with the operator's own rights. None if it is no more."""
    runs_hooks: bool = True

    async def remove(self, slots: Sequence[Slot], wanted: Mapping[Slot, Collection[str]]) -> None:
        """All but the `wanted` steps. Raises until they are gone."""
        doomed = [
            (slot, step)
            for slot in slots
            if slot.is_used or slot in wanted
            for step in steps_in(slot.owned.inventory) or ([] if slot in wanted else [""])
            if step not in wanted.get(slot, ())
        ]
        doomed.sort(key=lambda pair: (pair[0].notes.of_step(pair[1]).position, pair[1]))
        while doomed:
            slot, step = doomed.pop()
            is_last = slot not in wanted and all(other is not slot for other, _ in doomed)
            if target := await self.find(slot.owned.inventory.cluster):
                await self._uninstall(slot, step, target, is_last=is_last)
            if is_last:
                await slot.clear(target)
            elif target:
                slot.notes.forget_step(step)
                await slot.owned.save()
        for slot in wanted:
            (await slot.owned.prune(GIVEN_UP)).check_gone("Pruning")

    async def _uninstall(self, slot: Slot, step: str, target: Target, *, is_last: bool) -> None:
        def is_doomed(entry: Entry) -> bool:
            return entry.part == part_of(step) or (is_last and not is_hook(entry))

        notes, owned = slot.notes.of_step(step), slot.owned
        # Until it has taken the release over, that is not this instance's to uninstall.
        is_released = notes.has_begun and not slot.notes.predecessor
        stored = await slot.stored(notes.charts) if is_released else {}
        released = Output.of(stored.values())
        await self._run_hooks(slot, step, target, released, "pre-delete")
        if is_released:
            await slot.history(step, target).delete()
        if released.hooks or not is_last:
            owned.retarget(target)
            owned.inventory.revisions.pop(part_of(step), None)
            (await owned.prune(is_doomed)).check_gone("Deleting")
        await self._run_hooks(slot, step, target, released, "post-delete")

    async def _run_hooks(
        self, slot: Slot, step: str, target: Target, released: Output, event: str
    ) -> None:
        """Also when its kind is no longer configured."""
        if not (released.hooks and self.runs_hooks) or asks_to(SKIP_HOOKS, slot.instance):
            return
        if slot.tenant:
            where = Destination(target, Scope(slot.namespace_of(step)))
        elif self.permissions.allow_charts_on_host:
            placement = self.permissions.on_host(slot.instance)
            where = Destination.on_host(target, placement)
        else:
            return
        slot.owned.retarget(where.target, where.scope)
        notes = slot.notes.of_step(step)
        try:
            await slot.settle()
            if where.account and hooks.hooks_for(event, released.hooks):
                await self.accounts.bind(slot.owned.owner, placement)
                await where.check_grants(slot.owned.owner, released)
            await hooks.run(slot.owned, notes, released.hooks, event, notes.release or "")
        except Transient as error:
            # The namespace or the account went first. Waiting would hold their deletion up.
            if error.reason not in ("Forbidden", NO_ROLE) or "exceeded quota" in error.message:
                raise
        except NeedsChange as error:
            message = f"{error.message}, or annotate the instance with {SKIP_HOOKS}=true"
            raise NeedsChange(error.reason, message) from None
