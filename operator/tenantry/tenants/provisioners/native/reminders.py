"""Brings a pass at a time of which no event will tell."""

from collections.abc import Callable
from functools import partial

from tenantry.kube import clock


class Reminders:
    def __init__(self, changed: Callable[[str], None]) -> None:
        self._changed = changed
        self._timers: dict[str, clock.Timer] = {}

    def set(self, root: str, seconds: float | None) -> None:
        """In place of an earlier one."""
        if timer := self._timers.pop(root, None):
            timer.cancel()
        if seconds is not None:
            self._timers[root] = clock.call_later(seconds, partial(self._changed, root))
