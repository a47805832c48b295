"""Furnishes a node's fresh namespaces, so that its programs change nothing outside them."""

import os
import socket
import sys
from pathlib import Path

from tenantry.dev.embedded.folder import NodeFolder
from tenantry.dev.node import cgroups, layout
from tenantry.dev.node.commands import ip, run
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


async def furnish(folder: NodeFolder, name: str) -> None:
    """It has a bridge for pods, and no link or route that leads out."""
    socket.sethostname(name)
    await _mount(folder)
    await _connect()
    cgroups.create(folder)


async def overlay(path: Path) -> None:
    """What is written there from now on stays in the node, and ends with it."""
    upper, work = (layout.CONFIG / "overlays" / path.name / part for part in ("upper", "work"))
    for part in (upper, work):
        part.mkdir(parents=True)
    options = f"lowerdir={path},upperdir={upper},workdir={work}"
    await run("mount", "-t", "overlay", "-o", options, "overlay", path)


async def guard_sysctls() -> None:
    """Only those of the node's own network can then be set."""
    await run("mount", "--rbind", _SYSCTLS, _SYSCTLS)
    await run("mount", "--bind", _SYSCTLS / "net", _SYSCTLS / "net")
    await run("mount", "-o", "remount,bind,ro", _SYSCTLS)


async def _mount(folder: NodeFolder) -> None:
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
    # Without an address of its own, a bridge takes another as pods come and go.
    await ip("link set lo up", f"link add {layout.BRIDGE} address 02:00:00:00:00:01 up type bridge")
    for name in _NETWORK_SYSCTLS:
        if not (_SYSCTLS / name).exists():
            raise OSError(f"the kernel has no {name}; run `modprobe br_netfilter`")
        (_SYSCTLS / name).write_text("1")
