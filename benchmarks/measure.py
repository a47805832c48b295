"""What the benchmarks share: a cluster of their own, timing, and printing beside a target."""

import asyncio
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import psutil

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.dev import cluster
from tenantry.dev.embedded.waiting import until
from tenantry.dev.node.requirements import check_machine
from tenantry.kube.cache.informer import Informer
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.kinds import PODS, SECRETS
from tenantry.kube.objects import Key, Object, Resource, dig, secret_data
from tenantry.kube.problems import NeedsChange, Transient
from tenantry.kube.rest.client import Client, Selection
from tests.support.host import Host, NodeHost, Operator
from tests.support.informers import following
from tests.support.objects import cluster_version

RUNS = 5
AT_ONCE = 10
# An idle Go program collects its garbage every two minutes, so these span whole rounds of that.
SETTLING_SECONDS, USAGE_SECONDS = 120, 240
_SAMPLES = 12
_POLL = 0.025
_LONGEST_WAIT = 1800


@asynccontextmanager
async def dev_cluster(
    *, operator: bool = True, node: bool = False
) -> AsyncIterator[tuple[Host, Client]]:
    """A new one, so that no figure depends on what an earlier one left."""
    with tempfile.TemporaryDirectory() as scratch:
        host = (NodeHost if node else Host)(Path(scratch))
        try:
            await cluster.up(host.folder, operator=operator, node=node)
            with host.attach().network() if node else nullcontext():
                async with host.folder.client() as client:
                    yield host, client
        finally:
            await asyncio.to_thread(host.down)


def operator_for_tenants(dev: Host, *flags: str) -> Operator:
    operator = dev.start_operator(*flags)
    dev.apply(cluster_version("default"))
    dev.wait_ready("cv", "default")
    return operator


def exit_without_node(title: str) -> None:
    try:
        check_machine(operator=True)
    except NeedsChange as problem:
        print(f"{title}: not measured, since {problem}")
        sys.exit()


def resident_mib(*processes: psutil.Process) -> float:
    return sum(process.memory_info().rss for process in processes) / 2**20


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


@dataclass(frozen=True)
class Usage:
    """Memory is in MiB. One more copy of a program adds `private`, since they share its file."""

    pss: float
    private: float
    percent_of_a_core: float

    @staticmethod
    def total(parts: Iterable["Usage"]) -> "Usage":
        return Usage(*map(sum, zip(*map(astuple, parts), strict=True)))

    def __truediv__(self, count: int) -> "Usage":
        return Usage(*(value / count for value in astuple(self)))

    def __str__(self) -> str:
        memory = f"{self.pss:.1f} MiB PSS, {self.private:.1f} private"
        return f"{memory}, {self.percent_of_a_core:.2f}% of a core"


async def usage_of(processes: Iterable[psutil.Process]) -> dict[psutil.Process, Usage]:
    """The mean of each over the next minutes."""
    before, started = {p: cpu_seconds(p) for p in processes}, time.monotonic()
    samples = []
    for _ in range(_SAMPLES):
        await asyncio.sleep(USAGE_SECONDS / _SAMPLES)
        samples.append({process: process.memory_full_info() for process in before})
    return {
        process: Usage(
            statistics.mean(sample[process].pss for sample in samples) / 2**20,
            statistics.mean(sample[process].uss for sample in samples) / 2**20,
            100 * (cpu_seconds(process) - earlier) / (time.monotonic() - started),
        )
        for process, earlier in before.items()
    }


async def programs_in(host: Client, root: str) -> dict[str, psutil.Process]:
    """What runs in that namespace on the dev node, by the names of its containers."""
    names = {
        container["containerID"].partition("://")[2]: container["name"]
        for pod in await host.list(Selection(PODS, root))
        for container in dig(pod, "status", "containerStatuses", default=[])
        if "containerID" in container
    }
    found = {}
    for process in psutil.process_iter():
        with suppress(OSError):
            groups = Path(f"/proc/{process.pid}/cgroup").read_text()
            found |= {name: process for container, name in names.items() if container in groups}
    return found


async def kubeconfig_of(host: Client, tenant: Object) -> bytes:
    secret = await host.get(SECRETS, VirtualCluster.of(tenant).kubeconfig_secret)
    return secret_data(secret or {})["value"]


async def each(
    items: Iterable[Object], act: Callable[[Object], Awaitable[object]], at_once: int = AT_ONCE
) -> None:
    pending = iter(items)

    async def work() -> None:
        for item in pending:
            await act(item)

    await asyncio.gather(*(work() for _ in range(at_once)))


async def time_until(
    host: Client,
    work: Awaitable[object],
    watched: Resource | Selection,
    count: int,
    is_done: Callable[[Object], bool] = lambda obj: is_true(obj, READY),
) -> float:
    """From the start of `work` until a watch has seen that many objects done."""
    done: set[Key] = set()
    selection = watched if isinstance(watched, Selection) else Selection(watched)
    # A busy API server closes watches that fall behind, and an informer opens them again.
    watch = Informer(host, selection, trim=lambda obj: {"done": is_done(obj)})
    watch.subscribe(lambda key, _, new: done.add(key) if new and new["done"] else None)

    async def are_all_done() -> bool:
        return len(done) >= count

    async with following(watch):
        started = time.monotonic()
        await work
        await asyncio.wait_for(until(are_all_done), _LONGEST_WAIT)
        return time.monotonic() - started


async def time_tenant(host: Client, name: str, version: str = "default") -> tuple[float, Object]:
    """From the request that creates it to the watch event that says Ready."""
    spec = {"clusterVersionName": version}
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
        print(f"{row(name, seconds)}  ratio {beside_target(ratio, target)}")


def beside_target(value: float, most: float, unit: str = "") -> str:
    return f"{value:.3g}{unit}, target {most:g}{unit}: {'met' if value <= most else 'MISSED'}"
