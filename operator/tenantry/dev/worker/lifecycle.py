"""Starts a worker as a machine that has joined nothing yet, and removes it."""

import asyncio
import shutil
import uuid
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from ipaddress import ip_network
from itertools import count

from tenantry.api.virtualcluster import VirtualCluster
from tenantry.dev.embedded.folder import DevFolder
from tenantry.dev.node import images, layout, namespaces
from tenantry.dev.worker import network
from tenantry.dev.worker.folder import WorkerFolder, WorkerSpec, workers_of
from tenantry.dev.worker.images import lock, seed_store
from tenantry.kube.problems import NeedsChange, Transient
from tenantry.programs import packages
from tenantry.programs.files import write_private

_START_TIMEOUT = 120


@dataclass(frozen=True, kw_only=True)
class Options:
    name: str | None = None
    nat: bool = False
    kubernetes_version: str | None = None
    metrics: bool = False


async def start(
    cluster: DevFolder,
    tenant: VirtualCluster,
    options: Options,
    nodes: Collection[str],
    say: Callable[[str], None],
) -> WorkerFolder:
    """Unless it is given one, it gets a name that is not among the tenant's `nodes`."""
    _check_ranges(tenant)
    tenants_version = str(tenant.status.kubernetes_version)
    version = options.kubernetes_version or tenants_version
    for package in map(packages.kubernetes_server, (version, tenants_version)):
        if not package.installed:
            say(f"Installing {package}")
            await packages.install(package, show_progress=True)
    with lock(cluster):
        await images.load(cluster, await asyncio.to_thread(images.kube_proxy, tenants_version))
        others = workers_of(cluster)
        worker = _free_folder(cluster, tenant, options.name, others, nodes)
        taken = [other.spec.address for other in others if other.state]
        spec = WorkerSpec(
            namespace=tenant.key.namespace,
            kubeconfig_secret=tenant.kubeconfig_secret.name,
            pod_cidr=str(tenant.status.pod_cidr),
            kubernetes_version=version,
            address=network.free_address(taken, nat=options.nat),
            machine_id=uuid.uuid4().hex,
            has_metrics=options.metrics,
        )
        say(f"Starting the worker {worker.name}")
        try:
            worker.remember(spec=asdict(spec))
            await _boot(worker)
        except BaseException:
            await remove(worker)
            raise
    return worker


async def remove(worker: WorkerFolder) -> None:
    """With all its data. Its Node stays in the tenant, as when a machine is switched off."""
    await network.unplug(worker)
    await namespaces.stop(worker)
    if worker.state:
        # The state goes last, so that a removal which is cut short is found again.
        if worker.node.exists():
            await asyncio.to_thread(shutil.rmtree, worker.node)
        shutil.rmtree(worker.path)


async def remove_all(cluster: DevFolder) -> None:
    for worker in workers_of(cluster):
        await remove(worker)


async def _boot(worker: WorkerFolder) -> None:
    write_private(worker.path / "host.kubeconfig", worker.cluster.kubeconfig.read_bytes())
    await asyncio.gather(seed_store(worker), network.prepare(worker.cluster))
    try:
        async with asyncio.timeout(_START_TIMEOUT):
            process = namespaces.start(worker, "tenantry.dev.agent.worker")
            await network.plug_in(worker)
            await namespaces.until_started(worker, process)
    except TimeoutError:
        raise Transient("Timeout", f"the worker {worker.name} does not start") from None


def _free_folder(
    cluster: DevFolder,
    tenant: VirtualCluster,
    name: str | None,
    others: Collection[WorkerFolder],
    nodes: Collection[str],
) -> WorkerFolder:
    if name is not None:
        if (worker := WorkerFolder.named(cluster, name)) in others or worker.path.exists():
            message = f"{cluster.path} already has a worker {name}; choose another --name"
            raise NeedsChange("Invalid", message)
        return worker
    stem = tenant.key.name.replace(".", "-")[:50]
    numbered = (WorkerFolder.named(cluster, f"{stem}-worker-{number}") for number in count(1))
    return next(w for w in numbered if not (w in others or w.name in nodes or w.path.exists()))


def _check_ranges(tenant: VirtualCluster) -> None:
    for own in (tenant.status.pod_cidr, tenant.status.service_cidr):
        for ours in (layout.SERVICE_CIDR, layout.WORKERS_CIDR):
            if ip_network(str(own), strict=False).overlaps(ours):
                message = f"tenant {tenant.key} has the range {own}, and a worker needs {ours}"
                raise NeedsChange("Invalid", f"{message} to reach the dev node")
