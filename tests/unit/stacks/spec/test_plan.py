import re

import pytest

from tenantry.api.stackconfiguration import StackConfigurationSpec
from tenantry.kube.problems import NeedsChange
from tenantry.stacks.spec.crd import (
    check_plurals,
    crd_for,
    plural_of,
    status_room,
    with_parent_defaults,
)
from tenantry.stacks.spec.plan import GVK, KindSchema, Plan
from tenantry.stacks.spec.source import as_files

BROKEN = "a: {{ absent }}\nb: {{ spec. }}"


def plan_of(spec):
    return Plan.of(StackConfigurationSpec.model_validate({**spec, "trustInstances": True}))


def plan(key="A.example.com/v1", engine=None, **entry):
    entry = {"hooks": {"reconcile": [{"directory": ""}]}, **entry}
    return plan_of({"behaviors": {"source": {"files": {}}, "engine": engine, "crds": {key: entry}}})


@pytest.mark.parametrize(
    ("key", "gvk"),
    [
        ("SampleClaim.a.b.io/v1alpha1", GVK("SampleClaim", "a.b.io", "v1alpha1")),
        ("ConfigMap.v1", GVK("ConfigMap", "", "v1")),
    ],
)
def test_upstreams_keys(key, gvk):
    assert (GVK.parse(key), str(gvk)) == (gvk, key)


def test_a_hook_has_its_own_engine_or_else_its_kinds_or_else_the_default():
    hooks = {"reconcile": [{"directory": "a", "engine": {"type": "yaml"}}, {"directory": "b"}]}

    def engines(found):
        (behavior,) = found.behaviors.values()
        return [step["engine"]["type"] for step in behavior.entries]

    spec = {
        "source": {"files": {}},
        "engine": {"type": "helm2"},
        "crds": {"A.b/v1": {"hooks": hooks}},
    }
    assert engines(plan_of({"behaviors": spec})) == ["yaml", "helm2"]
    spec["crds"]["A.b/v1"]["engine"] = {"type": "jinja2"}
    assert engines(plan_of({"behaviors": spec})) == ["yaml", "jinja2"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"key": "nodot"}, "Kind.group/version"),
        ({"key": "webapp.example.com"}, "Kind.group/version"),
        ({"key": "VirtualCluster.tenancy.x-k8s.io/v1alpha1"}, "operator's own kinds"),
        ({}, "no engine"),
        ({"engine": {"type": "yaml"}, "versions": ["v2"]}, "versions is for the CRD"),
        ({"engine": {"type": "ksonnet"}}, "ksonnet"),
        ({"hooks": {"postCreate": []}}, "postCreate"),
    ],
)
def test_a_bad_configuration_is_named(options, cause):
    with pytest.raises(NeedsChange, match=cause):
        plan(**options)


@pytest.mark.parametrize(
    ("field", "entry"),
    [
        ("values", {"values": BROKEN}),
        ("outputs.url", {"outputs": {"url": BROKEN}}),
        ("secretOutputs.key", {"secretOutputs": {"key": BROKEN}}),
        ("valuesFrom[0].name", {"valuesFrom": [{"kind": "Secret", "name": BROKEN}]}),
        (
            "hooks.reconcile[0].values",
            {"hooks": {"reconcile": [{"directory": "", "values": BROKEN}]}},
        ),
    ],
)
def test_a_template_that_is_not_jinja2_is_refused_with_its_line(field, entry):
    with pytest.raises(NeedsChange, match=re.escape(f"{field}, line 2: ")):
        plan(engine={"type": "jinja2"}, **entry)


def test_two_kinds_cannot_share_a_crd():
    schemas = {GVK("Bus", "a.b", "v1"): KindSchema({}), GVK("Car", "a.b", "v1"): KindSchema({})}
    check_plurals(schemas)
    with pytest.raises(NeedsChange, match="both have the plural buses"):
        check_plurals({**schemas, GVK("Coach", "a.b", "v1"): KindSchema({}, plural="buses")})


def test_plurals():
    assert list(map(plural_of, ["WebApp", "Redis", "Policy", "Gateway"])) == [
        "webapps",
        "redises",
        "policies",
        "gateways",
    ]


def test_a_parent_is_defaulted_only_if_that_makes_it_valid():
    port = {"type": "integer", "default": 80}
    assert (
        with_parent_defaults({"properties": {"a": {"properties": {"port": port}}}})["default"] == {}
    )
    assert with_parent_defaults({"properties": {"port": port}, "required": ["port"]})[
        "default"
    ] == {"port": 80}
    assert "default" not in with_parent_defaults(
        {"properties": {"port": port, "host": {}}, "required": ["host"]}
    )
    assert "default" not in with_parent_defaults({"items": {"properties": {"port": port}}})["items"]


def test_room_for_our_status():
    crd = crd_for(GVK("A", "b.c", "v1"), KindSchema({}))
    assert status_room(crd, "v1") == {
        *("conditions", "observedGeneration", "revision"),
        *("outputs", "outputsSecret", "releases"),
    }
    fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
    pruning = {**fields["properties"], "outputs": {"type": "object"}}
    root = {"properties": {"status": {"properties": pruning}}}
    crd["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": root}
    assert status_room(crd, "v1") == fields["properties"].keys() - {"outputs"}
    narrow = {
        "type": "array",
        "items": {"type": "object", "properties": {"type": {"type": "string"}}},
    }
    root = {"properties": {"status": {"properties": {"conditions": narrow}}}}
    crd["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": root}
    assert status_room(crd, "v1") == status_room(None, "v1") == set()


def test_a_config_maps_keys_become_paths():
    data = {"templates___helpers.tpl": "", "a__b__c.yaml": "", "_top.j2": ""}
    assert list(as_files({"data": data})["files"]) == [
        "templates/_helpers.tpl",
        "a/b/c.yaml",
        "_top.j2",
    ]
