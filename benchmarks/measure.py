"""What the benchmarks share: timing a tenant, and printing medians beside each other."""

import asyncio
import statistics
import time
from collections.abc import Mapping
from contextlib import aclosing

from tenantry.kube.client import Client, Selection
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.objects import Key, Object, Resource
from tenantry.kube.problems import Transient
from tenantry.tenants.names import VIRTUAL_CLUSTERS

RUNS = 5
_POLL = 0.025


async def time_tenant(host: Client, name: str) -> tuple[float, Object]:
    """From the request that creates it to the watch event that says Ready."""
    spec = {"clusterVersionName": "default"}
    started = time.monotonic()
    tenant = VIRTUAL_CLUSTERS.new(Key("default", name), spec=spec)
    since = (await host.create(VIRTUAL_CLUSTERS, tenant))["metadata"]["resourceVersion"]
    selection = Selection(VIRTUAL_CLUSTERS, "default", fields=f"metadata.name={name}")
    async with aclosing(host.watch(selection, since=since, seconds=300)) as events:
        async for _, tenant in events:
            if is_true(tenant, READY):
                return time.monotonic() - started, tenant
    raise TimeoutError(f"not Ready: {tenant.get('status')}")


async def wait_for_path(client: Client, path: str) -> None:
    while True:
        try:
            return await client.check(path)
        except Transient:
            await asyncio.sleep(_POLL)


async def delete_and_wait(host: Client, resource: Resource, obj: Object) -> None:
    await host.delete(resource, Key.of(obj), uid=obj["metadata"]["uid"])
    while await host.get(resource, Key.of(obj)):
        await asyncio.sleep(0.2)


def report(
    title: str, ours: list[float], baselines: Mapping[str, tuple[list[float], float]]
) -> None:
    """Each baseline comes with the most that we may take, as a multiple of it."""

    def row(name: str, seconds: list[float]) -> str:
        runs = " ".join(f"{s:.2f}" for s in seconds)
        return f"  {name:<28}{statistics.median(seconds):6.2f} s  (runs: {runs})"

    print(f"{title}, median of {len(ours)}")
    print(row("Tenantry", ours))
    for name, (seconds, target) in baselines.items():
        ratio = statistics.median(ours) / statistics.median(seconds)
        verdict = "met" if ratio <= target else "MISSED"
        print(f"{row(name, seconds)}  ratio {ratio:.2f}, target {target}: {verdict}")
