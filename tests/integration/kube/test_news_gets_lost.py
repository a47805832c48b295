"""A reply or an event that never arrives, each at the one moment when it could leave something."""

import asyncio
import json
import uuid

import pytest
from aiohttp import web

from tenantry.apply.objects.ownership import Owner
from tenantry.controller.problems import is_stale_write
from tenantry.controller.status import Reconciled
from tenantry.controller.tasks import Tasks
from tenantry.kube.cache.informer import InformerFactory
from tenantry.kube.kinds import CONFIG_MAPS, SECRETS
from tenantry.kube.objects import Key, Resource
from tenantry.kube.problems import ApiError, Unreachable
from tenantry.kube.rest.client import Client, Selection
from tenantry.render.transport.spec import Pinned
from tenantry.stacks.records.revisions import PinnedSource, Revision, Revisions
from tenantry.stacks.spec.behavior import Behavior
from tests.support.objects import cluster_version, config_map, crd, virtual_cluster
from tests.support.stacks import HOME, Stack, config_map_template
from tests.support.waiting import eventually

QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")


@pytest.fixture
def env(proxy, tmp_path):
    return {"KUBECONFIG": proxy.write_kubeconfig(tmp_path / "kubeconfig")}


async def test_a_delete_that_met_a_conflict_is_not_taken_for_done(client, proxy):
    live = await client.create(CONFIG_MAPS, config_map("contested"))
    proxy.answer = lambda request: web.Response(status=409) if request.method == "DELETE" else None
    async with Client(proxy.connection) as proxied:
        await proxied.delete(CONFIG_MAPS, Key.of(live), uid="of-a-namesake")
        with pytest.raises(ApiError):
            await proxied.delete_object(CONFIG_MAPS, live)


async def test_writing_to_an_object_that_has_just_gone_is_no_failure(client):
    live = await client.create(QUOTAS, QUOTAS.new(Key("default", "released")))
    await client.delete_object(QUOTAS, live)
    subject = Reconciled(client, QUOTAS, live)
    for write in (subject.add_finalizer("example.com/held"), subject.update_status({"used": {}})):
        with pytest.raises(ApiError) as refusal:
            await write
        assert is_stale_write(refusal.value)


async def test_a_fetch_drops_a_ghost_but_not_what_arrived_meanwhile(client):
    informers, key = InformerFactory(client, Tasks().spawn), Key("default", "ghost")
    store = informers.feed(CONFIG_MAPS)
    store.observe(None, CONFIG_MAPS.new(key))
    assert await informers.fetch(CONFIG_MAPS, key) is None
    assert key not in store.objects

    asyncio.get_running_loop().call_soon(store.observe, "ADDED", CONFIG_MAPS.new(key))
    assert await informers.fetch(CONFIG_MAPS, key) is None
    assert key in store.objects


async def test_a_revision_whose_write_went_unanswered_is_deleted_all_the_same(client, proxy):
    owner = Owner("StackConfiguration", Key("default", "unanswered"), str(uuid.uuid4()))
    stored = Selection(SECRETS, labels=f"tenantry.dev/revision={owner.uid}")
    proxy.loses_reply = lambda request: request.method == "POST"
    async with Client(proxy.connection) as proxied:
        revisions = Revisions(proxied, "default", owner)
        with pytest.raises(Unreachable):
            await revisions.add(
                Revision(Behavior([]), {"": PinnedSource(Pinned("sha256:0", {}), None, "")})
            )
        assert await client.list(stored)
        await revisions.keep_only(())
    assert await client.list(stored) == []


async def test_an_instance_with_no_room_for_status_leaves_no_inventory(bare, proxy, env):
    def scenario():
        operator = bare.start_operator("--controllers=stacks", env=env)
        bare.apply(crd("Mute"))
        files = {"map.yaml.j2": config_map_template(text="one")}
        stack = Stack(bare, "Mute", files, crd={"schema": None}).install()
        stack.put("mute")
        eventually(lambda: "applied and healthy" in bare("events", "--for=mute/mute"))
        inventory = f"inventory-{bare.get('mute', 'mute')['metadata']['uid']}"
        assert bare.get("secret", inventory, HOME)

        def is_idle():
            queue = json.loads(operator.http("/debug/controllers/stacks/Mute.example.com")[1])
            return not any(queue["queue"].values())

        proxy.loses_reply = lambda request: request.path.endswith("/mutes/mute")
        stack.delete("mute")
        eventually(is_idle)
        assert "the connection was lost" in operator.log
        assert bare.get("secret", inventory, HOME) is None

    await asyncio.to_thread(scenario)


def test_a_crd_that_no_status_lists_goes_with_its_configuration_after_its_instances(bare):
    operator = bare.start_operator("--controllers=stacks")
    stack = Stack(bare, "Unlisted", {"map.yaml.j2": config_map_template(text="one")}).install()
    operator.kill()
    configuration = ("stackconfiguration", stack.name)
    bare.patch(*configuration, {"status": None}, "--subresource=status", "-n", HOME)
    stack.put("early")
    bare("delete", *configuration, "-n", HOME, "--wait=false")

    bare.start_operator("--controllers=stacks")
    stack.wait(status="False", reason="InUse", says="default/early")
    stack.delete("early")
    bare.wait_gone(*configuration, HOME)
    assert bare.get("crd", "unlisteds.example.com") is None


@pytest.mark.long
async def test_a_tenant_that_went_while_the_watch_was_away_is_no_longer_counted(bare, proxy, env):
    def counted(tenants):
        eventually(lambda: bare.get("cv", "default").get("status", {}).get("tenants") == tenants)

    def scenario():
        bare.start_operator("--controllers=clusterversion", env=env)
        bare.apply(cluster_version(), virtual_cluster("unseen"))
        counted(1)
        proxy.refusing = True
        proxy.silence()
        bare("delete", "vc", "unseen")
        # A new API server remembers no events from before its start.
        bare.restart_api_server()
        proxy.refusing = False
        counted(0)

    await asyncio.to_thread(scenario)
