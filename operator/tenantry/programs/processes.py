"""Programs that outlive whoever started them, and can be found again by anyone.

A process says what it is in its own environment. There is no pid file to go stale, and no moment
at which a process exists unrecorded.
"""

import asyncio
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tenantry.kube.conditions import without_time
from tenantry.kube.rest import fence

_HOME = "_TENANTRY_FOLDER"
_NAME = "_TENANTRY_PROGRAM"
_REVISION = "_TENANTRY_REVISION"
_GROUP = "_TENANTRY_GROUP"
_POLL = 0.02
_LONGEST_EXEC = 1


@dataclass(frozen=True)
class Process:
    folder: Path
    name: str
    revision: str
    group: str
    handle: psutil.Process
    child: subprocess.Popen[bytes] | None = field(default=None, compare=False)

    @property
    def alive(self) -> bool:
        if self.child:
            return self.child.poll() is None
        try:
            # The main thread turns zombie while the others still hold the ports.
            return self.handle.is_running() and (
                self.handle.status() != psutil.STATUS_ZOMBIE or self.handle.num_threads() > 1
            )
        except psutil.NoSuchProcess:
            return False


def log_path(folder: Path, name: str) -> Path:
    return folder / "logs" / f"{name}.log"


def start(
    folder: Path,
    name: str,
    argv: Sequence[str],
    *,
    revision: str = "",
    group: str = "",
    env: Mapping[str, str] | None = None,
) -> Process:
    """`group` lets processes be found together although their folders lie apart."""
    fence.check()
    log = log_path(folder, name)
    log.parent.mkdir(exist_ok=True)
    if log.exists():
        log.replace(log.with_suffix(".previous.log"))
    marks = {_HOME: str(folder), _NAME: name, _REVISION: revision, _GROUP: group}
    with log.open("ab") as output:
        child = subprocess.Popen(
            argv,
            cwd=folder,
            env={**(env or {}), **marks},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    handle, deadline = psutil.Process(child.pid), time.monotonic() + _LONGEST_EXEC
    # Popen returns a moment before the kernel shows the environment, by which `find` goes.
    with suppress(psutil.Error):
        while not handle.environ() and child.poll() is None and time.monotonic() < deadline:
            time.sleep(0.001)
    return Process(folder, name, revision, group, handle, child)


def find(wanted: Callable[[Process], bool]) -> list[Process]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            # Children inherit the marks, but only the program itself leads a session.
            if os.getsid(pid) == pid and _HOME in (
                env := (handle := psutil.Process(pid)).environ()
            ):
                found.append(
                    Process(Path(env[_HOME]), env[_NAME], env[_REVISION], env[_GROUP], handle)
                )
    return [process for process in found if wanted(process)]


def find_in(folder: Path) -> dict[str, Process]:
    return {process.name: process for process in find(lambda p: p.folder == folder)}


async def stop(processes: Iterable[Process], *, grace: float) -> None:
    """Ask them to end, kill what is left after `grace` seconds, and return when all are gone."""
    left = list(processes)
    for signal, patience in ((psutil.Process.terminate, grace), (psutil.Process.kill, 30)):
        for process in left:
            fence.check()
            with suppress(psutil.NoSuchProcess):
                signal(process.handle)
        deadline = time.monotonic() + patience
        while (left := [p for p in left if p.alive]) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL)
    if left:
        raise OSError(f"{left[0].name} (process {left[0].handle.pid}) does not end")


def last_words(folder: Path, name: str) -> str:
    """The last line that a program logged."""
    with suppress(FileNotFoundError), log_path(folder, name).open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 4096))
        if lines := log.read().decode(errors="replace").strip().splitlines():
            return without_time(lines[-1])
    return "it logged nothing"
