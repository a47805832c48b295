"""The host names that a tenant may route. One belongs to whoever on the host has used it first."""

from collections.abc import Callable, Collection, Iterable, Iterator

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.clusters.copies.marks import HostCopy
from tenantry.kube.objects import Object, Resource, dig
from tenantry.kube.rest.client import Selection
from tenantry.syncer.tenant.config import Refused, SyncConfig
from tenantry.syncer.tenant.copies import Copy
from tenantry.syncer.tenant.tenant import Tenant


def check_hosts(hosts: Iterable[str], config: SyncConfig, others_hosts: Collection[str]) -> None:
    domains, is_taken = config.policy.ingresses.domains, overlap_with(others_hosts)
    for host in sorted(hosts):
        if domains and not any(f".{host}".endswith(f".{domain}") for domain in domains):
            raise Refused(f"the host {host} is not in {' or '.join(domains)}")
        if is_taken(host):
            raise Refused(f"the host {host} is in use outside this tenant", "HostTaken", 60)


async def hosts_taken(
    tenant: Tenant,
    resource: Resource,
    obj: Object,
    copy: Copy | None,
    hosts_of: Callable[[Object], set[str]],
) -> set[str]:
    """From the server: one in its way that another tenant has, or the host itself."""
    held = hosts_of((await tenant.whole(copy)).obj) if copy else set()
    is_wanted, taken = overlap_with(hosts_of(obj)), set[str]()

    def look_at(other: Object) -> None:
        if not taken and HostCopy.of(resource, other).root != tenant.root:
            taken.update(filter(is_wanted, hosts_of(other) - held))

    if not hosts_of(obj) <= held:
        taken.update(filter(is_wanted, _api_server_hosts(tenant)))
        await tenant.host.client.scan(Selection(resource), look_at)
    return taken


def _api_server_hosts(tenant: Tenant) -> set[str]:
    """Whole domains: a name may be routed by another kind, or be that of a tenant yet to come."""
    feed = tenant.host.context.informers.feed
    specs = [version.get("spec") for version in feed(CLUSTER_VERSIONS).objects.values()]
    tenants = feed(VIRTUAL_CLUSTERS).objects.values()
    specs += [dig(other, "status", "clusterVersion", "spec") for other in tenants]
    domains = (dig(spec, way, "domain") for spec in specs for way in ("ingress", "gateway"))
    return {f"*.{domain}" for domain in domains if domain}


def overlap_with(hosts: Collection[str]) -> Callable[[str], bool]:
    """Some controllers let a wildcard match several labels."""
    exact, covering = set(hosts), {wildcard for host in hosts for wildcard in _wildcards(host)}
    return lambda host: host in exact or host in covering or not exact.isdisjoint(_wildcards(host))


def _wildcards(host: str) -> Iterator[str]:
    return (f"*{host[at:]}" for at, character in enumerate(host) if character == ".")
