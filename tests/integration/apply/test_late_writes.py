"""A replica's request is held back, its successor works, and then the request arrives."""

import asyncio
from http import HTTPStatus

import pytest

from tenantry.apply.inventory import Inventory
from tenantry.apply.late_creations import LONGEST_DELAY
from tenantry.apply.objects.changes import Action
from tenantry.apply.record import Record
from tenantry.controller.status import Reconciled
from tenantry.kube import clock
from tenantry.kube.durations import now, timestamp
from tenantry.kube.kinds import CONFIG_MAPS, SECRETS, SERVICES
from tenantry.kube.objects import Key
from tenantry.kube.rest.client import Client
from tenantry.stacks.records.helm_secrets import HelmSecrets
from tests.support.launcher import MovableClock
from tests.support.objects import config_map
from tests.support.syncing import until
from tests.support.workloads import service


@pytest.fixture
def name(unique):
    return unique("late-")


@pytest.fixture
def live(client, name):
    return lambda: client.get(CONFIG_MAPS, Key("default", name))


async def test_an_update_does_not_undo_a_newer_one(earlier, rig, name, live):
    await earlier.apply(config_map(name, n="1"))
    late = await earlier.proxy.cut_short(earlier.apply(config_map(name, n="2")), "PATCH", name)
    await rig.apply(config_map(name, n="3"))
    assert await late.arrive() == HTTPStatus.CONFLICT
    assert (await live())["data"] == {"n": "3"}


async def test_an_update_that_was_taken_back_meanwhile_is_drift(earlier, rig, name, live):
    await earlier.apply(config_map(name, n="1"))
    late = await earlier.proxy.cut_short(earlier.apply(config_map(name, n="2")), "PATCH", name)
    assert await rig.apply(config_map(name, n="1")) == {name: Action.UNCHANGED}
    [ours] = (await live())["metadata"]["managedFields"]
    await until(lambda: timestamp(now()) > ours["time"])  # The server notes whole seconds.
    rig.drifted.clear()
    assert await late.arrive() == HTTPStatus.OK
    await until(lambda: rig.drifted)
    assert await rig.apply(config_map(name, n="1")) == {name: Action.CONFIGURED}
    assert (await live())["data"] == {"n": "1"}


async def test_an_own_update_takes_two_requests_and_is_no_news(rig, client, name, live):
    await rig.apply(config_map(name, n="1"), config_map(f"{name}-next"))
    [ours] = (await live())["metadata"]["managedFields"]
    await until(lambda: timestamp(now()) > ours["time"])
    rig.proxy.requests.clear()
    rig.drifted.clear()
    await rig.apply(config_map(name, n="2"), config_map(f"{name}-next"))
    assert [m for m, url in rig.proxy.requests if url.name == name] == ["GET", "PATCH"]
    # The watch is in order, so this event comes after that of the update.
    await client.delete_object(
        CONFIG_MAPS, await client.get(CONFIG_MAPS, Key("default", f"{name}-next"))
    )
    await until(lambda: rig.drifted)
    assert rig.drifted == [rig.owner.key]


async def test_an_inventory_with_no_times_is_current(rig, name):
    await rig.apply(config_map(name), revision="r1")
    record = Record(rig.applier.host, "kube-system", rig.owner, "inventory")
    document = await record.load()
    [entry] = document["entries"]
    entry["fields"], time = entry["fields"].split("@")
    await record.save(document)
    assert time and await (await rig.open()).is_current("main", "r1")


async def test_somebody_elses_change_between_read_and_write_fails_nothing(bare, rig, name, live):
    def interfere(request):
        if request.method in waiting and request.path.endswith(name):
            waiting.remove(request.method)
            bare.patch("configmap", name, {"metadata": {"labels": {request.method: "first"}}})

    await rig.apply(config_map(name, n="1"))
    waiting, rig.proxy.answer = {"PATCH", "DELETE"}, interfere
    assert await rig.apply(config_map(name, n="2")) == {name: Action.CONFIGURED}
    assert (await live())["data"] == {"n": "2"}
    assert await rig.apply() == {name: Action.DELETED}
    assert not waiting and await live() is None


async def test_a_deletion_spares_what_is_wanted_again(earlier, rig, name, live):
    await earlier.apply(config_map(name, n="1"))
    late = await earlier.proxy.cut_short(earlier.apply(), "DELETE", name)
    await rig.apply(config_map(name, n="2"))
    assert await late.arrive() == HTTPStatus.CONFLICT
    assert await live()


async def test_a_deletion_of_what_nobody_has_touched_since_is_drift(earlier, rig, name, live):
    await earlier.apply(config_map(name))
    late = await earlier.proxy.cut_short(earlier.apply(), "DELETE", name)
    await rig.apply(config_map(name))
    assert await late.arrive() == HTTPStatus.OK
    await rig.until_drifted()
    assert await rig.apply(config_map(name)) == {name: Action.CREATED}


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
async def test_an_inventory_is_neither_taken_back_nor_deleted(client, earlier, rig, name, method):
    await earlier.apply(config_map(name))
    work = (await earlier.open()).delete() if method == "DELETE" else earlier.apply()
    late = await earlier.proxy.cut_short(work, method, rig.inventory_name)
    await rig.apply(config_map(f"{name}-new"))
    assert await late.arrive() == HTTPStatus.CONFLICT
    stored = await Record(client, "kube-system", rig.owner, "inventory").load()
    assert [ref.key.name for ref in Inventory.from_document(stored).entries] == [f"{name}-new"]


async def test_a_creation_leaves_the_successors_object_alone(earlier, rig, name, live):
    late = await earlier.proxy.cut_short(earlier.apply(config_map(name, n="1")), "PATCH", name)
    await rig.apply(config_map(name, n="2"))
    assert await late.arrive() == HTTPStatus.CONFLICT
    assert (await live())["data"] == {"n": "2"}


@pytest.mark.parametrize("was_made_again", [False, True])
@pytest.mark.parametrize("verb", ["prune", "delete"])
async def test_a_creation_of_what_was_given_up_is_removed(
    earlier, rig, name, live, verb, was_made_again
):
    late = await earlier.proxy.cut_short(earlier.apply(config_map(name)), "PATCH", name)
    if was_made_again:
        await rig.apply(config_map(name))
    await (rig.apply() if verb == "prune" else (await rig.open()).delete())
    assert await late.arrive() == HTTPStatus.CREATED

    async def has_gone():
        return await live() is None

    await until(has_gone, timeout=30)


@pytest.mark.parametrize("how", ["by a backup", "wanted again", "too late", "share moved"])
async def test_what_comes_back_in_any_other_way_stays(
    client, earlier, rig, name, live, how, monkeypatch
):
    monkeypatch.setattr(clock, "_clock", moved := MovableClock())
    late = await earlier.proxy.cut_short(earlier.apply(config_map(name)), "PATCH", name)
    await rig.apply(config_map(name))
    saved = await live()
    await rig.apply()
    rig.proxy.requests.clear()
    if how == "by a backup":
        del saved["metadata"]["resourceVersion"]
        await client.create(CONFIG_MAPS, saved)
    elif how == "wanted again":
        await rig.apply(config_map(name))
        await (owned := await rig.open()).orphan("main", "left")
        await owned.save()
    else:
        moved.move_to(LONGEST_DELAY + 1) if how == "too late" else await rig.applier.late.forget()
        await late.arrive()
    drift = rig.applier.target.drift
    await until(lambda: drift.last_seen(CONFIG_MAPS, Key("default", name)))
    assert not [task for task in asyncio.all_tasks() if task.get_name().startswith("removal")]
    assert await live() and "DELETE" not in dict(rig.proxy.requests)


async def test_a_status_a_finalizer_and_a_release_record_are_not_taken_back(
    client, proxy, rig, name
):
    made, release = await client.create(SERVICES, service(name, "default")), Key("default", name)
    await HelmSecrets(client, release, rig.owner).write({"info": {}}, 1, "pending-install")
    async with Client(proxy.connection) as proxied:
        old, history = Reconciled(proxied, SERVICES, made), HelmSecrets(proxied, release, rig.owner)
        status = old.update_status({"conditions": []})
        late = [
            await proxy.cut_short(status, "PUT", "status"),
            await proxy.cut_short(old.add_finalizer("a.example/old"), "PATCH", name),
            await proxy.cut_short(history.set_status(1, "failed"), "PUT", ".v1"),
        ]
    await Reconciled(client, SERVICES, made).annotate({"moved": "on"})
    await HelmSecrets(client, release, rig.owner).set_status(1, "deployed")
    assert [await request.arrive() for request in late] == [HTTPStatus.CONFLICT] * 3
    record = await client.get(SECRETS, Key("default", f"sh.helm.release.v1.{name}.v1"))
    assert record["metadata"]["labels"]["status"] == "deployed"
