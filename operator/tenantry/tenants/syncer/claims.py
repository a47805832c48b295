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
        if tenant.uid_of(kinds.VOLUMES, Key("", claim["spec"].get("volumeName", ""))):
            raise Refused("its volume has gone from the host", "ClaimLost")
        storage.check_claim(claim["spec"], tenant.host.storage_classes.objects.values())
        await ensure_namespace(tenant, key.namespace)
    copy = await tenant.put(
        kinds.CLAIMS, storage.host_claim(claim, tenant.site, copy.obj if copy else None)
    )
    capacity, status = dig(copy.obj, "status", "capacity"), {}
    if capacity and capacity != dig(claim, "status", "capacity"):
        used = tenant.host.storage_classes.objects.get(
            Key("", copy.obj["spec"].get("storageClassName", ""))
        )
        reclaim_policy = dig(used, "reclaimPolicy", default="Delete")
        await tenant.client.apply(
            kinds.VOLUMES, storage.tenant_volume(claim, copy.obj, tenant.site, reclaim_policy)
        )
        status = {"capacity": capacity} if dig(claim, "status", "phase") == "Bound" else {}
    await tenant.pass_up(kinds.CLAIMS, claim, copy, status)
    if name := claim["spec"].get("volumeName"):
        volume = await tenant.client.get(kinds.VOLUMES, Key("", name), metadata_only=True)
        if volume and not dig(volume, "metadata", "labels", SYNCED_LABEL):
            message = (
                f"the tenant's own volume {name} is not used: pods get a new one from the host"
            )
            await tenant.warn(kinds.CLAIMS, claim, "NotSupported", message)


async def sync_volume(tenant: Tenant, key: Key, volume: Object | None) -> None:
    if volume is None or is_deleting(volume):
        return
    hosts = dig(volume, "metadata", "annotations", storage.HOSTS_POLICY)
    if dig(volume, "status", "phase") == "Released":
        await tenant.client.delete_object(kinds.VOLUMES, volume)
    elif volume["spec"]["persistentVolumeReclaimPolicy"] != hosts:
        message = f"its reclaim policy is the host's, {hosts}, whatever is set here"
        await tenant.warn(kinds.VOLUMES, volume, "NotSupported", message)
