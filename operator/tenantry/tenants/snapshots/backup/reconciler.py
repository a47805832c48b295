"""Gives a ClusterSnapshot its file, once, says whether that is still good, and lets it go."""

from contextlib import suppress
from datetime import datetime

from tenantry.api.snapshots import SNAPSHOTS, ClusterSnapshot, ClusterSnapshotStatus
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.api.wellknown import ADOPT_SNAPSHOT, STORED_AS
from tenantry.controller.finalizers import Finalizer
from tenantry.controller.problems import as_problem
from tenantry.controller.reconciler import Reconciler
from tenantry.controller.status import Reconciled
from tenantry.kube.durations import seconds_since
from tenantry.kube.kinds import CRDS, NAMESPACES
from tenantry.kube.objects import Key, is_deleting
from tenantry.kube.problems import NeedsChange, Transient
from tenantry.manager.context import ControllerContext
from tenantry.manager.markers import deletion_markers
from tenantry.tenants.snapshots.backup.late_requests import LateRequests
from tenantry.tenants.snapshots.backup.ownership import Ownership, spare_path
from tenantry.tenants.snapshots.backup.take import check_room, check_tenant, take
from tenantry.tenants.snapshots.store.archive import NOT_FOUND, Unusable
from tenantry.tenants.snapshots.store.catalog import Catalog
from tenantry.tenants.snapshots.store.records import Entry, path_of
from tenantry.tenants.snapshots.store.sources import SnapshotSources, path_in_status

Snapshot = Reconciled[ClusterSnapshot]
FINALIZER = "tenantry.dev/stored"
# After that, a store that is away no longer holds up a namespace. The file then never expires.
_RELEASE_PATIENCE_SECONDS = 300


class SnapshotReconciler(Reconciler[ClusterSnapshot]):
    def __init__(self, context: ControllerContext) -> None:
        finalizer = Finalizer(FINALIZER, markers=context.shared(deletion_markers))
        super().__init__(ClusterSnapshot, context.informers, finalizer)
        self._context = context
        self._client = context.client
        self._catalog = context.shared(Catalog)
        self._ownership = Ownership(context)
        self._late = context.shared(LateRequests)

    async def converge(self, snapshot: Snapshot) -> None:
        location = self._catalog.store.location(path_in_status(snapshot.model))
        entry = await self._ownership.own(snapshot.model)
        if entry is None and snapshot.status.sha256:
            raise NeedsChange(NOT_FOUND, f"the store no longer holds it, at {location}")
        if entry is None or not (entry.file or entry.record.sha256):
            entry = await self._obtain(snapshot, entry)
        entry = await self._completed(entry)
        record = entry.record
        await self.finalizer.add(snapshot)
        # Unlike the status, this comes back from a backup of the host.
        await snapshot.annotate({STORED_AS: record.unique_name})
        await self._catalog.read_key()
        if fault := self._catalog.fault(entry):
            fault.retry_in = None  # The catalog says when anything changes.
        stored = ClusterSnapshotStatus(
            file=_file_name(record.path),
            sha256=record.sha256,
            size=record.size,
            taken_at=record.taken_at,
            kubernetes_version=record.kubernetes_version,
        )
        outcome = fault or ("Stored", f"stored at {self._catalog.store.location(record.path)}")
        await snapshot.report(outcome, stored)

    async def _obtain(self, snapshot: Snapshot, begun: Entry | None) -> Entry:
        """An old file only where something says that it is meant, and otherwise a new one."""
        key, annotations = snapshot.key, snapshot.model.metadata.annotations
        obj = await self._client.get(VIRTUAL_CLUSTERS, snapshot.model.tenant)
        tenant = VirtualCluster.of(obj) if obj else None
        namesake = None if begun else await self._catalog.load(path_of(key))
        # Such a tenant waits for this snapshot, and so could never be its source.
        is_awaited = tenant and not tenant.status.has_run and tenant.spec.restore_from == key.name
        # The first release's had no annotation, and a backup brings back just their finalizer.
        has_had_one = FINALIZER in snapshot.finalizers and not snapshot.status.file
        name = annotations.get(STORED_AS)
        if not name and has_had_one and namesake and namesake.record.is_of_first_release:
            name = namesake.record.unique_name
        if not name and (annotations.get(ADOPT_SNAPSHOT) == "true" or is_awaited):
            name = key.name
        if name and not begun:
            return await self._adopt(snapshot, Key(key.namespace, name))
        tenant = check_tenant(snapshot.model.tenant, tenant, has_namesake=namesake is not None)
        await check_room(self._context, key)
        is_name_free = namesake is None and not self._late.may_hit(path_of(key))
        path = begun.record.path if begun else await self._reserve(snapshot, is_name_free)
        with self._late.changing(path, due_since=_due_since(snapshot)):
            taken = await take(self._context, snapshot.model, tenant, path)
        return await self._ownership.complete(path, *taken)

    async def _reserve(self, snapshot: Snapshot, is_name_free: bool) -> str:
        for path in [path_of(snapshot.key)] * is_name_free + [spare_path(snapshot.model)]:
            await snapshot.update_status(ClusterSnapshotStatus(file=_file_name(path)))
            await self.finalizer.add(snapshot)
            if await self._ownership.reserve(snapshot.model, path):
                return path
        raise NeedsChange(
            "NameTaken", f"{self._catalog.store.location(path)} is another snapshot's"
        )

    async def _adopt(self, snapshot: Snapshot, stored: Key) -> Entry:
        entry = await SnapshotSources(self._context).find(stored)
        await self._ownership.check_claim(snapshot.model, entry)
        if entry.unreadable:
            raise Unusable(*entry.unreadable)
        await snapshot.annotate({STORED_AS: entry.record.unique_name})
        await snapshot.update_status(ClusterSnapshotStatus(file=_file_name(entry.record.path)))
        await self.finalizer.add(snapshot)
        return await self._ownership.take_over(snapshot.model, entry)

    async def _completed(self, entry: Entry) -> Entry:
        """After a pass that was killed between its upload and the record of that."""
        if entry.record.sha256:
            return entry
        path = entry.record.path
        checksum = await self._catalog.files.verify(path)
        return await self._ownership.complete(
            path, await self._catalog.files.manifest(path), checksum
        )

    async def finalize(self, snapshot: Snapshot) -> None:
        with self._late.changing(path_in_status(snapshot.model), due_since=_due_since(snapshot)):
            await self._let_go(snapshot)

    async def _let_go(self, snapshot: Snapshot) -> None:
        if await self._is_meant(snapshot):
            if entry := await self._ownership.own(snapshot.model, may_take_over=False):
                await self._ownership.delete(snapshot.model, entry.record.path)
        elif self._catalog.store.exists:
            try:
                with as_problem():
                    await self._release(snapshot)
            except Transient:
                waited = seconds_since(str(snapshot.model.metadata.deletion_timestamp))
                if waited < _RELEASE_PATIENCE_SECONDS:
                    raise

    async def _release(self, snapshot: Snapshot) -> None:
        if (entry := await self._ownership.own(snapshot.model, may_take_over=False)) is None:
            return
        if not (entry.file or entry.record.sha256):
            await self._ownership.delete(snapshot.model, entry.record.path)
            return
        with suppress(Unusable):
            await self._completed(entry)
        await self._ownership.release(snapshot.model, entry.record.path)

    async def _is_meant(self, snapshot: Snapshot) -> bool:
        """Whether somebody deleted this very snapshot, and not something that it is in."""
        # One of the first release had no marker, so there is no telling whether it was orphaned.
        if await self.finalizer.is_orphaned(snapshot) or not snapshot.status.file:
            return False
        for resource, name in (
            (NAMESPACES, snapshot.key.namespace),
            (CRDS, SNAPSHOTS.qualified_name),
        ):
            container = await self._client.get(resource, Key("", name), metadata_only=True)
            if container is None or is_deleting(container):
                return False
        return True


def _due_since(snapshot: Snapshot) -> datetime:
    """Its upload, or once that is done, its deletion."""
    metadata = snapshot.model.metadata
    deleted = metadata.deletion_timestamp if snapshot.status.sha256 else None
    return datetime.fromisoformat(deleted or metadata.creation_timestamp)


def _file_name(path: str) -> str:
    return path.partition("/")[2]
