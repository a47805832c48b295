"""Runs inside a worker's namespaces: makes them a machine that kubeadm can join, until killed."""

import asyncio
import json
import shutil
import socket
import sys
from pathlib import Path

from tenantry.dev.agent import daemons, routes, sandbox
from tenantry.dev.agent.enforcer import Enforcer
from tenantry.dev.agent.tenant import serve_tenant
from tenantry.dev.embedded.waiting import until
from tenantry.dev.node import layout
from tenantry.dev.node.commands import ip, run
from tenantry.dev.worker.folder import WorkerFolder
from tenantry.kube.problems import Problem
from tenantry.programs import packages
from tenantry.programs.files import write_private
from tenantry.programs.supervisor import Supervisor

_BIN = Path("/usr/local/bin")
_LOGS = Path("/var/log/worker")


async def _run(folder: WorkerFolder) -> None:
    await sandbox.furnish(folder, folder.name)
    # Whoever joins it writes where they would on a machine of their own.
    await sandbox.overlay(Path("/etc"))
    await sandbox.overlay(Path("/usr"))
    await sandbox.guard_sysctls()
    await _install(folder)
    async with Enforcer() as enforcer:
        programs = Supervisor(folder.node)
        await programs.want([daemons.containerd()])
        await _connect(folder)
        await programs.until_ready()
        layout.ready_mark(folder).touch()
        await asyncio.gather(programs.run(), serve_tenant(folder, enforcer))


async def _install(folder: WorkerFolder) -> None:
    spec = folder.spec
    texts = {
        "hostname": folder.name,
        "hosts": f"127.0.0.1 localhost\n{spec.address} {folder.name}",
        "machine-id": spec.machine_id,
        "resolv.conf": f"nameserver {layout.GATEWAY}",
    }
    for name, text in texts.items():
        (path := Path("/etc", name)).unlink(missing_ok=True)
        path.write_text(f"{text}\n")
    # The machine may be a node itself.
    shutil.rmtree("/etc/kubernetes", ignore_errors=True)
    Path("/etc/kubernetes/manifests").mkdir(parents=True)
    Path("/etc/default/kubelet").unlink(missing_ok=True)
    server = packages.kubernetes_server(spec.kubernetes_version).bin
    for name in ("kubeadm", "kubelet", "systemctl"):
        (_BIN / name).unlink(missing_ok=True)
    for name in ("kubeadm", "kubelet"):
        (_BIN / name).symlink_to(server / name)
    for name, path in {
        "systemctl": _BIN / "systemctl",
        "kubelet-unit": layout.CONFIG / "unit",
    }.items():
        shutil.copyfile(layout.packaged(name), path)
        path.chmod(0o755)
    settings = json.dumps(daemons.kubelet_settings(folder)).encode()
    write_private(layout.CONFIG / "kubelet.conf.d/guest.conf", settings)
    _LOGS.mkdir()
    await run("mount", "--bind", folder.path / "logs", _LOGS)


async def _connect(folder: WorkerFolder) -> None:
    async def is_plugged_in() -> bool:
        return any(name == layout.UPLINK for _, name in socket.if_nameindex())

    await until(is_plugged_in)
    await ip(
        f"address add {folder.spec.address}/{layout.WORKERS_CIDR.prefixlen} dev {layout.UPLINK}",
        f"link set {layout.UPLINK} up",
        f"route add default via {layout.GATEWAY}",
    )
    await routes.masquerade(folder.spec.pod_cidr)


if __name__ == "__main__":
    try:
        asyncio.run(_run(WorkerFolder(Path(sys.argv[1]))))
    except (Problem, OSError) as error:
        sys.exit(str(error))
