"""What the store holds, as last seen. Every change to a record, and every deletion, is made here.

The cache only serves listings and says when to look. What acts on an entry loads it first.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from pydantic import ValidationError

from tenantry.kube.objects import Key
from tenantry.manager.context import ControllerContext
from tenantry.tenants.snapshots.store import records
from tenantry.tenants.snapshots.store.archive import DAMAGED, NOT_FOUND, Unusable
from tenantry.tenants.snapshots.store.backend import File, SnapshotStore
from tenantry.tenants.snapshots.store.files import SnapshotFiles
from tenantry.tenants.snapshots.store.records import Entry, Record, record_path


class Catalog:
    def __init__(self, context: ControllerContext) -> None:
        self.entries: dict[str, Entry] = {}
        self.is_complete = False
        """Whether the whole store has been listed once."""
        self.on_change: Callable[[Entry], None] = lambda entry: None
        self.store = context.shared(SnapshotStore)
        self.files = context.shared(SnapshotFiles)
        self._key: bytes | Unusable | None = None
        self._listed_under = ""
        self._locks = WeakValueDictionary[str, asyncio.Lock]()
        self._not_records: dict[str, File] = {}

    async def refresh(self) -> None:
        """One listing, and a look at whatever that shows to have changed."""
        files = await self.store.files() if self.store.exists else {}
        paths = {*filter(records.is_snapshot, files), *self.entries}
        if paths:
            await self.read_key()
        has_new_key, self._listed_under = repr(self._key) != self._listed_under, repr(self._key)
        for name in files.keys() - map(record_path, paths):
            if name.startswith(records.RECORDS) and self._not_records.get(name) != files[name]:
                if found := await self._read(name):
                    paths.add(found[1].path)
                else:
                    self._not_records[name] = files[name]
        for path in sorted(paths):
            known, listed = self.entries.get(path), (files.get(path), files.get(record_path(path)))
            is_same = known and (known.file, known.record_file) == listed
            if not is_same or (has_new_key and known and known.unreadable):
                await self.load(path)
        self.is_complete = True

    async def read_key(self) -> None:
        """For `fault`."""
        before = self._key
        try:
            self._key = await self.files.read_key()
        except Unusable as problem:
            self._key = problem
        if before is not None and repr(before) != repr(self._key):
            for entry in self.entries.values():
                self.on_change(entry)

    def fault(self, entry: Entry) -> Unusable | None:
        key = Unusable("NoKey", "the key has yet to be read") if self._key is None else self._key
        return entry.fault(key, self.store.location(entry.record.path))

    async def load(self, path: str) -> Entry | None:
        async with self._lock(path):
            return await self._load(path)

    async def named(self, key: Key) -> list[Entry]:
        """Those with that unique name, or else with that name."""
        paths = filter(records.is_snapshot, await self.store.files(key.namespace))
        loaded = [await self.load(path) for path in paths if records.may_be_named(path, key.name)]
        found = [entry for entry in loaded if entry]
        return [entry for entry in found if entry.record.unique_name == key.name] or found

    async def reserve(self, record: Record, *, is_contested: bool) -> bool:
        """Before the upload, so that no two hosts write to one path."""
        async with self._lock(record.path):
            if await self._load(record.path):
                return False
            if not is_contested:
                name = record_path(record.path)
                await self.store.replace(name, _encoded(record), await self.store.head(name))
            elif not await self.store.create(record_path(record.path), _encoded(record)):
                return False
            await self._load(record.path)
            return True

    async def update(self, path: str, change: Callable[[Entry], Record | None]) -> Entry:
        """`change` gets the entry as it is now, and may decline."""
        async with self._lock(path):
            if (entry := await self._load(path)) and (record := change(entry)):
                # An unreadable record counts as none, but is a file.
                seen = entry.record_file or await self.store.head(record_path(path))
                await self.store.replace(record_path(path), _encoded(record), seen)
                entry = await self._load(path)
        if entry is None:
            raise Unusable(NOT_FOUND, f"there is no {self.store.location(path)}")
        return entry

    async def delete(self, path: str, is_meant: Callable[[Record], bool]) -> bool:
        """The record goes last, so that a pass that is killed finds it again."""
        async with self._lock(path):
            entry = await self._load(path)
            if entry is None or not is_meant(entry.record):
                return False
            if entry.file and not await self._is_replaced(entry.record):
                await self.store.delete(path)
            await self.store.remove_unfinished(path)
            await self.store.delete(record_path(path))
            await self._load(path)
            return True

    async def _is_replaced(self, record: Record) -> bool:
        """Whether somebody has put another snapshot where this one was."""
        try:
            found = records.described_by(record.path, await self.files.manifest(record.path))
        except Unusable as problem:
            if problem.reason == DAMAGED or not record.header:
                return False
            return (await self.files.checksum(record.path)).header.hex() != record.header
        return found.id != record.id or record.taken_at not in ("", found.taken_at)

    async def _load(self, path: str) -> Entry | None:
        stored, file = await self._read(record_path(path)), await self.store.head(path)
        before, entry = self.entries.get(path), None
        if stored:
            entry = Entry(stored[1], file, stored[0])
        elif file:
            entry = await self._unrecorded(path, file)
        if entry:
            self.entries[path] = entry
        else:
            self.entries.pop(path, None)
        if entry != before and (either := entry or before):
            self.on_change(either)
        return entry

    async def _unrecorded(self, path: str, file: File) -> Entry | None:
        try:
            return Entry(records.described_by(path, await self.files.manifest(path)), file, None)
        except Unusable as fault:
            return Entry(records.described_by(path, {}), file, None, (fault.reason, fault.message))
        except FileNotFoundError:
            return None

    async def _read(self, name: str) -> tuple[File, Record] | None:
        """A record that cannot be read counts as none, and its snapshot is then never deleted."""
        if stored := await self.store.get(name):
            with suppress(ValidationError):
                record = Record.model_validate_json(stored[1])
                if record_path(record.path) == name and records.is_snapshot(record.path):
                    return stored[0], record
        return None

    def _lock(self, path: str) -> asyncio.Lock:
        return self._locks.setdefault(path, asyncio.Lock())


def _encoded(record: Record) -> bytes:
    return record.model_dump_json(by_alias=True, exclude_none=True).encode()
