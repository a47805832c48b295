"""Furnishes the node's fresh namespaces, so that its programs change nothing outside them."""

import os
import socket
import sys
from pathlib import Path

from tenantry.dev.embedded.folder import DevFolder
from tenantry.dev.node import layout
from tenantry.dev.node.commands import run
from tenantry.programs.packages import cache_folder

# The kubelet sets these for the whole machine, unless it finds them so already.
_KUBELETS_SYSCTLS = {
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
}
# Each network namespace has its own of these.
_NETWORK_SYSCTLS = (
    "net/ipv4/ip_forward",
    "net/bridge/bridge-nf-call-iptables",
    "net/bridge/bridge-nf-call-ip6tables",
)
_SYSCTLS = Path("/proc/sys")
# From a folder in the node's data to where its programs expect it.
_KEPT = {
    "containerd": Path("/var/lib/containerd"),
    "kubelet": Path("/var/lib/kubelet"),
    "volumes": layout.VOLUMES,
    "pod-logs": Path("/var/log/pods"),
}


async def furnish(folder: DevFolder) -> None:
    socket.sethostname(layout.NAME)
    await _mount(folder)
    await _connect()


async def _mount(folder: DevFolder) -> None:
    # unshare has cut them off from the machine's; the kubelet needs them shared with its pods.
    await run("mount", "--make-rshared", "/")
    needed = [folder.path, cache_folder(), Path(sys.prefix), Path(sys.base_prefix), Path(__file__)]
    for covered in ("/run", "/var/lib", "/var/log"):
        await _cover(Path(covered), [path.resolve() for path in needed])
    for name, target in _KEPT.items():
        for path in (folder.node / name, target):
            path.mkdir(parents=True, exist_ok=True)
        await run("mount", "--bind", folder.node / name, target)
    layout.CONFIG.mkdir()
    for name, value in _KUBELETS_SYSCTLS.items():
        stand_in = layout.CONFIG / name.replace("/", ".")
        stand_in.write_text(f"{value}\n")
        await run("mount", "--bind", stand_in, _SYSCTLS / name)


async def _cover(path: Path, needed: list[Path]) -> None:
    """Make it an empty folder, but for the entries that hold something we need."""
    entries = {path / p.relative_to(path).parts[0] for p in needed if path in p.parents}
    handles = {entry: os.open(entry, os.O_PATH) for entry in entries}
    await run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", path)
    for entry, handle in handles.items():
        entry.mkdir()
        await run(
            "mount", "--no-canonicalize", "--rbind", f"/proc/{os.getpid()}/fd/{handle}", entry
        )
        os.close(handle)


async def _connect() -> None:
    """One bridge, and no link or route that leads out."""
    for command in (
        "link set lo up",
        # Without an address of its own, a bridge takes another as pods come and go.
        f"link add {layout.BRIDGE} address 02:00:00:00:00:01 up type bridge",
        f"address add {layout.ADDRESS}/{layout.POD_CIDR.prefixlen} dev {layout.BRIDGE}",
        f"route add {layout.SERVICE_CIDR} dev {layout.BRIDGE}",
    ):
        await run("ip", *command.split())
    for name in _NETWORK_SYSCTLS:
        if not (_SYSCTLS / name).exists():
            raise OSError(f"the kernel has no {name}; run `modprobe br_netfilter`")
        (_SYSCTLS / name).write_text("1")
