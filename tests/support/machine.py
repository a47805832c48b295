"""What a node or a worker must leave as it was on this machine."""

import socket
from pathlib import Path

import psutil

# Those that a kubelet or kube-proxy would set if they could.
SYSCTLS = (
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/hostname",
    "vm/overcommit_memory",
    "net/netfilter/nf_conntrack_max",
    "net/ipv4/ip_forward",
    "net/ipv4/conf/all/route_localnet",
)
FOLDERS = ("/var/lib/kubelet", "/var/lib/cni", "/var/log/pods", "/etc/kubernetes", "/lib/modules")


def machine():
    return {
        "mounts": Path("/proc/self/mounts").read_text(),
        "links": socket.if_nameindex(),
        "sysctls": {name: Path("/proc/sys", name).read_text() for name in SYSCTLS},
        "folders": [Path(path).exists() for path in FOLDERS],
        "files": {name: Path("/etc", name).read_bytes() for name in ("hosts", "resolv.conf")},
    }


def is_alive(process):
    """A zombie only waits for the machine's init to notice it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def top_cgroups(processes):
    """The folders of those that the processes are in, and we are not."""

    def tops(pid):
        lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
        return {line.split("/")[1] for line in lines}

    names = set().union(*(tops(process.pid) for process in processes)) - tops("self") - {""}
    mount = Path("/sys/fs/cgroup")
    return [path for name in names for path in (*mount.glob(name), *mount.glob(f"*/{name}"))]


def cgroups_named(ending):
    mount = Path("/sys/fs/cgroup")
    return [*mount.glob(f"*{ending}"), *mount.glob(f"*/*{ending}")]
