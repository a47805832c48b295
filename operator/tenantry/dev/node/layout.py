"""Names, addresses and paths. Each node has its own network and mounts, so all use the same."""

import ipaddress
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from tenantry.dev.embedded.folder import NodeFolder
from tenantry.tenants.provisioners.local.loopback import DEFAULT_SERVICE_CIDR

NAME = "tenantry-dev"
BRIDGE = "pods"
POD_CIDR = ipaddress.IPv4Network("10.244.0.0/16")
SERVICE_CIDR = ipaddress.ip_network(DEFAULT_SERVICE_CIDR)
ADDRESS = str(POD_CIDR[1])
DNS_ADDRESS = str(SERVICE_CIDR[10])

# The workers' side of the dev node. The upper half is behind NAT.
WORKERS_BRIDGE = "workers"
WORKERS_CIDR = ipaddress.IPv4Network("10.250.0.0/24")
OPEN_CIDR, NAT_CIDR = WORKERS_CIDR.subnets()
GATEWAY = str(WORKERS_CIDR[1])
UPLINK = "eth0"

# As the node sees them.
CNI_PLUGINS = Path("/usr/lib/cni")
CONFIG = Path("/run/tenantry")
VOLUMES = Path("/var/lib/volumes")
SNAPSHOTS = VOLUMES / "snapshots"


@dataclass(frozen=True)
class Node:
    """What differs between the dev node and a worker, for the programs that both have."""

    name: str
    address: str
    pod_cidr: ipaddress.IPv4Network


DEV_NODE = Node(NAME, ADDRESS, POD_CIDR)


def packaged(name: str) -> Path:
    return Path(str(resources.files("tenantry.manifests") / "dev" / name))


def ready_mark(folder: NodeFolder) -> Path:
    """The agent's word that the node has started."""
    return folder.node / "ready"
