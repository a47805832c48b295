"""Which instances of a kind may move to the current revision, and whom a change has broken.

An instance that gets a change while healthy is on trial until it is healthy again, and the next
batch waits for it. One that was broken before holds nobody up: its owner could otherwise halt
everyone's rollout. Nothing here does I/O.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from tenantry.kube.conditions import first_few
from tenantry.kube.objects import Key
from tenantry.kube.problems import NeedsChange, NotYet, Problem


@dataclass(frozen=True, slots=True)
class InstanceState:
    key: Key
    revision: str | None = None
    trouble: str | None = None
    """On trial, None means that the pass which brings the change has not ended."""
    failed: bool = False
    on_trial: bool = False
    movable: bool = True
    settings: str | None = None
    """What of its configuration is in no revision, and so reaches all instances at once."""


class Rollout:
    """At one moment."""

    def __init__(self, states: Mapping[str, InstanceState]) -> None:
        """By UID."""
        self._states = states
        in_order = sorted(states.items(), key=lambda i: (i[1].key.namespace, i[1].key.name))
        self._movable = {uid: state for uid, state in in_order if state.movable and state.revision}

    def revisions_in_use(self) -> set[str]:
        return {state.revision for state in self._states.values() if state.revision}

    def step(
        self, goal: str, batch: int | str, admitted: frozenset[str]
    ) -> tuple[frozenset[str], Problem | None]:
        """From those who could move so far: who may now, and why the rollout is not complete."""
        movable = self._movable
        behind = {uid: state for uid, state in movable.items() if state.revision != goal}
        on_trial = [s for s in movable.values() if s.on_trial and s.revision == goal]
        admitted = admitted.intersection(behind)
        # What an earlier revision broke gets the new one first, which is how a revert recovers.
        chosen = [uid for uid, s in behind.items() if s.on_trial and s.trouble is not None]
        if not (chosen or on_trial or admitted):
            # The healthy first: only they can show whether the revision is good.
            ranked = sorted(behind, key=lambda uid: behind[uid].trouble is not None)
            chosen = ranked[: batch_size(batch, len(movable))]
        progress = _progress(len(movable) - len(behind), len(movable), on_trial)
        return admitted.union(chosen), progress

    def outcome(self, goal: str, settings: str | None) -> Problem | None:
        """Of a change that all instances get at once."""

        def is_behind(state: InstanceState) -> bool:
            return (state.revision, state.settings) != (goal, settings)

        movable = self._movable.values()
        behind = list(filter(is_behind, movable))
        on_trial = [state for state in movable if state.on_trial]
        if broken := [state for state in on_trial if state.failed and not is_behind(state)]:
            message = f"the change has broken {len(broken)} of {len(movable)} instances"
            return NeedsChange("InstancesBroken", f"{message}: {_named(broken)}")
        count = f"{len(movable) - len(behind)} of {len(movable)} instances have the change"
        if on_trial:
            return NotYet("RollingOut", f"{count}; waiting for {_named(on_trial)}")
        # Only the healthy can still be broken by it.
        is_open = any(state.trouble is None for state in behind)
        return NotYet("RollingOut", count) if is_open else None


def batch_size(batch: int | str, instances: int) -> int:
    if isinstance(batch, str) and batch.endswith("%"):
        return max(-(-instances * int(batch[:-1]) // 100), 1)
    return int(batch)


def _progress(reached: int, total: int, on_trial: list[InstanceState]) -> Problem | None:
    count = f"{reached} of {total} instances have the new revision"
    if broken := [state for state in on_trial if state.failed]:
        return NeedsChange("RolloutHalted", f"{count}; halted by {_named(broken)}")
    if on_trial:
        return NotYet("RollingOut", f"{count}; waiting for {_named(on_trial)}")
    return NotYet("RollingOut", count) if reached < total else None


def _named(states: list[InstanceState]) -> str:
    """With the trouble of the first."""
    first, keys = states[0], [state.key for state in states]
    which = f"{first_few(keys)}; {first.key}" if keys[1:] else first.key
    return f"{which}: {first.trouble or 'the change is being applied'}"
