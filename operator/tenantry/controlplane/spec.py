"""What a control plane is to be, whoever runs it and whatever state it is in.

Its flags and its certificates follow from these two classes alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from ipaddress import IPv4Network, IPv6Network, ip_network

from tenantry.api.clusterversion import ClusterVersionSpec

# From a Secret's name to its data.
Secrets = Mapping[str, Mapping[str, bytes]]
# For tenants with their own nodes, whose machines must still reach the host's addresses. So these
# are clear of kubeadm's 10.96.0.0/12 and of the usual pod ranges.
OWN_SERVICE_CIDR, OWN_POD_CIDR = "10.112.0.0/16", "10.113.0.0/16"


class Rotation(StrEnum):
    """The stages of replacing the CA."""

    OVERLAP = "overlap"
    FINISH = "finish"


@dataclass(frozen=True, kw_only=True)
class PlaneSpec:
    """Known only by its root namespace: nothing here tells whose it is."""

    root: str
    version: ClusterVersionSpec
    cluster_domain: str = "cluster.local"
    service_cidr: str | None = None
    pod_cidr: str | None = None
    leaf_lifetime: timedelta = timedelta(days=365)
    extra_sans: tuple[str, ...] = ()
    ca_rotation: Rotation | None = None

    @property
    def pod_range(self) -> str:
        """It counts only with own nodes."""
        return self.pod_cidr or OWN_POD_CIDR

    def service_range(self, usual: str) -> str:
        """`usual` is the provisioner's, for a tenant without nodes of its own."""
        return self.service_cidr or (OWN_SERVICE_CIDR if self.version.nodes else usual)


@dataclass(frozen=True, kw_only=True)
class Addresses:
    """Where a control plane answers, which its certificates have to name."""

    url: str
    """For its users."""
    inner_url: str
    """For the operator and the control plane's own programs."""
    api_hosts: tuple[str, ...]
    etcd_hosts: tuple[str, ...]
    service_cidr: str
    """One range, or one of each family with a comma between. The first is the primary."""
    workloads_api_address: str | None = None
    """Where the tenant's pods reach its API server."""
    tunnel_address: str | None = None
    """The host and port at which its own nodes open their tunnels. Empty until it has one."""

    @property
    def primary_range(self) -> IPv4Network | IPv6Network:
        return ip_network(self.service_cidr.partition(",")[0])
