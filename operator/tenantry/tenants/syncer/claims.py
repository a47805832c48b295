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
    site, classes, asked = tenant.site, tenant.host.storage_classes.objects, dict(claim["spec"])
    name = asked.get("volumeName")
    volume = name and await tenant.client.get(kinds.VOLUMES, Key("", name), metadata_only=True)
    made_for = dig(volume, "metadata", "labels", SYNCED_LABEL)
    # A snapshot holds no volume's contents, so such a claim gets a new and empty one.
    if is_restored := made_for not in (None, site.root):
        del asked["volumeName"]
    if copy is None:
        if made_for == site.root:
            raise Refused("its volume has gone from the host", "ClaimLost")
        storage.check_claim(asked, classes.values())
        await ensure_namespace(tenant, key.namespace)
    copy = await tenant.put(
        kinds.CLAIMS, storage.host_claim(claim, site, copy.obj if copy else None)
    )
    if volume and not made_for:
        message = f"the tenant's own volume {name} is not used: pods get a new one from the host"
        raise Refused(message)
    capacity, status = dig(copy.obj, "status", "capacity"), {}
    if capacity and (is_restored or capacity != dig(claim, "status", "capacity")):
        used = classes.get(Key("", copy.obj["spec"].get("storageClassName", "")))
        policy = dig(used, "reclaimPolicy", default="Delete")
        await tenant.client.apply(
            kinds.VOLUMES, storage.tenant_volume(claim, copy.obj, site, policy)
        )
        status = {"capacity": capacity} if dig(claim, "status", "phase") == "Bound" else {}
    await tenant.pass_up(kinds.CLAIMS, claim, copy, status)


async def sync_volume(tenant: Tenant, key: Key, volume: Object | None) -> None:
    if volume is None or is_deleting(volume):
        return
    hosts = dig(volume, "metadata", "annotations", storage.HOSTS_POLICY)
    if dig(volume, "status", "phase") == "Released":
        await tenant.client.delete_object(kinds.VOLUMES, volume)
    elif volume["spec"]["persistentVolumeReclaimPolicy"] != hosts:
        message = f"its reclaim policy is the host's, {hosts}, whatever is set here"
        await tenant.warn(kinds.VOLUMES, volume, "NotSupported", message)
