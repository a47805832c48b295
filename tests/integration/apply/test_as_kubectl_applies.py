"""Manifests that server-side apply alone refuses or spoils, with kubectl as the oracle."""

import json

import pytest

from tenantry.apply.diff import preview_apply
from tenantry.apply.resolve import resolve
from tenantry.kube import yaml
from tenantry.kube.problems import NeedsChange
from tests.support.objects import config_map, crd
from tests.support.waiting import eventually

TWO_NAMES = "ports: [{containerPort: 80, name: a}, {containerPort: 80, name: b}]"
THREE_NAMES = TWO_NAMES.replace("]", ", {containerPort: 80, name: c, protocol: TCP}]")
ROLLING = "strategy: {type: RollingUpdate}"


def workload(container="", pod="", spec="", kind="Deployment"):
    pod = f"{{containers: [{{name: c, image: i, {container}}}], {pod}}}"
    template = f"{{metadata: {{labels: {{a: b}}}}, spec: {pod}}}"
    spec = f"serviceName: a, {spec}" if kind == "StatefulSet" else spec
    spec = f"{{replicas: 0, selector: {{matchLabels: {{a: b}}}}, template: {template}, {spec}}}"
    return {"apiVersion": "apps/v1", "kind": kind, "spec": yaml.load(spec, source="")}


def service(port, app="a"):
    spec = f"{{clusterIP: None, selector: {{app: {app}}}, ports: [{{port: 80, {port}}}]}}"
    return {"apiVersion": "v1", "kind": "Service", "spec": yaml.load(spec, source="")}


SERIES = {
    "one port under several names": [
        workload(TWO_NAMES),
        workload(TWO_NAMES, spec="paused: true"),
        workload(THREE_NAMES),
        workload("ports: [{containerPort: 80, name: b}]"),
        workload(TWO_NAMES),
        workload(),
    ],
    "a container's empty protocol": [
        workload("ports: [{containerPort: 80, protocol: null}]"),
        workload("ports: [{containerPort: 80, protocol: null}]", spec="paused: true"),
        workload("ports: [{containerPort: 81, protocol: ''}]"),
    ],
    "a Service's empty protocol": [
        service("protocol: null"),
        service("protocol: null", "b"),
        service("protocol: ''", "c"),
    ],
    "to Recreate and back": [workload(), workload(spec="strategy: {type: Recreate}"), workload()],
    "to Recreate with a null": [
        workload(spec=ROLLING),
        workload(spec="strategy: {type: Recreate, rollingUpdate: null}"),
        workload(spec=ROLLING),
    ],
    "to OnDelete": [
        workload(kind="StatefulSet"),
        workload(kind="StatefulSet", spec="updateStrategy: {type: OnDelete, rollingUpdate: null}"),
    ],
    "a probe's handler": [
        workload("livenessProbe: {httpGet: {port: 80}}"),
        workload("livenessProbe: {httpGet: null, tcpSocket: {port: 80}}"),
    ],
    "a volume's source": [
        workload(pod="volumes: [{name: v}]"),
        workload(pod="volumes: [{name: v, configMap: {name: a}}]"),
    ],
    "an unknown field that is null": [workload("unknown: null")],
}


async def follow(rig, bare, namespace, series):
    """After each step the object is as kubectl would create it, and as a preview has foretold."""
    series = [{**step, "metadata": {"name": "a", "namespace": namespace}} for step in series]
    fresh = [{**step, "metadata": {"name": "b", "namespace": namespace}} for step in series]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": fresh})
    created = json.loads(bare("apply", "--dry-run=server", "-o=json", "-f=-", stdin=listed))
    target = rig.applier.target
    for step, expected in zip(series, created.get("items", [created]), strict=True):
        wanted = await resolve([step], target.discovery)
        (foretold,) = await preview_apply(target.client, wanted, {}, rig.owner)
        await rig.apply(step, revision="r")
        ((ref, item),) = wanted.items()
        live = await target.client.get(item.resource, ref.key)
        assert live["spec"] == expected["spec"] == foretold.after["spec"]
        bare.patch(item.resource.plural, "a", {"metadata": {"labels": {"x": "y"}}}, "-n", namespace)
        assert await (await rig.open()).is_current("main", "r")


@pytest.mark.parametrize("name", SERIES)
async def test_a_built_in_kind(rig, bare, namespace, name):
    await follow(rig, bare, namespace, SERIES[name])


async def test_nulls_and_emptied_maps_of_a_custom_resource(rig, bare, namespace, unique):
    selector = {"type": "object", "properties": {"app": {"type": "string"}}}
    named = {"type": "object", "required": ["name"]}
    named["properties"] = {"name": {"type": "string"}, "selector": selector}
    parts = {"type": "array", "items": named}
    parts |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
    spec = {"type": "object", "properties": {"selector": selector, "parts": parts}}
    definition = crd(kind := unique("Scraper"))
    (version,) = definition["spec"]["versions"]
    version["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    bare.apply(definition)
    eventually(lambda: bare("get", definition["metadata"]["name"]) is not None)
    full = {"selector": {"app": "a"}, "parts": [{"name": "a", "selector": {"app": "a"}}]}
    specs = [
        {"selector": None, "parts": None},
        full,
        {"selector": {}, "parts": [{"name": "a", "selector": {}}]},
        full,
        {"selector": {"app": None}},
    ]
    head = {"apiVersion": f"{definition['spec']['group']}/{version['name']}", "kind": kind}
    await follow(rig, bare, namespace, [head | {"spec": spec} for spec in specs])


async def test_what_is_listed_twice_is_accepted(rig, bare, namespace):
    env = "env: [{name: LEVEL, value: info}, {name: LEVEL, value: debug}]"
    pod = "imagePullSecrets: [{name: a}, {name: a}], hostAliases: [{ip: '::1'}, {ip: '::1'}]"
    twice = workload(env, pod) | {"metadata": {"name": "a", "namespace": namespace}}
    first, last = (config_map("a", namespace=namespace, **{key: "1"}) for key in "xy")
    await rig.apply(twice, first, last)
    (container,) = bare.get("deployments", "a", namespace)["spec"]["template"]["spec"]["containers"]
    assert container["env"] == [{"name": "LEVEL", "value": "debug"}]
    assert bare.get("configmaps", "a", namespace)["data"] == {"y": "1"}


@pytest.mark.parametrize("fault", ["unknown: 1", "imagePullPolicy: Sometimes"])
async def test_a_manifest_with_another_fault_changes_nothing(rig, bare, namespace, fault):
    metadata = {"metadata": {"name": "a", "namespace": namespace}}
    await rig.apply(workload() | metadata)
    with pytest.raises(NeedsChange, match=fault.partition(":")[0]):
        await rig.apply(workload(fault, spec="strategy: {type: Recreate}") | metadata)
    assert bare.get("deployments", "a", namespace)["metadata"]["generation"] == 1
