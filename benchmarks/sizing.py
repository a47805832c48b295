"""The sizing guide's figures: the chart's operator with running tenants, and with sleeping ones.

Each running tenant is real, is synced, and has a Deployment of one pod with a Service.

Only the first sleeping tenant has ever run, and it falls asleep by `sleepAfter`. The others' pods
fit no node. Once the operator has built one of those, it is given the status of the first, and the
operator then puts it to sleep as it would any other. So it has all its objects and can be called,
but has no data, and no namespace for workloads.
"""

import argparse
import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.measure import (
    SETTLING_SECONDS,
    USAGE_SECONDS,
    Usage,
    dev_cluster,
    each,
    exit_without_node,
    kubeconfig_of,
    programs_in,
    time_tenant,
    usage_of,
)
from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, Phase
from tenantry.apply.objects.pods import is_ready
from tenantry.controlplane.components import COMPONENTS
from tenantry.dev.embedded.waiting import until
from tenantry.dev.node.chart import NAMESPACE, RELEASE
from tenantry.kube.kinds import DEPLOYMENTS, PODS, SERVICES, STATEFUL_SETS
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.connection import from_inline
from tenantry.tenants.provisioners.native.address import inner_url
from tests.support.host import NodeHost
from tests.support.objects import cluster_version, virtual_cluster
from tests.support.workloads import deployment, service

RUNNING, ASLEEP = 20, 500
_PATIENCE = 900
_OPERATOR = Key(NAMESPACE, RELEASE)
_OPERATORS = Selection(PODS, NAMESPACE, labels=f"app.kubernetes.io/instance={RELEASE}")
_REQUESTS = "tenantry_api_requests_total"
# Or the scheduler would find two cores full long before they are.
_SMALL = {c.field: {"requests": {"cpu": "1m", "memory": c.memory}} for c in COMPONENTS.values()}


async def metric(host: Client, name: str, **labels: str) -> float:
    """The sum over the replicas that are ready."""
    total = 0.0
    for pod in filter(is_ready, await host.list(_OPERATORS)):
        ports = {p["name"]: p["containerPort"] for p in pod["spec"]["containers"][0]["ports"]}
        url = f"http://{pod['status']['podIP']}:{ports['http']}/metrics"
        async with aiohttp.request("GET", url) as response:
            families = text_string_to_metric_families(await response.text())
        samples = (sample for family in families for sample in family.samples)
        total += sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )
    return total


async def report(node: NodeHost, host: Client, title: str, roots: Iterable[str] = ()) -> None:
    await asyncio.sleep(SETTLING_SECONDS)
    replicas, programs = node.operator_processes(), defaultdict(list)
    for root in roots:
        for name, process in (await programs_in(host, root)).items():
            programs[name].append(process)
    before = await metric(host, _REQUESTS)
    used = await usage_of([*replicas, *(p for group in programs.values() for p in group)])
    per_minute = (await metric(host, _REQUESTS) - before) * 60 / USAGE_SECONDS
    print(title)
    for replica in replicas:
        print(f"  {'a replica':<24}{used[replica]}")
    print(f"  {'all replicas':<24}{Usage.total(map(used.__getitem__, replicas))}")
    print(f"  {'requests to the host':<24}{per_minute:.0f} a minute", flush=True)
    means = {n: Usage.total(map(used.__getitem__, g)) / len(g) for n, g in sorted(programs.items())}
    if means:
        means["each tenant"] = Usage.total(means.values())
    for name, mean in means.items():
        print(f"  {name:<24}{mean}", flush=True)


async def report_start(host: Client, tenants: int) -> None:
    """From no replica at all, until each tenant has had a pass and none waits for another."""
    replicas = dig(await host.get(DEPLOYMENTS, _OPERATOR), "spec", "replicas")

    async def are_gone() -> bool:
        return not await host.list(_OPERATORS)

    async def have_caught_up() -> bool:
        await asyncio.sleep(1)
        ready = sum(map(is_ready, await host.list(_OPERATORS)))
        passes = await metric(host, "tenantry_reconcile_seconds_count", controller="virtualcluster")
        is_done = ready == replicas and passes >= tenants
        return is_done and not await metric(host, "tenantry_queue_depth")

    await host.patch(DEPLOYMENTS, _OPERATOR, {"spec": {"replicas": 0}})
    try:
        await asyncio.wait_for(until(are_gone), _PATIENCE)
    finally:
        await host.patch(DEPLOYMENTS, _OPERATOR, {"spec": {"replicas": replicas}})
    started = time.monotonic()
    await asyncio.wait_for(until(have_caught_up), _PATIENCE)
    seconds, requests = time.monotonic() - started, await metric(host, _REQUESTS)
    reads = await metric(host, _REQUESTS, method="GET")
    print(f"  {'a start':<24}{seconds:.1f} s, {requests:.0f} requests, {reads:.0f} of them reads")


async def wait_for(host: Client, tenant: Object, holds: Callable[[Object], object]) -> Object:
    """Returns its status."""
    async with asyncio.timeout(_PATIENCE):
        while True:
            status = dig(await host.get(VIRTUAL_CLUSTERS, Key.of(tenant)), "status", default={})
            if holds(status):
                return status
            await asyncio.sleep(1)


async def add_running(host: Client, name: str) -> str:
    _, tenant = await time_tenant(host, name, "sizing")
    async with Client(from_inline(await kubeconfig_of(host, tenant), source="kubeconfig")) as api:
        await api.create(SERVICES, service("web"))
        web = await api.create(DEPLOYMENTS, deployment("web"))

        async def is_available() -> bool:
            await asyncio.sleep(0.5)
            return dig(await api.get(DEPLOYMENTS, Key.of(web)), "status", "availableReplicas")

        await asyncio.wait_for(until(is_available), _PATIENCE)
    return tenant["status"]["clusterNamespace"]


async def add_sleeping(host: Client, count: int) -> None:
    def sleepy(n: int, version: str) -> Object:
        return virtual_cluster(f"sizing-asleep-{n}", clusterVersionName=version, sleepAfter="5s")

    def is_asleep(status: Object) -> bool:
        return status.get("phase") == Phase.SLEEPING

    async def add(manifest: Object) -> None:
        tenant = await host.create(VIRTUAL_CLUSTERS, manifest)
        admitted = await wait_for(host, tenant, lambda status: status.get("clusterNamespace"))
        root = admitted["clusterNamespace"]
        async with asyncio.timeout(_PATIENCE):
            while not await host.get(STATEFUL_SETS, Key(root, "apiserver")):
                await asyncio.sleep(1)
        status = {name: real[name] for name in ("kubernetesVersion", "serviceCidr", "sleep")}
        status["endpoint"] = inner_url(await host.get(SERVICES, Key(root, "apiserver-svc")) or {})
        await host.patch(VIRTUAL_CLUSTERS, Key.of(tenant), {"status": status}, subresource="status")
        await wait_for(host, tenant, is_asleep)

    real = await wait_for(host, await host.create(VIRTUAL_CLUSTERS, sleepy(0, "sizing")), is_asleep)
    nowhere = cluster_version("sizing-nowhere", placement={"nodeSelector": {"no": "node"}})
    await host.create(CLUSTER_VERSIONS, nowhere)
    await each((sleepy(n, "sizing-nowhere") for n in range(1, count)), add)


async def measure_running(node: NodeHost, host: Client, count: int) -> None:
    await host.apply(CLUSTER_VERSIONS, cluster_version("sizing", resources=_SMALL))
    await report(node, host, "no tenant")
    roots = [await add_running(host, f"sizing-{n}") for n in range(count)]
    await report(node, host, f"{count} running tenants", roots)
    await report_start(host, count)


async def measure_sleeping(node: NodeHost, host: Client, count: int) -> None:
    await host.apply(CLUSTER_VERSIONS, cluster_version("sizing", resources=_SMALL))
    await add_sleeping(host, count)
    await report(node, host, f"{count} sleeping tenants")
    await report_start(host, count)
    await report(node, host, "the same after that start")


async def main(running: int, asleep: int) -> None:
    for measure, count in ((measure_running, running), (measure_sleeping, asleep)):
        if count:
            async with dev_cluster(node=True) as (node, host):
                await measure(node, host, count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--running", type=int, default=RUNNING, help="each takes five pods")
    parser.add_argument("--asleep", type=int, default=ASLEEP, help="0 leaves a part out")
    arguments = parser.parse_args()
    exit_without_node("sizing")
    asyncio.run(main(arguments.running, arguments.asleep))
