"""The cgroup that holds a node's pods. No namespace takes it away when the node ends."""

import errno
import os
from pathlib import Path

from tenantry.dev.embedded.folder import NodeFolder

_MOUNT = Path("/sys/fs/cgroup")


def create(folder: NodeFolder) -> None:
    for cgroup in _in_each_hierarchy(folder):
        cgroup.mkdir(exist_ok=True)


def remove(folder: NodeFolder) -> bool:
    """False while the kernel still counts a dying process in it."""
    try:
        for cgroup in _in_each_hierarchy(folder):
            for path, _, _ in os.walk(cgroup, topdown=False):
                Path(path).rmdir()
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True


def named(prefix: str) -> set[str]:
    return {path.name for top in _hierarchies() for path in top.glob(f"{prefix}*")}


def _in_each_hierarchy(folder: NodeFolder) -> list[Path]:
    return [top / folder.cgroup for top in _hierarchies()]


def _hierarchies() -> list[Path]:
    """Version 2 has one hierarchy, and version 1 has one for each controller."""
    marks = list(_MOUNT.glob("cgroup.procs")) or _MOUNT.glob("*/cgroup.procs")
    return [mark.parent for mark in marks]
