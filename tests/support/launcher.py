"""`tenantry`, on a clock that the test which started it can move. See `clock.py`.

With `SERVE` it imports what operators or commands need, and forks on request. See `forks.py`.
"""

import asyncio
import gc
import json
import os
import pkgutil
import signal
import socket
import sys
import threading
import time
from datetime import timedelta
from importlib import import_module
from importlib.metadata import entry_points

from tenantry.kube import clock

AHEAD = "_TEST_CLOCK_AHEAD"
LINE = "_TEST_CLOCK_LINE"
SERVE = "--fork-server"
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


def _import_for(role):
    from tenantry import cli

    names = ["tenantry.cli.main"]
    if role == "operator":
        names += ["tenantry.cli.run", "tenantry.manager.app", "kopf"]
        names += [entry.module for entry in entry_points(group="tenantry.controllers")]
    else:
        names += [module.name for module in pkgutil.walk_packages(cli.__path__, "tenantry.cli.")]
    for name in names:
        import_module(name)


def serve(role):
    """Returns only in a fork, which by then is what was asked for."""
    gc.disable()
    _import_for(role)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(0))
    while True:
        request, descriptors, _, _ = socket.recv_fds(requests, 2**20, 5)
        if not request:
            os._exit(0)
        if not os.fork():
            requests.close()
            return _become(json.loads(request), *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _become(request, news, stdin, stdout, stderr, line=None):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Only a parent learns an exit status, so one stays behind to pass it on.
    if pid := os.fork():
        try:
            os.closerange(0, news)
            os.closerange(news + 1, 64)
            os.write(news, b"%d" % pid)
            os.write(news, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    os.close(news)
    for number, descriptor in enumerate((stdin, stdout, stderr)):
        os.dup2(descriptor, number)
        os.close(descriptor)
    # They remember whether what they were opened on could seek.
    sys.stdin, sys.stdout, sys.stderr = (
        open(number, mode, buffering, closefd=False)  # noqa: SIM115
        for number, mode, buffering in ((0, "r", -1), (1, "w", -1), (2, "w", 1))
    )
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"] | ({LINE: str(line)} if line else {}))
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv[1:] = request["args"]


def main():
    if sys.argv[1:2] == [SERVE]:
        serve(sys.argv[2])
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
