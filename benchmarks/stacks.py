"""Stacks beside a bare client and beside `helm install`, with memory, drift and idle writes.

The instances are created while the kind is not served, so each side is timed from a standing start
until all of them are done.
"""

import asyncio
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.measure import RUNS, report
from tenantry.dev import cluster
from tenantry.dev.folder import DevFolder
from tenantry.dev.operator import operator_url
from tenantry.dev.waiting import until
from tenantry.kube.client import Client, Selection
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.informer import Informer
from tenantry.kube.kinds import CRDS, NAMESPACES, SECRETS
from tenantry.kube.objects import Key, Object, Resource
from tenantry.manager.initializer import CRDWaiter
from tenantry.programs import packages, processes
from tenantry.programs.tools import run_tool
from tenantry.stacks.crd import crd_for, plural_of
from tenantry.stacks.names import CONFIG_MAPS, CONFIGURATIONS
from tenantry.stacks.plan import GVK

JINJA_INSTANCES = 1000
HELM_INSTANCES = JINJA_INSTANCES // 10
_AT_ONCE = 10
_CHILD = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: %s-%d\ndata:\n  text: %s\n---\n"
_JINJA = {
    "a.yaml.j2": "".join(_CHILD % ("{{ metadata.name }}", n, "{{ spec.text }}") for n in range(4))
}
_CHART = {
    "Chart.yaml": "apiVersion: v2\nname: bench\nversion: 1.0.0\n",
    "templates/a.yaml": "".join(
        _CHILD % ("{{ .Release.Name }}", n, "{{ .Values.text }}") for n in range(4)
    ),
}


async def each(
    items: Iterable[Object], act: Callable[[Object], Awaitable[object]], at_once: int
) -> float:
    pending, started = iter(items), time.monotonic()

    async def work() -> None:
        for item in pending:
            await act(item)

    await asyncio.gather(*(work() for _ in range(at_once)))
    return time.monotonic() - started


async def prepare(host: Client, kind: str, count: int) -> tuple[Resource, list[Object]]:
    """A CRD, and that many instances in a namespace of their own."""
    crd = await host.create(
        CRDS,
        crd_for(GVK(kind, "bench.example", "v1"), {"properties": {"text": {"type": "string"}}}),
    )
    await CRDWaiter([crd["metadata"]["name"]], period=0.1).run(host)
    await host.create(NAMESPACES, NAMESPACES.new(Key("", kind.lower())))
    resource = Resource("bench.example/v1", kind, plural_of(kind))
    wanted = (
        resource.new(Key(kind.lower(), f"i{n}"), spec={"text": "hello"}) for n in range(count)
    )
    await each(wanted, lambda instance: host.create(resource, instance), _AT_ONCE)
    return resource, await host.list(Selection(resource))


async def time_stack(
    host: Client, kind: str, count: int, engine: str, files: dict[str, str]
) -> float:
    resource, instances = await prepare(host, kind, count)
    waiting = {Key.of(instance) for instance in instances}
    watch = Informer(host, Selection(resource), trim=lambda obj: {"ready": is_true(obj, READY)})
    watch.subscribe(lambda key, _, new: waiting.discard(key) if new and new["ready"] else None)
    watching = asyncio.create_task(watch.run())
    await watch.wait_synced()
    crds = {f"{kind}.bench.example/v1": {"hooks": {"reconcile": [{"directory": ""}]}}}
    behaviors = {"engine": {"type": engine}, "source": {"files": files}, "crds": crds}
    spec = {"trustInstances": True, "behaviors": behaviors}

    async def is_done() -> bool:
        return not waiting

    started = time.monotonic()
    await host.create(
        CONFIGURATIONS, CONFIGURATIONS.new(Key("tenantry-system", kind.lower()), spec=spec)
    )
    await asyncio.wait_for(until(is_done), 600)
    watching.cancel()
    return time.monotonic() - started


async def time_bare_client(host: Client, kind: str) -> float:
    resource, instances = await prepare(host, kind, JINJA_INSTANCES)

    async def seven_writes(instance: Object) -> None:
        key = Key.of(instance)
        instance = await host.patch(
            resource, key, {"metadata": {"finalizers": ["bench.example/held"]}}
        )
        await host.create(SECRETS, SECRETS.new(key, stringData={"inventory": "x" * 300}))
        children = (
            CONFIG_MAPS.new(Key(key.namespace, f"{key.name}-{n}"), data=instance["spec"])
            for n in range(4)
        )
        await asyncio.gather(*(host.apply(CONFIG_MAPS, child) for child in children))
        status = {"conditions": [{"type": READY, "status": "True"}]}
        await host.replace(resource, {**instance, "status": status}, subresource="status")

    return await each(instances, seven_writes, _AT_ONCE)


async def time_helm_installs(folder: DevFolder, host: Client, namespace: str) -> float:
    await host.create(NAMESPACES, NAMESPACES.new(Key("", namespace)))
    for name, text in _CHART.items():
        (path := folder.path / "chart" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    helm = [str(packages.HELM.bin / "helm"), "install", "-n", namespace, "--set=text=hello"]
    releases = ({"name": f"i{n}"} for n in range(HELM_INSTANCES))
    env = folder.environment()
    return await each(
        releases, lambda r: run_tool([*helm, r["name"], str(folder.path / "chart")], env=env), 2
    )


async def time_drift(host: Client, key: Key) -> float:
    started = time.monotonic()
    await host.patch(CONFIG_MAPS, key, {"data": {"text": "drifted"}})
    while (await host.get(CONFIG_MAPS, key) or {})["data"]["text"] == "drifted":
        await asyncio.sleep(0.005)
    return time.monotonic() - started


async def metric(folder: DevFolder, name: str, wanted: Callable[[dict[str, str]], bool]) -> float:
    async with aiohttp.request("GET", f"{operator_url(folder)}/metrics") as response:
        families = text_string_to_metric_families(await response.text())
    return sum(s.value for f in families for s in f.samples if s.name == name and wanted(s.labels))


async def writes(folder: DevFolder) -> float:
    return await metric(
        folder, "tenantry_api_requests_total", lambda labels: labels["method"] != "GET"
    )


async def report_quiet(folder: DevFolder, host: Client) -> None:
    operator = processes.find_in(folder.path)["operator"]
    sizes = [p.memory_info().rss / 2**20 for p in (operator.handle, *operator.handle.children())]
    print(f"  memory: {sizes[0]:.0f} MiB, and {sum(sizes[1:]):.0f} in workers (target 150)")
    repairs = [await time_drift(host, Key("ours", f"i{n}-0")) for n in range(9)]
    print(f"  drift: slowest of {len(repairs)} repaired in {max(repairs):.3f} s (target 1)")
    await asyncio.sleep(1)
    before = await writes(folder)
    await asyncio.sleep(15)
    print(f"  writes in 15 idle seconds: {await writes(folder) - before:.0f} (target 0)")

    async def all_had_a_pass() -> bool:
        passes = await metric(
            folder, "tenantry_reconcile_seconds_count", lambda labels: "/" in labels["controller"]
        )
        return passes >= JINJA_INSTANCES

    await processes.stop([operator], grace=0)
    await cluster.up(folder)
    await until(all_had_a_pass)
    workers = processes.find_in(folder.path)["operator"].handle.children()
    print(f"  a restart: {await writes(folder):.0f} writes, {len(workers)} programs (target 0)")


async def one_round(*, is_last: bool) -> tuple[float, float, float, float]:
    """On a cluster of its own, so that no round is slowed by what the last one left."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = DevFolder.at(Path(scratch))
        try:
            await cluster.up(folder)
            async with folder.client() as host:
                bare = await time_bare_client(host, "Bare")
                jinja = await time_stack(host, "Ours", JINJA_INSTANCES, "jinja2", _JINJA)
                if is_last:
                    print(f"stacks: with {JINJA_INSTANCES} instances")
                    await report_quiet(folder, host)
                installs = await time_helm_installs(folder, host, "installs")
                return (
                    jinja,
                    bare,
                    await time_stack(host, "Charted", HELM_INSTANCES, "helm", _CHART),
                    installs,
                )
        finally:
            await cluster.down(folder)


async def main() -> None:
    rounds = [await one_round(is_last=n == RUNS - 1) for n in range(RUNS)]
    jinja, bare, helm, installs = map(list, zip(*rounds, strict=True))
    report(f"stacks: {JINJA_INSTANCES} Jinja2 instances", jinja, {"bare client": (bare, 1.5)})
    report(
        f"stacks: {HELM_INSTANCES} Helm instances",
        helm,
        {"helm install, two at a time": (installs, 1)},
    )


if __name__ == "__main__":
    asyncio.run(main())
