"""Keeps a new snapshot off a path for which a request may still be on its way to the store.

No condition can stop a deletion or the end of an upload in parts. But whoever finishes an earlier
leader's work, or has seen a request fail, knows the path that such a request would hit.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from tenantry.apply.late_creations import LONGEST_DELAY
from tenantry.manager.context import ControllerContext


class LateRequests:
    def __init__(self, _: ControllerContext) -> None:
        self._leads_since = datetime.now(UTC)
        self._until: dict[str, float] = {}

    def may_hit(self, path: str) -> bool:
        return time.monotonic() < self._until.get(path, 0)

    @contextmanager
    def changing(self, path: str, *, due_since: datetime) -> Iterator[None]:
        if due_since <= self._leads_since:
            self._doubt(path)
        try:
            yield
        except BaseException:
            self._doubt(path)
            raise

    def _doubt(self, path: str) -> None:
        self._until = {other: end for other, end in self._until.items() if self.may_hit(other)}
        self._until[path] = time.monotonic() + LONGEST_DELAY
