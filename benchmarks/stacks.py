"""Stacks beside a bare client and beside `helm install`, with memory, drift and idle writes."""

import asyncio
import statistics
import time

from benchmarks.measure import (
    RUNS,
    beside_target,
    dev_cluster,
    each,
    report,
    resident_mib,
    time_until,
)
from benchmarks.stack_floor import time_floor
from benchmarks.stack_load import CHART, CHILDREN, create_instances, jinja_files, time_stack
from tenantry.dev.embedded.folder import DevFolder
from tenantry.kube.conditions import READY
from tenantry.kube.kinds import CONFIG_MAPS, NAMESPACES, SECRETS
from tenantry.kube.objects import Key, Object
from tenantry.kube.rest.client import Client, Selection
from tenantry.programs import packages
from tenantry.programs.tools import run_tool
from tests.support.host import Host, Operator
from tests.support.waiting import eventually

JINJA_INSTANCES = 1000
HELM_INSTANCES = JINJA_INSTANCES // 10
IDLE_SECONDS = 15


async def time_bare_client(host: Client, kind: str) -> float:
    resource = await create_instances(host, kind, JINJA_INSTANCES)

    async def seven_writes(instance: Object) -> None:
        key = Key.of(instance)
        instance = await host.patch(
            resource, key, {"metadata": {"finalizers": ["bench.example/held"]}}
        )
        await host.create(SECRETS, SECRETS.new(key, stringData={"inventory": "x" * 300}))
        children = (
            CONFIG_MAPS.new(Key(key.namespace, f"{key.name}-{n}"), data=instance["spec"])
            for n in range(CHILDREN)
        )
        await asyncio.gather(*(host.apply(CONFIG_MAPS, child) for child in children))
        status = {"conditions": [{"type": READY, "status": "True"}]}
        await host.replace(resource, {**instance, "status": status}, subresource="status")

    work = each(await host.list(Selection(resource)), seven_writes)
    return await time_until(host, work, resource, JINJA_INSTANCES)


async def time_helm_installs(folder: DevFolder, host: Client, namespace: str) -> float:
    await host.create(NAMESPACES, NAMESPACES.new(Key("", namespace)))
    for name, text in CHART.items():
        (path := folder.path / "chart" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    helm = [str(packages.HELM.bin / "helm"), "install", "-n", namespace, "--set=text=hello"]
    releases = ({"name": f"i{n}"} for n in range(HELM_INSTANCES))
    env, started = folder.environment(), time.monotonic()
    await each(
        releases, lambda r: run_tool([*helm, r["name"], str(folder.path / "chart")], env=env), 2
    )
    return time.monotonic() - started


async def time_drift(host: Client, key: Key) -> float:
    started = time.monotonic()
    await host.patch(CONFIG_MAPS, key, {"data": {"text": "drifted"}})
    while (await host.get(CONFIG_MAPS, key) or {})["data"]["text"] == "drifted":
        await asyncio.sleep(0.005)
    return time.monotonic() - started


async def report_quiet(dev: Host, host: Client, operator: Operator) -> None:
    print(f"stacks: with {JINJA_INSTANCES} instances")
    memory = resident_mib(operator.handle, *operator.handle.children())
    print(f"  memory, with the template worker: {beside_target(memory, 180, ' MiB')}")
    repairs = [await time_drift(host, Key("ours", f"i{n}-0")) for n in range(9)]
    print(f"  drift, the slowest of {len(repairs)}: {beside_target(max(repairs), 1, ' s')}")
    await asyncio.sleep(1)
    before = operator.writes()
    await asyncio.sleep(IDLE_SECONDS)
    print(f"  writes in {IDLE_SECONDS} idle s: {beside_target(operator.writes() - before, 0)}")
    report_restart(dev, "Ours", JINJA_INSTANCES)


def report_restart(dev: Host, kind: str, instances: int) -> None:
    dev.wait_ready("stackconfiguration", kind.lower(), "tenantry-system")
    dev.kill_operators()
    again, passes = dev.start_operator(), {"controller": f"stacks/{kind}.bench.example"}
    eventually(lambda: again.metric("tenantry_reconcile_seconds_count", **passes) >= instances)
    # A program that has ended already shows in the time that the operator's children have used.
    has_run = again.handle.cpu_times().children_user > 0
    work = again.writes() + len(again.handle.children()) + has_run
    print(f"  writes and programs after a restart: {beside_target(work, 0)}")


async def one_round(*, is_last: bool) -> tuple[float, ...]:
    async with dev_cluster(operator=False) as (dev, host):
        operator = dev.start_operator()
        bare = await time_bare_client(host, "Bare")
        floor = await time_floor(host, "Floor", JINJA_INSTANCES)
        jinja = await time_stack(host, "Ours", JINJA_INSTANCES, "jinja2", jinja_files())
        if is_last:
            await report_quiet(dev, host, operator)
        installs = await time_helm_installs(dev.folder, host, "installs")
        helm = await time_stack(host, "Charted", HELM_INSTANCES, "helm", CHART)
        if is_last:
            print(f"stacks: with {HELM_INSTANCES} Helm instances more")
            report_restart(dev, "Charted", HELM_INSTANCES)
        return jinja, bare, floor, helm, installs


async def main() -> None:
    rounds = [await one_round(is_last=n == RUNS - 1) for n in range(RUNS)]
    jinja, bare, floor, helm, installs = map(list, zip(*rounds, strict=True))
    baselines = {"bare client": (bare, 1.2), "floor": (floor, 1.2)}
    report(f"stacks: {JINJA_INSTANCES} Jinja2 instances", jinja, baselines)
    least = statistics.median(floor) / statistics.median(bare)
    print(f"  the floor takes {least:.2f} times as long as the bare client")
    report(
        f"stacks: {HELM_INSTANCES} Helm instances",
        helm,
        {"helm install, two at a time": (installs, 1)},
    )


if __name__ == "__main__":
    asyncio.run(main())
