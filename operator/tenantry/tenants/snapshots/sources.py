"""Finds the snapshot that a restore names, and makes sure that it can be used."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial

from tenantry.kube.conditions import READY, find_condition
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NotYet
from tenantry.manager.context import ControllerContext
from tenantry.tenants.names import SNAPSHOTS
from tenantry.tenants.snapshots.archive import Unusable
from tenantry.tenants.snapshots.store import SnapshotStore


@dataclass(frozen=True)
class Source:
    manifest: Object
    database: Callable[[], AsyncIterator[bytes]]
    """etcd's database, from the start at each call."""


class SnapshotSources:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context

    async def open(self, source: Key) -> Source:
        """Reads it to its end, so keep what this returns."""
        store = self._context.shared(SnapshotStore)
        location = store.location(source)
        # On another host there is only the store.
        obj = await self._context.client.get(SNAPSHOTS, source)
        if obj and not dig(obj, "status", "sha256"):
            cause = dig(find_condition(obj, READY), "message", default="it is being taken")
            raise NotYet(
                "WaitingForSnapshot", f"ClusterSnapshot {source} is not stored: {cause}", retry_in=1
            )
        if (stored := await store.verify(source)) is None:
            raise Unusable("SnapshotNotFound", f"there is no {location}")
        if obj and obj["status"]["sha256"] != stored.sha256:
            raise Unusable(
                "SnapshotDamaged", f"{location} does not have the checksum that was recorded"
            )
        return Source(stored.manifest, partial(store.database, source))
