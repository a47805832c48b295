"""Keeps a restore from giving back the access that was revoked after its snapshot."""

from tenantry.api.virtualcluster import GRANT_LABEL, REVOKED
from tenantry.kube.kinds import CLUSTER_ROLES
from tenantry.kube.objects import Object
from tenantry.kube.rest.client import Selection
from tenantry.tenants.runtime.tenant import Tenant


async def repeat(tenant: Tenant) -> None:
    notes = tenant.model.metadata.annotations
    if not any(name.startswith(REVOKED) for name in notes):
        return

    def if_revoked(role: Object) -> Object | None:
        return role if REVOKED + role["metadata"]["labels"][GRANT_LABEL] in notes else None

    grants = Selection(CLUSTER_ROLES, labels=GRANT_LABEL, metadata_only=True)
    async with tenant.planes.connect(tenant.build) as cluster:
        for role in await cluster.client.list(grants, trim=if_revoked):
            await cluster.client.delete_object(CLUSTER_ROLES, role)
