"""A release goes from the real helm to an instance and back, and nothing else comes along."""

import base64
import gzip
import json

import pytest

from tenantry.kube.objects import encode_data, secret_data
from tests.support.children import uid_of
from tests.support.helm import AsStack, UnderHelm
from tests.support.leftovers import SHARED
from tests.support.objects import config_map
from tests.support.stacks import CHART_YAML, Stack, data_of
from tests.support.waiting import eventually

ADOPT = {"tenantry.dev/adopt": "true"}
MAIN = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 0
  {{- if .Values.old }}
  minReadySeconds: 5
  {{- end }}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: main, image: none, ports: [{containerPort: 80}]}]}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {user: shop {{ if .Values.old }}, old: "yes" {{ end }} }
---
apiVersion: v1
kind: ConfigMap
metadata: {name: main}
data:
  revision: "{{ .Release.Revision }}"
  {{- if .Values.old }}
  old: "yes"
  {{- end }}
{{- range .Values.more }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ . }} }, data: {from: chart}}
{{- end }}
{{- range list "install" "upgrade" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: on-{{ . }}, annotations: {helm.sh/hook: pre-{{ . }} }}
data: {revision: "{{ $.Release.Revision }}"}
{{- end }}
"""
CHART = {"Chart.yaml": CHART_YAML, "templates/main.yaml": MAIN}
IN_TENANT = {"target": {"virtualClusterFrom": "spec.cluster", "namespaceFrom": "spec.namespace"}}
CHILDREN = ("deployments/web", "secrets/login", "configmaps/main")


@pytest.fixture
def sides_in(host, unique, tmp_path):
    def sides_in(cluster, *flags, **spec):
        name, (entry, home) = (
            unique("shop-"),
            ({}, None) if cluster is host else (IN_TENANT, SHARED),
        )
        spec |= {"engine": "helm", "crd": entry, "trustInstances": True}
        stack = Stack(host, unique("Shop"), CHART, **spec).install()
        real = UnderHelm(cluster, name, name, tmp_path, CHART, *flags)
        return real, AsStack(cluster, name, name, stack, home)

    return sides_in


def children(release):
    return {title: uid for title, uid in release.uids().items() if title in CHILDREN}


def forge(release, revision, *objects):
    """Adds these to the manifest in that revision's record."""
    name = f"sh.helm.release.v1.{release.name}.v{revision}"
    secret = release.cluster.get("secret", name, release.namespace)
    record = json.loads(gzip.decompress(base64.b64decode(secret_data(secret)["release"])))
    record["manifest"] += "".join(f"\n---\n{json.dumps(obj)}" for obj in objects)
    record["hooks"] += [
        {"name": "forged", "kind": "ConfigMap", "path": "a", "events": [event]}
        | {"manifest": json.dumps(config_map("forged", release.namespace))}
        for event in ("pre-upgrade", "pre-delete")
    ]
    packed = base64.b64encode(gzip.compress(json.dumps(record).encode()))
    patch = {"data": encode_data({"release": packed})}
    release.cluster.api.patch("secret", name, patch, release.namespace)


@pytest.mark.long
@pytest.mark.parametrize(
    ("place", "server_side"), [("host", "auto"), ("host", "false"), ("shared_tenant", "auto")]
)
def test_a_release_is_taken_over_and_given_back(request, sides_in, place, server_side):
    cluster = request.getfixturevalue(place)
    real, ours = sides_in(cluster, f"--server-side={server_side}")
    assert real.upgrade({}) and real.upgrade({"old": True})
    namespace, before, installed = real.namespace, children(real), real.uids()
    template = cluster.get("deployment", "web", namespace)["spec"]["template"]

    ours.put({})
    ours.is_refused("tenantry.dev/adopt")
    assert (real.uids(), real.history()) == (installed, [(1, "superseded"), (2, "deployed")])

    ours.annotations |= ADOPT
    assert ours.upgrade({})
    assert children(ours) == before
    spec = cluster.get("deployment", "web", namespace)["spec"]
    assert (spec["template"], spec.get("minReadySeconds")) == (template, None)
    assert data_of(cluster, "main", namespace) == {"revision": "3"}
    assert cluster.secret("login", namespace) == {"user": b"shop"}
    hooks = [data_of(cluster, f"on-{event}", namespace) for event in ("install", "upgrade")]
    assert hooks == [{"revision": "1"}, {"revision": "3"}]
    assert real.history() == [(1, "superseded"), (2, "superseded"), (3, "deployed")]

    assert ours.upgrade({"old": True, "more": ["extra"]})
    ours.orphan()
    assert real.upgrade({})
    assert children(real) == before
    assert data_of(cluster, "main", namespace) == {"revision": "5"}
    assert "minReadySeconds" not in cluster.get("deployment", "web", namespace)["spec"]
    assert data_of(cluster, "extra", namespace) is None
    assert real.uninstall()
    assert real.seen().keys() == {"configmaps/on-install", "configmaps/on-upgrade"}


def test_helms_upgrade_of_a_live_instance_is_undone_in_the_history_too(host, sides_in):
    real, ours = sides_in(host)
    assert ours.upgrade({})
    assert real.upgrade({"old": True})

    def is_undone():
        # Revision 2 may end either way: the repair can begin while Helm is still at work.
        assert (found := ours.history())[-1] == (3, "deployed"), found
        return data_of(host, "main", real.namespace)["revision"] == "1"

    eventually(is_undone)


def test_an_object_that_only_helms_record_names_is_not_deleted(host, sides_in):
    real, ours = sides_in(host)
    assert real.upgrade({"more": ["dropped"]})
    ours.annotations |= ADOPT
    assert ours.upgrade({})
    assert data_of(host, "dropped", real.namespace) == {"from": "chart"}
    told = [event["message"] for event in host.list("events", "-n", real.namespace)]
    assert "Helm's release also had ConfigMap dropped, which stay" in " ".join(told)


@pytest.mark.long
def test_a_release_goes_to_and_fro_more_than_once(host, sides_in):
    real, ours = sides_in(host)
    assert ours.upgrade({})
    before = children(ours)
    ours.orphan()
    assert real.upgrade({"old": True})
    ours.annotations |= ADOPT
    assert ours.upgrade({})
    assert children(ours) == before
    assert data_of(host, "main", real.namespace) == {"revision": "3"}
    assert ours.uninstall()
    assert real.seen().keys() == {"configmaps/on-install", "configmaps/on-upgrade"}


@pytest.mark.long
def test_only_what_has_no_owner_is_taken_and_only_with_consent(host, sides_in):
    real, ours = sides_in(host)
    namespace = real.namespace
    elsewhere = {"meta.helm.sh/release-name": "other", "meta.helm.sh/release-namespace": namespace}
    others = config_map("others", namespace)
    others["metadata"]["annotations"] = elsewhere
    host.apply(config_map("strangers", namespace), others)
    files = {"a.yaml": json.dumps(config_map("neighbours", namespace))}
    Stack(host, f"{ours.stack.kind}Next", files, engine="yaml").install().create("a", namespace)
    assert real.upgrade({})

    ours.annotations |= ADOPT
    ours.put({"more": ["strangers"]})
    ours.is_refused("needs allowAdoption")
    assert data_of(host, "on-upgrade", namespace) is None
    ours.stack.spec["allowAdoption"] = True
    ours.stack.apply()
    for name, says in {"others": "the Helm release", "neighbours": "belongs to Shop"}.items():
        ours.put({"more": [name]})
        ours.is_refused(says)
        assert not data_of(host, name, namespace)
    uid = uid_of(host, "configmap", "strangers", namespace)
    assert ours.upgrade({"more": ["strangers"]})
    assert uid_of(host, "configmap", "strangers", namespace) == uid
    assert ours.uninstall()
    assert {"configmaps/others", "configmaps/neighbours"} < real.uids().keys()


@pytest.mark.long
def test_a_forged_record_changes_nothing_that_is_adopted_or_deleted(host, sides_in):
    real, ours = sides_in(host)
    namespace = real.namespace
    host.apply(victim := config_map("victim", namespace, own="data"))
    uid = uid_of(host, "configmap", "victim", namespace)
    assert real.upgrade({})
    forge(real, 1, victim)
    ours.annotations |= ADOPT
    ours.put({"more": ["victim"]})
    ours.is_refused("victim already exists")
    assert ours.upgrade({})
    forge(ours, ours.history()[-1][0], victim)
    assert ours.upgrade({"more": ["extra"]})
    last = ours.history()[-1][0]
    host.api.delete("secret", f"sh.helm.release.v1.{ours.name}.v{last}", namespace)
    assert ours.uninstall()
    hooks = {"configmaps/on-install", "configmaps/on-upgrade"}
    assert real.uids().keys() == {"configmaps/victim", *hooks}
    assert uid_of(host, "configmap", "victim", namespace) == uid
    assert data_of(host, "victim", namespace) == {"own": "data"}
