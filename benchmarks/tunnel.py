"""`kubectl cp` through the tunnel beside the same without one, and what the tunnel takes in memory.

Two tenants run side by side, each with one worker, and their copies take turns.
"""

import asyncio
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

from benchmarks.measure import (
    RUNS,
    beside_target,
    cpu_seconds,
    dev_cluster,
    exit_without_node,
    report,
    resident_mib,
)
from tenantry.controlplane.tunnel import PORT
from tenantry.dev.node.layout import WORKERS_CIDR
from tenantry.pki.certificates import KeyPair
from tenantry.tenants.nodes.tunnel.link import Link
from tenantry.tenants.nodes.tunnel.tls import for_tunnel
from tests.support.agent import process_in, register
from tests.support.host import NodeHost, Tenant
from tests.support.tunnel import Authority
from tests.support.waiting import eventually
from tests.support.workers import add_worker, own_nodes_tenant
from tests.support.workloads import container, pod, shell, wait_running

MIB = 200
NODES = 100
TRIES = 3
DIRECT = {
    "nodes": {"tunnel": False},
    "networkPolicy": {"apiServerEgress": [{"to": [{"ipBlock": {"cidr": str(WORKERS_CIDR)}}]}]},
}


def start_pod(tenant: Tenant) -> None:
    """Its file is in memory, so that no disk hides the difference."""
    volumes = [{"name": "data", "emptyDir": {"medium": "Memory"}}]
    main = container(volumeMounts=[{"name": "data", "mountPath": "/data"}])
    tenant.apply(pod("files", containers=[main], volumes=volumes))
    wait_running(tenant, "files")
    eventually(lambda: shell(tenant, "files", "echo reached"))
    shell(tenant, "files", f"dd if=/dev/urandom of=/data/file bs=1M count={MIB}")


def time_copy(tenant: Tenant, *ends: str | Path) -> float:
    """Kubernetes sometimes cuts the end off a large copy, with no tunnel too. That one is told."""
    for _ in range(TRIES):
        started = time.monotonic()
        if (result := tenant.attempt("cp", *ends)).returncode == 0:
            return time.monotonic() - started
        print(f"A copy in {tenant.name} failed, and is repeated: {result.stderr.strip()}")
    raise RuntimeError(f"{TRIES} copies in a row have failed")


def time_copies(tenant: Tenant, file: Path) -> tuple[float, float]:
    down = time_copy(tenant, "files:/data/file", file)
    assert file.stat().st_size == MIB * 2**20
    return down, time_copy(tenant, file, "files:/data/file")


def peak_mib(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


async def kib_for_a_node(tenant: Tenant, server: psutil.Process, folder: Path) -> float:
    """What the server adds for a Node whose agent is connected."""
    ca = Authority(folder, KeyPair.from_data(tenant.host.secret("root-ca", tenant.root)))
    address = tenant.host.get("pod", "apiserver-0", tenant.root)["status"]["podIP"]
    before, links = resident_mib(server), []
    names = [f"idle-{number}" for number in range(NODES)]
    for number, name in enumerate(names):
        register(tenant, name, address=f"192.0.2.{number + 1}")
    for name in names:
        link = partial(Link, for_tunnel(ca.context(ca.kubelet(name))), "kubernetes")
        with tenant.host.network():
            links.append(
                (await asyncio.get_running_loop().create_connection(link, address, PORT))[1]
            )
        await links[-1].handshake()
        links[-1].greet()
        await links[-1].hello()
    return (resident_mib(server) - before) * 1024 / NODES


def measure(host: NodeHost) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        ours = stack.enter_context(own_nodes_tenant(host, "tunnel-bench"))
        direct = stack.enter_context(own_nodes_tenant(host, "tunnel-direct", version=DIRECT))
        add_worker(ours, "--nat")
        add_worker(direct)
        for tenant in (ours, direct):
            start_pod(tenant)
        (agent_pod,) = ours.list("pods", "-n", "kube-system", "-l", "k8s-app=tenantry-agent")
        ends = {
            "server, for each API server": process_in(
                host.get("pod", "apiserver-0", ours.root), "tunnel"
            ),
            "agent, on each node": process_in(agent_pod, "agent"),
        }
        before = {name: (resident_mib(end), cpu_seconds(end)) for name, end in ends.items()}
        rounds = [[time_copies(t, folder / "file") for t in (ours, direct)] for _ in range(RUNS)]

        for index, way in enumerate(("from", "to")):
            through, beside = ([one[side][index] for one in rounds] for side in (0, 1))
            report(f"kubectl cp of {MIB} MiB {way} a pod", through, {"no tunnel": (beside, 2)})
            print(f"  {MIB / statistics.median(through):.0f} MiB/s through the tunnel")
        for name, end in ends.items():
            idle, cpu = before[name]
            unshared = end.memory_full_info().uss / 2**20
            print(f"The tunnel's {name}")
            print(f"  resident {beside_target(idle, 40, ' MiB')}; unshared {unshared:.1f} MiB")
            print(f"  added at the peak {beside_target(peak_mib(end) - idle, 4, ' MiB')}")
            print(f"  CPU for one copy {(cpu_seconds(end) - cpu) / (2 * RUNS):.2f} s")
        kib = asyncio.run(kib_for_a_node(ours, next(iter(ends.values())), folder))
        print(f"The server's memory for each of {NODES} nodes: {beside_target(kib, 128, ' KiB')}")


async def main() -> None:
    async with dev_cluster(node=True) as (host, _):
        await asyncio.to_thread(measure, host)


if __name__ == "__main__":
    exit_without_node("tunnel")
    asyncio.run(main())
