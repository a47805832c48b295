"""Tenants on the dev node, and beside them copies of their manifests with kubeadm's flags.

Both sides idle at the same time, and then take the same load. The tenants are synced and watched
by the operator, and keep an audit log; the copies are left alone. Neither side counts a scheduler,
a DNS server, or what probes cost the kubelet.

The floor is a copy with the tenant's own flags, which nobody probes, watches or asks anything.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from benchmarks.idle_tenant.kubeadm import PROBES, as_kubeadm_would, static_pods
from benchmarks.measure import (
    SETTLING_SECONDS,
    USAGE_SECONDS,
    Usage,
    beside_target,
    cpu_seconds,
    delete_and_wait,
    dev_cluster,
    each,
    exit_without_node,
    kubeconfig_of,
    programs_in,
    time_tenant,
    usage_of,
    wait_for_path,
)
from benchmarks.native_tenant import apply_all, export
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.dev.embedded.waiting import until
from tenantry.kube.kinds import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    NAMESPACES,
    SERVICE_ACCOUNTS,
    STATEFUL_SETS,
)
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.connection import from_inline
from tests.support.workloads import deployment

# PSS divides a program's file among all that run it, so one alone would show mostly that.
TENANTS = 3
MEMORY_TARGET, CPU_TARGET = 0.8, 0.5
BUSY_TARGET = 1.3
OBJECTS = 1000
_PROGRAMS = ("etcd", "apiserver", "controller-manager")


@dataclass(frozen=True)
class Plane:
    api: Client
    programs: dict[str, psutil.Process]


async def start_plane(
    host: Client, name: str, stack: AsyncExitStack, adapt: Callable[[Object], Object] | None = None
) -> Plane:
    """With `adapt`, the tenant makes way for a copy whose StatefulSets have been through that."""
    _, tenant = await time_tenant(host, name)
    root, kubeconfig = tenant["status"]["clusterNamespace"], await kubeconfig_of(host, tenant)
    api = await stack.enter_async_context(Client(from_inline(kubeconfig, source="kubeconfig")))
    if adapt:
        objects = await export(host, root)
        objects[STATEFUL_SETS] = [*map(adapt, objects[STATEFUL_SETS])]
        await delete_and_wait(host, VIRTUAL_CLUSTERS, tenant)
        namespace = await apply_all(host, root, objects)
        stack.push_async_callback(host.delete_object, NAMESPACES, namespace)
        async with asyncio.timeout(300):
            await wait_for_path(api, SERVICE_ACCOUNTS.path(Key("default", "default")))
    else:
        stack.push_async_callback(host.delete_object, VIRTUAL_CLUSTERS, tenant)
    running = await programs_in(host, root)
    return Plane(api, {program: running[program] for program in _PROGRAMS})


def unprobed(stateful_set: Object) -> Object:
    for probe in PROBES:
        stateful_set["spec"]["template"]["spec"]["containers"][0].pop(probe, None)
    return stateful_set


async def load(api: Client, count: int) -> None:
    """Writes, lists and work for controllers. No pods, which only one side would run."""

    def config_map(n: int) -> Object:
        return CONFIG_MAPS.new(Key("default", f"load-{n}"), data={"text": "x" * 10_000})

    async def are_all_seen() -> bool:
        await asyncio.sleep(0.5)
        deployments = await api.list(Selection(DEPLOYMENTS))
        return all(dig(found, "status", "observedGeneration") for found in deployments)

    await each(map(config_map, range(count)), lambda obj: api.create(CONFIG_MAPS, obj))
    deployments = (deployment(f"load-{n}", replicas=0) for n in range(count // 4))
    await each(deployments, lambda obj: api.create(DEPLOYMENTS, obj))
    await until(are_all_seen)
    for _ in range(10):
        await api.list(Selection(CONFIG_MAPS, "default"))


async def cost_of_load(plane: Plane, count: int) -> dict[str, float]:
    processes = plane.programs.values()
    before, started = sum(map(cpu_seconds, processes)), time.monotonic()
    await load(plane.api, count)
    return {
        "seconds": time.monotonic() - started,
        "CPU seconds": sum(map(cpu_seconds, processes)) - before,
        "peak MiB": sum(map(peak_mib, processes)),
    }


def peak_mib(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def compare(title: str, ours: float, theirs: float, most: float) -> None:
    print(f"  {title:<24}{ours:8.2f}{theirs:8.2f}  ratio {beside_target(ours / theirs, most)}")


async def measure_idle(ours: list[Plane], theirs: list[Plane], floor: Plane) -> None:
    await asyncio.sleep(SETTLING_SECONDS)
    used = await usage_of(p for plane in (*ours, *theirs, floor) for p in plane.programs.values())

    def mean(planes: list[Plane], *names: str) -> Usage:
        return Usage.total(used[p.programs[n]] for p in planes for n in names) / len(planes)

    print(f"an idle tenant beside kubeadm's flags, mean of {len(ours)} over {USAGE_SECONDS} s")
    for name in _PROGRAMS:
        print(f"  {name:<24}{mean(ours, name)}; beside {mean(theirs, name)}")
    a, b = mean(ours, *_PROGRAMS), mean(theirs, *_PROGRAMS)
    compare("PSS in MiB", a.pss, b.pss, MEMORY_TARGET)
    compare("% of a core", a.percent_of_a_core, b.percent_of_a_core, CPU_TARGET)
    least = mean([floor], *_PROGRAMS)
    ratios = least.pss / b.pss, least.percent_of_a_core / b.percent_of_a_core
    print(f"  {'the floor':<24}{least}; ratios {ratios[0]:.2f} and {ratios[1]:.2f}")


async def measure_busy(ours: list[Plane], theirs: list[Plane], count: int) -> None:
    pairs = [
        [await cost_of_load(plane, count) for plane in pair]
        for pair in zip(ours, theirs, strict=True)
    ]
    print(f"the same while {count} ConfigMaps and {count // 4} Deployments are written and listed")
    for name in pairs[0][0]:
        a, b = (sum(pair[side][name] for pair in pairs) / len(pairs) for side in (0, 1))
        compare(name, a, b, 1 if name == "peak MiB" else BUSY_TARGET)


async def measure(host: Client, tenants: int = TENANTS, objects: int = OBJECTS) -> None:
    async with AsyncExitStack() as stack:
        ours, theirs = [], []
        kubeadm = partial(as_kubeadm_would, static=await asyncio.to_thread(static_pods))
        floor = await start_plane(host, "idle-floor", stack, unprobed)
        for n in range(tenants):
            theirs.append(await start_plane(host, f"idle-copy-{n}", stack, kubeadm))
            ours.append(await start_plane(host, f"idle-{n}", stack))
        await measure_idle(ours, theirs, floor)
        await measure_busy(ours, theirs, objects)


async def main() -> None:
    async with dev_cluster(node=True) as (_, host):
        await measure(host)


if __name__ == "__main__":
    exit_without_node("idle tenant")
    asyncio.run(main())
