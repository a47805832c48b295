"""Forks operators for the fault test: with less patience and, if BREAK says so, a broken applier.

`patch` fails on a name that has gone, so none of this can silently stop working.
"""

import os
import runpy
import sys
from pathlib import Path
from unittest.mock import patch

from tenantry.apply.applier import OwnedObjects
from tenantry.apply.objects.ownership import Owner
from tenantry.cli.run import run_operator
from tenantry.kube.cache.informer import Informer

_WATCH_SECONDS = 8
_LONGEST_BACKOFF = 4


def _no_ownership_check():
    return patch.object(Owner, "has", lambda *_: True)


def _no_pruning():
    real = OwnedObjects.apply

    async def apply(self, *args, **options):
        changes = await real(self, *args, **options | {"prune": False})
        await self.save()
        return changes

    return patch.object(OwnedObjects, "apply", apply)


BREAKS = {"ownership": _no_ownership_check, "pruning": _no_pruning}

if __name__ == "__main__":
    runpy.run_path(Path(__file__).parents[2] / "support/launcher.py")["serve"]("operator")
    assert "watch_seconds" in Informer.__init__.__kwdefaults__
    Informer.__init__.__kwdefaults__["watch_seconds"] = _WATCH_SECONDS
    patch("tenantry.handlers.startup._WATCH_SECONDS", _WATCH_SECONDS).start()
    patch("tenantry.kube.clock.LONGEST_BACKOFF", _LONGEST_BACKOFF).start()
    if name := os.environ.get("BREAK"):
        BREAKS[name]().start()
    run_operator(sys.argv[2:])
