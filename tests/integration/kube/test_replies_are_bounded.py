"""No list, watch or reply of a tenant's server fills the operator's memory or ends its task."""

import asyncio
import gzip

import pytest
from aiohttp import web

from tenantry.apply.objects.ownership import OWNER_ANNOTATION, summarize
from tenantry.kube.cache.budget import Budget
from tenantry.kube.cache.informer import Informer
from tenantry.kube.kinds import CONFIG_MAPS
from tenantry.kube.objects import Key
from tenantry.kube.problems import ApiError, BadReply, TooLarge, Transient
from tenantry.kube.rest.client import Client, Selection
from tests.support.informers import running
from tests.support.memory import MIB, allocations
from tests.support.objects import config_map
from tests.support.waiting import soon


@pytest.fixture
async def wary(proxy):
    async with Client(proxy.connection, large_replies=asyncio.Semaphore()) as client:
        yield client


async def fill(client, namespace, numbers, size=250_000):
    for number in numbers:
        manifest = config_map(f"c{number}", namespace)
        manifest["metadata"]["annotations"] = {OWNER_ANNOTATION: "a" * size}
        manifest["metadata"]["labels"] = {"filled": ""}
        await client.create(CONFIG_MAPS, manifest)


@pytest.mark.parametrize("part", ["metadata_only", "identity_only"])
async def test_a_list_and_a_burst_are_read_one_object_at_a_time(client, wary, namespace, part):
    await fill(client, namespace, range(24))
    selection = Selection(CONFIG_MAPS, namespace, "filled", **{part: True})
    async with running(Informer(wary, selection, trim=summarize)) as informer:
        with allocations() as memory:
            await informer.wait_synced()
            await fill(client, namespace, range(24, 48))
            await soon(lambda: len(informer.objects) == 48)
    assert memory.peak < 4 * MIB
    assert memory.kept < MIB


@pytest.mark.parametrize(
    "body",
    [
        b"[]",
        b'{"items":[{}]}',
        b'{"metadata":{},"items":[]}',
        b'{"metadata":{"resourceVersion":"1"},"items":[{"metadata":{"name":[]}}]}',
        b'{"metadata":{"resourceVersion":"1"},"items":[{"metadata":{"uid":"u","name":"%s"}}]}'
        % (b"a" * 5000),
        b'{"items":[{"a":[%s{}]}]}' % (b"{}," * 200_000),
    ],
    ids=lambda body: f"{len(body)} bytes",
)
async def test_a_list_that_is_none_is_an_error_that_passes(proxy, wary, namespace, body):
    proxy.answer = lambda request: web.Response(body=body, content_type="application/json")
    async with running(Informer(wary, Selection(CONFIG_MAPS, namespace), trim=summarize)) as watch:
        with pytest.raises(Transient, match=r"not one that a Kubernetes|more than 150,000 values"):
            await watch.wait_synced()
        proxy.answer = lambda request: None
        await soon(lambda: watch.synced.is_set() and watch.last_error is None)


async def test_a_reply_is_refused_past_a_limit_and_is_never_inflated(proxy, wary):
    async def get(body, **options):
        response = web.Response(body=body, content_type="application/json", **options)
        proxy.answer = lambda request: response
        await wary.get(CONFIG_MAPS, Key("default", "any"))

    huge = b'{"message":"%s"}' % (b"a" * 9 * MIB)
    with pytest.raises(TooLarge, match="8 MiB"):
        await get(huge)
    with pytest.raises(BadReply):
        await get(gzip.compress(huge), headers={"Content-Encoding": "gzip"})
    with pytest.raises(ApiError) as refusal:
        await get(huge, status=403)
    assert (refusal.value.code, len(refusal.value.message)) == (403, 64 * 1024)


async def test_a_watch_past_its_budget_fails_until_there_are_fewer(client, wary, namespace):
    await fill(client, namespace, range(3), size=1)
    budget, selection = Budget(3), Selection(CONFIG_MAPS, namespace, "filled")
    async with running(Informer(wary, selection, trim=summarize, budget=budget)) as informer:
        await informer.wait_synced()
        await fill(client, namespace, [3], size=1)
        await soon(lambda: informer.last_error)
        with pytest.raises(Transient, match="more objects with our labels"):
            await informer.wait_synced()

        await client.delete_object(CONFIG_MAPS, await client.get(CONFIG_MAPS, Key(namespace, "c0")))
        await soon(informer.synced.is_set)
        assert (len(informer.objects), budget.left) == (3, 0)
    assert budget.left == 3
