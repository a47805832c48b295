"""What waits costs nothing until it can go on, however much of it there is."""

import pytest

from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig
from tenantry.kube.rest.client import Selection
from tenantry.syncer.kinds.endpointslices import SERVICE_NAME
from tests.support.objects import config_map
from tests.support.syncing import until
from tests.support.workloads import container, pod, thing


async def on_host(syncing, resource=kinds.PODS):
    found = await syncing.host.list(Selection(resource, syncing.host_namespace))
    return {Key.of(obj).name for obj in found}


async def holds(syncing, names):
    return await on_host(syncing) == set(names)


async def create_in_turn(syncing, pods):
    for manifest in pods:
        await syncing.create(kinds.PODS, manifest)
        await until(lambda name=manifest["metadata"]["name"]: name in syncing.reads(kinds.PODS))
    await syncing.settled()


async def delete(syncing, name):
    await syncing.tenant.delete_object(kinds.PODS, await syncing.get(kinds.PODS, name))


def needing(name, cpu):
    return pod(name, containers=[container(resources={"requests": {"cpu": cpu}})])


@pytest.mark.long
@pytest.mark.smoke
async def test_room_in_the_quota_wakes_only_the_pods_that_fit(syncing):
    await syncing.start(admits_all=True, quota={"requests.cpu": 5})
    await create_in_turn(syncing, [needing(f"first-{n}", 1) for n in range(5)])
    await create_in_turn(syncing, [needing("large", 6), *(needing(f"w{n}", 1) for n in range(20))])
    syncing.to_tenant.requests.clear()

    for number in range(5):
        await delete(syncing, f"first-{number}")

    async def is_full_again():
        names = await on_host(syncing)
        return len(names) == 5 and all(name.startswith("w") for name in names) and names

    admitted = await until(is_full_again)
    await syncing.settled()
    read = syncing.reads(kinds.PODS)
    assert {name for name in read if not name.startswith("first")} == admitted
    assert len(read) <= 5 * 10


@pytest.mark.long
async def test_pods_that_wait_for_one_config_map_all_start_and_a_hopeless_one_rests(syncing):
    def mounting(name, *maps):
        volumes = [{"name": named, "configMap": {"name": named}} for named in maps]
        return pod(name, volumes=volumes, automountServiceAccountToken=False)

    await syncing.start(quota={"configmaps": 1})
    for name in "abcd":
        await syncing.create(kinds.CONFIG_MAPS, config_map(name))
    await create_in_turn(syncing, [mounting("first", "a")])
    await create_in_turn(syncing, [mounting("one", "b"), mounting("two", "b")])
    assert await on_host(syncing) == {"first"}
    await delete(syncing, "first")
    await until(lambda: holds(syncing, ["one", "two"]))

    for name in ("one", "two"):
        await delete(syncing, name)
    await until(lambda: syncing.lacks_copy(kinds.CONFIG_MAPS, "b"))
    await create_in_turn(syncing, [mounting("hopeless", "c", "d")])
    assert syncing.reads(kinds.PODS).count("hopeless") <= 3
    assert await syncing.warnings("hopeless") != []


async def test_pods_are_left_alone_while_the_dns_starts(syncing):
    await syncing.start(has_dns=False)
    await create_in_turn(syncing, [pod("one"), pod("two")])
    syncing.to_tenant.requests.clear()
    for _ in range(3):
        syncing.skip(11)
        await syncing.settled()
    assert syncing.reads(kinds.PODS) == []

    syncing.bring_dns_up()
    await until(lambda: holds(syncing, ["one", "two"]))


@pytest.mark.long
async def test_an_address_wakes_only_the_endpoint_slices_that_name_it(syncing):
    slices = kinds.ENDPOINT_SLICES
    await syncing.start()
    for name, address in {"named": "10.244.0.1", "other": "10.244.9.9"}.items():
        fields = {"addressType": "IPv4", "endpoints": [{"addresses": [address]}]}
        metadata = {"labels": {SERVICE_NAME: "db"}}
        await syncing.create(
            slices, thing(slices.api_version, slices.kind, name, "", metadata, **fields)
        )
        await until(lambda name=name: syncing.copy(slices, name))
    await syncing.settled()
    syncing.to_tenant.requests.clear()

    async def has_endpoints(count):
        return len(dig(await syncing.copy(slices, "named"), "endpoints", default=[])) == count

    await syncing.create(kinds.PODS, pod("db"))
    assert (await syncing.run_pod("db"))["status"]["podIP"] == "10.244.0.1"
    await until(lambda: has_endpoints(1))
    await delete(syncing, "db")
    await syncing.end_pod("db")
    await until(lambda: has_endpoints(0))
    assert set(syncing.reads(slices)) == {"named"}


@pytest.mark.long
async def test_a_pod_that_cannot_start_again_after_a_stop_does_not_look_well(syncing):
    await syncing.start()
    await syncing.create(kinds.PODS, pod("alone"))
    copy = await until(lambda: syncing.copy(kinds.PODS, "alone"))
    running = {"name": "main", "ready": True, "state": {"running": {}}}
    status = {
        "conditions": [{"type": "Ready", "status": "True"}],
        "containerStatuses": [running | {"image": "a", "imageID": "a", "restartCount": 0}],
    }
    await syncing.host.patch(kinds.PODS, Key.of(copy), {"status": status}, subresource="status")
    await syncing.run_pod("alone")
    await syncing.stop()
    await syncing.host.delete(kinds.PODS, Key.of(copy), uid=copy["metadata"]["uid"], grace=0)
    syncing.obj["status"]["wokeAt"] = "2100-01-01T00:00:00Z"
    await syncing.start(has_dns=False)

    status = (await syncing.get(kinds.PODS, "alone"))["status"]
    [container] = status["containerStatuses"]
    assert not container["ready"] and container["state"].keys() == {"waiting"}
    [ready] = (condition for condition in status["conditions"] if condition["type"] == "Ready")
    assert (ready["status"], ready["message"]) == ("False", "the tenant's DNS has not started yet")
