"""Runs the command of `connect` with a private kubeconfig, and sees to its signals and status."""

import asyncio
import os
import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

from tenantry.cli.terminal.output import print_note
from tenantry.programs.files import write_private
from tenantry.programs.scratch import holding_temporary_files

_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)
_SIGNALS = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP)
# As a shell has them.
_CANNOT_RUN, _NOT_FOUND, _KILLED = 126, 127, 128


class Session:
    """Within it, a signal goes to the command. Before there is one, it ends the block."""

    def __init__(self) -> None:
        self.status = 0
        self._child: asyncio.subprocess.Process | None = None

    def __enter__(self) -> Self:
        self._task = asyncio.current_task()
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                asyncio.get_running_loop().add_signal_handler(number, self._signalled, number)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        return kind is asyncio.CancelledError and bool(self.status)

    async def run(self, command: list[str], kubeconfig: bytes) -> None:
        # If this process is killed, the next one removes the folder.
        with holding_temporary_files():
            folder = Path(tempfile.gettempdir())
            write_private(folder / "kubeconfig", kubeconfig)
            # kubectl keeps a cache for each port, and ours is a new one every time.
            env = {"KUBECACHEDIR": str(folder / "cache"), **os.environ}
            env["KUBECONFIG"] = str(folder / "kubeconfig")
            try:
                # Descriptors that we were given stay open for it, as `<(...)` needs.
                self._child = await asyncio.create_subprocess_exec(
                    *command, env=env, close_fds=False
                )
            except OSError as error:
                print_note(f"error: cannot run {command[0]}: {error.strerror}")
                self.status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
                return
            status = await self._child.wait()
            self.status = status if status >= 0 else _KILLED - status

    def _signalled(self, number: int) -> None:
        if self._child is None:
            self.status = _KILLED + number
            assert self._task
            self._task.cancel()
        elif not (number in _FROM_KEYS and _has_the_keyboard()):
            with suppress(ProcessLookupError):
                self._child.send_signal(number)


def _has_the_keyboard() -> bool:
    """Then the terminal has sent the signal to the command too."""
    with suppress(OSError), Path("/dev/tty").open("rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
