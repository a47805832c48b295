"""Takes a step back to what was last healthy, if its upgrade fails or is not healthy in time."""

from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from tenantry.api.notes import Attempt, Healthy
from tenantry.api.wellknown import ASLEEP
from tenantry.controller.requeue import requeue_after
from tenantry.kube.durations import now, parse_duration, seconds_since, timestamp
from tenantry.kube.problems import NeedsChange, Problem, Transient
from tenantry.stacks.delivery import hooks
from tenantry.stacks.delivery.health import why_pods_wait
from tenantry.stacks.delivery.output import Output
from tenantry.stacks.delivery.release import Release
from tenantry.stacks.records.helm_secrets import DEPLOYED, FAILED
from tenantry.stacks.spec.names import RETRY

_APPLIED = "rolled back"


async def begin(release: Release) -> None:
    """Before an apply. It raises for as long as the render is the one that has failed."""
    notes = release.notes
    if not (release.options.rollback and notes.healthy):
        return
    attempt = notes.attempt
    if attempt and attempt.failure and attempt.inputs == release.fingerprint:
        await _go_back(release, attempt, notes.healthy)
    outputs = list((await release.render())[1].storable)
    if attempt and attempt.failure:
        if attempt.outputs == outputs:
            attempt.inputs = release.fingerprint
            await release.owned.save()
            await _go_back(release, attempt, notes.healthy)
        if notes.version == attempt.rollback:
            # The chart that has failed comes again with other objects, as a new revision.
            notes.pending = []
            await release.render(again=True)
        notes.owed = None
    if outputs == notes.healthy.outputs:
        notes.attempt = None
    elif not attempt or attempt.outputs != outputs:
        notes.attempt = Attempt(outputs=outputs, since=timestamp(now()))
        await release.owned.save()


async def if_due(release: Release, problem: Problem) -> None:
    notes, rollback = release.notes, release.options.rollback
    attempt = notes.attempt
    if not (rollback and notes.healthy and attempt) or attempt.failure or problem.reason == ASLEEP:
        return
    left = parse_duration(rollback.after) - seconds_since(attempt.since)
    if left > 0 and not isinstance(problem, NeedsChange):
        requeue_after(left)
        return
    late = "" if isinstance(problem, NeedsChange) else f" after {rollback.after}"
    with suppress(Transient):  # Now, since the pods go with the rollback.
        if cause := await why_pods_wait(release.owned, release.part):
            late += f" ({cause})"
    attempt.failure, attempt.inputs = f"{problem.message}{late}", release.fingerprint
    notes.pending, notes.owed = notes.pending or notes.charts, None
    if notes.healthy.charts:
        notes.version = attempt.rollback = notes.version + 1
        notes.is_recorded = False
    await release.owned.save()
    await _go_back(release, attempt, notes.healthy)


async def remember(release: Release) -> None:
    """Once it is healthy."""
    notes = release.notes
    if not release.options.rollback:
        if notes.healthy or notes.attempt:
            notes.healthy = notes.attempt = None
            await release.owned.save()
    elif notes.attempt or not notes.healthy or notes.healthy.inputs != release.fingerprint:
        _, output = await release.render()
        # The output first: notes that name one which is missing would roll back to nothing.
        await release.slot.store(output.storable)
        notes.attempt, notes.healthy = (
            None,
            Healthy(
                inputs=release.fingerprint,
                outputs=list(output.storable),
                charts=notes.charts,
                release=notes.release or "",
                version=notes.deployed,
                chart=notes.chart,
            ),
        )
        await release.owned.save()


async def _go_back(release: Release, attempt: Attempt, healthy: Healthy) -> NoReturn:
    owned, notes = release.owned, release.notes
    is_recorded = notes.is_recorded or not (healthy.charts and release.step.charts)
    if notes.owed or not (is_recorded and await owned.is_current(release.part, _APPLIED)):
        stored = await release.slot.stored(healthy.outputs)
        if stored.keys() != set(healthy.outputs):
            raise release.slot.output_record.unusable("it lacks the output to roll back to")
        output, name = Output.of(stored.values()), f"{healthy.release}/{attempt.rollback}"
        await release.destination.check_grants(owned.owner, output)
        await hooks.run(owned, notes, output.hooks, "pre-rollback", name)
        notes.owed = "post-rollback"
        await release.put(output.objects, _APPLIED)
        notes.release, notes.charts = healthy.release or None, healthy.charts
        notes.deployed, notes.chart = attempt.rollback, healthy.chart
        await hooks.run(owned, notes, output.hooks, notes.owed, name)
        notes.owed = None
        if not is_recorded:
            notes.is_recorded = await _record(release, attempt, healthy, output)
        await owned.save()
    advice = f"change the instance, or give its annotation {RETRY} a new value to try again"
    raise NeedsChange("RolledBack", f"the upgrade was undone, since {attempt.failure}; {advice}")


async def _record(release: Release, attempt: Attempt, healthy: Healthy, output: Output) -> bool:
    """As Helm does: the upgrade has failed, and a copy of the old revision follows it."""
    history, inventory = release.history, release.owned.inventory
    for stored in await history.secrets.list():
        is_undone = stored.owner == history.secrets.reference and stored.status == DEPLOYED
        if is_undone and healthy.version < stored.version < attempt.rollback:
            await history.secrets.set_status(stored.version, FAILED, description="Upgrade failed")
    output.record = await history.secrets.read(healthy.version)
    inputs = release.destination.inputs_for(release.slot.instance, release.step, "", inventory)
    inputs = replace(inputs, version=attempt.rollback, values={})
    return await release.record(inputs, output, DEPLOYED, f"Rollback to {healthy.version}")
