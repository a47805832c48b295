"""A tenant's claims on the host, and a volume in the tenant for each that is bound."""

from tenantry.kube import kinds
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.tenants.names import SYNCED_LABEL
from tenantry.tenants.syncer.namespaces import ensure_namespace
from tenantry.tenants.syncer.site import Refused
from tenantry.tenants.syncer.tenant import Tenant
from tenantry.tenants.syncer.translate import storage


async def sync_claim(tenant: Tenant, key: Key, claim: Object | None) -> None:
    copy = await tenant.remove_stale(kinds.CLAIMS, key, claim)
    if claim is None or is_deleting(claim):
        return
    if copy is None:
        storage.check_claim(
            await _asked_of_the_host(tenant, claim), tenant.host.storage_classes.objects.values()
        )
        await ensure_namespace(tenant, key.namespace)
    copy = await tenant.put(
        kinds.CLAIMS, storage.host_claim(claim, tenant.site, copy.obj if copy else None)
    )
    is_new = await _root_of_volume(tenant, claim) not in (None, tenant.site.root)
    capacity, status = dig(copy.obj, "status", "capacity"), {}
    if capacity and (is_new or capacity != dig(claim, "status", "capacity")):
        await tenant.client.apply(
            kinds.VOLUMES, storage.tenant_volume(claim, copy.obj, tenant.site)
        )
        status = {"capacity": capacity} if dig(claim, "status", "phase") == "Bound" else {}
    await tenant.pass_up(kinds.CLAIMS, claim, copy, status)


async def _asked_of_the_host(tenant: Tenant, claim: Object) -> Object:
    spec = dict(claim["spec"])
    if root := await _root_of_volume(tenant, claim):
        if root == tenant.site.root:
            raise Refused("its volume has gone from the host", "ClaimLost")
        # It comes from a snapshot, which holds no volume's contents. So it starts empty.
        del spec["volumeName"]
    return spec


async def _root_of_volume(tenant: Tenant, claim: Object) -> str | None:
    """Of the tenant for which the syncer has made the volume that it is bound to."""
    name = claim["spec"].get("volumeName")
    volume = (
        await tenant.client.get(kinds.VOLUMES, Key("", name), metadata_only=True) if name else None
    )
    root: str | None = dig(volume, "metadata", "labels", SYNCED_LABEL)
    return root


async def sync_volume(tenant: Tenant, key: Key, volume: Object | None) -> None:
    if volume and dig(volume, "status", "phase") == "Released" and not is_deleting(volume):
        await tenant.client.delete_object(kinds.VOLUMES, volume)
