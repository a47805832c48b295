"""`tenantry`, on a clock that the test which started it can move. See `clock.py`."""

import asyncio
import os
import socket
import sys
import threading
import time
from datetime import timedelta

from tenantry.kube import clock

AHEAD = "_TEST_CLOCK_AHEAD"
LINE = "_TEST_CLOCK_LINE"
_PATIENCE = 10


class _Timer:
    def __init__(self, owner, when, callback):
        self._owner, self._when, self._callback = owner, when, callback
        self._handle = None
        owner.timers.add(self)
        self.arm()

    def arm(self):
        if self._handle:
            self._handle.cancel()
        self._handle = self._owner.loop.call_later(self._when - self._owner.monotonic(), self._fire)

    def when(self):
        return self._when

    def cancel(self):
        self._handle.cancel()
        self._owner.timers.discard(self)

    def _fire(self):
        self.cancel()
        self._callback()


class MovableClock(clock.Clock):
    def __init__(self, ahead=0.0):
        self.timers = set()
        self.loop = None
        self._ahead = ahead
        self._skipped = 0.0

    def now(self):
        return super().now() + timedelta(seconds=self._ahead)

    def monotonic(self):
        return super().monotonic() + self._skipped

    def call_later(self, seconds, callback):
        self.loop = asyncio.get_running_loop()
        return _Timer(self, self.monotonic() + seconds, callback)

    def move_to(self, ahead):
        """Only the date can go back."""
        self._skipped += max(ahead - self._ahead, 0)
        self._ahead = ahead
        for timer in self.timers:
            timer.arm()


async def _move_between_passes(movable, ahead):
    """A pass that has read the old time would ask to come back too late by the whole move."""
    queues = sys.modules["tenantry.handlers"]._app.context.queues
    deadline = time.monotonic() + _PATIENCE
    while any(q.describe()["active"] for q in queues.values()) and time.monotonic() < deadline:
        await asyncio.sleep(0.005)
    movable.move_to(ahead)


def _obey(movable, line):
    for request in line.makefile():
        if movable.loop:
            moving = _move_between_passes(movable, float(request))
            asyncio.run_coroutine_threadsafe(moving, movable.loop).result()
        else:
            movable.move_to(float(request))
        line.sendall(b".")


def main():
    from tenantry.cli.main import main

    movable = MovableClock(float(os.environ.pop(AHEAD, 0)))
    clock.install(movable)
    if descriptor := os.environ.pop(LINE, None):
        line = socket.socket(fileno=int(descriptor))
        line.set_inheritable(False)
        threading.Thread(target=_obey, args=(movable, line), daemon=True).start()
    main()


if __name__ == "__main__":
    main()
