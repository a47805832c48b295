"""Documents as version 1 wrote them. They may gain neighbours here, but must never change."""

import json
from dataclasses import asdict

from tenantry.apply.inventory import Inventory
from tenantry.apply.objects.ownership import summarize
from tenantry.kube.kinds import CONFIG_MAPS
from tenantry.kube.objects import Key, digest, encode_data
from tenantry.stacks.delivery.output import RenderInputs, render_step
from tenantry.stacks.records.revisions import Revision
from tenantry.stacks.spec.behavior import Behavior
from tenantry.tenants.pool.spares import Spare


def test_an_inventory_opens():
    entry = {
        "resource": ["v1", "ConfigMap", "configmaps", True],
        "key": ["shop", "page"],
        "part": "children",
        "uid": "u1",
        "digest": "d1",
        "fields": "f1",
        "generation": 2,
        "priority": 3,
    }
    stored = {"cluster": "host", "revisions": {"children": "r1"}, "notes": {"revision": "r2"}}
    inventory = Inventory.from_document({**stored, "entries": [entry]})
    [opened] = inventory.entries.values()
    assert (opened.resource, opened.key, opened.uid) == (CONFIG_MAPS, Key("shop", "page"), "u1")
    assert inventory.to_document() == {**stored, "entries": [entry]}


async def test_a_charts_output_is_found_under_the_hash_of_its_inputs():
    """Or a new release would render every chart again, and draw its passwords anew."""
    objects = [CONFIG_MAPS.new(Key("shop", "login"), data={"password": "drawn once"})]
    stored = {"47416e250d42d1cf3d2f": {"objects": objects, "hooks": []}}
    job = RenderInputs(
        instance={"spec": {"size": 1}},
        step=Behavior([{"directory": "", "engine": {"type": "helm"}}]).steps[0],
        source_digest="a" * 40,
        namespace="shop",
        cluster="host",
    )
    output = await render_step(job, None, open_source=None, stored=stored)
    assert (output.objects, output.charts) == (objects, stored)
    assert job.release == "5c2647c57febd5f56a24"


def test_a_revision_opens_under_the_id_that_inventories_name():
    stored = {
        "behavior": {
            "steps": [{"directory": "app", "engine": {"type": "jinja2"}}],
            "tenant_from": "spec.cluster",
        },
        "source": {"digest": "a" * 40, "spec": {"git": {"url": "https://git.example/app"}}},
        "secret_name": "login",
        "origin": "o1",
    }
    revision = Revision.from_document(stored)
    assert revision.to_document() == stored
    assert revision.id == "c67de0b4c097"


def test_a_spare_opens_with_its_root_namespace():
    stored = {
        "id": "s1",
        "provisioner": "native",
        "cluster_version": {"name": "default", "spec": {"kubernetesVersion": "v1.34.3"}},
        "serving": {"kubernetesVersion": "v1.34.3"},
        "is_ready": True,
        "claim": {"namespace": "shop", "name": "team-a", "uid": "u1"},
    }
    data = encode_data({"spare.json": json.dumps({**stored, "version": 1}).encode()})
    spare = Spare.of({"metadata": {"uid": "u2", "resourceVersion": "7"}, "data": data})
    assert stored.items() <= asdict(spare).items()
    assert spare.root == "tenantry-e8bc16-pool"


def test_the_hashes_in_an_inventory_stay_the_same():
    """Or a new release would take every object for drifted, and apply it again."""
    ours = {"manager": "tenantry", "operation": "Apply", "fieldsV1": {"f:data": {"f:é": {}}}}
    live = CONFIG_MAPS.new(Key("shop", "page"), metadata={"uid": "u1", "managedFields": [ours]})
    assert (digest(live), summarize(live)["fields"]) == (
        "61e7f3e056e1baf96663",
        "538cff790c1d7e3186bd",
    )
