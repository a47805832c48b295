"""Which file in the store is a ClusterSnapshot's own, and how it comes to be or ceases to be."""

from datetime import timedelta

from tenantry.api.snapshots import SNAPSHOTS, ClusterSnapshot, ClusterSnapshotStatus
from tenantry.api.wellknown import STORED_AS
from tenantry.apply import handover
from tenantry.kube.durations import now
from tenantry.kube.objects import Key, Object
from tenantry.kube.problems import NeedsChange
from tenantry.manager.context import ControllerContext
from tenantry.tenants.snapshots.store import records
from tenantry.tenants.snapshots.store.archive import NOT_FOUND, Unusable
from tenantry.tenants.snapshots.store.catalog import Catalog
from tenantry.tenants.snapshots.store.files import Checksum
from tenantry.tenants.snapshots.store.records import Entry, Record
from tenantry.tenants.snapshots.store.sources import SnapshotSources, path_in_status


class Ownership:
    def __init__(self, context: ControllerContext) -> None:
        self._client = context.client
        self._retention = timedelta(seconds=context.settings.snapshot_retention)
        self._snapshots = context.watch(SNAPSHOTS)
        self._catalog = context.shared(Catalog)
        self._sources = SnapshotSources(context)

    async def own(self, snapshot: ClusterSnapshot, *, may_take_over: bool = True) -> Entry | None:
        """What it has stored, or has begun to."""
        entry = await self._catalog.load(path_in_status(snapshot))
        status, uid = snapshot.status, snapshot.metadata.uid
        if entry is None:
            return None
        record = entry.record
        if entry.record_file and uid in record.holders:
            # Another host had taken it too, and has let go.
            is_left = entry.record.released_at and may_take_over
            return await self.take_over(snapshot, entry) if is_left else entry
        if entry.record_file:
            # Its status came back from a backup, or two hosts of the first release had the file.
            is_same = entry.record.sha256 == status.sha256
            return await self.take_over(snapshot, entry) if is_same and may_take_over else None
        if status.sha256:
            is_its_file = entry.unreadable or entry.record.taken_at == status.taken_at
            return await self._record(snapshot, entry, status) if is_its_file else None
        # The first release was killed after its upload.
        is_newer = entry.record.taken_at >= snapshot.metadata.creation_timestamp
        is_its_file = is_newer and not record.holders and record.tenant == snapshot.tenant.name
        was_begun = snapshot.metadata.finalizers and not status.file
        if uid in entry.record.holders or (is_its_file and was_begun):
            return await self._record(snapshot, entry, ClusterSnapshotStatus())
        return None

    async def _record(
        self, snapshot: ClusterSnapshot, entry: Entry, status: ClusterSnapshotStatus
    ) -> Entry:
        """For a file that has no record: one of the first release, or one that was copied."""
        uid = await handover.namespace_uid(self._client, entry.record.namespace)
        stored_as = snapshot.metadata.annotations.get(STORED_AS, "")
        is_ours = stored_as and entry.unreadable and status.file
        record = entry.record.changed(
            id=stored_as.rpartition("-")[2] if is_ours else entry.record.id,
            tenant=snapshot.tenant.name,
            namespace_uids=(uid,),
            holders=(snapshot.metadata.uid,),
            taken_at=status.taken_at or entry.record.taken_at,
            kubernetes_version=status.kubernetes_version or entry.record.kubernetes_version,
            size=status.size or 0,
            sha256=status.sha256 or "",
        )
        await self._catalog.store.remove_unfinished(record.path)
        return await self._catalog.update(record.path, lambda e: None if e.record_file else record)

    async def check_claim(self, snapshot: ClusterSnapshot, entry: Entry) -> None:
        await self._sources.check_allowed(entry)
        location = self._catalog.store.location(entry.record.path)
        if entry.record.tenant != snapshot.tenant.name and not entry.unreadable:
            raise NeedsChange("NameTaken", f"{location} is of the tenant {entry.record.tenant}")
        for key, other in self._snapshots.objects.items():
            if other["metadata"]["uid"] in entry.record.holders and key != snapshot.key:
                message = (
                    f"{location} belongs to ClusterSnapshot {key};"
                    f" for a new snapshot, remove the annotation {STORED_AS}"
                )
                raise NeedsChange("NameTaken", message, retry_in=15)

    async def take_over(self, snapshot: ClusterSnapshot, entry: Entry) -> Entry:
        """It then no longer expires."""
        await self.check_claim(snapshot, entry)
        uid = await handover.namespace_uid(self._client, entry.record.namespace)

        def taken(current: Entry) -> Record:
            record = current.record
            if record.id != entry.record.id:
                raise Unusable(
                    NOT_FOUND, f"{self._catalog.store.location(record.path)} has been replaced"
                )
            # One that held it in this very namespace has gone, or the claim would have failed.
            others = () if record.namespace_uids == (uid,) else record.holders
            return record.changed(
                namespace_uids=_ending_with(record.namespace_uids, uid),
                holders=_ending_with(others, snapshot.metadata.uid),
                released_at=None,
                expires_at=None,
            )

        return await self._catalog.update(entry.record.path, taken)

    async def reserve(self, snapshot: ClusterSnapshot, path: str) -> bool:
        uid = snapshot.metadata.uid
        record = Record(
            path=path,
            id=records.id_from(uid),
            tenant=snapshot.tenant.name,
            namespace_uids=(await handover.namespace_uid(self._client, path.partition("/")[0]),),
            holders=(uid,),
        )
        return await self._catalog.reserve(record, is_contested=path != spare_path(snapshot))

    async def complete(self, path: str, manifest: Object, checksum: Checksum) -> Entry:
        return await self._catalog.update(path, lambda entry: completed(entry, manifest, checksum))

    async def release(self, snapshot: ClusterSnapshot, path: str) -> None:
        """If it was the last to take the file, this starts the time after which that expires."""
        uid = snapshot.metadata.uid

        def released(entry: Entry) -> Record | None:
            record = entry.record
            if record.holder == uid:
                record = record.changed(released_at=now(), expires_at=now() + self._retention)
            others = tuple(holder for holder in record.holders if holder != uid)
            return record.changed(holders=others) if uid in record.holders else None

        await self._catalog.store.remove_unfinished(path)
        await self._catalog.update(path, released)

    async def delete(self, snapshot: ClusterSnapshot, path: str) -> None:
        """Not while another host may have it too. If that still runs, it takes the file back."""
        if not await self._catalog.delete(path, lambda r: r.holders == (snapshot.metadata.uid,)):
            await self.release(snapshot, path)


def completed(entry: Entry, manifest: Object, checksum: Checksum) -> Record:
    return entry.record.changed(
        is_damaged=False,
        taken_at=manifest["takenAt"],
        kubernetes_version=manifest["kubernetesVersion"],
        size=checksum.size,
        sha256=checksum.sha256,
        header=checksum.header.hex(),
        checked_at=now(),
        checked_version=entry.file.version if entry.file else "",
    )


def spare_path(snapshot: ClusterSnapshot) -> str:
    """For when another snapshot has the path of its name. Nobody else would choose this one."""
    key, snapshot_id = snapshot.key, records.id_from(snapshot.metadata.uid)
    return records.path_of(Key(key.namespace, records.unique_name(key.name, snapshot_id)))


def _ending_with(uids: tuple[str, ...], last: str) -> tuple[str, ...]:
    return *(uid for uid in uids if uid != last), last
