"""Which instances of a kind may move to the current revision, and whom a change has broken.

An instance that gets a change while healthy is on trial until it is healthy again, and the next
batch waits for it. One that was broken before holds nobody up: its owner could otherwise halt
everyone's rollout. Nothing here does I/O.
"""

from collections.abc import Collection
from dataclasses import dataclass

from tenantry.kube.conditions import first_few
from tenantry.kube.objects import Key
from tenantry.kube.problems import NeedsChange, NotYet, Problem


@dataclass(frozen=True)
class InstanceState:
    """An instance after its last pass."""

    revision: str | None = None
    trouble: str | None = None
    failed: bool = False
    on_trial: bool = False
    movable: bool = True
    settings: object = None
    """What of its configuration is in no revision, and so reaches all instances at once."""


class Rollout:
    def __init__(self) -> None:
        self.states: dict[Key, InstanceState] = {}
        self.is_awaited = False
        """Whether the configuration is to hear of every change of a state."""
        self._unheard: set[Key] | None = None
        self._admitted: set[Key] = set()
        self._goal = ""

    def admits(self, key: Key, revision: str) -> bool:
        return revision == self._goal and key in self._admitted

    def hear(self, key: Key, state: InstanceState | None) -> bool:
        """Whether there is something new to judge, which is not before `knows` would say yes."""
        is_new = self.states.get(key) != state
        if state:
            self.states[key] = state
        else:
            self.states.pop(key, None)
        if self._unheard and key in self._unheard:
            self._unheard.remove(key)
            is_new = True
        return is_new and not self._unheard

    def knows(self, instances: Collection[Key]) -> bool:
        """Whether those that were there at first have had a pass. A later one is not on trial."""
        for gone in [key for key in self.states if key not in instances]:
            del self.states[gone]
        unheard = instances if self._unheard is None else self._unheard
        self._unheard = {key for key in unheard if key in instances and key not in self.states}
        return not self._unheard

    def revisions_in_use(self) -> set[str]:
        return {s.revision for s in self.states.values() if s.revision}

    def step(self, goal: str, batch: int | str) -> tuple[list[Key], Problem | None]:
        """Who may move now, and why the rollout is not complete."""
        movable = self._movable()
        behind = [key for key, state in movable.items() if state.revision != goal]
        on_trial = {k: s for k, s in movable.items() if s.on_trial and s.revision == goal}
        self._admitted &= set(behind) if goal == self._goal else set()
        self._goal = goal
        # What an earlier revision broke gets the new one first, which is how a revert recovers.
        chosen = [key for key in behind if movable[key].on_trial]
        if not (chosen or on_trial or self._admitted):
            # The healthy first: only they can show whether the revision is good.
            ranked = sorted(behind, key=lambda key: movable[key].trouble is not None)
            chosen = ranked[: batch_size(batch, len(movable))]
        newly = [key for key in chosen if key not in self._admitted]
        self._admitted.update(newly)
        return newly, _progress(len(movable) - len(behind), len(movable), on_trial)

    def outcome(self, goal: str, settings: object) -> Problem | None:
        """Of a change that all instances get at once."""
        movable = self._movable()
        behind = {k for k, s in movable.items() if (s.revision, s.settings) != (goal, settings)}
        on_trial = {key: state for key, state in movable.items() if state.on_trial}
        if broken := {k: s for k, s in on_trial.items() if s.failed and k not in behind}:
            message = f"the change has broken {len(broken)} of {len(movable)} instances"
            return NeedsChange("InstancesBroken", f"{message}: {_named(broken)}")
        count = f"{len(movable) - len(behind)} of {len(movable)} instances have the change"
        if on_trial:
            return NotYet("RollingOut", f"{count}; waiting for {_named(on_trial)}")
        # Only the healthy can still be broken by it.
        is_open = any(movable[key].trouble is None for key in behind)
        return NotYet("RollingOut", count) if is_open else None

    def _movable(self) -> dict[Key, InstanceState]:
        return {key: s for key, s in sorted(self.states.items()) if s.movable and s.revision}


def batch_size(batch: int | str, instances: int) -> int:
    if isinstance(batch, str) and batch.endswith("%"):
        return max(-(-instances * int(batch[:-1]) // 100), 1)
    return int(batch)


def _progress(reached: int, total: int, on_trial: dict[Key, InstanceState]) -> Problem | None:
    count = f"{reached} of {total} instances have the new revision"
    if broken := {key: state for key, state in on_trial.items() if state.failed}:
        return NeedsChange("RolloutHalted", f"{count}; halted by {_named(broken)}")
    if on_trial:
        return NotYet("RollingOut", f"{count}; waiting for {_named(on_trial)}")
    return NotYet("RollingOut", count) if reached < total else None


def _named(states: dict[Key, InstanceState]) -> str:
    """With the trouble of the first."""
    first, *others = states
    which = f"{first_few([first, *others])}; {first}" if others else first
    return f"{which}: {states[first].trouble}"
