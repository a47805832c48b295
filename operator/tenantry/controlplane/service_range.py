"""The ranges from which a cluster gives Services their IPs, written as the API server's flag is."""

import re
from ipaddress import ip_network

from tenantry.kube.kinds import SERVICES
from tenantry.kube.objects import Key, Resource, dig
from tenantry.kube.problems import ApiError, NeedsChange, Transient
from tenantry.kube.rest.client import Client
from tenantry.manager.context import ControllerContext

_SERVICE_CIDRS = Resource("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs", namespaced=False)
_DOCUMENTATION_ADDRESSES = {"IPv4": "192.0.2.1", "IPv6": "2001:db8::1"}


class HostRange:
    def __init__(self, context: ControllerContext) -> None:
        self._client = context.client
        self._known: str | None = None

    async def get(self, namespace: str) -> str:
        self._known = self._known or await service_range(self._client, namespace)
        return self._known

    async def is_shared_by(self, service_cidr: str | None, namespace: str) -> bool:
        return is_within(service_cidr, await self.get(namespace))


def is_within(tenants: str | None, hosts: str | None) -> bool:
    """Whether every IP of the tenant's can be the host's too. It may lack one of the families."""
    return bool(tenants and hosts and set(tenants.split(",")) <= set(hosts.split(",")))


def check_families(tenants: str, hosts: str) -> None:
    """A Service can only lead to pods that have an address of its family."""
    available = {ip_network(network).version for network in hosts.split(",")}
    for network in tenants.split(","):
        if (family := ip_network(network).version) not in available:
            message = f"the service range {network} is IPv{family}, which the host does not have"
            raise NeedsChange("Invalid", message)


async def service_range(client: Client, namespace: str) -> str:
    if ranges := dig(await client.get(_SERVICE_CIDRS, Key("", "kubernetes")), "spec", "cidrs"):
        return ",".join(ranges)
    own = await client.get(SERVICES, Key("default", "kubernetes"))
    primary = dig(own, "spec", "ipFamilies", default=["IPv4"])[0]
    families = sorted(_DOCUMENTATION_ADDRESSES, key=lambda family: family != primary)
    ranges = [await _probe(client, namespace, family) for family in families]
    if ranges[0] is None:
        raise Transient("UnknownServiceRange", "cannot find out the host's range of Service IPs")
    return ",".join(filter(None, ranges))


async def _probe(client: Client, namespace: str, family: str) -> str | None:
    """Before 1.33, a cluster names its range only to refuse an address outside it."""
    address = _DOCUMENTATION_ADDRESSES[family]
    spec = {"clusterIP": address, "ipFamilies": [family], "ports": [{"port": 1}]}
    try:
        probe = await client.create(
            SERVICES, SERVICES.new(Key(namespace, "range-probe"), spec=spec)
        )
    except ApiError as refusal:
        if found := re.search(r"valid IPs is (\S+/\d+)", refusal.message):
            return found[1]
        if "not configured on this cluster" in refusal.message:
            return None
        message = f"cannot find out the host's range of Service IPs: {refusal.message}"
        raise Transient("UnknownServiceRange", message) from None
    await client.delete_object(SERVICES, probe)
    return None
