"""What the machine must offer, checked before anything is made."""

import os
import shutil
import subprocess
import sys

from tenantry.kube.problems import NeedsChange

# From a program to the Debian package that holds it.
_FOR_THE_NODE = {
    "containerd": "containerd",
    "ctr": "containerd",
    "runc": "runc",
    "/usr/lib/cni/bridge": "containernetworking-plugins",
    "iptables": "iptables",
    "nft": "nftables",
    "conntrack": "conntrack",
    "ip": "iproute2",
    "busybox": "busybox-static",
    "mount": "mount",
    "unshare": "util-linux",
    "nsenter": "util-linux",
}
_FOR_THE_IMAGE = {"buildah": "buildah", "debootstrap": "debootstrap"}


def check_machine(*, operator: bool) -> None:
    if sys.platform != "linux":
        raise NeedsChange("NeedsLinux", "--node needs Linux; without it, tenants run as processes")
    if os.geteuid() != 0:
        raise NeedsChange("NeedsRoot", "--node needs root; without it, tenants run as processes")
    needed = _FOR_THE_NODE | (_FOR_THE_IMAGE if operator else {})
    if missing := {name: package for name, package in needed.items() if not _is_usable(name)}:
        command = f"apt-get install {' '.join(sorted(set(missing.values())))}"
        raise NeedsChange("MissingPrograms", f"--node needs {', '.join(missing)}; run `{command}`")
    probe = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, text=True)
    if probe.returncode:
        message = f"--node needs the right to make namespaces (CAP_SYS_ADMIN): {probe.stderr}"
        raise NeedsChange("NeedsRoot", message.strip())


def _is_usable(name: str) -> bool:
    path = shutil.which(name)
    if path and name == "busybox":
        # It goes into images that hold no libraries, and ldd fails on a static program.
        return subprocess.run(["ldd", path], capture_output=True).returncode != 0
    return path is not None
