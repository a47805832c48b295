"""The time of one host's operators and commands. Kubernetes' own programs keep the real one."""

import sys
from datetime import UTC, datetime, timedelta

from tests.support import launcher

LAUNCHER = (sys.executable, "-P", launcher.__file__)


class HostClock:
    def __init__(self, operators):
        self._operators = operators
        self._ahead = 0.0

    def now(self):
        return datetime.now(UTC) + timedelta(seconds=self._ahead)

    def advance(self, **amount):
        """Takes what `timedelta` does. Operators that start later have the new time too."""
        self._move_to(self._ahead + timedelta(**amount).total_seconds())

    def advance_to(self, stamp):
        self._move_to((datetime.fromisoformat(stamp) - datetime.now(UTC)).total_seconds())

    def reset(self):
        if self._ahead:
            self._move_to(0.0)

    def environment(self, line=None):
        """For the launcher. Over the socket `line` it hears of later moves."""
        variables = {launcher.AHEAD: str(self._ahead)}
        return variables | ({launcher.LINE: str(line.fileno())} if line else {})

    def _move_to(self, ahead):
        self._ahead = ahead
        for operator in self._operators:
            if operator.process.poll() is None:
                operator.clock_line.settimeout(60)
                operator.clock_line.sendall(f"{ahead}\n".encode())
                assert operator.clock_line.recv(1), operator.log
