"""The manual's policy is enough on a real S3 server, and on the stricter ones that exist."""

import asyncio
import json
import os
import re
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from tenantry.kube.problems import Transient
from tenantry.manager.settings import Settings
from tenantry.programs.packages import Package, install
from tenantry.tenants.snapshots.store.backend import SnapshotStore
from tests.support.care import s3_server
from tests.support.host import CHECKOUT

pytestmark = pytest.mark.long

SEAWEEDFS = Package("seaweedfs", "4.18")


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    page = (CHECKOUT / "docs/guides/data/snapshot-store.md").read_text()
    policy = re.search("```json\n(.*?)```", page, re.S)[1].replace("my-bucket", "snapshots")
    asyncio.run(install(SEAWEEDFS))
    folder = tmp_path_factory.mktemp("s3") / "server"
    with s3_server(SEAWEEDFS.bin / "weed", folder, policy=json.loads(policy)) as found:
        yield found


@pytest.fixture
def store_at(variables, monkeypatch):
    def store_at(prefix, **others):
        for name, value in (variables | others).items():
            monkeypatch.setenv(name, value)
        settings = Settings(snapshot_url=f"s3://snapshots/{prefix}")
        return SnapshotStore(SimpleNamespace(settings=settings))

    return store_at


@asynccontextmanager
async def stricter(endpoint, denied="never"):
    """In front of the server. It has no bulk delete, and does not tell that a key is absent."""

    async def pass_on(request):
        if "delete" in request.query:
            return web.Response(status=501)
        # The policy's condition, which SeaweedFS does not evaluate.
        if "list-type" in request.query and not request.query["prefix"].startswith("tenantry/"):
            return web.Response(status=403)
        url, body = URL(endpoint + request.raw_path, encoded=True), await request.content.read()
        async with session.request(request.method, url, headers=request.headers, data=body) as got:
            is_hidden = got.status == 404 or request.path.endswith(denied)
            if is_hidden and request.method in ("GET", "HEAD"):
                return web.Response(status=403)
            return web.Response(status=got.status, headers=got.headers, body=await got.read())

    async with aiohttp.ClientSession(auto_decompress=False) as session:
        await (runner := web.ServerRunner(web.Server(pass_on))).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()


async def use_every_call(store, folder):
    small, large = f"{folder}/small.snapshot", f"{folder}/large.snapshot"
    pieces = [os.urandom(2**20) for _ in range(7)]

    async def in_parts():
        for piece in pieces:
            yield piece

    assert (await store.head(small), await store.get(small)) == (None, None)
    with pytest.raises(FileNotFoundError):
        await anext(store.stream(small))
    assert await store.create(small, b"first") and not await store.create(small, b"second")
    await store.put(small, b"third")
    await store.upload(large, in_parts())
    assert (await store.get(small))[1] == b"third"
    assert b"".join([chunk async for chunk in store.stream(large)]) == b"".join(pieces)
    assert (await store.files(folder)).keys() == {small, large} <= (await store.files()).keys()
    for path in (small, large, large):
        await store.delete(path)
    assert await store.files(folder) == {}


async def test_the_policy_allows_every_call_and_nothing_beside_the_prefix(store_at):
    await use_every_call(store_at("tenantry"), "plain")
    outside = store_at("other")
    for attempt in (outside.put("a/b", b""), outside.files(), outside.head("a/b")):
        with pytest.raises(Transient, match="cannot use s3://snapshots/other"):
            await attempt


async def test_a_write_that_arrives_late_undoes_nothing(store_at):
    store, path = store_at("tenantry"), "late/file"

    async def chunks():
        yield b"late"

    await store.replace(path, b"first", None)
    seen = await store.head(path)
    # With no second request to fall back on, it is the server's condition that lets this one by.
    assert await store._put_if(path, b"second", {"e_tag": f'"{seen.version}"'})
    for late in (store.replace(path, b"late", seen), store.upload(path, chunks())):
        with pytest.raises(Transient, match="has changed"):
            await late
    assert (await store.get(path))[1] == b"second"
    seen = await store.head(path)
    await store.delete(path)
    with pytest.raises(Transient, match="has changed"):
        await store.replace(path, b"late", seen)
    assert await store.head(path) is None


async def test_a_store_that_hides_absence_and_has_no_bulk_delete(store_at, variables):
    async with stricter(variables["AWS_ENDPOINT_URL"], denied="closed") as endpoint:
        store = store_at("tenantry", AWS_ENDPOINT_URL=endpoint)
        await use_every_call(store, "strict")
        await store.put("there/closed", b"data")
        with pytest.raises(Transient):
            await store.head("there/closed")
