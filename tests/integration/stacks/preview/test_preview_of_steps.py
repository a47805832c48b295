import os

import pytest

from tenantry.kube import yaml
from tests.support.charted import RBAC, user_with
from tests.support.forks import tenantry
from tests.support.leftovers import SHARED
from tests.support.objects import config_map, crd, namespace_named, virtual_cluster
from tests.support.previews import (
    JINJA2,
    PASSWORD,
    assert_hides,
    changes,
    file_of,
    headings,
    login,
    three_steps,
)
from tests.support.servers import chart_repository
from tests.support.stacks import CHART_YAML, Stack, config_map_template
from tests.support.waiting import eventually


def render(folder, *objects):
    env = {**os.environ, "KUBECONFIG": "/nonexistent"}
    result = tenantry("stack", "render", file_of(folder, *objects), env=env)
    found = yaml.load_all(result.stdout, source="the output")
    return result, {(obj["kind"], obj["metadata"]["name"]): obj for obj in found}


def as_developer(host, namespace, role):
    rules = [
        {"apiGroups": [group], "resources": [resource], "verbs": ["*"]}
        for group, resource in (("", "secrets"), ("example.com", "*"))
    ]
    metadata = {"name": role}
    host.apply(
        {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": metadata, "rules": rules}
    )
    kubeconfig = str(user_with(host, role, namespace).kubeconfig)
    return lambda *args: host.cli("stack", *args, "-n", namespace, KUBECONFIG=kubeconfig)


def test_render_goes_as_far_as_it_can_without_a_cluster(tmp_path):
    stack = three_steps(None, "Offline")
    given = [stack.manifest, {**stack.instance("a", port=1), "apiVersion": "example.com/v1beta1"}]
    result, _ = render(tmp_path, *given)
    assert result.returncode == 1
    assert "step db: valuesFrom needs the Secret default/login: add that" in result.stderr

    result, objects = render(tmp_path, *given, login("default"))
    assert result.returncode == 0, result.stderr
    assert objects["Secret", "a-db"]["stringData"]["password"] == PASSWORD
    assert "# Offline default/a, step db\n" in result.stdout
    first, second = result.stderr.splitlines()
    assert "step app is left out: it reads what only a cluster gives" in first
    assert "clusterIP" in first
    assert "step last is left out" in second

    live = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a-db"}}
    result, objects = render(
        tmp_path, *given, login("default"), live | {"spec": {"clusterIP": "x"}}
    )
    assert result.stderr == ""
    assert objects["ConfigMap", "a-app"]["data"].items() >= {"host": "x", "port": "1"}.items()
    assert ("ConfigMap", "a-last") in objects


def test_diff_and_tree_follow_the_steps(host, namespace, tmp_path):
    stack = three_steps(host, "Stepped").install()
    host.apply(login(namespace))

    def diff(*others, name="a", version="v1", **spec):
        given = {**stack.instance(name, namespace, **spec), "apiVersion": f"example.com/{version}"}
        result = host.cli("stack", "diff", file_of(tmp_path, given, *others))
        assert_hides(result, PASSWORD, "battery-staple")
        return result

    new = diff()
    assert [heading.split()[0] for heading in headings(new)] == ["ConfigMap", "Secret", "Service"]
    assert "step app is not shown: it reads what earlier steps have only once they" in new.stderr

    stack.create("a", namespace)
    for same in (diff(), diff(version="v1beta1"), diff(stack.manifest)):
        assert (same.returncode, same.stdout, same.stderr) == (0, "", "")
    assert changes(diff(greeting="hi")) == ["- greeting: hello", "+ greeting: hi"]
    # The later step sees the Service as it will be, with the address that it has.
    upgrade = diff(port=6000)
    assert {"+ revision: '2'", "+ - port: 6000", "+ port: '6000'"} <= set(changes(upgrade))
    assert not any("host:" in line for line in changes(upgrade))
    assert {"- shouted: '*** (before)'", "+ hint: '*** (after)'"} <= set(
        changes(diff(login(namespace, "battery-staple")))
    )
    failed = diff(port=13)
    assert (failed.returncode, "step db: helm: " in failed.stderr) == (2, True)

    stack.entry["hooks"]["reconcile"].pop()
    assert headings(diff(stack.manifest)) == [f"ConfigMap {namespace}/a-last would be pruned"]
    stack.entry["schema"] = {"properties": {"port": {"type": "integer", "maximum": 9}}}
    assert f"{namespace}/a (spec.port would be invalid)" in diff(stack.manifest).stderr

    tree = host.cli("stack", "tree", "steppeds.v1beta1.example.com/a", "-n", namespace).stdout
    assert [line.split()[0][2:] for line in tree.splitlines()[2:]] == [
        *("ConfigMap/a-app", "ConfigMap/a-db", "ConfigMap/a-last", "Secret/a-db", "Service/a-db")
    ]


def test_tree_goes_by_the_kinds_health_rules(host, namespace):
    rules = [{"kind": "ConfigMap", "field": "data.phase", "healthy": ["up"], "failed": ["down"]}]
    files = {"a.yaml.j2": config_map_template(phase="down")}
    stack = Stack(host, "Judged", files, crd={"health": rules}).install()
    stack.put("a", namespace)
    stack.fails("a", "ChildFailed", namespace=namespace)
    tree = host.cli("stack", "tree", "judged/a", "-n", namespace).stdout
    assert tree.split()[-5:] == ["Failed", "has", "the", "data.phase", "down"]
    run = as_developer(host, namespace, namespace)
    assert eventually(lambda: run("tree", "judged/a").stdout) == tree


@pytest.mark.long
def test_steps_in_two_clusters(host, shared_tenant, tmp_path, unique):
    inner, name = unique("inner-"), unique("both-")
    target = {"virtualClusterFrom": "spec.cluster", "namespace": inner}
    chart = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} }, data: "
    files = {
        "host/a.yaml.j2": config_map_template(text="{{ spec.text }}")
        + f"{{% if spec.cluster != 'plain' %}}\n---\n{yaml.dump(virtual_cluster('new', SHARED))}"
        + "{% endif %}",
        "chart/Chart.yaml": CHART_YAML,
        "chart/templates/a.yaml": chart + "{text: {{ .Values.text }} }}",
    }
    steps = [
        {"name": "host", "directory": "host", "engine": JINJA2},
        {"name": "chart", "directory": "chart", "target": target, "after": ["host"]},
    ]
    stack = Stack(host, "Both", files, engine="helm", crd={"hooks": {"reconcile": steps}}).install()

    def diff(*others, **spec):
        given = stack.instance(name, SHARED, **{"cluster": "plain", "text": "one", **spec})
        return host.cli("stack", "diff", file_of(tmp_path, given, *others))

    there = f"in tenant {SHARED}/plain would be"
    assert headings(diff())[1:] == [
        f"ConfigMap {inner}/{name} {there} created",
        f"Namespace {inner} {there} created",
    ]
    unchecked = diff(cluster="new")
    assert f"{inner}/{name} in tenant {SHARED}/new would be created" in headings(unchecked)[-1]
    assert "unchecked by any server" in unchecked.stderr

    stack.create(name, SHARED, cluster="plain", text="one")
    assert diff().returncode == 0
    assert changes(diff(text="two")) == ["- text: one", "+ text: two"] * 2
    assert f"ConfigMap {inner}/{name} {there} pruned" in headings(diff(cluster="new"))
    target["namespace"] = "elsewhere"
    stays = diff(stack.manifest)
    assert (stays.stdout, f"it stays in the namespace {inner}" in stays.stderr) == ("", True)

    tree = host.cli("stack", "tree", f"both/{name}", "-n", SHARED).stdout
    assert [line.split()[1:] for line in tree.splitlines()[2:]] == [
        [SHARED, "host", "Healthy"],
        [inner, f"{SHARED}/plain", "Healthy"],
    ]
    run = as_developer(host, SHARED, name)
    assert eventually(lambda: run("tree", f"both/{name}").stdout) == tree
    given = file_of(tmp_path, stack.instance(name, SHARED, cluster="plain", text="two"))
    assert changes(run("diff", given)) == ["- text: one", "+ text: two"] * 2
    stack.delete(name, "-n", SHARED)


def test_an_instance_is_previewed_with_the_version_that_it_chooses(host, namespace, tmp_path):
    with chart_repository(tmp_path) as repository:
        for version in ("1.0.0", "1.1.0", "2.0.0"):
            template = config_map_template(chart="{{ .Chart.Version }}")
            chart = CHART_YAML.replace("1.0.0", version)
            template = template.replace("metadata.name", ".Release.Name")
            repository.publish({"Chart.yaml": chart, "templates/a.yaml": template})
        found = {"repo": repository.url, "name": "sample", "version": "1.x"}
        source = {"chart": {**found, "versionFrom": "spec.version"}}
        stack = Stack(host, "Choosy", engine="helm", source=source, trustInstances=True).install()
        stack.create("a", namespace)

        def diff(version):
            given = stack.instance("a", namespace, version=version)
            return host.cli("stack", "diff", file_of(tmp_path, given))

        assert changes(diff("1.0.0")) == ["- chart: 1.1.0", "+ chart: 1.0.0"]
        assert diff("2.0.0").returncode == 2
        _, objects = render(tmp_path, stack.manifest, stack.instance("a", version="1.0.0"))
        assert objects["ConfigMap", "a"]["data"] == {"chart": "1.0.0"}


def test_a_step_may_need_the_namespace_and_the_crd_of_an_earlier_one(host, tmp_path, unique):
    kind, place = unique("Promised"), unique("promised-")
    thing = {"apiVersion": "example.com/v1", "kind": kind}
    files = {
        "first/a.yaml": "---\n".join(map(yaml.dump, (crd(kind), namespace_named(place)))),
        "second/a.yaml": yaml.dump(thing | {"metadata": {"name": "it", "namespace": place}}),
    }
    steps = [{"name": "first", "directory": "first"}, {"directory": "second", "after": ["first"]}]
    entry = {"hooks": {"reconcile": steps}}
    stack = Stack(host, "Promising", files, engine="yaml", crd=entry, allowClusterScope=True)
    result = host.cli("stack", "diff", file_of(tmp_path, stack.manifest, stack.instance("a")))
    assert [heading.split()[0] for heading in headings(result)] == [
        *("CustomResourceDefinition", "Namespace", "CustomResourceDefinition", kind)
    ]


@pytest.mark.long
def test_a_charts_crds_and_delete_hooks_are_previewed(host, namespace, tmp_path, unique):
    shipped = crd(unique("Shipped"))
    hook = config_map("farewell", namespace)
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-delete"}
    files = {
        "Chart.yaml": CHART_YAML,
        "crds/a.yaml": yaml.dump(shipped),
        "templates/a.yaml": "---\n".join(map(yaml.dump, (hook, config_map("it", namespace)))),
    }
    rights = {"trustInstances": True, "allowClusterScope": True}
    entry = {"hooks": {"reconcile": [{"name": "chart", "directory": ""}]}}
    stack = Stack(host, "Shipping", files, engine="helm", crd=entry, **rights).install()
    stack.create("a", namespace)

    def diff():
        return host.cli("stack", "diff", file_of(tmp_path, stack.manifest))

    shipped["spec"]["names"]["categories"] = ["freight"]
    files["crds/a.yaml"] = yaml.dump(shipped)
    assert diff().returncode == 0
    stack.entry["upgradeCRDs"] = True
    assert changes(diff()) == ["+ categories:", "+ - freight"]

    stack.entry["hooks"] = {"reconcile": []}
    assert headings(diff()) == [
        f"ConfigMap {namespace}/it would be pruned",
        f"the pre-delete hook ConfigMap {namespace}/farewell would run",
    ]
