"""Starts `tenantry` as a fork of a process that has done its imports, which are most of a start.

The fork is a process like any other, with its own environment, streams and exit status.
"""

import atexit
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.support import launcher

# Python and OpenSSL read these before our code runs.
_READ_AT_START = ("PYTHON", "LC_", "LANG", "SSL_")


@cache
def _server(role, program):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-P", program, launcher.SERVE, role]
        process = subprocess.Popen(command, stdin=theirs)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def can_have(env):
    changed = {name for name, _ in set(env.items()) ^ set(os.environ.items())} - {"PYTHONPATH"}
    return not any(name.startswith(_READ_AT_START) for name in changed)


class Fork:
    """As much of `Popen` as tests use. `files` are its three streams, and the clock's line."""

    def __init__(self, args, env, files, program=launcher.__file__):
        self.args = [os.fspath(arg) for arg in args]
        self.returncode = None
        self._news, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        request = {"args": self.args, "env": env, "cwd": Path.cwd()}
        server = _server("operator" if self.args[:1] == ["run"] else "command", program)
        with theirs:
            descriptors = [file.fileno() for file in (theirs, *files)]
            socket.send_fds(server, [json.dumps(request, default=os.fspath).encode()], descriptors)
        self.pid = int(self._news.recv(32))

    def poll(self, timeout=0):
        if self.returncode is None:
            watch = select.poll()
            watch.register(self._news, select.POLLIN)
            if watch.poll(None if timeout is None else timeout * 1000):
                # Left for another thread that is asking too.
                self.returncode = int(self._news.recv(32, socket.MSG_PEEK))
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __del__(self):
        self._news.close()


def tenantry(*args, stdin=None, env=None):
    """Runs the command to its end. `env` is the whole environment."""
    env = dict(os.environ if env is None else env)
    if not can_have(env):
        command = (Path(sys.executable).with_name("tenantry"), *args)
        options = {"capture_output": True, "text": True, "timeout": 900}
        return subprocess.run(command, input=stdin, env=env, **options)
    with (
        tempfile.TemporaryFile("w+") as given,
        tempfile.TemporaryFile("w+") as out,
        tempfile.TemporaryFile("w+") as err,
    ):
        given.write(stdin or "")
        given.seek(0)
        fork = Fork(args, env, (given, out, err))
        try:
            fork.wait(900)
        finally:
            fork.kill()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(args, fork.returncode, out.read(), err.read())
