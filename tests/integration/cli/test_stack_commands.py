import base64
import json
import os
import pty
import subprocess

import pytest

from tenantry.kube import yaml
from tests.support.forks import tenantry
from tests.support.host import BIN

CONFIGURATION = """\
apiVersion: stacks.crossplane.io/v1alpha1
kind: StackConfiguration
metadata: {name: shop, namespace: tenantry-system}
spec:
  behaviors:
    engine: {type: jinja2}
    crds:
      Shop.example.com/v1:
        schema:
          type: object
          properties:
            pin: {type: string, default: first-pin}
            sale: {type: boolean, default: false}
            till: {type: object, properties: {colour: {type: string, default: red}}}
        hooks: {reconcile: [{directory: ""}]}
    source:
      files:
        all.yaml: |
          apiVersion: v1
          kind: ConfigMap
          metadata: {name: {{ metadata.name }}}
          data: {colour: {{ spec.till.colour }}, shelf: low}
          ---
          apiVersion: v1
          kind: Secret
          metadata: {name: {{ metadata.name }}}
          stringData: {pin: {{ spec.pin }}, fixed: unchanging}
          {% if spec.sale %}
          ---
          apiVersion: v1
          kind: PersistentVolumeClaim
          metadata: {name: {{ metadata.name }}-sale}
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
          {% endif %}
"""
WITHOUT_SOURCE = CONFIGURATION.partition("      files:")[0]
PLAIN = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: plain}\ndata: {a: 'yes'}\n"
CHART = {
    "Chart.yaml": "apiVersion: v2\nname: key-box\nversion: 1.0.0\n",
    "values.yaml": "size: 8\nuser: {name: admin}\n",
    ".helmignore": "*.png\n",
    "logo.png": b"\x89PNG\xff",
    "templates/secret.yaml": (
        "apiVersion: v1\nkind: Secret\nmetadata: {name: {{ .Release.Name }}}\n"
        "stringData: {key: {{ randAlpha (int .Values.size) }}, user: {{ .Values.user.name }}}\n"
    ),
    "templates/hook.yaml": (
        "apiVersion: v1\nkind: ConfigMap\n"
        "metadata: {name: before, annotations: {helm.sh/hook: pre-upgrade}}\n"
    ),
}
VALUES_SCHEMA = {
    "required": ["size", "user"],
    "properties": {
        "size": {"type": "integer", "minimum": 4},
        "user": {"$ref": "#/$defs/user"},
        "port": {"type": ["integer", "string", "null"]},
        "extra": {"oneOf": [{"type": "string"}, {"type": "array"}]},
    },
    "$defs": {
        "user": {"properties": {"name": {"type": "string"}, "boss": {"$ref": "#/$defs/user"}}}
    },
}


def instance(name, kind="Shop", **spec):
    metadata = {"name": name}
    return yaml.dump(
        {"apiVersion": "example.com/v1", "kind": kind, "metadata": metadata, "spec": spec}
    )


def offline(*args, stdin=None):
    env = {**os.environ, "KUBECONFIG": "/nonexistent"}
    return tenantry("stack", *args, stdin=stdin, env=env)


def objects(result):
    assert result.returncode == 0, result.stderr
    return yaml.load_all(result.stdout, source="the output")


def refusal(result, status=1):
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def changed_lines(result):
    assert result.returncode == 1, result.stderr
    lines = result.stdout.splitlines()
    return [" ".join(line.split()) for line in lines if line.startswith(("+ ", "- "))]


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def folder(write, tmp_path):
    def folder(name, files):
        for path, content in files.items():
            write(f"{name}/{path}", content)
        return tmp_path / name

    return folder


@pytest.fixture(scope="module")
def shops(host):
    host("apply", "-f", "-", stdin=CONFIGURATION)
    host.wait_ready("stackconfiguration", "shop", "tenantry-system")
    both = f"{instance('a', till={'colour': 'blue'})}---\n{instance('b', sale=True)}"
    host("apply", "-f", "-", stdin=both)
    host.wait_ready("shop", "a")
    host.wait_ready("shop", "b", status="False", says="is not bound")
    return host


def test_render_fills_in_defaults_however_the_files_are_given(write):
    clean = offline("render", "-f", write("c.yaml", CONFIGURATION), write("i.yaml", instance("a")))
    assert objects(clean)[0]["data"] == {"colour": "red", "shelf": "low"}

    untidy = write("untidy.yaml", f"\ufeff---\n---\n{CONFIGURATION}---\n".replace("\n", "\r\n"))
    listed = json.dumps({"kind": "List", "items": [yaml.load(instance("a"), source="a")]})
    comments = write("comments.yaml", "# nothing\n")
    assert offline("render", untidy, comments, "-", stdin=listed).stdout == clean.stdout


def test_render_takes_the_source_from_a_config_map_or_a_folder(write, folder):
    stack = write("s.yaml", f"{WITHOUT_SOURCE}      configMap: {{name: t}}\n---\n{instance('a')}")
    assert "needs the ConfigMap t" in refusal(offline("render", stack))

    given = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "t"}}
    stdin = json.dumps({**given, "data": {"x.yaml": PLAIN}})
    assert objects(offline("render", stack, "-", stdin=stdin))[0]["data"] == {"a": "yes"}
    local = folder("local", {"x.yaml": PLAIN.replace("'yes'", "{{ spec.pin }}")})
    assert objects(offline("render", stack, "--source", local))[0]["data"] == {"a": "first-pin"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kind: Shop", "kind: Shoe", "no StackConfiguration given names Shoe.example.com/v1"),
        ("engine:", "enigne:", "unknown field spec.behaviors.enigne (did you mean engine?)"),
        ('[{directory: ""}]', "app", "hooks.reconcile must be of type array, not string"),
        ("type: jinja2", "type: helm", "set serviceAccountName"),
        ("{type: boolean, default: false}", "boolean", "properties.sale must be a schema"),
        ("spec: {}", "spec: {pin: 1234}", "spec.pin must be of type string, not integer"),
        ("spec.pin }}", "spec.pun }}", "all.yaml"),
        (
            "  name: a\n",
            "  name: a\n  namspace: x\n",
            "metadata.namspace (did you mean namespace?)",
        ),
        ("kind: StackConf", "kind: Stackconf", "(did you mean StackConfiguration?)"),
        ("  name: a\n", "  name: My_Shop\n", "metadata.name must be at most 253 lower-case"),
        ("  name: a\n", "  name: a\n  namespace: a.b\n", "metadata.namespace must be at most 63"),
    ],
)
def test_render_names_the_mistake(old, new, message):
    text = f"{CONFIGURATION}---\n{instance('a')}".replace(old, new)
    assert message in refusal(offline("render", "-", stdin=text))


def test_render_names_both_files_of_an_instance_that_is_given_twice(folder):
    files = {"c.yaml": CONFIGURATION, "new.yaml": instance("a", pin="2"), "old.yaml": instance("a")}
    place = folder("twice", files)
    assert f"in {place}/new.yaml and {place}/old.yaml" in refusal(offline("render", place))


def test_diff_of_an_instance_masks_secrets_and_changes_nothing(shops, write):
    def versions():
        return [shops.get(k, "a")["metadata"]["resourceVersion"] for k in ("shop", "cm", "secret")]

    before = versions()
    result = shops.cli("stack", "diff", "-f", write("a.yaml", instance("a", pin="second-pin")))

    assert changed_lines(result) == [
        *("- colour: blue", "+ colour: red", "- pin: '*** (before)'", "+ pin: '*** (after)'")
    ]
    for value in ("first-pin", "second-pin", "unchanging"):
        assert value not in result.stdout
        assert base64.b64encode(value.encode()).decode() not in result.stdout
    assert versions() == before


def test_diff_shows_what_is_created_and_pruned(shops, write):
    result = shops.cli("stack", "diff", write("b", instance("b")), write("c", instance("c")))

    assert [line for line in result.stdout.splitlines() if line.startswith("#")] == [
        "# Shop default/b: PersistentVolumeClaim default/b-sale would be pruned",
        "# Shop default/c: ConfigMap default/c would be created",
        "# Shop default/c: Secret default/c would be created",
    ]
    for noise in ("tenantry.dev/owner", "managedFields", "uid", "\x1b"):
        assert noise not in result.stdout
    assert shops.get("shop", "c") is None
    assert shops.get("configmap", "c") is None


def test_diff_of_a_configuration_covers_its_instances_in_colour(shops, write):
    changed = write("c.yaml", CONFIGURATION.replace("shelf: low", "shelf: high"))
    assert (
        changed_lines(shops.cli("stack", "diff", changed)) == ["- shelf: low", "+ shelf: high"] * 2
    )

    screen, terminal = pty.openpty()
    command = [BIN / "tenantry", "stack", "diff", changed, "--kubeconfig", shops.kubeconfig]
    subprocess.run(command, stdout=terminal, env={**os.environ, "NO_COLOR": ""}, timeout=120)
    os.close(terminal)
    with os.fdopen(screen, "rb") as shown:
        assert b"\x1b[32m+  shelf: high" in shown.read1()


def test_diff_fails_with_status_2(shops, write):
    def failure(text, *flags):
        return refusal(shops.cli("stack", "diff", write("i.yaml", text), *flags), status=2)

    shops("create", "configmap", "taken")
    assert "ConfigMap default/taken already exists and is not ours" in failure(instance("taken"))
    assert "spec.sale" in failure(instance("a", sale="very"))
    assert "serves Shoe.example.com/v1" in failure(instance("a", "Shoe"))
    assert "--operator-namespace" in failure(instance("a"), "--operator-namespace=default")
    assert "line 1" in failure("a: b: c")


def test_tree_shows_health(shops):
    shown = shops.cli("stack", "tree", "Shop/b").stdout
    assert [" ".join(line.split()) for line in shown.splitlines()[2:]] == [
        "├─ConfigMap/b default host Healthy",
        "├─PersistentVolumeClaim/b-sale default host NotReady is not bound",
        "└─Secret/b default host Healthy",
    ]
    assert " ".join(shown.splitlines()[1].split()).endswith(
        "NotReady PersistentVolumeClaim default/b-sale is not bound"
    )
    assert shops.cli("-n", "default", "stack", "tree", "shops", "b").stdout == shown
    assert "there is no Shop default/z" in refusal(shops.cli("stack", "tree", "shop/z"))
    assert "did you mean shop" in refusal(shops.cli("stack", "tree", "shopp/a"))
    elsewhere = shops.cli("stack", "tree", "shop/a", TENANTRY_NAMESPACE="default")
    assert "no inventory in the namespace default" in elsewhere.stderr


def test_a_chart_goes_from_init_to_ready_and_its_password_is_no_change(host, folder, write):
    made = offline(
        "init", folder("chart", CHART | {"values.schema.json": json.dumps(VALUES_SCHEMA)})
    )
    configuration, box = write("c.yaml", made.stdout), write("i.yaml", instance("box", "KeyBox"))
    assert "# KeyBox default/box, hook: pre-upgrade" in offline("render", configuration, box).stdout

    host("apply", "-f", configuration)
    host.wait_ready("stackconfiguration", "keybox", "tenantry-system")
    assert "spec.size" in host.refusal("apply", "-f", "-", stdin=instance("x", "KeyBox", size=1))
    host("apply", "-f", box)
    host.wait_ready("keybox", "box")

    assert host.cli("stack", "diff", box).returncode == 0
    upgrade = host.cli("stack", "diff", write("i.yaml", instance("box", "KeyBox", size=9)))
    assert changed_lines(upgrade) == ["- key: '*** (before)'", "+ key: '*** (after)'"]
    assert "the pre-upgrade hook ConfigMap before would run" in upgrade.stdout


@pytest.mark.parametrize(
    ("engine", "files", "name"),
    [
        ("yaml", {"a.yaml": PLAIN.replace("yes", "{{ $x }}"), "logo.png": b"\xff"}, "plain"),
        ("jinja2", {"a.yaml": PLAIN.replace("plain", "{{ metadata.name }}"), ".x": b"\xff"}, "i"),
        ("kustomize", {"a.yaml": PLAIN, "kustomization.yaml": "resources: [a.yaml]"}, "i-plain"),
        ("helm", CHART, "i"),
    ],
)
def test_init_detects_the_engine(host, folder, engine, files, name):
    made = offline("init", folder("x", files), "--kind", "Thing")
    assert objects(made)[0]["spec"]["behaviors"]["engine"]["type"] == engine
    host("apply", "--dry-run=server", "-f", "-", stdin=made.stdout)
    rendered = offline("render", "-", stdin=f"{made.stdout}---\n{instance('i', 'Thing')}")
    assert objects(rendered)[0]["metadata"]["name"] == name


def test_null_drops_a_default_of_a_chart_that_init_made_a_kind_of(folder):
    template = "{kind: ConfigMap, apiVersion: v1, metadata: {name: {{ len .Values }}-values}}"
    chart = {
        "Chart.yaml": CHART["Chart.yaml"],
        "values.yaml": "probe: {path: /}",
        "templates/a.yaml": template,
    }
    made = offline("init", folder("x", chart), "--kind", "Thing").stdout
    rendered = offline("render", "-", stdin=f"{made}---\n{instance('i', 'Thing', probe=None)}")
    assert objects(rendered)[0]["metadata"]["name"] == "0-values"
