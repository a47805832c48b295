"""The operator's peak memory beside tenants that hold large and many objects, and beside none."""

import asyncio
import base64
import random
import re
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks.measure import beside_target, dev_cluster, each, exit_without_node
from benchmarks.syncer import open_tenant
from tenantry.api.wellknown import workload_namespace_name
from tenantry.dev.embedded.waiting import until
from tenantry.kube import kinds
from tenantry.kube.objects import Key, Object
from tenantry.kube.rest.client import Client
from tests.support.host import NodeHost
from tests.support.objects import config_map
from tests.support.workloads import container, pod, service

TENANTS, MOST_RATIO, MOST_MIB = 2, 1.6, 160
_KINDS = {kind.kind: kind for kind in (kinds.CONFIG_MAPS, kinds.PODS, kinds.SERVICES)}
_NOWHERE = {"nodeSelector": {"no": "node"}}


def holdings(scale: float) -> Iterator[Object]:
    """No pod fits a node, so that the kubelet has no part in it."""
    noise = base64.b64encode(random.Random(0).randbytes(150_000)).decode()
    large = {"annotations": {"example.com/copy": noise}}
    mounted = [f"mounted-{n}" for n in range(int(20 * scale))]
    volumes = [{"name": name, "configMap": {"name": name}} for name in mounted]
    yield from (config_map(name, text=noise * 5) for name in mounted)
    yield from (pod(f"mounting-{n}", volumes=volumes, **_NOWHERE) for n in range(4))
    for manifest in (
        *(config_map(f"large-{n}") for n in range(int(400 * scale))),
        *(pod(f"large-{n}", **_NOWHERE) for n in range(int(100 * scale))),
        *(service(f"large-{n}") for n in range(int(50 * scale))),
    ):
        yield manifest | {"metadata": manifest["metadata"] | large}
    variables = [{"name": f"v{n}"} for n in range(5000)]
    for number in range(4):
        yield pod(f"wide-{number}", containers=[container(env=variables)], **_NOWHERE)
    gated = {"schedulingGates": [{"name": "never"}]}
    yield from (pod(f"gated-{n}", **gated) for n in range(int(2000 * scale)))


def peak_mib(node: NodeHost) -> float:
    statuses = (Path(f"/proc/{p.pid}/status").read_text() for p in node.operator_processes())
    return max(int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) for status in statuses) / 1024


async def wait_caught_up(host: Client, tenant: Client, root: str, name: str) -> None:
    """A tenant's objects take their turns in order."""
    await tenant.create(kinds.PODS, pod(name, metadata={"annotations": {"a": "a" * 200_000}}))
    key = Key(workload_namespace_name(root, "default"), name)
    await until(lambda: host.get(kinds.PODS, key, metadata_only=True))


async def measure(node: NodeHost, host: Client, scale: float = 1) -> None:
    async def peak_when_caught_up(name: str) -> float:
        for tenant, root in tenants:
            await wait_caught_up(host, tenant, root, name)
        return peak_mib(node)

    async def fill(tenant: Client) -> None:
        await each(holdings(scale), lambda obj: tenant.create(_KINDS[obj["kind"]], obj), 4)

    # Gated pods get no copy, so this only keeps the tenant's own server from refusing them.
    quota = {"pods": 3000, "count/pods": 3000, "requests.cpu": 64, "requests.memory": "128Gi"}
    node.patch("cv", "default", {"spec": {"workloads": {"quota": quota}}})
    async with AsyncExitStack() as clients:
        tenants = await asyncio.gather(*(open_tenant(host, f"large-{n}") for n in range(TENANTS)))
        for tenant, _ in tenants:
            clients.push_async_callback(tenant.close)
        baseline = await peak_when_caught_up("first")
        print(f"Peak memory with {TENANTS} empty tenants: {baseline:.0f} MiB", flush=True)
        await asyncio.gather(*(fill(tenant) for tenant, _ in tenants))
        report("while they are filled", await peak_when_caught_up("second"), baseline)
        operators = ("-n", "tenantry-system", "-l", "app.kubernetes.io/name=tenantry")
        await asyncio.to_thread(node, "delete", "pods", *operators)
        report("after a restart", await peak_when_caught_up("third"), baseline)


def report(when: str, peak: float, baseline: float) -> None:
    ratio = beside_target(peak / baseline, MOST_RATIO)
    print(f"  {when}: {beside_target(peak, MOST_MIB, ' MiB')}; ratio {ratio}", flush=True)


async def main() -> None:
    async with dev_cluster(node=True) as (node, host):
        await measure(node, host)


if __name__ == "__main__":
    exit_without_node("large tenants")
    asyncio.run(main())
