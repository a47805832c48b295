"""Names, addresses and paths. Each node has its own network and mounts, so all use the same."""

import ipaddress
from pathlib import Path

from tenantry.dev.embedded.folder import DevFolder
from tenantry.kube.objects import digest
from tenantry.tenants.provisioners.local.loopback import DEFAULT_SERVICE_CIDR

NAME = "tenantry-dev"
BRIDGE = "pods"
POD_CIDR = ipaddress.ip_network("10.244.0.0/16")
SERVICE_CIDR = ipaddress.ip_network(DEFAULT_SERVICE_CIDR)
ADDRESS = str(POD_CIDR[1])
DNS_ADDRESS = str(SERVICE_CIDR[10])

# As the node sees them.
CNI_PLUGINS = Path("/usr/lib/cni")
CONFIG = Path("/run/tenantry")
VOLUMES = Path("/var/lib/volumes")
SNAPSHOTS = VOLUMES / "snapshots"


def cgroup_name(folder: DevFolder) -> str:
    """Cgroups are the one thing that nodes on a machine share."""
    return f"tenantry-{digest(str(folder.path))}"


def ready_mark(folder: DevFolder) -> Path:
    """The agent's word that the node has started."""
    return folder.node / "ready"
