import asyncio

import pytest
from aiohttp import web

from tenantry.kube.cache.informer import Informer
from tenantry.kube.kinds import NAMESPACES
from tenantry.kube.objects import Key, Resource
from tenantry.kube.problems import ApiError, Transient, Unreachable
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.discovery import Discovery
from tenantry.programs import processes
from tests.support.informers import following
from tests.support.objects import config_map
from tests.support.proxy import FaultyProxy
from tests.support.waiting import soon

CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")


@pytest.fixture
async def proxied(proxy):
    async with Client(proxy.connection) as client:
        yield client


def informer_of(client, label, resource=CONFIG_MAPS, **options):
    return following(Informer(client, Selection(resource, labels=label), **options))


async def create(client, label, number, **data):
    manifest = config_map(f"{label}-{number}", **data)
    manifest["metadata"]["labels"] = {label: ""}
    return await client.create(CONFIG_MAPS, manifest)


def names(informer):
    return sorted(key.name for key in informer.objects)


async def test_a_throttled_request_is_repeated_but_not_for_ever(proxy, proxied):
    proxy.throttle = 3
    assert (await create(proxied, "patient", 0))["metadata"]["uid"]
    assert len(proxy.requests) == 4

    proxy.throttle = 100
    with pytest.raises(ApiError) as refusal:
        await create(proxied, "patient", 1)
    assert refusal.value.code == 429


async def test_a_request_to_a_hung_server_times_out(bare, client):
    server = processes.find_in(bare.folder.host)["kube-apiserver"].handle
    async with Client(client.connection, timeout=0.3) as impatient:
        server.suspend()
        try:
            with pytest.raises(Unreachable, match="no answer in time"):
                await impatient.get(NAMESPACES, Key("", "default"))
        finally:
            server.resume()


async def test_it_lists_in_pages_and_then_follows_changes(client, proxy, proxied):
    first, *_ = [await create(client, "paged", number) for number in range(5)]
    async with informer_of(proxied, "paged", page_size=2) as informer:
        assert len(informer.objects) == 5
        assert sum("continue" in url.query for _, url in proxy.requests) >= 2

        await client.delete(CONFIG_MAPS, Key.of(first), uid=first["metadata"]["uid"])
        large = await create(client, "paged", 9, text="é<" * 300_000)
        await soon(lambda: names(informer) == [f"paged-{n}" for n in (1, 2, 3, 4, 9)])
        assert informer.objects[Key.of(large)]["data"] == large["data"]


async def test_a_bookmark_moves_the_watch_past_other_peoples_changes(client, proxy, proxied):
    async with informer_of(proxied, "quiet", watch_seconds=4) as informer:
        version = int((await create(client, "loud", 0))["metadata"]["resourceVersion"])
        await soon(lambda: int(proxy.requests[-1][1].query.get("resourceVersion", 0)) >= version)
        assert informer.objects == {}
        assert sum("watch" not in url.query for _, url in proxy.requests) == 1


async def test_a_silent_connection_is_replaced(client, proxy, proxied):
    async with informer_of(proxied, "silent", watch_seconds=2) as informer:
        await create(client, "silent", 0)
        await soon(lambda: informer.objects)
        proxy.silence()
        await create(client, "silent", 1)
        await soon(lambda: len(informer.objects) == 2)


@pytest.mark.long
async def test_after_410_it_lists_again_and_reports_what_went(bare, client, proxy, proxied):
    gone = await create(client, "expired", 0)
    async with informer_of(proxied, "expired") as informer:
        heard = []
        informer.subscribe(lambda key, old, new: heard.append((key.name, bool(old), bool(new))))
        await soon(lambda: "watch" in proxy.requests[-1][1].query)
        proxy.refusing = True
        proxy.silence()
        await client.delete(CONFIG_MAPS, Key.of(gone), uid=gone["metadata"]["uid"])
        await create(client, "expired", 1)
        # A new API server remembers no events from before its start.
        await asyncio.to_thread(bare.restart_api_server)
        assert names(informer) == ["expired-0"]

        proxy.refusing = False
        await soon(lambda: names(informer) == ["expired-1"])
        assert heard[1:] == [("expired-1", False, True), ("expired-0", True, False)]


async def test_waiting_for_a_kind_that_cannot_be_listed_says_why(client):
    with pytest.raises(Transient, match=r"cannot watch ghosts\.example\.com"):
        async with informer_of(client, "", Resource("example.com/v1", "Ghost", "ghosts")):
            pass


async def test_kinds_are_not_lost_to_the_discovery_of_a_server_that_is_starting(client):
    starting = {"/apis": (200, {"items": []}), "/readyz": (500, {})}

    def answer(request):
        if request.path in starting:
            status, body = starting[request.path]
            return web.json_response(body, status=status)
        return None

    async with FaultyProxy(client.connection) as proxy, Client(proxy.connection) as proxied:
        discovery = Discovery(proxied)
        await discovery.refresh()
        proxy.answer = answer
        with pytest.raises(ApiError):
            await discovery.refresh()
        assert discovery.versions("apps", "Deployment")
        del starting["/readyz"]
        await discovery.refresh()
        assert not discovery.versions("apps", "Deployment")
