"""Each load at its usual size and at ten times that. Nothing may grow faster than the work.

Name loads as arguments to run only those.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from benchmarks.measure import (
    beside_target,
    cpu_seconds,
    dev_cluster,
    each,
    operator_for_tenants,
    resident_mib,
    time_until,
)
from benchmarks.stack_floor import time_floor
from benchmarks.stack_load import jinja_files, time_stack
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.kube.conditions import READY, find_condition
from tenantry.kube.objects import Object
from tenantry.kube.rest.client import Client
from tests.support.objects import virtual_cluster

FACTOR = 10


@dataclass(frozen=True)
class Load:
    title: str
    usual: int
    run: Callable[[Client, int], Awaitable[float]]
    provisioner: str = "local"
    floor: Callable[[Client, int], Awaitable[float]] | None = None
    """The same requests with no operator, to show how much of the growth is the cluster's own."""


async def instances(host: Client, count: int) -> float:
    return await time_stack(host, "Many", count, "jinja2", jinja_files())


async def bare_instances(host: Client, count: int) -> float:
    return await time_floor(host, "Many", count)


async def children(host: Client, count: int) -> float:
    return await time_stack(host, "Wide", 1, "jinja2", jinja_files(count))


async def create_tenants(host: Client, count: int) -> None:
    tenants = (virtual_cluster(f"t{n}") for n in range(count))
    await each(tenants, lambda tenant: host.create(VIRTUAL_CLUSTERS, tenant))


async def running_tenants(host: Client, count: int) -> float:
    return await time_until(host, create_tenants(host, count), VIRTUAL_CLUSTERS, count)


async def pending_tenants(host: Client, count: int) -> float:
    """The cluster has no node, so a tenant has got as far as it can when it waits for a pod."""

    def waits_for_a_pod(tenant: Object) -> bool:
        return (find_condition(tenant, READY) or {}).get("message", "").startswith("pod ")

    work = create_tenants(host, count)
    return await time_until(host, work, VIRTUAL_CLUSTERS, count, waits_for_a_pod)


LOADS = {
    "instances": Load("stack instances", 1000, instances, floor=bare_instances),
    "children": Load("children of one instance", 200, children),
    "local": Load("local tenants", 2, running_tenants),
    "native": Load("native tenants whose pods stay Pending", 50, pending_tenants, "native"),
}


async def costs(load: Load, count: int) -> dict[str, float]:
    async with dev_cluster(operator=False) as (dev, host):
        operator = operator_for_tenants(dev, f"--provisioner={load.provisioner}")
        memory, cpu = resident_mib(operator.handle), cpu_seconds(operator.handle)
        return {
            "seconds": await load.run(host, count),
            "operator's CPU seconds": cpu_seconds(operator.handle) - cpu,
            "operator's added MiB": resident_mib(operator.handle) - memory,
        }


async def without_operator(run: Callable[[Client, int], Awaitable[float]], count: int) -> float:
    async with dev_cluster(operator=False) as (_, host):
        return await run(host, count)


async def main() -> None:
    for load in map(LOADS.__getitem__, sys.argv[1:] or LOADS):
        usual, large = await costs(load, load.usual), await costs(load, load.usual * FACTOR)
        print(f"{load.usual} and {load.usual * FACTOR} {load.title}")
        for name in usual:
            growth = beside_target(large[name] / usual[name], FACTOR)
            print(f"  {name:<24}{usual[name]:8.1f}{large[name]:8.1f}  growth {growth}", flush=True)
        if load.floor:
            few, many = [await without_operator(load.floor, load.usual * n) for n in (1, FACTOR)]
            name = "the floor's seconds"
            print(f"  {name:<24}{few:8.1f}{many:8.1f}  growth {many / few:.3g}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
