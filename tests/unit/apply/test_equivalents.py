import copy
import random
import re

import pytest

from tenantry.apply.objects import repairs
from tenantry.apply.objects.equivalents import for_server_side_apply
from tenantry.kube import yaml
from tenantry.kube.problems import ApiError


def load(text):
    return yaml.load(text, source="")


def pod(spec):
    return {"apiVersion": "v1", "kind": "Pod", "spec": load(f"{{{spec}}}")}


def ports(*listed):
    entries = ", ".join(f"{{containerPort: 53, {entry}}}" for entry in listed)
    return pod(f"initContainers: [{{ports: [{entries}]}}]")


def other(api_version, kind, fields):
    return {"apiVersion": api_version, "kind": kind, **load(f"{{{fields}}}")}


ROLE = "rbac.authorization.k8s.io/v1", "ClusterRole"
WEBHOOKS = "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"
CRON_JOB = "spec: {jobTemplate: {spec: {template: {spec: {imagePullSecrets: [%s]}}}}}"


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        (ports("name: a", "name: b"), ports("name: a", "name: b, protocol: ''")),
        (ports("protocol: UDP", "protocol: UDP", "protocol: null"), ports("protocol: UDP", "")),
        (
            pod("hostAliases: [{ip: a, hostnames: [p]}, {ip: b}, {ip: a, hostnames: [q]}]"),
            pod("hostAliases: [{ip: a, hostnames: [p, q]}, {ip: b}]"),
        ),
        (pod("volumes: [{name: a}]"), pod("volumes: [{name: a, emptyDir: {}}]")),
        (
            other("batch/v1", "CronJob", CRON_JOB % "{name: a}, null, {name: b}, {name: a}"),
            other("batch/v1", "CronJob", CRON_JOB % "{name: a}, {name: b}"),
        ),
        (
            other("v1", "ServiceAccount", "secrets: [{name: a}, {name: a}]"),
            other("v1", "ServiceAccount", "secrets: [{name: a}]"),
        ),
        (
            other("a.io/v1", "Thing", "metadata: {finalizers: [a, b, a]}"),
            other("a.io/v1", "Thing", "metadata: {finalizers: [a, b]}"),
        ),
        (
            other(*ROLE, "aggregationRule: {a: b}, rules: []"),
            other(*ROLE, "aggregationRule: {a: b}"),
        ),
        (
            other(*WEBHOOKS, "webhooks: [{clientConfig: {url: a, caBundle: ''}}]"),
            other(*WEBHOOKS, "webhooks: [{clientConfig: {url: a}}]"),
        ),
    ],
)
def test_what_is_sent(given, sent):
    before = copy.deepcopy(given)
    assert for_server_side_apply(given) == sent
    assert given == before


@pytest.mark.parametrize(
    "given",
    [
        ports("protocol: TCP", "protocol: UDP"),
        ports("protocol: UDP, name: a", "protocol: UDP, name: b"),
        pod("containers: [{env: [{name: B, value: $(A)}, {name: A}]}]"),
        pod("containers: [null, {env: [1, {name: []}], ports: [a]}], hostAliases: [1], volumes: a"),
        pod("containers: [{env: [{name: A}, {name: A}]}]") | {"apiVersion": "example.com/v1"},
        other(*ROLE, "rules: []"),
        other(*WEBHOOKS, "webhooks: [{clientConfig: {caBundle: eA==}}]"),
    ],
)
def test_what_is_sent_as_it_is(given):
    assert for_server_side_apply(given) == given


def environment(env):
    """As the kubelet makes it."""
    known = {}

    def expanded(match):
        return "$" if match[0] == "$$" else known.get(match[1], match[0])

    for entry in env:
        value = re.sub(r"\$\$|\$\(([^)]*)\)", expanded, entry.get("value", ""))
        known[entry["name"]] = entry.get("valueFrom", value)
    return known


def test_a_container_sees_the_same_variables():
    draw = random.Random(1)
    for _ in range(500):
        env = []
        for number in range(draw.randint(1, 7)):
            text = "".join(
                draw.choices(["$(A)", "$(B)", "$(C)", "$", "$$", "$(", str(number)], k=3)
            )
            source = {"value": text} if draw.random() < 0.8 else {"valueFrom": f"secret {number}"}
            env.append({"name": draw.choice("ABC"), **source})
        given = pod("") | {"spec": {"containers": [{"env": env}]}}
        sent = for_server_side_apply(given)["spec"]["containers"][0]["env"]
        assert len({entry["name"] for entry in sent}) == len(sent)
        assert environment(env).items() <= environment(sent).items()


@pytest.mark.parametrize(
    ("code", "fields", "left"),
    [
        (422, ("spec.list[0].a",), "{spec: {list: [{}, null], values: {b: null}}}"),
        (422, ("spec.other",), "{spec: {list: [{}, null], values: {}}}"),
        (403, (), "{spec: {list: [{a: null}, null], values: {b: null}}}"),
    ],
)
def test_the_nulls_that_the_server_names_go_first(code, fields, left):
    manifest = load("{spec: {list: [{a: null}, null], values: {b: null}}}")
    assert repairs.without_nulls(manifest, ApiError(code, "", "", fields)) == load(left)


@pytest.mark.parametrize(("name", "found"), [("a", {("parts", 0, "limits"): {}}), ("b", {})])
def test_only_the_same_item_of_a_list_is_an_obstacle(name, found):
    manifest = other("a.io/v1", "Thing", "parts: [{name: a, limits: {}, requests: {}}]")
    live = {"parts": [{"name": name, "limits": {"cpu": 1}, "requests": {"cpu": 1}}]}
    error = ApiError(422, "", 'parts[0].limits: Invalid value: "null": must be of type object')
    assert repairs.obstacles(manifest, live, error) == found
