"""From a tenant's creation to its first Ready node, beside two scripts that do without us.

Both scripts are made from the tenant's own objects, so they run the same programs with the same
flags and certificates. In each case the machine is running, and has joined nothing yet.
"""

import asyncio
import re
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path

from yarl import URL

from benchmarks.measure import (
    RUNS,
    delete_and_wait,
    dev_cluster,
    exit_without_node,
    report,
    time_tenant,
    wait_for_path,
)
from benchmarks.native_tenant import Objects, apply_all, export
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.apply.objects.ownership import OWNER_LABEL, is_applied
from tenantry.controlplane.spec import OWN_POD_CIDR, OWN_SERVICE_CIDR
from tenantry.dev.embedded.waiting import until
from tenantry.dev.node.commands import run
from tenantry.dev.worker import lifecycle
from tenantry.dev.worker.folder import WorkerFolder
from tenantry.kube import kinds
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.durations import now
from tenantry.kube.objects import Key, Object, dig, encode_data, secret_data
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.connection import from_inline
from tenantry.programs import packages
from tenantry.programs.files import write_private
from tenantry.tenants.client.join import join_command
from tenantry.tenants.client.tenants import Tenants
from tenantry.tenants.nodes.tokens import Discovery, Token
from tests.support.host import Host
from tests.support.workers import own_nodes_version

NAME, VERSION = "bench", "bench-nodes"
KUBECONFIG = Key("default", f"{NAME}-kubeconfig")
IN_THE_TENANT = (
    *(kinds.SERVICE_ACCOUNTS, kinds.CONFIG_MAPS, kinds.ROLES, kinds.ROLE_BINDINGS),
    *(kinds.CLUSTER_ROLES, kinds.CLUSTER_ROLE_BINDINGS, kinds.ENDPOINTS, kinds.ENDPOINT_SLICES),
    *(kinds.SERVICES, kinds.DAEMON_SETS, kinds.DEPLOYMENTS),
)


@dataclass(frozen=True)
class Built:
    root: str
    on_host: Objects
    in_tenant: Objects
    kubeconfig: bytes


@asynccontextmanager
async def machine(dev: Host) -> AsyncIterator[WorkerFolder]:
    ranges = {"podCidr": OWN_POD_CIDR, "serviceCidr": OWN_SERVICE_CIDR}
    status = {"kubernetesVersion": packages.KUBERNETES_VERSION, **ranges}
    to_be = VirtualCluster.of(VIRTUAL_CLUSTERS.new(Key("default", NAME), status=status))
    worker = await lifecycle.start(dev.folder, to_be, lifecycle.Options(), (), lambda _: None)
    try:
        yield worker
    finally:
        await lifecycle.remove(worker)


async def join(worker: WorkerFolder, line: str, tenant: Client) -> None:
    async def is_ready() -> bool:
        return any(is_true(node, READY) for node in await tenant.list(Selection(kinds.NODES)))

    await run(*worker.entrance(), "sh", "-c", line)
    await until(is_ready)


async def time_ours(dev: Host, host: Client) -> tuple[float, Built]:
    async with machine(dev) as worker:
        started = time.monotonic()
        _, created = await time_tenant(host, NAME, VERSION)
        line = await join_command(Tenants(host, "default", print), NAME)
        kubeconfig = secret_data(await host.get(kinds.SECRETS, KUBECONFIG) or {})["value"]
        async with Client(from_inline(kubeconfig, source="kubeconfig")) as tenant:
            await join(worker, line, tenant)
            seconds = time.monotonic() - started
            in_tenant = {
                kind: await tenant.list(Selection(kind, labels=OWNER_LABEL), trim=as_manifest)
                for kind in IN_THE_TENANT
            }
    root = created["status"]["clusterNamespace"]
    built = Built(root, await export(host, root), in_tenant, kubeconfig)
    await delete_and_wait(host, VIRTUAL_CLUSTERS, created)
    return seconds, built


def as_manifest(live: Object) -> Object | None:
    metadata = {n: v for n, v in live["metadata"].items() if n in ("name", "namespace", "labels")}
    fields = {name: value for name, value in live.items() if name != "status"}
    if "data" in live:
        fields["data"] = {k: v for k, v in live["data"].items() if not k.startswith("jws-")}
    return fields | {"metadata": metadata} if is_applied(live) else None


async def time_script(
    dev: Host, host: Client, built: Built, start: Callable[[], Awaitable[object]]
) -> float:
    token, server = Token.new(), from_inline(built.kubeconfig, source="kubeconfig")
    for_the_machine = kinds.SECRETS.new(KUBECONFIG, data=encode_data({"value": built.kubeconfig}))

    async def is_signed() -> bool:
        info = await tenant.get(kinds.CONFIG_MAPS, Key("kube-public", "cluster-info"))
        return bool(dig(info, "data", f"jws-kubeconfig-{token.id}"))

    async with machine(dev) as worker, Client(server, timeout=5) as tenant:
        started = time.monotonic()
        await start()
        await wait_for_path(tenant, "/readyz")
        published = await host.create(kinds.SECRETS, for_the_machine)
        for kind, manifests in built.in_tenant.items():
            await asyncio.gather(*(tenant.apply(kind, kind.new(Key.of(m)) | m) for m in manifests))
        await tenant.create(kinds.SECRETS, token.manifest(now() + timedelta(hours=1), "script"))
        await until(is_signed)
        await join(worker, Discovery.of(built.kubeconfig).command(token), tenant)
        seconds = time.monotonic() - started
    await host.delete_object(kinds.SECRETS, published)
    return seconds


async def as_pods(dev: Host, host: Client, built: Built) -> float:
    seconds = await time_script(
        dev, host, built, partial(apply_all, host, built.root, built.on_host)
    )
    namespace = await host.get(kinds.NAMESPACES, Key("", built.root))
    await delete_and_wait(host, kinds.NAMESPACES, namespace or {})
    return seconds


async def as_processes(dev: Host, host: Client, built: Built) -> float:
    """On the dev node itself, at the tenant's node port: no pod, claim, Service or tunnel."""
    server = from_inline(built.kubeconfig, source="kubeconfig")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        for secret in built.on_host[kinds.SECRETS]:
            for key, content in secret_data(secret).items():
                here = re.sub(rb"https://[\d.]+:6443", server.server.encode(), content)
                write_private(Path(folder, Key.of(secret).name, key), here)
        commands = {
            Key.of(s).name: command_of(s, folder, URL(server.server))
            for s in built.on_host[kinds.STATEFUL_SETS]
        }

        def launch(*names: str) -> None:
            for name in names:
                process = running.enter_context(
                    subprocess.Popen(
                        commands[name], stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
                    )
                )
                running.callback(process.kill)

        async def start() -> None:
            launch("etcd", "apiserver")
            async with Client(server, timeout=1) as tenant:
                await wait_for_path(tenant, "/readyz")
            launch("controller-manager", "scheduler")

        return await time_script(dev, host, built, start)


def command_of(stateful_set: Object, folder: str, url: URL) -> list[str]:
    container = stateful_set["spec"]["template"]["spec"]["containers"][0]
    [program] = container["command"]
    server = packages.kubernetes_server(packages.KUBERNETES_VERSION)
    text = "\n".join(flag for flag in container["args"] if "egress-selector" not in flag)
    for old, new in {
        "/etc/kubernetes/pki": folder,
        "/var/lib/etcd": folder,
        "$(POD_NAME)": "etcd-0",
        "//etcd-client:": "//127.0.0.1:",
        "--secure-port=6443": f"--secure-port={url.port}\n--advertise-address={url.host}",
    }.items():
        text = text.replace(old, new)
    return [str((packages.ETCD if program == "etcd" else server).bin / program), *text.split("\n")]


async def measure(dev: Host, host: Client, runs: int = RUNS) -> None:
    dev.apply(own_nodes_version(VERSION, expose="NodePort"))
    ours, pods, processes = [], [], []
    for _ in range(runs):
        async with asyncio.timeout(600):
            seconds, built = await time_ours(dev, host)
            ours.append(seconds)
            pods.append(await as_pods(dev, host, built))
            processes.append(await as_processes(dev, host, built))
    baselines = {"script, as pods": (pods, 1.25), "script, as processes": (processes, 1.25)}
    report("own nodes: create to a Ready node", ours, baselines)


async def main() -> None:
    async with dev_cluster(node=True) as (dev, host):
        await measure(dev, host)


if __name__ == "__main__":
    exit_without_node("own nodes")
    asyncio.run(main())
