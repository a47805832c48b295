"""Create-to-Ready of a `native` tenant on the dev node, beside two ways of doing without us.

Both baselines are made from the tenant's own objects, so they run the same programs with the same
flags and certificates. The manifests applied directly are the floor: no operator can be faster.

Then the tenant's first pod, created the moment that it is Ready, beside a pod on the host.
"""

import asyncio
import copy
import statistics
import time
from contextlib import aclosing

from benchmarks.measure import (
    RUNS,
    delete_and_wait,
    dev_cluster,
    exit_without_node,
    kubeconfig_of,
    report,
    time_tenant,
    wait_for_path,
)
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.dev.embedded.waiting import until
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.kinds import (
    NAMESPACES,
    NETWORK_POLICIES,
    PODS,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICES,
    STATEFUL_SETS,
)
from tenantry.kube.objects import Key, Object, Resource
from tenantry.kube.rest import connection
from tenantry.kube.rest.client import Client, Selection
from tests.support.workloads import pod

Objects = dict[Resource, list[Object]]


async def export(host: Client, root: str) -> Objects:
    def manifest(resource: Resource, live: Object) -> Object:
        fields = {name: live[name] for name in ("spec", "data", "type") if name in live}
        return resource.new(Key.of(live), **fields)

    return {
        resource: [manifest(resource, live) for live in await host.list(Selection(resource, root))]
        for resource in (SECRETS, NETWORK_POLICIES, SERVICES, STATEFUL_SETS)
    }


async def apply_all(host: Client, root: str, objects: Objects) -> Object:
    namespace = await host.create(NAMESPACES, NAMESPACES.new(Key("", root)))
    for resource, manifests in objects.items():
        await asyncio.gather(*(host.apply(resource, manifest) for manifest in manifests))
    return namespace


async def time_manifests(host: Client, root: str, objects: Objects, kubeconfig: bytes) -> float:
    async with Client(connection.from_inline(kubeconfig, source="kubeconfig"), timeout=1) as tenant:
        started = time.monotonic()
        namespace = await apply_all(host, root, objects)
        await wait_for_path(tenant, "/readyz")
        await wait_for_path(tenant, SERVICE_ACCOUNTS.path(Key("default", "default")))
        seconds = time.monotonic() - started
    await delete_and_wait(host, NAMESPACES, namespace)
    return seconds


def bare_pod(root: str, stateful_sets: list[Object]) -> Object:
    """etcd and the API server side by side: no claim, no Service, no controller manager."""
    pods = {
        s["metadata"]["name"]: copy.deepcopy(s["spec"]["template"]["spec"]) for s in stateful_sets
    }
    etcd, server = pods["etcd"], pods["apiserver"]
    etcd["volumes"][0]["name"] = etcd["containers"][0]["volumeMounts"][0]["name"] = "etcd-pki"
    program = server["containers"][0]
    program["args"] = [flag.replace("//etcd-client:", "//127.0.0.1:") for flag in program["args"]]
    server["containers"] = [*etcd["containers"], program]
    server["volumes"] += [*etcd["volumes"], {"name": "data", "emptyDir": {}}]
    # etcd takes its name from the pod's.
    return PODS.new(Key(root, "etcd-0"), spec={**server, "terminationGracePeriodSeconds": 0})


async def time_bare_pod(host: Client, root: str, objects: Objects) -> float:
    namespace = await apply_all(host, root, {SECRETS: objects[SECRETS]})
    await until(lambda: host.get(SERVICE_ACCOUNTS, Key(root, "default")))

    async def is_ready() -> bool:
        return is_true(await host.get(PODS, Key.of(bare)) or bare, READY)

    started = time.monotonic()
    bare = await host.create(PODS, bare_pod(root, objects[STATEFUL_SETS]))
    await until(is_ready)
    seconds = time.monotonic() - started
    await delete_and_wait(host, NAMESPACES, namespace)
    return seconds


async def time_pod(api: Client, name: str) -> float:
    """From its creation until it is ready. It is gone again when this returns."""
    started = time.monotonic()
    created = await api.create(PODS, pod(name))
    selection = Selection(PODS, "default", fields=f"metadata.name={name}")
    watch = api.watch(selection, since=created["metadata"]["resourceVersion"], seconds=300)
    async with aclosing(watch) as events:
        async for _, seen in events:
            if is_true(seen, READY):
                seconds = time.monotonic() - started
                await delete_and_wait(api, PODS, created)
                return seconds
    raise TimeoutError(f"pod {name} is not ready")


async def one_round(host: Client, name: str, phase: float) -> dict[str, float]:
    """The kubelet looks at its pods once a second. `phase` moves each start along that second."""
    seconds = {}
    await asyncio.sleep(phase)
    seconds["tenant"], tenant = await time_tenant(host, name)
    root, kubeconfig = tenant["status"]["clusterNamespace"], await kubeconfig_of(host, tenant)
    async with Client(connection.from_inline(kubeconfig, source="kubeconfig")) as api:
        seconds["first pod"] = await time_pod(api, name)
    await asyncio.sleep(phase)
    seconds["host's pod"] = await time_pod(host, name)
    objects = await export(host, root)
    await delete_and_wait(host, VIRTUAL_CLUSTERS, tenant)
    async with asyncio.timeout(300):
        await asyncio.sleep(phase)
        seconds["manifests"] = await time_manifests(host, root, objects, kubeconfig)
        await asyncio.sleep(phase)
        seconds["bare pod"] = await time_bare_pod(host, root, objects)
    return seconds


async def measure(host: Client, runs: int = RUNS, name: str = "bench") -> None:
    rounds = [await one_round(host, f"{name}-{n}", n / runs) for n in range(runs)]
    times = {what: [seconds[what] for seconds in rounds] for what in rounds[0]}
    direct, bare = times["manifests"], times["bare pod"]
    baselines = {"same manifests, applied": (direct, 1.2), "one bare pod": (bare, 1.3)}
    report("native: create to Ready", times["tenant"], baselines)
    floor = statistics.median(direct) / statistics.median(bare)
    print(f"  the floor: the manifests alone take {floor:.2f} times as long as the bare pod")
    report(
        "a new tenant's first pod", times["first pod"], {"on the host": (times["host's pod"], 1.3)}
    )


async def main() -> None:
    async with dev_cluster(node=True) as (_, host):
        await measure(host)


if __name__ == "__main__":
    exit_without_node("native")
    asyncio.run(main())
