"""Create-to-Ready of a `local` tenant, beside a plain script that starts the same programs.

The script is handed the tenant's own command lines, settings for Go and certificates, so it pays
for nothing but the programs. It waits for what Ready promises: `/readyz`, and the default
ServiceAccount.

It also measures the floor for `local` in `benchmarks.scale`: how the time grows with ten times as
many control planes when there is no operator and no host.
"""

import asyncio
import shutil
import subprocess
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks.measure import (
    RUNS,
    delete_and_wait,
    dev_cluster,
    kubeconfig_of,
    report,
    time_tenant,
    wait_for_path,
)
from benchmarks.scale import FACTOR, LOADS
from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.controlplane.components import API_SERVER, CONTROLLER_MANAGER, ETCD
from tenantry.controlplane.credentials import Credentials, plan_credentials
from tenantry.dev.embedded.folder import DevFolder
from tenantry.kube.durations import now
from tenantry.kube.rest import connection
from tenantry.kube.rest.client import Client
from tenantry.programs import packages, processes
from tenantry.tenants.provisioners.local.loopback import LoopbackPlane
from tenantry.tenants.provisioners.local.provisioner import STARTS_AT_ONCE
from tenantry.tenants.provisioners.protocol import ControlPlane, Layout

_DEFAULT_ACCOUNT = "/api/v1/namespaces/default/serviceaccounts/default"


async def time_script(
    commands: dict[str, list[str]], settings: dict[str, dict[str, str]], kubeconfig: bytes
) -> float:
    def start(name: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            commands[name], env=settings[name], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    children = []
    async with Client(connection.from_inline(kubeconfig, source="kubeconfig")) as client:
        try:
            async with asyncio.timeout(120):
                started = time.monotonic()
                children += [start(ETCD), start(API_SERVER)]
                await wait_for_path(client, "/readyz")
                children.append(start(CONTROLLER_MANAGER))
                await wait_for_path(client, _DEFAULT_ACCOUNT)
                return time.monotonic() - started
        finally:
            for child in children:
                child.kill()
                child.wait()


async def one_round(folder: DevFolder, host: Client, name: str) -> tuple[float, float]:
    ours, tenant = await time_tenant(host, name)
    home, copy = folder.tenants / tenant["status"]["clusterNamespace"], folder.path / name
    running = {name: process.handle for name, process in processes.find_in(home).items()}
    commands = {
        name: [argument.replace(str(home), str(copy)) for argument in process.cmdline()]
        for name, process in running.items()
    }
    settings = {
        name: {key: value for key, value in process.environ().items() if key.startswith("GO")}
        for name, process in running.items()
    }
    shutil.copytree(home / "pki", copy / "pki")
    kubeconfig = await kubeconfig_of(host, tenant)

    await delete_and_wait(host, VIRTUAL_CLUSTERS, tenant)
    return ours, await time_script(commands, settings, kubeconfig)


async def time_without_operator(count: int) -> float:
    """They take turns as tenants do, and those that have started keep running."""
    version = ClusterVersionSpec(kubernetesVersion=packages.KUBERNETES_VERSION)
    plane = ControlPlane(root="floor", version=version)

    async def start(programs: LoopbackPlane, layout: Layout, credentials: Credentials) -> None:
        async with turns:
            await programs.start(plane, layout, credentials.secrets)
            await programs.supervisor.until_ready()
        async with Client(credentials.connection(layout)) as client:
            await wait_for_path(client, _DEFAULT_ACCOUNT)

    turns, prepared = asyncio.Semaphore(STARTS_AT_ONCE), []
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for n in range(count):
            programs = LoopbackPlane(scratch / str(n), is_tenant=True)
            stack.push_async_callback(programs.stop)
            layout = await programs.reserve(plane)
            prepared.append((programs, layout, plan_credentials(plane, layout, {}, now=now())))
        started = time.monotonic()
        async with asyncio.timeout(900), asyncio.TaskGroup() as group:
            for parts in prepared:
                group.create_task(start(*parts))
        return time.monotonic() - started


async def report_floor(few: int, many: int) -> None:
    short, long = await time_without_operator(few), await time_without_operator(many)
    print(f"{few} and {many} control planes with no operator")
    print(f"  {'seconds':<24}{short:8.1f}{long:8.1f}  growth {long / short:.3g}")


async def main() -> None:
    async with dev_cluster() as (dev, host):
        rounds = [await one_round(dev.folder, host, f"bench-{n}") for n in range(RUNS)]
    ours, script = map(list, zip(*rounds, strict=True))
    report("local: create to Ready", ours, {"plain script": (script, 1.3)})
    await report_floor(LOADS["local"].usual, LOADS["local"].usual * FACTOR)


if __name__ == "__main__":
    asyncio.run(main())
