"""ConfigMaps and Secrets, which are on the host only while a pod or an Ingress there names them."""

import asyncio
from collections.abc import Iterable

from tenantry.kube.objects import Key, Object, Resource
from tenantry.tenants.syncer.site import Refused
from tenantry.tenants.syncer.tenant import Tenant
from tenantry.tenants.syncer.translate.storage import host_data


def is_needed(tenant: Tenant, resource: Resource, key: Key) -> bool:
    return tenant.copies.is_used((resource, tenant.site.host_key(resource, key)))


async def sync_data(resource: Resource, tenant: Tenant, key: Key, obj: Object | None) -> None:
    copy = tenant.copy_of(resource, key)
    if obj is None or not is_needed(tenant, resource, key):
        await tenant.discard(copy)
        return
    # A Secret's type cannot be changed.
    if copy and copy.source_uid != obj["metadata"]["uid"]:
        await tenant.discard(copy)
    await tenant.put(resource, host_data(resource, obj, tenant.site))


async def bring(tenant: Tenant, named: Iterable[tuple[Resource, Key]]) -> None:
    """As they are now, since a pod must see what was written before it was created."""

    async def bring_one(resource: Resource, key: Key) -> None:
        async with tenant.lock(resource, key):
            obj = await tenant.client.get(resource, key)
            try:
                await sync_data(resource, tenant, key, obj)
                if obj is None:
                    await tenant.check_not_foreign(resource, tenant.site.host_key(resource, key))
            except Refused as refusal:
                message = f"{resource.kind} {key.name}: {refusal.message}"
                raise Refused(message, refusal.reason, refusal.retry_in) from None

    for outcome in await asyncio.gather(
        *(bring_one(*n) for n in set(named)), return_exceptions=True
    ):
        if outcome:
            raise outcome
