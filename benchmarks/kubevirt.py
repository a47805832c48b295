"""Installing KubeVirt v1.9.0, beside `kubectl apply --server-side` of the same objects.

The floor is a bare client that is handed the finished objects, and does only what no installer can
leave out: one write for each, and the waits for the kinds and for the workloads, virt-api first.
"""

import asyncio
import json
import statistics
import tempfile
import time
from contextlib import aclosing
from pathlib import Path
from typing import Any

from benchmarks.measure import RUNS, beside_target, each, report
from tenantry.apply.objects.normalize import normalize
from tenantry.apply.objects.stages import in_stages
from tenantry.kube import kinds
from tenantry.kube.objects import Key, Object, Resource, dig
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.discovery import Discovery
from tenantry.kubevirt.api import names
from tenantry.kubevirt.install.rollout import shortfall
from tests.support.host import CHECKOUT
from tests.support.kubevirt.data import Data
from tests.support.kubevirt.host import virt_host

DATA = CHECKOUT.parent / "shared" / "data"
TARGET, MOST_MEMORY = 0.8, 150
AT_ONCE = 16
IDLE_SECONDS = 60


async def time_install(client: Client, kubevirt: Object) -> float:
    since = (await client.create(names.KUBEVIRTS, kubevirt))["metadata"]["resourceVersion"]
    # From the reply: the server delays a create by two seconds while its CRD is new.
    started = time.monotonic()
    watch = client.watch(Selection(names.KUBEVIRTS), since=since, seconds=300)
    async with aclosing(watch) as events:
        async for _, obj in events:
            if dig(obj, "status", "phase") == "Deployed":
                return time.monotonic() - started
    raise TimeoutError("not Deployed")


async def installed_objects(client: Client) -> list[Object]:
    """In an order that kubectl can apply without a pause."""
    last = (names.INSTANCETYPES, names.PREFERENCES)
    between = (r for r in reversed(names.IN_ORDER_OF_DELETION) if r not in (kinds.CRDS, *last))
    selector = f"tenantry.dev/owner-uid,!{names.STRATEGY_LABEL}"
    return [
        normalize(obj, namespaced=resource.namespaced)
        for resource in (kinds.CRDS, kinds.PRIORITY_CLASSES, *between, *last)
        if resource not in names.OPTIONAL
        for obj in await client.list(Selection(resource, labels=selector))
    ]


def peak_memory(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def run_operator(host: Any, *, watch_idle: bool) -> tuple[float, float, float, list[Object]]:
    operator = host.start_operator()
    host("create", "-f", host.data.folder / "v1.9.0/configmap.yaml")
    seconds = host.call(time_install(host.client, host.data.kubevirt()))
    host.settle(operator)
    writes = operator.writes()
    time.sleep(IDLE_SECONDS * watch_idle)
    objects = host.call(installed_objects(host.client))
    return seconds, peak_memory(operator.process.pid), operator.writes() - writes, objects


def run_kubectl(host: Any, objects: list[Object]) -> float:
    definitions = [obj for obj in objects if obj["kind"] == kinds.CRDS.kind]
    started = time.monotonic()
    # kubectl looks all kinds up before it applies anything, so the CRDs take a call of their own.
    host("apply", "--server-side", "-f", "-", stdin="\n".join(map(json.dumps, definitions)))
    rest = "\n".join(map(json.dumps, objects[len(definitions) :]))
    host("apply", "--server-side", "-f", "-", stdin=rest)
    return time.monotonic() - started


def resource_of(obj: Object) -> Resource:
    return kinds.PRIORITY_CLASSES if obj["kind"] == "PriorityClass" else names.BY_KIND[obj["kind"]]


async def rolled_out(client: Client, workload: Object) -> None:
    key, since = Key.of(workload), workload["metadata"]["resourceVersion"]
    selection = Selection(resource_of(workload), key.namespace, fields=f"metadata.name={key.name}")
    async with aclosing(client.watch(selection, since=since, seconds=300)) as events:
        async for _, live in events:
            if not shortfall(live):
                return
    raise TimeoutError(f"{key} is not ready")


async def time_bare_client(client: Client, objects: list[Object]) -> float:
    definitions = names.of_kind(objects, kinds.CRDS)
    workloads = names.of_kind(objects, *names.WORKLOADS)
    types = names.of_kind(objects, names.INSTANCETYPES, names.PREFERENCES)
    apart = set(map(id, (*definitions, *workloads, *types)))
    rest = in_stages((obj for obj in objects if id(obj) not in apart), resource_of)

    async def apply(obj: Object) -> None:
        live = await client.apply(resource_of(obj), obj)
        if resource_of(obj) in names.WORKLOADS:
            await rolled_out(client, live)

    started = time.monotonic()
    await each(definitions, apply, AT_ONCE)
    for stage in rest:
        await each(stage, apply, AT_ONCE)
    await each((w for w in workloads if names.name_of(w) == names.API), apply)
    discovery = Discovery(client)
    for kind in (names.INSTANCETYPES, names.PREFERENCES):
        while not await discovery.resolve(kind.api_version, kind.kind):
            await asyncio.sleep(0.025)
    # virt-api's webhook judges the instance types, so they could not have come sooner.
    await each([*(w for w in workloads if names.name_of(w) != names.API), *types], apply, AT_ONCE)
    return time.monotonic() - started


def main() -> None:
    if not DATA.is_dir():
        print(f"KubeVirt is skipped: there is no {DATA}")
        return
    ours, theirs, bare, memory, idle_writes = [], [], [], 0.0, 0.0
    for run in range(RUNS):
        with tempfile.TemporaryDirectory() as folder:
            with virt_host(Path(folder) / "ours", Data(DATA), nodes=1) as host:
                seconds, peak, writes, objects = run_operator(host, watch_idle=run == 0)
            ours.append(seconds)
            memory, idle_writes = max(memory, peak), idle_writes + writes
            with virt_host(Path(folder) / "theirs", Data(DATA), nodes=1) as host:
                theirs.append(run_kubectl(host, objects))
            with virt_host(Path(folder) / "bare", Data(DATA), nodes=1) as host:
                bare.append(host.call(time_bare_client(host.client, objects)))
    title = f"KubeVirt, {len(objects)} objects, from creation to Deployed"
    report(title, ours, {"kubectl apply --server-side": (theirs, TARGET)})
    floor, baseline = statistics.median(bare), statistics.median(theirs)
    runs = " ".join(f"{seconds:.2f}" for seconds in bare)
    print(f"  the floor, a bare client    {floor:6.2f} s  (runs: {runs})")
    print(f"  the floor beside kubectl {floor / baseline:.3g}")
    print(f"  Tenantry beside the floor {statistics.median(ours) / floor:.3g}")
    print(f"  peak memory {beside_target(memory, MOST_MEMORY, ' MiB')}")
    print(f"  writes in {IDLE_SECONDS} idle seconds: {idle_writes:.0f}")


if __name__ == "__main__":
    main()
