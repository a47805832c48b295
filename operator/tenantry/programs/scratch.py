"""One folder for all of an operator's temporary files, which the next operator removes if need be.

A killed process cannot clean up. In a pod, what it leaves counts against the next one's memory.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "tenantry-scratch-"


@contextmanager
def holding_temporary_files() -> Iterator[None]:
    """Meanwhile `tempfile` uses that folder, for libraries too."""
    parent = Path(tempfile.gettempdir())
    for other in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), _locked(other):
            shutil.rmtree(other)
    # Hidden until it is locked, or an operator that starts just now would take it for abandoned.
    hidden = Path(tempfile.mkdtemp(prefix=f".{_PREFIX}"))
    with _locked(hidden):
        folder = hidden.rename(parent / hidden.name.removeprefix("."))
        tempfile.tempdir = str(folder)
        try:
            yield
        finally:
            tempfile.tempdir = str(parent)
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
