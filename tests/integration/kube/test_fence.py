"""Once a replica's lease has run out, no write leaves it, however far along that write was."""

import asyncio
import sys
from types import SimpleNamespace

import pytest

from tenantry.kube.kinds import CONFIG_MAPS
from tenantry.kube.objects import Key
from tenantry.kube.rest import fence
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.fence import Fence, LeaseLost
from tenantry.manager.settings import Settings
from tenantry.programs import processes
from tenantry.programs.files import write_private
from tenantry.tenants.snapshots.store.backend import SnapshotStore
from tests.support.objects import config_map


@pytest.fixture
async def lease(monkeypatch):
    monkeypatch.setattr(fence, "_fence", lease := Fence())
    lease.extend(asyncio.get_running_loop().time() + 3600)
    lease.run_out = lambda: lease.extend(asyncio.get_running_loop().time())
    yield lease
    lease.extend(float("inf"))


@pytest.fixture
async def proxied(proxy):
    async with Client(proxy.connection) as client:
        yield client


def writes(proxy):
    return [url.path for method, url in proxy.requests if method != "GET"]


async def test_only_reads_and_dry_runs_go_on(proxy, proxied, lease, unique):
    made = await proxied.create(CONFIG_MAPS, config_map(unique("fenced")))
    key, path = Key.of(made), CONFIG_MAPS.path(Key.of(made))
    lease.run_out()
    proxy.requests.clear()
    async with proxy.connection.open_session() as session:
        for write in (
            proxied.create(CONFIG_MAPS, config_map(unique("fenced"))),
            proxied.replace(CONFIG_MAPS, made),
            proxied.apply(CONFIG_MAPS, config_map(key.name)),
            proxied.impersonating("somebody").patch(CONFIG_MAPS, key, {}),
            proxied.delete_object(CONFIG_MAPS, made),
            anext(proxied.lines("POST", path, body={})),
            session.delete(proxy.connection.server + path),
        ):
            with pytest.raises(LeaseLost):
                await write
    assert writes(proxy) == []
    assert await proxied.get(CONFIG_MAPS, key) == made
    await proxied.request("PUT", path, params={"dryRun": "All"}, body=made)


async def test_a_write_is_not_tried_again(proxy, proxied, lease, unique):
    proxy.throttle, proxy.answer = 1, lambda _: lease.run_out()
    with pytest.raises(LeaseLost):
        await proxied.create(CONFIG_MAPS, config_map(unique("fenced")))
    assert len(writes(proxy)) == 1


async def test_it_may_run_out_between_the_connection_and_the_body(
    proxy, proxied, lease, unique, monkeypatch
):
    def is_write(_):
        """Asked when the connection is there. This leaves the rest to the body."""
        lease.run_out()
        return False

    monkeypatch.setattr("tenantry.kube.rest.connection._is_write", is_write)
    with pytest.raises(LeaseLost):
        await proxied.create(CONFIG_MAPS, config_map(name := unique("fenced")))
    assert await proxied.get(CONFIG_MAPS, Key("default", name)) is None
    assert writes(proxy) == []


@pytest.mark.parametrize("megabytes", [1, 12])
async def test_the_store_takes_nothing_more(lease, tmp_path, megabytes):
    store = SnapshotStore(SimpleNamespace(settings=Settings(snapshot_url=str(tmp_path))))
    await store.put("a/kept", b"1")

    async def chunks():
        for _ in range(megabytes):
            yield bytes(2**20)
        lease.run_out()

    for write in (
        store.upload("a/large", chunks()),
        store.put("a/kept", b"2"),
        store.create("a/new", b"2"),
        store.delete("a/kept"),
    ):
        with pytest.raises(LeaseLost):
            await write
    assert [*await store.files()] == ["a/kept"]
    assert (await store.get("a/kept"))[1] == b"1"


async def test_no_program_is_started_stopped_or_given_other_keys(lease, tmp_path):
    argv = [sys.executable, "-c", "import signal; signal.pause()"]
    running = processes.start(tmp_path, "first", argv)
    try:
        lease.run_out()
        with pytest.raises(LeaseLost):
            processes.start(tmp_path, "second", argv)
        with pytest.raises(LeaseLost):
            await processes.stop([running], grace=0)
        with pytest.raises(LeaseLost):
            write_private(tmp_path / "key", b"new")
        assert [*processes.find_in(tmp_path)] == ["first"]
    finally:
        running.child.kill()
        running.child.wait()
