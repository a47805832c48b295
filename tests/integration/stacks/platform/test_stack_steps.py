import json
from functools import partial

import pytest

from tests.support.care import cli
from tests.support.leftovers import SHARED
from tests.support.objects import crd, virtual_cluster
from tests.support.platform import chart_files, history, set_status, uid_in, values_in, warning
from tests.support.stacks import HOME, Stack, config_map_template, data_of
from tests.support.waiting import eventually

SERVER = """
apiVersion: example.com/v1
kind: Engine
metadata: {name: {{ metadata.name }}}
spec: {size: {{ spec.size | default(1) }}}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ metadata.name }}}
stringData: {word: sesame-opens}
"""
FILES = {
    "server/a.yaml": SERVER,
    "users/a.yaml": config_map_template(
        "-users", address="{{ children.Engine[metadata.name].status.address }}"
    ),
}
STEPS = [{"name": "server", "directory": "server"}, {"directory": "users", "after": ["server"]}]
RULE = {"kind": "Engine", "field": "status.phase", "healthy": ["Up"], "failed": ["Broken"]}
OUTPUTS = {
    "url": "db://{{ children.Engine[metadata.name].status.address }}",
    "size": "{{ children.Engine[metadata.name].spec.size }}",
}
WORD = "{{ children.Secret[metadata.name].data.word | b64decode }}"


def platform(host, kind, **more):
    host.apply(crd("Engine"))
    entry = {"hooks": {"reconcile": STEPS}, "health": [RULE], "outputs": OUTPUTS}
    return Stack(host, kind, FILES, crd=entry | {"secretOutputs": {"word": WORD}} | more).install()


def step(directory, engine="jinja2", **more):
    return {"directory": directory, "engine": {"type": engine}, **more}


def stack_of(host, kind, files, *steps, **crd):
    entry = {"hooks": {"reconcile": list(steps)}, **crd}
    return Stack(host, kind, files, crd=entry, trustInstances=True).install()


def change_steps(stack, name, namespace, *steps, files=None):
    """Returns the instance once it is Ready with them."""
    stack.entry["hooks"] = {"reconcile": list(steps)}
    revision = stack.apply(files).wait()["status"]["kinds"][0]["revision"]
    eventually(lambda: stack.wait_for(name, namespace)["status"]["revision"] == revision)
    return stack.wait_for(name, namespace)


def test_a_step_waits_for_health_follows_what_it_reads_and_goes_first(host, unique, namespace):
    stack = platform(host, unique("Base"), columns=["url"])
    stack.put("a", namespace)
    stack.fails("a", "Progressing", f"step server: Engine {namespace}/a waits for", namespace)
    set_status(host, "engine", "a", namespace, phase="Broken", address="first")
    stack.fails("a", "ChildFailed", "has the status.phase Broken", namespace)
    assert data_of(host, "a-users", namespace) is None

    set_status(host, "engine", "a", namespace, phase="Up")
    status = stack.wait_for("a", namespace)["status"]
    assert data_of(host, "a-users", namespace) == {"address": "first"}
    assert status["outputs"] == {"url": "db://first", "size": 1}
    assert host.secret(status["outputsSecret"], namespace) == {"word": b"sesame-opens"}
    assert "db://first" in host("get", stack.kind, "-n", namespace)

    set_status(host, "engine", "a", namespace, address="second")
    eventually(lambda: data_of(host, "a-users", namespace) == {"address": "second"})
    eventually(lambda: stack.wait_for("a", namespace)["status"]["outputs"]["url"] == "db://second")
    host.api.delete("secret", status["outputsSecret"], namespace)
    eventually(lambda: host.get("secret", status["outputsSecret"], namespace))

    hold = partial(host.api.patch, "configmap", "a-users", namespace=namespace)
    hold({"metadata": {"finalizers": ["example.com/held"]}})
    host.api.delete(stack.kind, "a", namespace)
    stack.fails("a", "Deleting", "a-users", namespace)
    assert "deletionTimestamp" not in host.get("engine", "a", namespace)["metadata"]
    hold({"metadata": {"finalizers": None}})
    host.wait_gone(stack.kind, "a", namespace)
    assert host.get("engine", "a", namespace) is None
    assert not host.list("secrets", "-n", namespace)


def test_an_output_that_cannot_be_had_is_named_and_a_secret_stays_out(host, unique, namespace):
    stack = platform(host, unique("Base"), outputs={"size": OUTPUTS["size"], "word": WORD})
    stack.put("a", namespace)
    set_status(host, "engine", "a", namespace, phase="Up", address="first")
    obj = stack.fails("a", "WaitingForOutput", "only secretOutputs can read", namespace)
    assert obj["status"]["outputs"] == {"size": 1}
    assert "sesame" not in json.dumps(obj)


@pytest.mark.long
def test_steps_and_outputs_are_quiet_after_a_restart(bare, operator, namespace):
    stack = platform(bare, "Quiet", values="word: {{ metadata.name }}")
    stack.entry["valuesFrom"] = [{"kind": "Secret", "name": "{{ spec.login }}", "optional": True}]
    stack.entry["rollback"] = {}
    stack.install().put("a", namespace, login="none")
    set_status(bare, "engine", "a", namespace, phase="Up", address="first")
    stack.wait_for("a", namespace)
    operator.kill()

    operator = bare.start_operator("--min-resync-period=200ms")
    passes = {"controller": "stacks/Quiet.example.com"}
    eventually(lambda: operator.metric("tenantry_reconcile_seconds_count", **passes) >= 5)
    assert (operator.writes(), operator.handle.children()) == (0, [])
    set_status(bare, "engine", "a", namespace, address="second")
    eventually(lambda: data_of(bare, "a-users", namespace) == {"address": "second"})
    stack.delete("a", "-n", namespace)


def test_giving_a_live_stack_steps_deletes_and_draws_nothing(host, unique, namespace):
    notes = config_map_template("-notes", text="kept")
    files = chart_files("chart/") | {"notes/a.yaml": notes, "other/.keep": ""}
    stack = stack_of(host, unique("Grown"), files, step("chart", "helm"), step("notes"))
    stack.create("a", namespace)
    drawn, uid = data_of(host, "a", namespace), uid_in(host, "configmap", "a-notes", namespace)

    def nothing_has_changed():
        assert data_of(host, "a", namespace) == drawn
        assert uid_in(host, "configmap", "a-notes", namespace) == uid
        assert history(host, "a", namespace) == [(1, "deployed")]

    change_steps(stack, "a", namespace, step("chart", "helm", name="db"), step("notes"))
    nothing_has_changed()
    later = step("notes", after=["server"])
    change_steps(stack, "a", namespace, step("chart", "helm", name="server"), later)
    nothing_has_changed()
    change_steps(stack, "a", namespace, step("notes"), step("chart", "helm"))
    nothing_has_changed()

    steps = step("notes", name="first"), step("other", name="second", after=["first"])
    change_steps(stack, "a", namespace, *steps)
    assert data_of(host, "a", namespace) is None
    assert not host.list("secrets", "-n", namespace)
    for moved in ({"notes/.keep": "", "other/a.yaml": notes}, files):
        change_steps(stack, "a", namespace, *steps, files=moved)
        assert uid_in(host, "configmap", "a-notes", namespace) == uid

    stack.apply({"notes/a.yaml": notes, "other/a.yaml": notes})
    stack.fails("a", "Invalid", "is defined by an earlier step too", namespace)


def test_steps_have_their_own_source_target_and_release(host, shared_tenant, unique):
    tenant, name, inside = shared_tenant, unique("spread-"), unique("inside-")
    target = {"virtualClusterFrom": "spec.cluster", "namespaceFrom": "spec.into"}
    seen = "seen: {{ children.ConfigMap[metadata.name].data.drawn }}"
    stack = stack_of(
        host,
        unique("Spread"),
        chart_files(),
        step("", "helm", name="db", target=target),
        step("", "helm", name="web", target=target, after=["db"], values=seen),
        step("", after=["web"], source={"files": {"a.yaml": config_map_template(text="host")}}),
    )
    spec = {"cluster": tenant.name, "into": inside}
    first = stack.create(name, SHARED, **spec)
    drawn = data_of(tenant, name, inside)
    assert values_in(tenant, f"{name}-web", inside) == {"seen": drawn["drawn"]}
    assert data_of(host, name, SHARED) == {"text": "host"}
    assert [found["name"] for found in first["status"]["releases"]] == [name, f"{name}-web"]
    assert history(tenant, f"{name}-web", inside) == [(1, "deployed")]

    stack.delete(name, "-n", SHARED, "--cascade=orphan")
    stack.create(name, SHARED, **spec)
    assert data_of(tenant, name, inside) == drawn

    last = stack.create(name, SHARED, **{**spec, "into": "elsewhere"})
    assert f"it stays in the namespace {inside}" in warning(last, "NotMoved")
    assert tenant.get("namespace", "elsewhere") is None

    stack.delete(name, "-n", SHARED)
    assert (data_of(tenant, name, inside), data_of(host, name, SHARED)) == (None, None)
    assert not tenant.list("secrets", "-n", inside)
    assert tenant.get("namespace", inside)
    for instance in (first, last):
        eventually(
            lambda obj=instance: obj["metadata"]["uid"] not in host("get", "secrets", "-n", HOME)
        )
    tenant("delete", "namespace", inside, "--wait=false")


def test_a_live_instance_keeps_its_names_when_kustomize_is_told_to(host, unique, namespace):
    files = {"a.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}"}
    stack = stack_of(host, unique("Named"), files, step("", "kustomize"))
    stack.create("old", namespace)
    uid = uid_in(host, "configmap", "old-settings", namespace)

    engine = {"type": "kustomize", "kustomize": {"keepNames": True}}
    old = change_steps(stack, "old", namespace, {"directory": "", "engine": engine})
    assert "with a prefix" in warning(old, "NotMoved")
    assert uid_in(host, "configmap", "old-settings", namespace) == uid
    assert warning(stack.create("new", namespace), "NotMoved") is None
    assert host.get("configmap", "settings", namespace)


def test_a_secret_output_of_a_tenants_chart_is_on_the_host_until_dropped(
    host, shared_tenant, unique
):
    name, kind = unique("told-"), unique("Told")
    outputs = {"drawn": "{{ children.ConfigMap[metadata.name].data.drawn }}"}
    entry = {"target": {"virtualClusterFrom": "spec.cluster"}, "secretOutputs": outputs}
    stack = stack_of(host, kind, chart_files(), step("", "helm"), **entry)
    secret = stack.create(name, SHARED, cluster=shared_tenant.name)["status"]["outputsSecret"]
    drawn = data_of(shared_tenant, name)["drawn"]
    assert host.secret(secret, SHARED) == {"drawn": drawn.encode()}

    stack.delete(name, "-n", SHARED, "--cascade=orphan")
    stack.create(name, SHARED, cluster=shared_tenant.name)
    assert host.secret(secret, SHARED) == {"drawn": drawn.encode()}

    del stack.entry["secretOutputs"]
    assert "outputsSecret" not in change_steps(stack, name, SHARED, step("", "helm"))["status"]
    assert host.get("secret", secret, SHARED) is None
    assert data_of(shared_tenant, name)["drawn"] == drawn
    stack.delete(name, "-n", SHARED)
    assert data_of(shared_tenant, name) is None


def test_templates_may_render_the_namespace_that_was_created_for_them(host, shared_tenant, unique):
    name = unique("own-")
    files = {"a.yaml": f"{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}"}
    target = {"virtualClusterFrom": "spec.cluster", "namespace": name}
    stack = stack_of(host, unique("Housed"), files, step(""), target=target)
    uid = stack.create(name, SHARED, cluster=shared_tenant.name)["metadata"]["uid"]
    labels = shared_tenant.get("namespace", name)["metadata"]["labels"]
    assert labels["tenantry.dev/owner-uid"] == uid
    stack.delete(name, "-n", SHARED)
    assert shared_tenant.get("namespace", name) is None


@pytest.mark.long
def test_an_instance_whose_own_tenant_sleeps_can_be_deleted(host, unique, namespace):
    files = {
        "tenant/a.yaml": json.dumps(virtual_cluster("own", namespace)),
        "inside/a.yaml": config_map_template(text="inside"),
    }
    inside = step("inside", after=["tenant"], target={"virtualClusterFrom": "metadata.name"})
    stack = stack_of(host, unique("Whole"), files, step("tenant", "yaml", name="tenant"), inside)
    stack.create("own", namespace)
    assert data_of(host.tenant("own", namespace), "own") == {"text": "inside"}
    cli(host, "sleep", "own", "-n", namespace)
    stack.fails("own", "Asleep", namespace=namespace)
    host.api.delete(stack.kind, "own", namespace)
    host.wait_gone(stack.kind, "own", namespace)
    assert host.get("vc", "own", namespace) is None
