"""The Services that software expects in any cluster, with the addresses that work in a tenant."""

from tenantry.kube.kinds import SERVICES
from tenantry.kube.objects import Key, Object, dig
from tenantry.syncer.tenant.config import FROM_HOST
from tenantry.syncer.tenant.tenant import Tenant

API_SERVICE, DNS_SERVICE = Key("default", "kubernetes"), Key("kube-system", "kube-dns")
_DNS_LABELS = {
    FROM_HOST: "true",
    "k8s-app": "kube-dns",
    "kubernetes.io/name": "CoreDNS",
}
_DNS_PORTS = [
    {"name": "dns", "port": 53, "protocol": "UDP"},
    {"name": "dns-tcp", "port": 53, "protocol": "TCP"},
]


def is_from_host(service: Object) -> bool:
    return Key.of(service) == API_SERVICE or bool(dig(service, "metadata", "labels", FROM_HOST))


async def show_usual_service(tenant: Tenant, key: Key, present: Object | None) -> None:
    """The API server gives its own the first IP of the range, which on the host is the host's API.

    It makes that Service only where there is none, and leaves the IP of ours alone.
    """
    config = tenant.config
    address = config.api_address if key == API_SERVICE else config.dns_address
    if not config.shares_range or dig(present, "spec", "clusterIP") == address:
        return
    if present:
        if not is_from_host(present):
            return
        labels, ports = present["metadata"]["labels"], present["spec"]["ports"]
        await tenant.client.delete_object(SERVICES, present)
    elif key == DNS_SERVICE:
        labels, ports = _DNS_LABELS, _DNS_PORTS
    else:
        return  # Within seconds the API server makes it again, which brings another pass.
    spec = {"clusterIP": address, "ports": ports}
    await tenant.client.create(SERVICES, SERVICES.new(key, metadata={"labels": labels}, spec=spec))
