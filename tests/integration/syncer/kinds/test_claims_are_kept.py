"""A host's claim goes only when its original's deletion was seen, and a restored one finds it."""

import re

import pytest

from tenantry.api.wellknown import CLAIMS_KEPT, CLAIMS_LOST, workload_namespace_name
from tenantry.clusters.copies import removal
from tenantry.clusters.copies.removal import FINALIZER
from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig, is_deleting
from tenantry.kube.problems import NotYet
from tenantry.syncer.storage.conditions import DISCARD
from tenantry.tenants.runtime.runner import ControlPlanes
from tests.support.storage import DOOMED, IN_USE, RETAINED, vanish
from tests.support.syncing import until
from tests.support.workloads import claim


async def set_finalizers(syncing, name, *finalizers):
    patch = {"metadata": {"finalizers": finalizers}}
    await syncing.tenant.patch(kinds.CLAIMS, syncing.key(name), patch)


async def has_finalizers(syncing, name, *finalizers):
    found = await syncing.get(kinds.CLAIMS, name)
    return set(dig(found, "metadata", "finalizers", default=[])) == set(finalizers)


def run_the_command_in(syncing, message):
    [tickets] = re.findall(f"`kubectl annotate virtualcluster .* {DISCARD}=(.*)`", message)
    syncing.obj["metadata"]["annotations"] = {DISCARD: tickets}
    syncing.publish()


async def test_a_deleted_claims_volume_goes_but_not_while_the_claim_is_held(syncing, disks):
    await disks.start()
    held, plain = await disks.new("held"), await disks.new("plain")
    await set_finalizers(syncing, "held", FINALIZER, "example.com/hold")
    await syncing.stop()
    await disks.delete("held")
    await disks.delete("plain")
    await syncing.start()
    await disks.on_host(plain, DOOMED)
    await disks.in_tenant(plain, None)
    await until(lambda: has_finalizers(syncing, "held", "example.com/hold"))
    await syncing.settled()
    assert not is_deleting(await syncing.copy(kinds.CLAIMS, "held"))

    await syncing.stop()
    await set_finalizers(syncing, "held")
    await syncing.start()
    await disks.on_host(held, DOOMED)
    assert CLAIMS_KEPT not in syncing.notices


async def test_one_that_vanished_is_kept_until_it_is_claimed_again_or_discarded(syncing, disks):
    await disks.start()
    wanted, unwanted = await disks.new("wanted", size="2Mi"), await disks.new("unwanted")
    await syncing.stop()
    await disks.lose("wanted")
    await vanish(syncing.tenant, kinds.CLAIMS, syncing.key("unwanted"))
    await syncing.start(admits_all=True, quota={"persistentvolumeclaims": 2})
    await until(lambda: "2 claim(s)" in syncing.notices.get(CLAIMS_KEPT, ""))
    await disks.ask("third")
    await disks.warned("third", "quota of 2 persistentvolumeclaims")
    await disks.delete("third")

    await disks.ask("wanted", accessModes=["ReadWriteMany"])
    await disks.warned("wanted", "does not fit spec.accessModes")
    await disks.delete("wanted")
    await until(lambda: syncing.lacks(kinds.CLAIMS, "wanted"))
    await syncing.settled()
    both = syncing.notices[CLAIMS_KEPT]
    await disks.ask("wanted")
    assert await disks.bound("wanted") == (wanted, wanted)
    await disks.warned("wanted", "with its data")
    await disks.on_host(unwanted, IN_USE)

    run_the_command_in(syncing, both)
    await disks.on_host(unwanted, DOOMED)
    await until(lambda: CLAIMS_KEPT not in syncing.notices)

    # The old request is still there, and names this claim too.
    await syncing.stop()
    await disks.lose("wanted")
    await syncing.start()
    assert "wanted@" in await disks.notice(CLAIMS_KEPT)
    await syncing.settled()
    assert not is_deleting(await syncing.copy(kinds.CLAIMS, "wanted"))


@pytest.mark.long
async def test_a_claim_from_before_the_finalizer_gets_it_and_nothing_else_changes(syncing, disks):
    await disks.start()
    await disks.new("old")
    await syncing.stop()
    protection = "kubernetes.io/pvc-protection"
    await set_finalizers(syncing, "old", protection)
    before = await syncing.copy(kinds.CLAIMS, "old")
    await syncing.start()
    assert await has_finalizers(syncing, "old", protection, FINALIZER)
    assert await syncing.copy(kinds.CLAIMS, "old") == before

    # As the tenant's pass does once its ClusterVersion has switched workloads off.
    planes = syncing.context.shared(ControlPlanes)
    syncing.version["spec"]["workloads"]["enabled"] = False
    syncing.publish()
    await until(lambda: not syncing.served)
    await planes.release_claims(syncing.root, syncing.tenant.connection)
    assert await has_finalizers(syncing, "old", protection)


@pytest.mark.long
async def test_restored_claims_find_their_volumes_or_say_that_they_are_lost(syncing, disks):
    await disks.start()
    names = ("same", "remade", "gone", "copied")
    volumes = {name: await disks.new(name) for name in names}
    snapshot = {name: await disks.save(name) for name in names}
    for name in ("remade", "gone", "copied"):
        await disks.delete(name)
        await until(lambda name=name: syncing.lacks_copy(kinds.CLAIMS, name))
        await disks.in_tenant(volumes[name], None)
    newer = await disks.new("remade")
    await disks.mark(volumes["same"], "Retain")
    await disks.on_host(volumes["same"], ("Bound", "Retain"))

    await syncing.stop()
    await disks.lose("same")
    await disks.lose("remade")
    for name in names:
        await disks.bring_back(snapshot[name], made_by="another" if name == "copied" else None)
    await syncing.start()

    assert await disks.bound("same") == (volumes["same"],) * 2
    await disks.in_tenant(volumes["same"], ("Bound", "Retain"))
    assert await disks.bound("remade") == (volumes["remade"], newer)
    assert f"{syncing.namespace}/gone" in await disks.notice(CLAIMS_LOST)
    await disks.warned("gone", "has gone from the host")
    await disks.in_tenant(volumes["gone"], None)
    assert await syncing.lacks_copy(kinds.CLAIMS, "gone")
    fresh = await disks.provision("copied")
    assert await disks.bound("copied") == (volumes["copied"], fresh)
    await disks.warned("copied", "new and empty")

    # Under the names that the tenant knows, these are the host's newer volumes.
    await disks.mark(volumes["remade"], "Retain")
    for name in ("remade", "gone", "copied"):
        await disks.delete(name)
    await disks.on_host(newer, RETAINED)
    await disks.on_host(fresh, DOOMED)
    await until(lambda: not syncing.notices.keys() & {CLAIMS_KEPT, CLAIMS_LOST})


@pytest.mark.long
async def test_a_restored_claim_gets_its_retained_volume_and_the_newer_one_stays(syncing, disks):
    await disks.start()
    older = await disks.new("data")
    snapshot = await disks.save("data")
    await disks.mark(older, "Retain")
    await disks.delete("data")
    await disks.on_host(older, RETAINED)
    newer = await disks.new("data")

    await syncing.stop()
    await disks.lose("data")
    await vanish(syncing.tenant, kinds.VOLUMES, Key("", older))
    await disks.bring_back(snapshot)
    await syncing.start()
    assert await disks.bound("data") == (older, older)
    await disks.on_host(newer, RETAINED)
    await disks.in_tenant(newer, RETAINED)


@pytest.mark.long
async def test_a_namespace_stays_on_the_host_for_as_long_as_it_holds_a_claim(syncing, disks):
    await disks.start()
    key = Key("", f"{syncing.namespace}-shop")
    on_host = Key("", workload_namespace_name(syncing.root, key.name))
    shop = await syncing.tenant.create(kinds.NAMESPACES, kinds.NAMESPACES.new(key))
    for name in ("lost", "deleted"):
        await syncing.tenant.create(
            kinds.CLAIMS, claim(name, key.name, storageClassName=disks.name)
        )
        await until(lambda name=name: syncing.host.get(kinds.CLAIMS, Key(on_host.name, name)))
    await syncing.stop()
    await vanish(syncing.tenant, kinds.CLAIMS, Key(key.name, "lost"))
    await syncing.tenant.delete_object(kinds.NAMESPACES, shop)
    await syncing.start()

    await until(lambda: not syncing.served.uid_of(kinds.NAMESPACES, key))
    await syncing.settled()
    assert not is_deleting(await syncing.host.get(kinds.NAMESPACES, on_host))
    message = await disks.notice(CLAIMS_KEPT)
    assert "deleted@" not in message
    run_the_command_in(syncing, message)

    async def is_going():
        found = await syncing.host.get(kinds.NAMESPACES, on_host)
        return not found or is_deleting(found)

    await until(is_going)


async def test_the_end_of_a_tenant_waits_for_a_claim_that_is_not_its_own(syncing, disks):
    await disks.start()
    await disks.ask("own")
    await until(lambda: syncing.copy(kinds.CLAIMS, "own"))
    await syncing.stop()
    place = Key("", syncing.host_namespace)
    foreign = await syncing.host.create(kinds.CLAIMS, claim("rescued", place.name))
    with pytest.raises(NotYet, match=f"kubectl delete pvc rescued -n {place.name}"):
        await removal.remove_namespaces(syncing.host, syncing.root)
    assert not is_deleting(await syncing.host.get(kinds.NAMESPACES, place))

    await syncing.host.delete_object(kinds.CLAIMS, foreign)
    assert await removal.remove_namespaces(syncing.host, syncing.root) == [place]
    assert is_deleting(await syncing.host.get(kinds.NAMESPACES, place))
