"""A check reads a whole file, and the store can change meanwhile."""

import asyncio

import pytest

from tenantry.controller.tasks import Tasks
from tenantry.manager.context import ControllerContext
from tenantry.manager.metrics import Metrics
from tenantry.manager.settings import Settings
from tenantry.tenants.snapshots.backup.maintenance import StoreMaintenance
from tenantry.tenants.snapshots.backup.ownership import Ownership
from tenantry.tenants.snapshots.store.catalog import Catalog
from tests.support import store


@pytest.fixture
async def context(host, tmp_path):
    tasks = Tasks()
    async with host.folder.client() as client:
        context = ControllerContext(
            settings=Settings(namespace="tenantry-system", snapshot_url=str(tmp_path)),
            enabled=(),
            connection=client.connection,
            tasks=tasks,
            metrics=Metrics(),
        )
        yield context
    await tasks.cancel()
    await context.client.close()


async def test_a_late_upload_is_not_recorded_for_a_namesake(host, context, tmp_path, monkeypatch):
    path, catalog, key = "shop/s.snapshot", context.shared(Catalog), store.key_of(host)
    verify, namesake = catalog.files.verify, []

    async def upload(uid, taken_at):
        manifest = {"snapshotUid": uid, "takenAt": taken_at, "kubernetesVersion": "v1.34.0"}
        await asyncio.to_thread(store.write, tmp_path / path, manifest, b"data", key)
        return manifest

    async def take(uid, taken_at):
        manifest = await upload(uid, taken_at)
        return await Ownership(context).complete(path, manifest, await verify(path))

    async def verify_and_replace(path):
        checksum = await verify(path)
        assert await catalog.delete(path, lambda record: True)
        namesake.append(await take("second", "2021-01-01T00:00:00Z"))
        return checksum

    await take("first", "2020-01-01T00:00:00Z")
    await upload("first", "2019-12-31T23:59:00Z")
    monkeypatch.setattr(catalog.files, "verify", verify_and_replace)
    await StoreMaintenance(context).expire_or_check(path)
    assert namesake == [await catalog.load(path)]
