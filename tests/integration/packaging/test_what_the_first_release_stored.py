"""The released operator itself stores things, and today's takes over from it."""

import shutil

import pytest

from tenantry.kube.durations import seconds_since
from tenantry.kube.objects import dig
from tenantry.programs import processes
from tests.support.care import cli
from tests.support.host import assert_nothing_is_left
from tests.support.objects import cluster_version, config_map
from tests.support.platform import chart_files, history
from tests.support.released import FIRST_RELEASE, released_operator
from tests.support.stacks import CHART_YAML, Stack, config_map_template, data_of
from tests.support.waiting import eventually

# The released operator puts its own CRDs in place of today's.
pytestmark = [pytest.mark.own_host, pytest.mark.long]


@pytest.fixture
def start(bare, tmp_path):
    options = released_operator(FIRST_RELEASE, tmp_path)

    def start(*, released):
        bare.kill_operators()
        flags = (f"--snapshot-url={tmp_path / 'store'}", "--install-crds")
        return bare.start_operator(*flags, **(options if released else {}))

    return start


@pytest.mark.smoke
def test_a_pooled_tenant_its_snapshot_and_stack_instances_open_whole(bare, start):
    start(released=True)
    bare.apply(cluster_version("pooled", pool={"size": 1}))
    page = Stack(bare, "Page", {"page.yaml.j2": config_map_template(text="{{ spec.text }}")})
    secret = "{apiVersion: v1, kind: ConfigMap, metadata: {name: login}, data: {word: %s}}"
    files = {"Chart.yaml": CHART_YAML, "templates/all.yaml": secret % "x{{ randAlpha 20 }}"}
    login = Stack(bare, "Login", files, engine="helm", trustInstances=True)
    page.install().create("home", text="old")
    login.install().create("one")
    eventually(lambda: dig(bare.get("clusterversion", "pooled"), "status", "pool", "ready"))
    tenant = bare.create_tenant("shop", clusterVersionName="pooled")
    bare.patch("clusterversion", "pooled", {"spec": {"pool": None}})
    assert "dataId" not in tenant.status and "spare" in tenant.status
    tenant("create", "secret", "generic", "note", "--from-literal=text=monday")
    cli(bare, "snapshot", "shop", "--name=monday")
    tenant.apply(config_map("later"))
    server, word = tenant.program("kube-apiserver"), data_of(bare, "login")
    home = bare.get("configmap", "home")["metadata"]["uid"]

    start(released=False)
    data_id = tenant.get("namespace", "kube-system")["metadata"]["uid"]
    eventually(lambda: bare.wait_ready("vc", "shop")["status"].get("dataId") == data_id)
    assert server.is_running() and tenant.get("configmap", "later")
    page.create("home", text="new")
    assert data_of(bare, "home") == {"text": "new"}
    assert bare.get("configmap", "home")["metadata"]["uid"] == home

    cli(bare, "restore", "shop", "--from=monday", "--in-place")
    assert tenant.secret("note") == {"text": b"monday"}
    assert tenant.get("configmap", "later") is None
    login.wait_for("one")
    assert data_of(bare, "login") == word

    page.delete("home")
    login.delete("one", "--cascade=orphan")
    assert (data_of(bare, "home"), data_of(bare, "login")) == (None, word)
    obj = bare.get("vc", "shop")
    bare("delete", "vc", "shop")
    assert_nothing_is_left(bare, obj)


def test_a_released_chart_becomes_a_release_and_none_of_its_objects_is_written(bare, start):
    start(released=True)
    more = """
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: served}
spec:
  replicas: 0
  selector: {matchLabels: {app: served}}
  template:
    metadata: {labels: {app: served, drawn: x{{ randAlpha 8 }}}}
    spec: {containers: [{name: c, image: none}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: hooked, annotations: {helm.sh/hook: "post-install,post-upgrade"}}
"""
    chart = Stack(bare, "Served", chart_files(extra=more), engine="helm", trustInstances=True)
    base = {"a.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: base}}"}
    overlay = Stack(bare, "Overlaid", base, engine="kustomize")
    overlay.behaviors["engine"]["kustomize"] = {"kustomization": {"namePrefix": ""}}
    chart.install().create("served", a=1)
    overlay.install().create("laid")

    def versions():
        names = [("deployment", "served")]
        names += [("configmap", name) for name in ("served", "hooked", "laid-base")]
        return [bare.get(*name)["metadata"]["resourceVersion"] for name in names]

    before = versions()
    start(released=False)
    eventually(lambda: chart.wait_for("served")["status"].get("releases"))
    overlay.create("laid", a=1)
    assert versions() == before
    assert history(bare, "served", "default") == [(1, "deployed")]

    chart.create("served", a=2)
    assert history(bare, "served", "default") == [(1, "superseded"), (2, "deployed")]
    chart.delete("served")
    overlay.delete("laid")
    assert not bare.list("secrets", "-l", "owner=helm,name=served")


def test_data_that_was_lost_before_the_upgrade_is_not_taken_for_the_tenants(bare, start):
    start(released=True)
    bare.apply(cluster_version())
    tenant = bare.create_tenant("emptied")
    published = bare.get("secret", "emptied-kubeconfig")["metadata"]["creationTimestamp"]
    eventually(lambda: seconds_since(published) > 6)
    bare.kill_operators()
    for process in processes.find_in(tenant.folder).values():
        process.handle.kill()
    shutil.rmtree(tenant.folder / "etcd" / "member")

    start(released=False)
    lost = bare.wait_ready("vc", "emptied", status="False", reason="DataLost")
    assert "dataId" not in lost["status"]
    bare("delete", "vc", "emptied")
