"""What cannot work with own nodes, found before anything has been changed."""

from collections.abc import Iterable
from ipaddress import IPv4Address, ip_network

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.controlplane.releases import release_of
from tenantry.kube.conditions import first_few
from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange

_MINORS_BEHIND = 3
_START_AGAIN = "delete the tenant, and create it with another range"


def check_ranges(service_cidr: str, pod_cidr: str, api_addresses: Iterable[IPv4Address]) -> None:
    services, pods = ip_network(service_cidr), ip_network(pod_cidr)
    if services.overlaps(pods):
        message = f"the serviceCidr {services} overlaps the podCidr {pods}; {_START_AGAIN}"
        raise NeedsChange("Invalid", message)
    for address in api_addresses:
        for field, network in (("serviceCidr", services), ("podCidr", pods)):
            if address in network:
                message = (
                    f"the {field} {network} holds the API server's address {address}, which nodes"
                    f" could then not reach; {_START_AGAIN}"
                )
                raise NeedsChange("Invalid", message)


def check_upgrade(old: ClusterVersionSpec, new: ClusterVersionSpec, nodes: list[Object]) -> None:
    """`nodes` are summaries. One that has never reported has no version, and holds nothing up."""
    if nodes and old.expose != new.expose:
        message = "spec.expose cannot be changed while nodes are joined at the present address"
        raise NeedsChange("Invalid", message)
    oldest = (release_of(new.release) or (1, 0))[1] - _MINORS_BEHIND
    behind = sorted(
        f"{node['name']} (v{'.'.join(map(str, release))})"
        for node in nodes
        if (release := release_of(node["kubelet"])) and release[1] < oldest
    )
    if behind:
        message = (
            f"{new.release} serves kubelets from v1.{oldest} on; first upgrade or remove"
            f" {first_few(behind)}"
        )
        raise NeedsChange("KubeletTooOld", message)
