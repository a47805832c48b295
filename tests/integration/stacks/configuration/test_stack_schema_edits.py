import json
from copy import deepcopy

import pytest

from tests.support.kubectl import Kubectl
from tests.support.stacks import HOME, Stack, config_map_template, data_of
from tests.support.waiting import eventually

TEXT = {"type": "string"}
RULES = "x-kubernetes-validations"
SCHEMA = {
    "type": "object",
    "properties": {
        "size": TEXT,
        "since": TEXT,
        "low": {"type": "integer"},
        "high": {"type": "integer"},
        "tags": {"type": "array", "items": TEXT},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
        "old": {"type": "object", "properties": {"port": {"type": "integer", "default": 80}}},
    },
}
SPEC = {
    "size": "hunter2",
    "since": "yesterday",
    "low": 5,
    "high": 1,
    "tags": ["twin", "twin"],
    "free": {"kept": "hunter2"},
}


def files(text):
    return {"a.yaml.j2": config_map_template(text=text)}


def edited(properties=(), **keywords):
    merged = {**deepcopy(SCHEMA["properties"]), **dict(properties)}
    return {**SCHEMA, "properties": {n: s for n, s in merged.items() if s}, **keywords}


def crd_of(stack):
    return stack.host.get("crd", f"{stack.name}s.example.com")


def message_of(obj):
    return next(c["message"] for c in obj["status"]["conditions"] if c["type"] == "Ready")


def test_an_edit_that_would_invalidate_instances_waits_until_they_are_mended(host):
    stack = Stack(host, "Narrowed", files("one"), crd={"schema": SCHEMA}).install()
    stack.create("narrow-a", **SPEC)
    stack.create("narrow-b", size="huge")
    stack.create("narrow-c", size="small")
    generation = crd_of(stack)["metadata"]["generation"]

    for schema, fault in [
        (edited({"since": {**TEXT, "format": "date"}}), "spec.since would be invalid"),
        (edited(**{RULES: [{"rule": "!has(self.low) || self.low < self.high"}]}), "spec would be"),
        (edited({"low": TEXT}), "spec.low would be invalid"),
        (edited({"since": None}), "spec.since would be lost"),
        (edited({"free": {"type": "object"}}), "spec.free.kept would be lost"),
        (
            edited({"tags": {"type": "array", "items": TEXT, "x-kubernetes-list-type": "set"}}),
            "spec.tags would be invalid",
        ),
        (
            edited({"tags": {"type": "array", "items": {**TEXT, "maxLength": 2}}}),
            "spec.tags[0] would be invalid",
        ),
    ]:
        stack.entry["schema"] = schema
        found = stack.apply(files("two")).wait(status="False", reason="SchemaInvalidatesInstances")
        assert f"deleted: default/narrow-a ({fault}" in message_of(found)
        assert "narrow-b" not in message_of(found)

    stack.entry["schema"] = edited(required=["since"])
    stack.apply().wait(status="False", says="deleted: default/narrow-b (spec.since would be inv")
    stack.entry["schema"] = edited({"size": {**TEXT, "enum": ["small", "large"]}})
    found = stack.apply().wait(status="False", says="narrow-b (spec.size would be invalid)")
    assert "hunter2" not in json.dumps(found["status"]) + host("events", "-n", HOME)

    # The last accepted schema and revision serve on.
    assert crd_of(stack)["metadata"]["generation"] == generation
    stack.create("narrow-d", size="odd")
    assert data_of(host, "narrow-d") == {"text": "one"}
    stack.wait(status="False", says="narrow-d")

    stack.put("narrow-a", **{**SPEC, "size": "large"})
    stack.delete("narrow-b")
    stack.wait(status="False", says="deleted: default/narrow-d (spec.size would be invalid)")
    stack.put("narrow-d", size="small")
    stack.wait()
    eventually(lambda: data_of(host, "narrow-a") == {"text": "two"})


def test_an_edit_that_harms_no_instance_is_accepted(host):
    stack = Stack(host, "Widened", files("one"), crd={"schema": SCHEMA}).install()
    assert stack.create("wide", **SPEC)["spec"]["old"] == {"port": 80}
    for_new_ones = {"rule": "oldSelf.hasValue() || self == 'small'", "optionalOldSelf": True}
    stack.entry["schema"] = edited(
        {
            "old": None,  # It only ever held its default.
            "zone": {**TEXT, "default": "west"},
            "size": {**TEXT, RULES: [for_new_ones]},
            "since": {**TEXT, RULES: [{"rule": "self == oldSelf"}]},
        },
        required=["zone"],
    )
    stack.install(files("{{ spec.zone }}"))
    eventually(lambda: data_of(host, "wide") == {"text": "west"})

    stack.entry["schema"] = edited(**{RULES: [{"rule": "self.absent"}]})
    stack.apply().wait(status="False", reason="Invalid", says="undefined field 'absent'")


def test_what_was_invalid_before_does_not_hold_up_an_edit(host):
    stack = Stack(host, "Veteran", files("one"), crd={"schema": SCHEMA})
    stack.install().create("legacy", **SPEC)
    stack.entry["schema"] = None
    stack.install()
    narrow = {**TEXT, "enum": ["small"]}
    path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/size"
    patch = json.dumps([{"op": "replace", "path": path, "value": narrow}])
    host("patch", "crd", "veterans.example.com", "--type=json", "-p", patch)
    stack.entry["schema"] = edited({"size": narrow}, required=["size"])
    stack.install()


def test_a_kind_is_never_renamed(host):
    stack = Stack(host, "Mouse", files("one"), crd={"plural": "mice"}).install()
    uid = stack.create("mouse")["metadata"]["uid"]
    for plural in (None, "rodents"):
        stack.entry["plural"] = plural
        stack.apply().wait(status="False", reason="InvalidConfiguration", says="set plural: mice")
    other = Stack(host, "Rat", files("one"), crd={"plural": "mice"})
    other.apply().wait(status="False", says="is that of Mouse")
    host("delete", "stackconfiguration", other.name, "-n", HOME)
    assert host.get("mice", "mouse")["metadata"]["uid"] == uid
    assert host.get("crd", "rodents.example.com") is host.get("crd", "mouses.example.com") is None


@pytest.mark.long
def test_a_kind_changes_its_version_and_drops_the_old_one(host):
    stack = Stack(host, "Versioned", files("{{ spec.size }}"), crd={"schema": SCHEMA})

    def serve(stored, *others):
        stack.behaviors["crds"] = {f"Versioned.example.com/{stored}": stack.entry}
        stack.entry["versions"] = list(others)
        stack.install()

    def apply(version, name, size, manager="team"):
        instance = {**stack.instance(name, size=size), "apiVersion": f"example.com/{version}"}
        flags = ("--server-side", f"--field-manager={manager}", "-f-")
        return host.attempt("apply", *flags, stdin=json.dumps(instance))

    def ready(version, name):
        return Kubectl(host.kubeconfig).wait_ready(f"versioneds.{version}.example.com", name)

    def children():
        return [host.get("configmap", name)["metadata"] for name in ("ver-a", "ver-b")]

    serve("v1alpha1")
    for name in ("ver-a", "ver-b"):
        eventually(lambda name=name: apply("v1alpha1", name, "small").returncode == 0)
        ready("v1alpha1", name)
    before = children()

    serve("v1", "v1alpha1")
    assert ready("v1", "ver-a")["spec"] == ready("v1alpha1", "ver-a")["spec"]
    serve("v1")
    assert [v["name"] for v in crd_of(stack)["spec"]["versions"] if v["served"]] == ["v1"]
    eventually(lambda: apply("v1alpha1", "ver-a", "small").returncode)
    assert ready("v1", "ver-a")["spec"]["size"] == "small"
    assert children() == before

    # Its fields still have their managers, and can be applied.
    assert "conflict" in apply("v1", "ver-a", "large", manager="another").stderr
    assert apply("v1", "ver-a", "large").returncode == 0
    eventually(lambda: data_of(host, "ver-a") == {"text": "large"})
    host("delete", "versioneds.v1.example.com", "ver-a")
    assert host.get("configmap", "ver-a") is None
