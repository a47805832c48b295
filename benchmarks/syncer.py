"""Pods through a tenant beside pods on the host, fairness, and what an idle tenant costs."""

import asyncio
import statistics
import time
from collections.abc import Callable
from contextlib import aclosing

from benchmarks.measure import (
    RUNS,
    beside_target,
    dev_cluster,
    exit_without_node,
    report,
    resident_mib,
    time_tenant,
)
from tenantry.api.virtualcluster import VirtualCluster
from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.dev.embedded.waiting import until
from tenantry.kube import kinds
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.objects import Key, Object, secret_data
from tenantry.kube.rest import connection
from tenantry.kube.rest.client import Client, Selection
from tests.support.host import NodeHost
from tests.support.workloads import pod, service

PODS, TARGET = 50, 1.2
FLOOD, MOST_DELAY = 2000, 1.0
IDLE_TENANTS, MOST_MEMORY = 6, 3.0
_LABELS = {"labels": {"bench": "yes"}}
_MEASURED = Selection(kinds.PODS, labels="bench")


async def open_tenant(host: Client, name: str) -> tuple[Client, str]:
    _, tenant = await time_tenant(host, name)
    kubeconfig = secret_data(
        await host.get(kinds.SECRETS, VirtualCluster.of(tenant).kubeconfig_secret) or {}
    )
    client = Client(connection.from_inline(kubeconfig["value"], source="kubeconfig"))
    return client, tenant["status"]["clusterNamespace"]


async def time_pods(
    creator: Client, watcher: Client, count: int, is_there: Callable[[Object], bool]
) -> float:
    """Until `watcher` has seen them all. They are gone again when it returns."""
    since = (await watcher.request("GET", _MEASURED.path, params={"limit": "1"}))["metadata"]
    started, there = time.monotonic(), set()
    manifests = (pod(f"bench-{n}", metadata=_LABELS) for n in range(count))
    created = await asyncio.gather(*(creator.create(kinds.PODS, m) for m in manifests))
    watch = watcher.watch(_MEASURED, since=since["resourceVersion"], seconds=600)
    async with aclosing(watch) as events:
        async for _, seen in events:
            there |= {Key.of(seen)} if is_there(seen) else set()
            if len(there) == count:
                break
    seconds = time.monotonic() - started
    await asyncio.gather(*(creator.delete_object(kinds.PODS, obj) for obj in created))

    async def are_gone() -> bool:
        await asyncio.sleep(0.2)
        return not await watcher.list(_MEASURED)

    await until(are_gone)
    return seconds


def is_ready(obj: Object) -> bool:
    return is_true(obj, READY)


async def delays_beside_a_flood(host: Client, busy: Client, quiet: Client) -> list[float]:
    """Half are Services and half pods that fit no node, so each is work for the syncer."""
    slots = asyncio.Semaphore(8)

    async def create(n: int) -> None:
        async with slots:
            if n % 2:
                await busy.create(kinds.SERVICES, service(f"flood-{n}", clusterIP="None"))
            else:
                await busy.create(kinds.PODS, pod(f"flood-{n}", nodeSelector={"no": "node"}))

    flood, delays = asyncio.gather(*map(create, range(FLOOD))), []
    while not flood.done():
        since = await host.request("GET", _MEASURED.path, params={"limit": "1"})
        started = time.monotonic()
        probe = pod(f"probe-{len(delays)}", metadata=_LABELS, nodeSelector={"no": "node"})
        await quiet.create(kinds.PODS, probe)
        watch = host.watch(_MEASURED, since=since["metadata"]["resourceVersion"], seconds=600)
        async with aclosing(watch) as events:
            async for _, seen in events:
                if Key.of(seen).name == Key.of(probe).name:
                    break
        delays.append(time.monotonic() - started)
        await asyncio.wait([flood], timeout=0.5)
    await flood
    return delays


async def wait_served(tenant: Client) -> None:
    await until(lambda: tenant.list(Selection(kinds.STORAGE_CLASSES)))


async def measure(node: NodeHost, host: Client) -> None:
    tenant, _ = await open_tenant(host, "quiet")
    await time_pods(tenant, tenant, 1, is_ready)
    ours, theirs = [], []
    for _ in range(RUNS):
        ours.append(await time_pods(tenant, tenant, PODS, is_ready))
        theirs.append(await time_pods(host, host, PODS, is_ready))
    report(f"{PODS} pods to Ready through a tenant", ours, {"on the host": (theirs, TARGET)})

    before = resident_mib(*node.operator_processes())
    for n in range(IDLE_TENANTS):
        idle, _ = await open_tenant(host, f"idle-{n}")
        async with idle:
            await wait_served(idle)
    each = (resident_mib(*node.operator_processes()) - before) / IDLE_TENANTS
    print(f"  memory for each idle tenant: {beside_target(each, MOST_MEMORY, ' MiB')}")
    await asyncio.to_thread(node, "delete", "vc", *(f"idle-{n}" for n in range(IDLE_TENANTS)))

    quota = dict.fromkeys(("pods", "count/pods", "services"), FLOOD)
    node.patch("cv", "default", {"spec": {"workloads": {"quota": quota}}})
    busy, root = await open_tenant(host, "busy")
    async with tenant, busy:
        await time_pods(busy, busy, 1, is_ready)
        delays = await delays_beside_a_flood(host, busy, tenant)
    copied = await host.list(Selection(kinds.PODS, labels=f"{SYNCED_LABEL}={root}"))
    print(
        f"  a pod reaches the host beside {FLOOD} creations ({len(copied)} pods copied by then)"
        f" in {statistics.median(delays):.2f} s, the slowest of {len(delays)} in"
        f" {beside_target(max(delays), MOST_DELAY, ' s')}"
    )


async def main() -> None:
    async with dev_cluster(node=True) as (node, host):
        await measure(node, host)


if __name__ == "__main__":
    exit_without_node("syncer")
    asyncio.run(main())
