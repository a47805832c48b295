"""Create-to-Ready of a `local` tenant, beside a plain script that starts the same programs.

The script is handed the tenant's own command lines, settings for Go and certificates, so it pays
for nothing but the programs. It waits for what Ready promises: `/readyz`, and the default
ServiceAccount.
"""

import asyncio
import shutil
import subprocess
import time

from benchmarks.measure import (
    RUNS,
    delete_and_wait,
    dev_cluster,
    kubeconfig_of,
    report,
    time_tenant,
    wait_for_path,
)
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.controlplane.components import API_SERVER, CONTROLLER_MANAGER, ETCD
from tenantry.dev.embedded.folder import DevFolder
from tenantry.kube.rest import connection
from tenantry.kube.rest.client import Client
from tenantry.programs import processes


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
                await wait_for_path(client, "/api/v1/namespaces/default/serviceaccounts/default")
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


async def main() -> None:
    async with dev_cluster() as (dev, host):
        rounds = [await one_round(dev.folder, host, f"bench-{n}") for n in range(RUNS)]
    ours, script = map(list, zip(*rounds, strict=True))
    report("local: create to Ready", ours, {"plain script": (script, 1.3)})


if __name__ == "__main__":
    asyncio.run(main())
