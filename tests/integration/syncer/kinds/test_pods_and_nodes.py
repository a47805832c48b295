"""What changes in a running pod, the nodes that a tenant sees, and a drain of the host."""

import pytest

from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig
from tenantry.kube.problems import ApiError
from tenantry.kube.rest.client import Selection
from tests.support.objects import config_map
from tests.support.syncing import until
from tests.support.workloads import container, deployment, pod, template, thing

READY = {"conditions": [{"type": "Ready", "status": "True"}]}


async def make_node_ready(syncing):
    key, addresses = Key("", syncing.node), [{"type": "InternalIP", "address": "10.0.0.7"}]
    status = READY | {"addresses": addresses}
    await syncing.host.patch(kinds.NODES, key, {"status": status}, subresource="status")
    await syncing.host.patch(kinds.NODES, key, {"spec": {"taints": None}})


async def copies(syncing, count):
    async def listed():
        found = await syncing.host.list(Selection(kinds.PODS, syncing.host_namespace))
        return len(found) == count and found

    return await until(listed)


async def test_a_debug_container_and_a_new_size_reach_the_host(syncing):
    await syncing.start()
    await syncing.create(kinds.CONFIG_MAPS, config_map("tools"))
    await syncing.create(kinds.PODS, pod("web"))
    await syncing.run_pod("web")

    async def change(subresource, **spec):
        patch = {"metadata": {"name": "web"}, "spec": spec}
        return await syncing.submit(kinds.PODS, patch, method="PATCH", subresource=subresource)

    async def on_host(*path):
        return dig(await syncing.copy(kinds.PODS, "web"), "spec", *path)

    root = container(name="root", securityContext={"privileged": True})
    refusal = (await change("ephemeralcontainers", ephemeralContainers=[root])).refusal
    assert "violates PodSecurity" in refusal
    debug = container(name="debug", envFrom=[{"configMapRef": {"name": "tools"}}])
    assert (await change("ephemeralcontainers", ephemeralContainers=[debug])).refusal is None
    [added] = await until(lambda: on_host("ephemeralContainers"))
    assert "KUBERNETES_SERVICE_HOST" in {variable["name"] for variable in added["env"]}
    await until(lambda: syncing.copy(kinds.CONFIG_MAPS, "tools"))

    def asking(cpu):
        return [{"name": "main", "resources": {"requests": {"cpu": cpu}, "limits": {"cpu": 20}}}]

    assert "exceeded quota" in (await change("resize", containers=asking(17))).refusal
    resized = (await change("resize", containers=asking("500m"))).obj

    async def has_size():
        return (await on_host("containers"))[0]["resources"] == resized["spec"]["containers"][0][
            "resources"
        ]

    await until(has_size)
    copy = await syncing.copy(kinds.PODS, "web")
    seen = {"status": {"observedGeneration": copy["metadata"]["generation"]}}
    await syncing.host.patch(kinds.PODS, Key.of(copy), seen, subresource="status")

    async def is_observed():
        return dig(await syncing.get(kinds.PODS, "web"), "status", "observedGeneration") == 3

    await until(is_observed)


async def test_a_daemon_set_runs_on_the_node_that_a_new_tenant_sees(syncing):
    await make_node_ready(syncing)
    await syncing.start()
    node = await until(lambda: syncing.get(kinds.NODES, syncing.node))
    assert "10.0.0.7" in [address["address"] for address in node["status"]["addresses"]]
    daemons = await syncing.create(
        kinds.DAEMON_SETS, thing("apps/v1", "DaemonSet", "agent", spec=template("agent"))
    )
    [copy] = await copies(syncing, 1)
    assert syncing.node in str(copy["spec"]["affinity"])
    await syncing.run_pod(name := Key.of(copy).name)
    assert await syncing.warnings(name) == []

    cordon = {"metadata": {"name": syncing.node}, "spec": {"unschedulable": True}}
    assert "only the host" in (await syncing.submit(kinds.NODES, cordon, method="PATCH")).refusal
    await syncing.host.patch(kinds.NODES, Key("", syncing.node), cordon)
    syncing.clock.move_to(120)
    await until(lambda: syncing.lacks(kinds.NODES, syncing.node))
    await syncing.end_pod(name)
    await syncing.tenant.delete_object(kinds.DAEMON_SETS, daemons)


async def test_a_pod_that_names_its_node_goes_through_the_hosts_scheduler(syncing):
    await make_node_ready(syncing)
    await syncing.start()
    await until(lambda: syncing.served.uid_of(kinds.NODES, Key("", syncing.node)))
    await syncing.create(kinds.PODS, pod("here", nodeName=syncing.node))
    [copy] = await copies(syncing, 1)
    assert "nodeName" not in copy["spec"] and syncing.node in str(copy["spec"]["affinity"])
    await syncing.run_pod("here")
    await syncing.host.delete_object(kinds.PODS, copy)
    await syncing.end_pod("here")
    await until(lambda: syncing.lacks(kinds.PODS, "here"))


@pytest.mark.long
async def test_the_host_evicts_only_what_the_tenants_budget_allows(syncing):
    await syncing.start()
    web = await syncing.create(kinds.DEPLOYMENTS, deployment("web", replicas=3))
    spec = {"maxUnavailable": 1, "selector": web["spec"]["selector"]}
    await syncing.create(
        kinds.DISRUPTION_BUDGETS, kinds.DISRUPTION_BUDGETS.new(syncing.key("web"), spec=spec)
    )
    pods = await copies(syncing, 3)
    for copy in pods:
        assert [owner["controller"] for owner in copy["metadata"]["ownerReferences"]] == [True]
        await syncing.run_pod(Key.of(copy).name)
        await syncing.host.patch(kinds.PODS, Key.of(copy), {"status": READY}, subresource="status")

    async def allows_one():
        budget = await syncing.copy(kinds.DISRUPTION_BUDGETS, "web")
        return dig(budget, "status", "disruptionsAllowed") == 1

    async def evict(copy):
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": Key.of(copy).name},
        }
        await syncing.host.request("POST", f"{kinds.PODS.path(Key.of(copy))}/eviction", body=body)

    await until(allows_one)
    await evict(pods[0])
    with pytest.raises(ApiError, match="disruption budget"):
        await evict(pods[1])

    async def says_why():
        evicted = await syncing.get(kinds.PODS, Key.of(pods[0]).name)
        return "DisruptionTarget" in str(evicted["status"]) and evicted["metadata"].get(
            "deletionTimestamp"
        )

    await until(says_why)
    await syncing.tenant.delete_object(kinds.DEPLOYMENTS, web)
