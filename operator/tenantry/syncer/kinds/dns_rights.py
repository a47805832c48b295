"""The rights of a tenant's DNS server in the tenant."""

from collections.abc import Iterable

from tenantry.controlplane.dns import DNS_RIGHTS, grant_dns_rights
from tenantry.kube.kinds import CLUSTER_ROLE_BINDINGS
from tenantry.kube.objects import Key, Object
from tenantry.syncer.kinds import SyncedKind
from tenantry.syncer.tenant.tenant import Tenant


class DnsRights(SyncedKind):
    resource = CLUSTER_ROLE_BINDINGS
    selector = None

    def expected(self, tenant: Tenant) -> Iterable[Key]:
        return [DNS_RIGHTS]

    async def reconcile(self, tenant: Tenant, key: Key, binding: Object | None) -> None:
        if binding is None:
            await grant_dns_rights(tenant.client)
