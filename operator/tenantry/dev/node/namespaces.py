"""A node as seen from outside: one process, whose namespaces hold everything else."""

import asyncio
import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tenantry.dev.embedded.folder import NodeFolder
from tenantry.dev.embedded.waiting import until
from tenantry.dev.node import cgroups
from tenantry.dev.node.layout import ready_mark
from tenantry.kube.problems import NeedsChange, Transient
from tenantry.programs import processes

_NAME = "node"
_NAMESPACES = ("--net", "--mount", "--pid", "--uts", "--ipc")
_UNSHARE = ("unshare", *_NAMESPACES, "--mount-proc", "--kill-child")
# The first process inherits containerd's shims, and a waiting shell reaps them.
_REAPER = ("sh", "-c", '"$@"; exit', "init")
_STOP_TIMEOUT = 60


def start(folder: NodeFolder, module: str = "tenantry.dev.agent") -> processes.Process:
    if node := find(folder):
        return node
    ready_mark(folder).unlink(missing_ok=True)
    agent = (sys.executable, "-P", "-m", module, str(folder.path))
    return processes.start(folder.path, _NAME, [*_UNSHARE, *_REAPER, *agent], env=os.environ)


async def until_started(folder: NodeFolder, node: processes.Process) -> None:
    async def has_started() -> bool:
        if not node.alive:
            cause = processes.last_words(folder.path, _NAME)
            raise Transient("ProgramExited", f"the node exited: {cause}")
        return ready_mark(folder).exists()

    await until(has_started)


async def stop(folder: NodeFolder) -> None:
    """Like pulling the plug. Mounts, links and firewall rules go with their namespaces."""

    async def is_gone() -> bool:
        return not (node and node.alive) and cgroups.remove(folder)

    if node := find(folder):
        with suppress(psutil.NoSuchProcess):
            # unshare outlives its child, which in turn outlives all others in the namespace.
            for first in node.handle.children() or [node.handle]:
                first.kill()
    try:
        async with asyncio.timeout(_STOP_TIMEOUT):
            await until(is_gone)
    except TimeoutError:
        raise Transient("Timeout", f"the node of {folder.path} does not end") from None


def launcher(folder: NodeFolder, *, mounts: bool = False) -> tuple[str, ...]:
    """Put before a command, it runs that in the node's network. Valid until the node stops."""
    entered = ("--net", "--mount") if mounts else ("--net",)
    return ("nsenter", f"--target={pid_of(folder)}", *entered, "--")


def entrance(folder: NodeFolder) -> tuple[str, ...]:
    """Like `launcher`, for a command that is to run on the node in every respect."""
    inside = f"--pid=/proc/{pid_of(folder)}/ns/pid_for_children"
    others = (flag for flag in _NAMESPACES if flag != "--pid")
    return ("nsenter", f"--target={pid_of(folder)}", *others, inside, "--")


@contextmanager
def network_of(folder: NodeFolder) -> Iterator[None]:
    """Sockets, threads and processes that this thread makes meanwhile are in the node's network."""
    with (
        Path("/proc/thread-self/ns/net").open("rb") as own,
        Path(f"/proc/{pid_of(folder)}/ns/net").open("rb") as nodes,
    ):
        _enter(nodes.fileno())
        try:
            yield
        finally:
            _enter(own.fileno())


def _enter(namespace: int) -> None:
    # os.setns needs Python 3.12.
    if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
        raise OSError(f"cannot enter the node's network: {os.strerror(ctypes.get_errno())}")


def find(folder: NodeFolder) -> processes.Process | None:
    return processes.find_in(folder.path).get(_NAME)


def pid_of(folder: NodeFolder) -> int:
    if node := find(folder):
        return node.handle.pid
    message = f"the node of {folder.path} is not running; run `tenantry dev up --node` first"
    raise NeedsChange("NoCluster", message)
