"""What the host would not do is refused, or warned of, in the reply to the request."""

import pytest

from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig
from tests.support.syncing import until
from tests.support.workloads import claim, container, deployment, pod, service, thing

ROOT = {"securityContext": {"privileged": True}}
VOLUME = {
    "capacity": {"storage": "1Mi"},
    "accessModes": ["ReadWriteOnce"],
    "hostPath": {"path": "/tmp"},
}
REFUSED = [
    (kinds.PODS, pod("a", nodeName="unknown"), "no Node of this cluster"),
    (kinds.PODS, pod("a", volumes=[{"name": "v", "hostPath": {"path": "/"}}]), "type hostPath"),
    (kinds.PODS, pod("a", hostNetwork=True), "violates PodSecurity"),
    (kinds.PODS, pod("a", containers=[container(**ROOT)]), "violates PodSecurity"),
    (kinds.CLAIMS, claim("a", selector={"matchLabels": {"a": "b"}}), "spec.selector"),
    (kinds.CLAIMS, claim("a", volumeName="of-another"), "spec.volumeName"),
    (
        kinds.INGRESSES,
        kinds.INGRESSES.new(Key("", "a"), spec={"rules": [{"host": "a.example"}]}),
        "not enabled",
    ),
]
WARNED = [
    (kinds.PODS, pod("a", tolerations=[{"operator": "Exists"}]), "spec.tolerations"),
    (kinds.PODS, pod("a", schedulerName="mine"), "spec.schedulerName"),
    (kinds.DEPLOYMENTS, deployment("a", hostNetwork=True), "its pods will be refused"),
    (kinds.SERVICES, service("a", type="NodePort"), "the type NodePort"),
    (kinds.SERVICES, service("a", externalIPs=["192.0.2.1"]), "spec.externalIPs"),
    (kinds.CLAIMS, claim("a", storageClassName="unknown"), "stays Pending"),
    (kinds.VOLUMES, kinds.VOLUMES.new(Key("", "a"), spec=VOLUME), "no pod can use it"),
    (
        kinds.ENDPOINTS,
        thing("v1", "Endpoints", "a", subsets=[{"addresses": [{"ip": "192.0.2.1"}]}]),
        "192.0.2.1",
    ),
    (kinds.NODES, kinds.NODES.new(Key("", "a")), "no pod will run on it"),
]


async def test_each_is_answered_with_its_cause(syncing):
    await syncing.start()
    for resource, obj, says in REFUSED:
        assert says in ((await syncing.submit(resource, obj)).refusal or ""), obj
    for resource, obj, says in WARNED:
        reply = await syncing.submit(resource, obj, dryRun="All")
        assert (reply.refusal, says in reply.warnings) == (None, True), (obj, reply)
    for resource, obj in [(kinds.PODS, pod("a")), (kinds.DEPLOYMENTS, deployment("a"))]:
        reply = await syncing.submit(resource, obj, dryRun="All")
        assert (reply.refusal, reply.warnings) == (None, "")
    assert await syncing.lacks_copy(kinds.PODS, "a")
    assert await syncing.lacks_copy(kinds.SERVICES, "a")


async def test_what_was_let_in_with_no_operator_waits_and_can_still_be_edited_and_deleted(syncing):
    await syncing.create(kinds.PODS, pod("early", hostNetwork=True))
    await syncing.start()
    assert "violates PodSecurity" in (await until(lambda: syncing.warnings("early")))[0]
    patch = {"metadata": {"labels": {"a": "b"}}}
    await syncing.tenant.delete_object(
        kinds.PODS, await syncing.tenant.patch(kinds.PODS, syncing.key("early"), patch)
    )
    await syncing.stop()
    late = await syncing.create(kinds.PODS, pod("late"))
    assert late["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "2", "memory": "4Gi"}


@pytest.mark.long
async def test_the_quota_shows_and_spans_namespaces(syncing):
    async def limit_is(namespace, pods):
        quota = await syncing.tenant.get(kinds.RESOURCE_QUOTAS, Key(namespace, "tenantry-quota"))
        return dig(quota, "status", "hard", "pods") == pods and quota

    await syncing.start(quota={"pods": 2, "namespaces": 2})
    await until(lambda: limit_is(syncing.namespace, "2"))
    await syncing.tenant.create(kinds.PODS, pod("elsewhere", "default"))
    await syncing.create(kinds.PODS, pod("first"))
    await until(lambda: len(syncing.served.copies.of(kinds.PODS)) == 2)
    assert "exceeded quota" in (await syncing.submit(kinds.PODS, pod("second"))).refusal
    shown = (await syncing.hurried(lambda: limit_is(syncing.namespace, "1")))["status"]
    assert (shown["used"]["pods"], shown["hard"]["requests.memory"]) == ("1", "32736Mi")
    more = kinds.NAMESPACES.new(Key("", f"{syncing.namespace}-more"))
    assert "exceeded quota" in (await syncing.submit(kinds.NAMESPACES, more)).refusal

    elsewhere = await syncing.tenant.get(kinds.PODS, Key("default", "elsewhere"))
    await syncing.tenant.delete_object(kinds.PODS, elsewhere)
    quota = await syncing.hurried(lambda: limit_is(syncing.namespace, "2"))
    assert (await syncing.submit(kinds.PODS, pod("second"))).refusal is None
    await syncing.tenant.delete_object(kinds.RESOURCE_QUOTAS, quota)
    await until(lambda: limit_is(syncing.namespace, "2"))


async def test_defaults_fit_the_pod_and_give_way_to_the_users_own(syncing):
    async def resources(**spec):
        reply = await syncing.submit(kinds.PODS, pod("a", **spec), dryRun="All")
        assert reply.refusal is None
        return reply.obj["spec"]["containers"][0]["resources"]

    def asking(**given):
        return [container(resources=given)]

    await syncing.start()
    requests, limits = {"cpu": "10m", "memory": "32Mi"}, {"cpu": "2", "memory": "4Gi"}
    assert await resources() == {"requests": requests, "limits": limits}
    large = await resources(containers=asking(requests={"memory": "6Gi"}))
    assert large["limits"] == {"cpu": "2", "memory": "12Gi"}
    exact = await resources(containers=asking(limits={"memory": "4Gi"}))
    assert (exact["requests"]["memory"], exact["limits"]["memory"]) == ("4Gi", "4Gi")
    shared = await resources(resources={"limits": {"cpu": "1"}})
    assert shared["limits"] == {"cpu": "1", "memory": "4Gi"}

    own = {"type": "Container", "default": {"cpu": "300m"}, "defaultRequest": {"cpu": "200m"}}
    theirs = kinds.LIMIT_RANGES.new(syncing.key("own"), spec={"limits": [own]})
    created = await syncing.create(kinds.LIMIT_RANGES, theirs)
    assert await syncing.lacks(kinds.LIMIT_RANGES, "tenantry-defaults")

    async def has_theirs():
        return await resources() == {
            "requests": requests | {"cpu": "200m"},
            "limits": limits | {"cpu": "300m"},
        }

    await until(has_theirs)
    await syncing.tenant.delete_object(kinds.LIMIT_RANGES, created)
    syncing.clock.move_to(60)
    await until(lambda: syncing.get(kinds.LIMIT_RANGES, "tenantry-defaults"))


async def test_a_pod_that_got_past_the_defaults_has_them_on_the_host(syncing):
    created = await syncing.create(kinds.PODS, pod("bare"))
    assert created["spec"]["containers"][0]["resources"] == {}
    await syncing.start(containerDefaults={"limits": {"memory": "1Gi"}})
    [main] = (await until(lambda: syncing.copy(kinds.PODS, "bare")))["spec"]["containers"]
    assert main["resources"]["limits"] == {"memory": "1Gi"}


async def test_a_restart_writes_nothing_but_its_new_address(syncing):
    await syncing.start()
    await syncing.create(kinds.SERVICES, service("web"))
    await syncing.create(kinds.PODS, pod("web"))
    await syncing.run_pod("web")
    for _ in range(2):
        await syncing.settled()
        syncing.skip(5)
    await syncing.settled()
    await syncing.stop()
    for proxy in (syncing.to_host, syncing.to_tenant):
        proxy.requests.clear()
    await syncing.start()
    requests = [*syncing.to_host.requests, *syncing.to_tenant.requests]
    written = {url.parts[-2] for method, url in requests if method != "GET"}
    hooks = {"mutatingwebhookconfigurations", "validatingwebhookconfigurations"}
    assert written == {*hooks, syncing.node}
