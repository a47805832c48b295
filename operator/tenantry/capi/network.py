"""Turns a Cluster's `clusterNetwork` into fields of a VirtualCluster, or refuses it."""

from tenantry.api.virtualcluster import VirtualCluster, VirtualClusterSpec
from tenantry.controlplane.spec import OWN_POD_CIDR, OWN_SERVICE_CIDR
from tenantry.kube.objects import Object, dig
from tenantry.kube.problems import NeedsChange

_USUAL_PORT = 6443


def network_fields(network: Object, tenant: VirtualCluster | None) -> Object:
    """Its bounds are the API server's to check. None of this can change in an existing tenant."""
    if (port := network.get("apiServerPort")) not in (None, 0, _USUAL_PORT):
        raise _refusal(f"apiServerPort cannot be {port}, since the host's Service decides the port")
    has = tenant.spec if tenant else VirtualClusterSpec()
    domain = has.cluster_domain
    fields = {
        "serviceCidr": (_range(network, "services"), has.service_cidr, OWN_SERVICE_CIDR),
        "podCidr": (_range(network, "pods"), has.pod_cidr, OWN_POD_CIDR),
        "clusterDomain": (network.get("serviceDomain"), domain, domain),
    }
    chosen = {}
    for field, (wanted, given, usual) in fields.items():
        is_other = wanted and wanted != (given or usual)
        if tenant and is_other:
            raise _refusal(f"{wanted} cannot replace the tenant's {field} {given or usual}")
        # A default is left out, since only then can the tenant come from a pool.
        if value := wanted if is_other else given:
            chosen[field] = value
    return chosen


def _range(network: Object, name: str) -> str | None:
    blocks: list[str] = dig(network, name, "cidrBlocks", default=[])
    if len(blocks) > 1:
        raise _refusal(f"{name} has {len(blocks)} ranges, and a tenant can have one, of IPv4")
    return blocks[0] if blocks else None


def _refusal(fault: str) -> NeedsChange:
    return NeedsChange("UnsupportedNetwork", f"in the Cluster's spec.clusterNetwork, {fault}")
