"""What the syncer holds does not grow with what a tenant holds. Past a limit, it says so."""

import asyncio

import pytest

from tenantry.api.wellknown import NOT_SYNCED
from tenantry.clusters.copies import removal
from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig
from tenantry.syncer.engine import watches
from tenantry.syncer.tenant.config import TRANSPARENT
from tests.support.memory import MIB, allocations
from tests.support.objects import config_map
from tests.support.syncing import until
from tests.support.workloads import container, pod, service

LARGE = {"annotations": {"example.com/copy": "a" * 200_000}}


def large(manifest):
    return manifest | {"metadata": manifest["metadata"] | LARGE}


@pytest.mark.long
async def test_large_annotations_are_neither_listed_whole_nor_kept(syncing, monkeypatch):
    # A handshake holds 256 KiB until it ends, and chance decides how many overlap at the start.
    monkeypatch.setattr("asyncio.sslproto.SSLProtocol.max_size", 32 * 1024)
    for number in range(40):
        await syncing.create(kinds.CONFIG_MAPS, large(config_map(f"c{number}")))
    await syncing.start()
    for number in range(8):
        await syncing.create(kinds.PODS, pod(f"p{number}", metadata=LARGE))
        await syncing.create(kinds.SERVICES, large(service(f"s{number}")))
    await syncing.run_pod("p7")
    await syncing.settled()
    await syncing.stop()

    with allocations() as memory:
        await syncing.start()
    # That is 8 MB in the tenant alone, and 3 MB that is on the host too.
    assert memory.parsed < 0.5 * MIB
    assert memory.peak < 7 * MIB

    # What is too large to keep is still followed, in both directions.
    key, mark = Key(syncing.host_namespace, "p7"), {f"{TRANSPARENT}/a": "b"}
    await syncing.host.patch(kinds.PODS, key, {"metadata": {"labels": mark}})
    await syncing.tenant.patch(kinds.PODS, syncing.key("p7"), {"metadata": {"labels": {"c": "d"}}})

    async def has_both():
        found = [await get(kinds.PODS, "p7") for get in (syncing.get, syncing.copy)]
        return all((mark | {"c": "d"}).items() <= o["metadata"]["labels"].items() for o in found)

    await until(has_both)
    copy = await syncing.copy(kinds.SERVICES, "s0")
    assert LARGE["annotations"].items() <= copy["metadata"]["annotations"].items()
    await syncing.stop()
    with allocations() as memory:
        assert len(await removal.stop_pods(syncing.host, syncing.root)) == 8
    assert memory.peak < 1.5 * MIB


@pytest.mark.long
async def test_pods_that_name_many_large_config_maps_bring_them_one_at_a_time(syncing):
    names = [f"c{number}" for number in range(16)]
    for name in names:
        await syncing.create(kinds.CONFIG_MAPS, config_map(name, text="a" * 900_000))
    await syncing.start()
    volumes = [{"name": name, "configMap": {"name": name}} for name in names]
    with allocations() as memory:
        for number in range(4):
            await syncing.create(kinds.PODS, pod(f"p{number}", volumes=volumes))
        for number in range(4):
            await until(lambda number=number: syncing.copy(kinds.PODS, f"p{number}"))
    assert memory.peak < 12 * MIB
    assert len((await syncing.copy(kinds.CONFIG_MAPS, "c15"))["data"]["text"]) == 900_000


@pytest.mark.long
async def test_an_object_with_too_many_values_is_refused_and_the_others_are_served(syncing):
    await syncing.start()
    huge = pod("huge", containers=[container(args=["a"] * 60_000)])
    await syncing.create(kinds.PODS, huge)
    await syncing.create(kinds.PODS, pod("plain"))
    await until(lambda: syncing.copy(kinds.PODS, "plain"))
    refusal = "Pod huge cannot be copied: it has more than 50,000 values"
    assert await until(lambda: syncing.warnings("huge")) == [refusal]
    await syncing.hurried(lambda: refusal in syncing.notices.get(NOT_SYNCED, ""))

    await syncing.tenant.delete_object(kinds.PODS, await syncing.get(kinds.PODS, "huge"))
    await syncing.hurried(lambda: NOT_SYNCED not in syncing.notices)


@pytest.mark.long
async def test_objects_past_the_limit_are_left_out_until_there_is_room(syncing, monkeypatch):
    monkeypatch.setattr(watches, "OF_EACH_KIND", 8)
    monkeypatch.setattr(watches, "MORE_FOR_A_TENANT", 0)
    monkeypatch.setitem(watches.Informer.__init__.__kwdefaults__, "watch_seconds", 2)
    await syncing.start()
    await syncing.create(kinds.PODS, pod("running"))
    running = await syncing.run_pod("running")
    gates = {"schedulingGates": [{"name": "never"}]}
    gated = [await syncing.create(kinds.PODS, pod(f"g{n}", **gates)) for n in range(10)]
    await syncing.create(kinds.PODS, pod("late"))
    await syncing.hurried(lambda: "too many objects" in syncing.notices.get(NOT_SYNCED, ""))
    assert len(syncing.served.watches[kinds.PODS].objects) == 1 + 8
    assert await syncing.lacks_copy(kinds.PODS, "late")

    await syncing.tenant.delete_object(kinds.PODS, running)
    await syncing.end_pod("running")
    for obj in gated[:4]:
        await syncing.tenant.delete_object(kinds.PODS, obj)
    await until(lambda: syncing.copy(kinds.PODS, "late"))
    await syncing.hurried(lambda: NOT_SYNCED not in syncing.notices)


async def test_services_that_find_the_webhook_full_still_get_the_hosts_address(syncing):
    await syncing.start()
    reviews = syncing.served.reviews
    reviews.add(taken := reviews.left)
    first = await syncing.create(kinds.SERVICES, service("refused"))
    reviews.add(-taken)
    made = await asyncio.gather(*(syncing.create(kinds.SERVICES, service(n)) for n in "abc"))

    async def has_hosts_address(name):
        ours, theirs = [await get(kinds.SERVICES, name) for get in (syncing.get, syncing.copy)]
        return ours and ours["spec"]["clusterIP"] == dig(theirs, "spec", "clusterIP") and ours

    remade = await until(lambda: has_hosts_address("refused"))
    assert remade["metadata"]["uid"] != first["metadata"]["uid"]
    for obj in made:
        await until(lambda obj=obj: has_hosts_address(Key.of(obj).name))
    await until(lambda: reviews.used == 0)
