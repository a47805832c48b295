"""Looks over the store: what has changed, what has expired, and what is due to be read again."""

import logging
from contextlib import suppress

from tenantry.api.snapshots import SNAPSHOTS
from tenantry.controller.queue import WorkQueue
from tenantry.controller.requeue import requeue_after
from tenantry.kube.durations import now
from tenantry.kube.objects import Object
from tenantry.manager.context import ControllerContext
from tenantry.tenants.snapshots.backup.late_requests import LateRequests
from tenantry.tenants.snapshots.backup.ownership import completed
from tenantry.tenants.snapshots.store.archive import Unusable
from tenantry.tenants.snapshots.store.catalog import Catalog
from tenantry.tenants.snapshots.store.files import Checksum
from tenantry.tenants.snapshots.store.records import Entry, Record, described_by
from tenantry.tenants.snapshots.store.retired import RetiredAuthorities

log = logging.getLogger(__name__)


class StoreMaintenance:
    def __init__(self, context: ControllerContext) -> None:
        self.due: WorkQueue[str] = WorkQueue()
        """The paths to `expire_or_check`, one at a time, which bounds what the checks cost."""
        self._settings = context.settings
        self._snapshots = context.watch(SNAPSHOTS)
        self._catalog = context.shared(Catalog)
        self._retired = context.shared(RetiredAuthorities)
        self._late = context.shared(LateRequests)

    async def scan(self) -> None:
        await self._catalog.refresh()
        if not self._catalog.store.exists:
            return
        # What another host holds, it checks itself.
        here = self._held_here()
        for path, entry in self._catalog.entries.items():
            is_ours = entry.record.released_at or here.intersection(entry.record.holders)
            if self._has_expired(entry.record) or (is_ours and entry.is_check_due(now())):
                self.due.add(path)
        await self._retired.copy_to_store()
        await self._catalog.store.remove_unfinished()
        requeue_after(self._settings.snapshot_check_period)

    async def expire_or_check(self, path: str) -> None:
        known = self._catalog.entries.get(path)
        expiry = known and known.record.expiry(self._settings.snapshot_retention)
        with self._late.changing(path, due_since=expiry or now()):
            is_deleted = await self._catalog.delete(path, self._has_expired)
        if is_deleted:
            log.info("Deleted %s, which has expired", self._catalog.store.location(path))
        elif (entry := self._catalog.entries.get(path)) and entry.is_check_due(now()):
            with suppress(FileNotFoundError, Unusable):  # It was deleted meanwhile.
                await self._check(entry)

    async def _check(self, entry: Entry) -> None:
        checksum = await self._catalog.files.checksum(entry.record.path)
        has_changed = checksum.sha256 != entry.record.sha256
        late = await self._late_upload(entry.record) if has_changed else None

        def checked(current: Entry) -> Record | None:
            record = current.record
            if current.file is None or (current.file, record.id) != (entry.file, entry.record.id):
                return None
            if late:
                return completed(current, *late)
            is_whole = checksum.sha256 == record.sha256
            return record.changed(
                checked_at=now(),
                checked_version=current.file.version,
                is_damaged=not is_whole,
                header=checksum.header.hex() if is_whole else record.header,
            )

        await self._catalog.update(entry.record.path, checked)

    async def _late_upload(self, record: Record) -> tuple[Object, Checksum] | None:
        """An earlier attempt at the same ClusterSnapshot, which has ended after the later one.

        Only the key can seal the UID that says so, and what it has replaced is gone anyway.
        """
        path, files = record.path, self._catalog.files
        with suppress(Unusable):
            manifest = await files.manifest(path)
            if "snapshotUid" in manifest and described_by(path, manifest).id == record.id:
                return manifest, await files.verify(path)
        return None

    def _has_expired(self, record: Record) -> bool:
        expiry = record.expiry(self._settings.snapshot_retention)
        if expiry is None or expiry > now():
            return False
        return not self._held_here().intersection(record.holders)

    def _held_here(self) -> set[str]:
        return {snapshot["metadata"]["uid"] for snapshot in self._snapshots.objects.values()}
