"""One chart and one series of edits under the real helm and as a stack, which look the same."""

import json

import pytest

from tests.support.helm import AsStack, UnderHelm
from tests.support.leftovers import SHARED
from tests.support.objects import config_map, crd
from tests.support.stacks import CHART_YAML, Stack

EVENTS = [f"{when}-{what}" for when in ("pre", "post") for what in ("install", "upgrade", "delete")]
EVENTS += ["pre-rollback", "post-rollback", "test"]
MAIN = """
{{- if eq .Values.text "unrenderable" }}{{ fail "no" }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {name: main}
data:
  release: {{ toJson .Release | quote }}
  values: {{ toJson .Values | quote }}
  beta: "{{ .Capabilities.APIVersions.Has "policy/v1beta1" }}"
  found: {{ dig "data" "word" "nothing" (lookup "v1" "ConfigMap" .Release.Namespace "outside") }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {text: {{ .Values.text | quote }} }}
spec:
  replicas: 0
  {{- if .Values.extra }}
  minReadySeconds: 5
  {{- end }}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: main, image: none}]}
---
apiVersion: v1
kind: Secret
metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}
stringData: {text: {{ .Values.text | quote }} }
{{- if .Values.extra }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: extra-{{ .Release.Revision }}, annotations: {helm.sh/resource-policy: keep}}
{{- end }}
"""
HOOK = """
---
apiVersion: v1
kind: ConfigMap
metadata: {name: EVENT, annotations: {helm.sh/hook: EVENT}}
data: {revision: "{{ .Release.Revision }}"}
"""
GATE = """
{{- if .Values.gate }}
apiVersion: v1
kind: Pod
metadata: {name: gate, annotations: {helm.sh/hook: {{ .Values.gate }}, helm.sh/hook-weight: "1"}}
spec: {restartPolicy: Never, containers: [{name: main, image: none}]}
{{- end }}
"""
# It refuses the fields that name the tenant and the namespace.
SCHEMA = {"additionalProperties": False, "properties": {"text": {}, "extra": {}, "gate": {}}}
CHART = {
    "Chart.yaml": f"{CHART_YAML}appVersion: '2.0'\n",
    "values.yaml": "text: default",
    "values.schema.json": json.dumps(SCHEMA),
    "templates/main.yaml": MAIN,
    "templates/hooks.yaml": "".join(HOOK.replace("EVENT", event) for event in EVENTS),
    "templates/gate.yaml": GATE,
    "templates/NOTES.txt": "Revision {{ .Release.Revision }} says {{ .Values.text }}.",
}
IN_TENANT = {"target": {"virtualClusterFrom": "spec.cluster", "namespaceFrom": "spec.namespace"}}


class Pair:
    def __init__(self, ours, real):
        self.sides = ours, real

    def __call__(self, verb, *args):
        """Whether it has passed. The stack goes first, so that it finds no CRD of Helm's."""
        ours, real = ((getattr(side, verb)(*args), side.seen()) for side in self.sides)
        assert ours[0] == real[0]
        assert ours[1] == real[1]
        self.seen = real[1]
        return real[0]


@pytest.fixture(params=["host", pytest.param("tenant", marks=pytest.mark.long)])
def cluster(request, host):
    return host if request.param == "host" else request.getfixturevalue("shared_tenant")


@pytest.fixture
def pair_of(host, cluster, unique, tmp_path):
    def pair_of(files, *flags, kinds=(), **entry):
        name, is_host = unique("shop-"), cluster is host
        options = {"serviceAccountName": "default", "allowClusterScope": True} if is_host else {}
        entry |= {} if is_host else IN_TENANT
        stack = Stack(host, unique("Shop"), files, engine="helm", crd=entry, **options).install()
        ours = AsStack(cluster, f"{name}-a", name, stack, None if is_host else SHARED, kinds)
        if is_host:
            account = f"--serviceaccount={ours.namespace}:default"
            host("create", "clusterrolebinding", name, "--clusterrole=cluster-admin", account)
            bindings.append(name)
        return Pair(
            ours, UnderHelm(cluster, f"{name}-b", name, tmp_path, files, *flags, kinds=kinds)
        )

    bindings = []
    yield pair_of
    for binding in bindings:
        host.api.delete("clusterrolebinding", binding)


@pytest.mark.long
def test_a_releases_life(pair_of):
    both = pair_of(CHART)
    assert both("upgrade", {"text": "a"})
    assert both("upgrade", {"text": "b", "extra": True})
    assert both("upgrade", {"text": "a"})
    assert both("upgrade", {})
    assert not both("upgrade", {"text": "unrenderable"})
    assert not both("upgrade", {"text": "c", "gate": "pre-upgrade"}, "Failed")
    assert both("upgrade", {"text": "d", "gate": "pre-upgrade"})
    assert not both("upgrade", {"text": "e", "gate": "post-upgrade"}, "Failed")
    assert not both("upgrade", {"text": "no label"})
    assert both("upgrade", {"text": "f"})
    for side in both.sides:
        side.cluster.api.create(config_map("outside", side.namespace, word="found"))
    assert both("refresh", {"text": "f"})
    assert both.seen["configmaps/main"]["content"]["found"] == "found"
    assert both("upgrade", {"text": "g"})
    assert len(both.seen["history"]) == 10
    assert both("uninstall")
    assert {"secrets/kept", "configmaps/extra-2", "configmaps/post-delete"} < both.seen.keys()
    assert both("upgrade", {"text": "h"})
    assert both("uninstall")


@pytest.mark.long
def test_a_failed_upgrade_is_rolled_back(pair_of):
    both = pair_of(CHART, "--rollback-on-failure", rollback={})
    assert both("upgrade", {"text": "a"})
    assert not both("upgrade", {"text": "b", "gate": "post-upgrade"}, "Failed")
    assert both.seen["history"][-1]["description"] == "Rollback to 1"
    assert both("upgrade", {"text": "c"})
    assert not both("upgrade", {"text": "d", "gate": "pre-upgrade"}, "Failed")
    assert both("uninstall")


@pytest.mark.long
def test_undoing_an_edit_that_was_never_applied_is_a_rollback(pair_of):
    both = pair_of(CHART)
    assert both("upgrade", {"text": "a"})
    assert not both("upgrade", {"text": "b", "gate": "pre-upgrade"}, "Failed")
    assert both("undo", {"text": "a"})
    assert both("upgrade", {"text": "c"})
    assert both("uninstall")


def test_a_chart_uses_a_kind_from_its_own_crds(pair_of, cluster, unique):
    definition = crd(kind := unique("Gadget"))
    served = f'{{{{ .Capabilities.APIVersions.Has "example.com/v1/{kind}" }}}}'
    text = f"apiVersion: example.com/v1\nkind: {kind}\nmetadata: {{name: a}}\nspec:\n  a: {served}"
    files = {name: CHART[name] for name in ("Chart.yaml", "values.schema.json")}
    files |= {"crds/a.yaml": json.dumps(definition), "templates/a.yaml": text}
    both = pair_of(files, kinds=[kind])
    assert both("upgrade", {})
    assert both.seen[f"{kind}/a"]["content"] == {"a": True}
    assert both("uninstall")
    assert cluster.api.delete("crd", definition["metadata"]["name"])
