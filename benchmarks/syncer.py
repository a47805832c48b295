"""Pods through a tenant beside pods on the host, fairness, and what an idle tenant costs."""

import asyncio
import statistics
import time

from benchmarks.measure import (
    RUNS,
    beside_target,
    dev_cluster,
    exit_without_node,
    kubeconfig_of,
    report,
    resident_mib,
    time_tenant,
    time_until,
)
from benchmarks.syncer_floor import bare_control_plane, bare_syncer
from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.dev.embedded.waiting import until
from tenantry.kube import kinds
from tenantry.kube.cache.informer import Informer
from tenantry.kube.objects import Object
from tenantry.kube.rest import connection
from tenantry.kube.rest.client import Client, Selection
from tests.support.host import NodeHost
from tests.support.informers import following
from tests.support.workloads import pod, service

PODS, TARGET = 50, 1.2
FLOOD, MOST_DELAY = 2000, 1.0
IDLE_TENANTS, MOST_MEMORY = 6, 3.0
_LABELS = {"labels": {"bench": "yes"}}
_MEASURED = Selection(kinds.PODS, labels="bench")


async def open_tenant(host: Client, name: str) -> tuple[Client, str]:
    _, tenant = await time_tenant(host, name)
    client = Client(connection.from_inline(await kubeconfig_of(host, tenant), source="kubeconfig"))
    return client, tenant["status"]["clusterNamespace"]


async def time_pods(api: Client, count: int) -> float:
    """Until all are Ready. They are gone again when it returns."""
    created: list[Object] = []

    async def create() -> None:
        manifests = (pod(f"bench-{n}", metadata=_LABELS) for n in range(count))
        created.extend(await asyncio.gather(*(api.create(kinds.PODS, m) for m in manifests)))

    async def are_gone() -> bool:
        await asyncio.sleep(0.2)
        return not await api.list(_MEASURED)

    seconds = await time_until(api, create(), _MEASURED, count)
    await asyncio.gather(*(api.delete_object(kinds.PODS, obj) for obj in created))
    await until(are_gone)
    return seconds


async def delays_beside_a_flood(host: Client, busy: Client, quiet: Client) -> list[float]:
    """Half are Services and half pods that fit no node, so each is work for the syncer."""
    slots = asyncio.Semaphore(8)

    async def create(n: int) -> None:
        async with slots:
            if n % 2:
                await busy.create(kinds.SERVICES, service(f"flood-{n}", clusterIP="None"))
            else:
                await busy.create(kinds.PODS, pod(f"flood-{n}", nodeSelector={"no": "node"}))

    arrived = asyncio.Event()
    copies = Informer(host, _MEASURED)
    copies.subscribe(lambda _, old, new: arrived.set() if new and not old else None)
    async with following(copies):
        flood, delays = asyncio.gather(*map(create, range(FLOOD))), []
        while not flood.done():
            arrived.clear()
            started = time.monotonic()
            probe = pod(f"probe-{len(delays)}", metadata=_LABELS, nodeSelector={"no": "node"})
            await quiet.create(kinds.PODS, probe)
            await arrived.wait()
            delays.append(time.monotonic() - started)
            await asyncio.wait([flood], timeout=0.5)
    await flood
    return delays


async def wait_served(tenant: Client) -> None:
    await until(lambda: tenant.list(Selection(kinds.STORAGE_CLASSES)))


async def compare_pods(host: Client, tenant: Client) -> None:
    async with bare_control_plane(host) as bare, bare_syncer(host, bare):
        for side in (tenant, bare):
            await time_pods(side, 1)
        sides = (tenant, host, bare)
        rounds = [[await time_pods(side, PODS) for side in sides] for _ in range(RUNS)]
    ours, theirs, floor = map(list, zip(*rounds, strict=True))
    baselines = {"on the host": (theirs, TARGET), "floor": (floor, TARGET)}
    report(f"{PODS} pods to Ready through a tenant", ours, baselines)
    least = statistics.median(floor) / statistics.median(theirs)
    print(f"  the floor takes {least:.2f} times as long as the host")


async def measure(node: NodeHost, host: Client) -> None:
    tenant, _ = await open_tenant(host, "quiet")
    await compare_pods(host, tenant)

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
        await time_pods(busy, 1)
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
