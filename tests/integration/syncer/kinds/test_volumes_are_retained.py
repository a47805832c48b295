"""A volume that is marked Retain in the tenant behaves as it does on a cluster."""

from copy import deepcopy
from uuid import uuid4

import pytest

from tenantry.api.wellknown import ADMIN, workload_namespace_name
from tenantry.apply import handover
from tenantry.cli.status.leftovers import find_left
from tenantry.clusters import connections
from tenantry.clusters.copies import removal
from tenantry.clusters.copies.retained import POLICY, Record
from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.client import Selection
from tenantry.tenants.runtime import volumes
from tenantry.tenants.runtime.tenant import Tenant
from tests.support.storage import DOOMED, IN_USE, RETAINED
from tests.support.syncing import until
from tests.support.workloads import claim


async def retained(disks, name, **spec):
    volume = await disks.new(name, **spec)
    await disks.mark(volume, "Retain")
    await disks.delete(name)
    await disks.on_host(volume, RETAINED)
    await disks.in_tenant(volume, RETAINED)
    return volume


@pytest.mark.parametrize(
    "mode", [pytest.param("Immediate", marks=pytest.mark.smoke), "WaitForFirstConsumer"]
)
@pytest.mark.long
async def test_it_outlives_its_claim_is_bound_again_and_goes_when_set_back(syncing, disks, mode):
    await disks.start(mode=mode, quota={"requests.storage": "4Mi"})
    volume = await retained(disks, "first", size="3Mi")
    await disks.ask("more", size="2Mi")
    await disks.warned("more", "1 retained volume(s) count")
    await disks.delete("more")

    await disks.ask("named", volumeName=volume)
    await disks.warned("named", "until its spec.claimRef is removed")
    await disks.patch(volume, claimRef=None)
    assert await disks.bound("named") == (volume, volume)
    copy = await syncing.copy(kinds.CLAIMS, "named")
    assert copy["spec"]["resources"]["requests"] == {"storage": "3Mi"}
    await disks.delete("named")
    await disks.in_tenant(volume, RETAINED)

    # An Available volume is not deleted, whatever its policy.
    await disks.patch(volume, claimRef=None, **{POLICY: "Delete"})
    await disks.in_tenant(volume, ("Available", "Delete"))
    await disks.ask("matching")
    assert await disks.bound("matching") == (volume, volume)
    await disks.on_host(volume, IN_USE)
    await disks.mark(volume, "Retain")
    await disks.delete("matching")
    await disks.on_host(volume, RETAINED)

    await disks.ask("last", size="2Mi")
    await disks.warned("last", "1 retained volume(s) count")
    await disks.mark(volume, "Delete")
    await disks.on_host(volume, DOOMED)
    await disks.in_tenant(volume, None)
    await syncing.settled()
    assert await syncing.copy(kinds.CLAIMS, "last")


@pytest.mark.long
async def test_a_mark_counts_although_no_operator_ran_and_the_volume_was_deleted(syncing, disks):
    await disks.start()
    volume = await disks.new("data")
    await syncing.stop()
    await disks.mark(volume, "Retain")
    await disks.tenant.delete_object(kinds.VOLUMES, await syncing.get(kinds.VOLUMES, volume))
    await disks.delete("data")
    await syncing.start()
    record = Record.on(await disks.on_host(volume, RETAINED))
    namespace = await disks.host.get(kinds.NAMESPACES, Key("", record.tenant.namespace))
    assert (record.tenant, record.claim) == (Key.of(syncing.obj), syncing.key("data"))
    assert record.namespace_uid == namespace["metadata"]["uid"]
    await disks.in_tenant(volume, RETAINED)


@pytest.mark.long
async def test_one_whose_claim_came_before_the_default_class_is_bound_again(syncing, disks):
    await syncing.create(kinds.CLAIMS, claim("early"))
    await disks.start(is_default=True)
    volume = await disks.provision("early")
    await disks.bound("early")
    assert (await syncing.get(kinds.VOLUMES, volume))["spec"].get("storageClassName") == disks.name

    await disks.mark(volume, "Retain")
    await disks.delete("early")
    await disks.in_tenant(volume, RETAINED)
    await disks.patch(volume, claimRef=None)
    await syncing.create(kinds.CLAIMS, claim("next", volumeName=volume))
    assert await disks.bound("next") == (volume, volume)


async def test_an_administrators_retain_is_not_the_tenants_to_undo(syncing, disks):
    await disks.start(policy="Retain", admits_all=True)
    volume = await disks.new("data")
    await disks.mark(volume, "Delete")
    await disks.warned(volume, "administrator")
    await disks.in_tenant(volume, ("Bound", "Retain"))
    await disks.delete("data")
    await disks.on_host(volume, RETAINED)
    await disks.mark(volume, "Delete")
    await disks.in_tenant(volume, RETAINED)
    await disks.on_host(volume, RETAINED)

    # Once it is given to somebody else, it is no longer the tenant's.
    another = {"namespace": "default", "name": "another", "uid": None}
    await disks.host.patch(kinds.VOLUMES, Key("", volume), {"spec": {"claimRef": another}})
    await disks.in_tenant(volume, None)
    await disks.ask("again", volumeName=volume)
    await disks.warned("again", "only a volume that this tenant has retained")
    assert await syncing.lacks_copy(kinds.CLAIMS, "again")


def leaving(syncing, **status):
    metadata = syncing.obj["metadata"] | {"deletionTimestamp": "2030-01-01T00:00:00Z"}
    status["clusterNamespace"] = syncing.root
    return Tenant(syncing.context, {"metadata": metadata, "status": status})


async def delete_tenant(syncing, **status):
    """As its pass would, with no syncer running. The namespaces' own end takes seconds."""
    await volumes.before_deletion(leaving(syncing, **status))
    for copy in await removal.claims_of(syncing.host, syncing.root):
        await syncing.host.delete_object(kinds.CLAIMS, copy.obj)


async def start_the_next(syncing, disks, tenant_cluster):
    syncing.root, syncing.namespace = f"{disks.name}-next", f"{disks.name}-b"
    syncing.host_namespace = workload_namespace_name(syncing.root, syncing.namespace)
    syncing.obj["status"]["clusterNamespace"] = syncing.root
    await syncing.set_up(tenant_cluster)
    await syncing.start()


async def stop_serving(syncing):
    syncing.obj["status"]["sleep"] = {}
    syncing.publish()
    await until(lambda: not syncing.served)
    del syncing.obj["status"]["sleep"]


@pytest.mark.long
async def test_a_tenant_that_cannot_be_read_is_waited_for_and_then_leaves_its_volumes(
    syncing, disks, monkeypatch
):
    await disks.start()
    marked = await disks.new("marked")
    await stop_serving(syncing)
    await disks.mark(marked, "Retain")
    await syncing.host.request("DELETE", kinds.SECRETS.path(Key(syncing.root, ADMIN)))
    with pytest.raises(NotYet, match="marked Retain"):
        await delete_tenant(syncing)
    monkeypatch.setattr(volumes, "_PATIENCE", 0)
    await delete_tenant(syncing)
    await disks.on_host(marked, RETAINED)
    [event] = await syncing.host.list(Selection(kinds.EVENTS, Key.of(syncing.obj).namespace))
    assert event["reason"] == "VolumesRetained"


@pytest.mark.long
@pytest.mark.parametrize(("last_read", "fate"), [("noon", DOOMED), ("dawn", RETAINED)])
async def test_a_sleepers_volume_goes_only_if_it_was_read_before_this_very_sleep(
    syncing, disks, monkeypatch, last_read, fate
):
    monkeypatch.setattr(connections, "from_inline", lambda *_, **__: syncing.tenant.connection)
    await disks.start()
    volume = await disks.new("data")
    await stop_serving(syncing)
    await volumes.before_stop(leaving(syncing, wokeAt=last_read))
    await delete_tenant(syncing, wokeAt="noon", sleep={"reason": "Idle"}, phase="Sleeping")
    await disks.on_host(volume, fate)


@pytest.mark.long
async def test_it_outlives_its_tenant_counts_for_the_next_and_only_its_namesake_has_it(
    syncing, disks, monkeypatch, tenant_cluster
):
    monkeypatch.setattr(connections, "from_inline", lambda *_, **__: syncing.tenant.connection)
    await disks.start(quota={"requests.storage": "4Mi"})
    marked, plain = await disks.new("marked", size="3Mi"), await disks.new("plain")
    await stop_serving(syncing)
    await disks.mark(marked, "Retain")
    await delete_tenant(syncing)
    await disks.on_host(marked, RETAINED)
    await disks.on_host(plain, DOOMED)
    original, namespace = deepcopy(syncing.obj), Key.of(syncing.obj).namespace
    assert not (await find_left(syncing.host, namespace, "tenantry-system")).found
    await syncing.clean_up()

    async def left():
        return (await find_left(syncing.host, namespace, "tenantry-system")).found

    [item] = await until(left)
    assert (item.what, item.by) == (f"PersistentVolume/{marked}", f"VirtualCluster/{disks.name}")

    syncing.obj["metadata"]["name"] = "stranger"
    await start_the_next(syncing, disks, tenant_cluster)
    await disks.ask("more", size="2Mi")
    await disks.warned("more", "1 retained volume(s) count")
    await disks.ask("heir", volumeName=marked)
    await disks.warned("heir", "only a volume that this tenant has retained")

    syncing.obj["metadata"] = original["metadata"]
    await syncing.restart()
    assert await disks.bound("heir") == (marked, marked)
    volume = await disks.on_host(marked, ("Bound", "Retain"))
    assert dig(volume, "spec", "claimRef", "namespace") == syncing.host_namespace
    assert not await left()


@pytest.mark.long
async def test_under_another_namespace_uid_its_claim_names_the_hand_over_and_binds_after_it(
    syncing, disks, tenant_cluster
):
    await disks.start()
    volume = await retained(disks, "data")
    await syncing.clean_up()
    namespace, earlier = Key.of(syncing.obj).namespace, str(uuid4())
    recorded = {"annotations": {"tenantry.dev/namespace-uid": earlier}}
    await syncing.host.patch(kinds.VOLUMES, Key("", volume), {"metadata": recorded})

    async def left():
        return (await find_left(syncing.host, namespace, "default")).found

    command = f"`tenantry hand-over {namespace} --from {earlier}`"
    assert command in (await until(left))[0].advice
    await start_the_next(syncing, disks, tenant_cluster)
    await disks.ask("heir", volumeName=volume)
    await disks.warned("heir", command)
    home = syncing.context.settings.namespace
    await syncing.host.apply(kinds.NAMESPACES, kinds.NAMESPACES.new(Key("", home)))
    await handover.allow(syncing.host, home, namespace, earlier)
    assert await disks.bound("heir") == (volume, volume)
