import asyncio
import base64
import gzip
import json

import pytest

from tenantry.apply.objects.changes import Action
from tenantry.apply.objects.ownership import Adoption
from tenantry.kube.kinds import CONFIG_MAPS
from tenantry.kube.objects import Key
from tenantry.kube.problems import NeedsChange, NotYet, Transient
from tests.support.objects import config_map, crd


def service(name, ports):
    metadata = {"name": name, "namespace": "default"}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": ports}}


async def test_it_creates_updates_and_prunes_each_part_by_itself(bare, rig):
    assert await rig.apply(config_map("a", n="1"), config_map("b")) == {
        "a": Action.CREATED,
        "b": Action.CREATED,
    }
    await rig.apply(config_map("aside"), part="other")
    assert await rig.apply(config_map("a", m="2")) == {"a": Action.CONFIGURED, "b": Action.DELETED}
    assert bare.get("configmap", "a")["data"] == {"m": "2"}
    assert await rig.apply() == {"a": Action.DELETED}
    assert bare.get("configmap", "aside")


async def test_the_inventory_is_written_before_the_object_and_has_a_version(bare, rig):
    await rig.apply(config_map("recorded"))
    assert rig.writes()[:2] == [
        ("POST", "/api/v1/namespaces/kube-system/secrets"),
        ("PATCH", "/api/v1/namespaces/default/configmaps/recorded"),
    ]
    stored = bare.secret(rig.inventory_name, "kube-system")["inventory.json.gz"]
    inventory = json.loads(gzip.decompress(stored))
    assert (inventory["version"], inventory["cluster"]) == (1, "host")
    assert inventory["entries"][0]["uid"] == bare.get("configmap", "recorded")["metadata"]["uid"]


async def test_nothing_is_written_while_nothing_of_ours_changes(bare, rig):
    wanted = service("calm", [{"port": 80}])
    await rig.apply(wanted, revision="r1")
    bare("annotate", "service", "calm", "somebody=else")
    before = rig.writes()
    assert await rig.apply(wanted, revision="r1") == {"calm": Action.UNCHANGED}
    assert rig.writes() == before
    assert await (await rig.open()).is_current("main", "r1")
    assert not await (await rig.open()).is_current("main", "r2")


@pytest.mark.parametrize(
    "tampering",
    [
        ("patch", "-p", '{"data":{"text":"edited"}}'),
        ("patch", "-p", '{"data":{"text":null}}'),
        ("label", "tenantry.dev/owner-uid-"),
        ("delete",),
    ],
    ids=" ".join,
)
async def test_drift_is_heard_of_and_repaired(bare, rig, tampering):
    name = f"drift-{rig.owner.uid}"
    await rig.apply(config_map(name, text="wanted"))
    bare(tampering[0], "configmap", name, *tampering[1:])
    await rig.until_drifted()
    await rig.apply(config_map(name, text="wanted"))
    repaired = bare.get("configmap", name)
    assert repaired["data"] == {"text": "wanted"}
    assert repaired["metadata"]["labels"] == {"tenantry.dev/owner-uid": rig.owner.uid}


@pytest.mark.parametrize("is_deleted", [False, True])
async def test_of_what_outruns_the_reply_to_a_creation_only_drift_is_news(client, rig, is_deleted):
    drift, key = rig.applier.target.drift, Key("default", f"early-{rig.owner.uid}")

    async def until_watch_has_it(wanted):
        async with asyncio.timeout(60):
            while bool(await drift.last_seen(CONFIG_MAPS, key)) != wanted:
                await asyncio.sleep(0.01)

    async def slow_reply():
        live = await client.apply(CONFIG_MAPS, rig.owner.mark(config_map(key.name)))
        await until_watch_has_it(True)
        if is_deleted:
            await client.delete_object(CONFIG_MAPS, live)
            await until_watch_has_it(False)
        return live

    await drift.last_seen(CONFIG_MAPS, key)
    rig.drifted.clear()
    await drift.own_write(CONFIG_MAPS, key, slow_reply())
    assert rig.drifted == [rig.owner.key] * is_deleted
    assert (await drift.last_seen(CONFIG_MAPS, key) is None) == is_deleted


async def test_a_namespace_and_a_crd_come_before_what_needs_them(bare, rig):
    metadata = {"name": "one", "namespace": "staged"}
    manifests = (
        {"apiVersion": "example.com/v1", "kind": "Gadget", "metadata": metadata},
        crd("Gadget"),
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "staged"}},
    )
    async with asyncio.timeout(60):
        while True:
            try:
                await rig.apply(*manifests)
                break
            except NotYet as problem:
                await asyncio.sleep(problem.retry_in)
    assert bare.get("gadget", "one", "staged")


async def test_somebody_elses_object_is_neither_changed_nor_deleted(bare, rig):
    bare.apply(config_map("theirs", text="theirs"))
    before = bare.get("configmap", "theirs")
    with pytest.raises(Transient, match="ConfigMap default/theirs already exists and is not ours"):
        await rig.apply(config_map("theirs", text="ours"), adoption=Adoption(lambda live: False))
    await (await rig.open()).delete()
    assert bare.get("configmap", "theirs") == before


async def test_a_stranger_under_a_name_that_was_ours_is_left_alone(bare, rig):
    await rig.apply(config_map("replaced"))
    bare("delete", "configmap", "replaced")
    bare.apply(config_map("replaced", text="theirs"))
    bare.apply(rig.owner.mark(config_map("lookalike")))
    await (await rig.open()).delete()
    assert bare.get("configmap", "replaced")
    assert bare.get("configmap", "lookalike")


async def test_adoption_takes_the_old_managers_fields_and_no_others(bare, rig):
    bare("create", "configmap", "old", "--from-literal=stale=1", "--field-manager=old-operator")
    bare("annotate", "configmap", "old", "somebody=else")
    adoption = Adoption(lambda live: True, managers={"old-operator"})
    assert await rig.apply(config_map("old", new="2"), adoption=adoption) == {"old": Action.ADOPTED}
    adopted = bare.get("configmap", "old")
    assert adopted["data"] == {"new": "2"}
    assert adopted["metadata"]["annotations"]["somebody"] == "else"


async def test_a_refused_object_is_named_and_nothing_is_pruned(bare, rig):
    await rig.apply(service("web", [{"port": 80}]), config_map("spared"))
    before = bare.get("service", "web")
    with pytest.raises(NeedsChange, match=r"Service default/web: .*spec\.ports"):
        await rig.apply(service("web", []))
    assert bare.get("service", "web") == before
    assert bare.get("configmap", "spared")


async def test_a_refused_secret_is_not_quoted(rig):
    secret = {**config_map("leaky"), "kind": "Secret", "stringData": {"pin": 987654}}
    with pytest.raises(NeedsChange, match="Secret default/leaky") as refusal:
        await rig.apply(secret)
    assert "987654" not in str(refusal.value)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (config_map("../secrets/x"), "not a valid name"),
        (config_map("homeless", namespace=""), "has no namespace"),
        ({"apiVersion": "v1", "kind": "ConfigMap"}, "has no metadata.name"),
        ({**config_map("x"), "kind": "Ghost"}, "does not serve Ghost"),
    ],
)
async def test_a_malformed_set_writes_nothing(rig, bad, cause):
    with pytest.raises((NeedsChange, Transient), match=cause):
        await rig.apply(config_map("sound"), bad)
    assert rig.writes() == []


async def test_an_object_seen_through_a_new_api_version_keeps_its_uid(bare, rig):
    scaler = {
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "scaler", "namespace": "default"},
        "spec": {
            "maxReplicas": 3,
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        },
    }
    await rig.apply({**scaler, "apiVersion": "autoscaling/v1"})
    uid = bare.get("hpa", "scaler")["metadata"]["uid"]
    await rig.apply({**scaler, "apiVersion": "autoscaling/v2"})
    assert bare.get("hpa", "scaler")["metadata"]["uid"] == uid


async def test_the_inventory_stays_until_the_last_object_is_really_gone(bare, rig):
    await rig.apply(config_map("held"))
    bare.patch("configmap", "held", {"metadata": {"finalizers": ["example.com/hold"]}})
    changes = await (await rig.open()).delete()
    assert [str(ref) for ref in changes.having(Action.DELETING)] == ["ConfigMap default/held"]
    assert bare.get("secret", rig.inventory_name, "kube-system")

    bare.patch("configmap", "held", {"metadata": {"finalizers": None}})
    assert not (await (await rig.open()).delete()).having(Action.DELETING)
    assert bare.get("secret", rig.inventory_name, "kube-system") is None


async def test_a_damaged_inventory_stops_everything(bare, rig):
    await rig.apply(config_map("safe"))
    damage = {"stringData": {"inventory.json.gz": "scribble"}}
    bare.patch("secret", rig.inventory_name, damage, "-n", "kube-system")
    with pytest.raises(NeedsChange, match=rig.inventory_name):
        await rig.apply()
    assert bare.get("configmap", "safe")


async def test_an_inventory_from_a_newer_release_is_refused(bare, rig):
    await rig.apply(config_map("future"))
    newer = base64.b64encode(gzip.compress(b'{"version": 2}')).decode()
    bare.patch(
        "secret", rig.inventory_name, {"data": {"inventory.json.gz": newer}}, "-n", "kube-system"
    )
    with pytest.raises(NeedsChange, match="version 2, from a newer release"):
        await rig.apply()
