"""What a live step keeps through any edit: its namespace, its objects' names and its release's.

Changing one of these would delete its objects and make new ones. Nothing here does I/O.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tenantry.apply.inventory import Inventory
from tenantry.kube.objects import Object, dig, digest
from tenantry.stacks.spec.behavior import Step
from tenantry.stacks.spec.names import CHILDREN, OUTPUTS, REFRESH, part_of
from tenantry.stacks.spec.permissions import Placement

NOT_MOVED = "NotMoved"
"""A condition's type."""
_LONGEST_RELEASE_NAME = 53


def steps_in(inventory: Inventory) -> set[str]:
    """Those of which it has objects or notes."""
    parts, notes = {entry.part for entry in inventory.entries.values()}, inventory.notes
    applied = {part.partition(" ")[2] for part in parts if part.startswith(CHILDREN)}
    return applied | notes.steps.keys() | ({""} if notes.has_begun else set())


def carry_over(inventory: Inventory, steps: Sequence[Step]) -> None:
    """A new step goes on from one that has gone. `steps` are those of that cluster."""
    notes, known = inventory.notes, steps_in(inventory) - {OUTPUTS}
    before = {name: notes.of_step(name).model_copy(deep=True) for name in known}
    in_order = sorted(before, key=lambda name: (before[name].position, name))
    charts = {step.name: len(step.charts) for step in steps}
    # Also the charts that have been split off a step which is still there.
    spare = [name for name in in_order for _ in before[name].charts[charts.get(name, 0) :]]
    gone = [name for name in in_order if name not in charts and not before[name].has_begun]
    for step in steps:
        old = before.get(step.name)
        if step.charts and spare and not (old and old.has_begun):
            donor = spare.pop(0)
        elif gone and not (old or step.charts):
            donor = gone.pop(0)
        else:
            continue
        notes.of_step(step.name).copy_step(before[donor])
        if not charts.get(donor):
            notes.forget_step(donor)
        if donor in charts:
            stays = notes.of_step(donor)
            stays.namespace, stays.keeps_names = before[donor].namespace, before[donor].keeps_names
        else:
            inventory.revisions.pop(part_of(donor), None)
            for entry in inventory.having(part_of(donor)):
                inventory.entries[entry.ref] = replace(entry, part=part_of(step.name))


def settle(
    inventory: Inventory,
    instance: Object,
    steps: Sequence[Step],
    step: Step,
    placements: Mapping[str, Placement],
) -> tuple[Placement, str]:
    """Brings the step's notes up to date. Returns where it is, and any wish that this overrules."""
    notes, placement = inventory.notes.of_step(step.name), placements[step.name]
    notes.position = steps.index(step)
    if step.charts and (asked := dig(instance, "metadata", "annotations", REFRESH)):
        notes.refresh = digest(asked)
    namespace = placement.scope.namespace
    wanted = namespace if placement.tenant and namespace != "default" else None
    if not (notes.has_begun or any(entry.uid for entry in inventory.having(part_of(step.name)))):
        notes.namespace, notes.keeps_names = wanted, step.keeps_names
    if step.charts and not notes.has_begun:
        notes.release_name = _release_name(inventory, instance, steps, step, placements)
    overruled = ""
    if notes.namespace != wanted:
        placement = replace(
            placement, scope=replace(placement.scope, namespace=notes.namespace or "default")
        )
        overruled = f"it stays in the namespace {placement.scope.namespace}"
    elif notes.keeps_names != step.keeps_names and step.is_kustomized:
        overruled = (
            f"its objects keep their names, {'without' if notes.keeps_names else 'with'} a prefix"
        )
    return placement, overruled


def _release_name(
    inventory: Inventory,
    instance: Object,
    steps: Sequence[Step],
    step: Step,
    placements: Mapping[str, Placement],
) -> str | None:
    """The first chart in a namespace has the instance's name, and a later one adds its step's."""
    namespace = inventory.notes.of_step(step.name).namespace
    earlier = [other for other in steps[: steps.index(step)] if other.charts]
    is_taken = any(placements[other.name] == placements[step.name] for other in earlier) or any(
        other.version and (other.namespace, other.release_name) == (namespace, None)
        for other in inventory.notes.of_steps.values()
    )
    if not is_taken:
        return None
    name = f"{instance['metadata']['name']}-{step.name.lstrip('#') or steps.index(step) + 1}"
    if len(name) > _LONGEST_RELEASE_NAME:
        return f"{name[: _LONGEST_RELEASE_NAME - 7].rstrip('.')}-{digest(name)[:6]}"
    return name
