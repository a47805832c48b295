"""Binds a claim to a volume that was retained, and counts those with no claim in the quota."""

from decimal import Decimal
from typing import NoReturn

from tenantry.apply import handover
from tenantry.clusters.copies import retention
from tenantry.clusters.copies.retained import RETAIN, Retained, list_retained, of_gone_tenants
from tenantry.clusters.copies.retention import request_of, shown_as
from tenantry.kube.kinds import CLAIMS, STORAGE_CLASSES, VOLUMES
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NeedsChange, NotYet
from tenantry.kube.quantities import parse_quantity
from tenantry.syncer.custom import names
from tenantry.syncer.storage import translate
from tenantry.syncer.tenant.config import Refused
from tenantry.syncer.tenant.copies import Copy
from tenantry.syncer.tenant.quota import EXCEEDED
from tenantry.syncer.tenant.tenant import Tenant

_UNAVAILABLE = "VolumeUnavailable"


async def volume_for(
    tenant: Tenant, claim: Object, copy: Copy | None, stand_in: Object | None
) -> Retained | None:
    """The retained volume that `claim` should have, unless its copy has that already."""
    named = claim["spec"].get("volumeName")
    is_waiting = copy and copy.note(translate.REUSES) and not dig(copy.obj, "status", "capacity")
    if copy and not is_waiting and named in (None, shown_as(copy.obj)):
        return None
    own, inherited = await _volumes_of(tenant)
    if not named:
        if copy is None:
            await _let_the_tenant_choose(tenant, claim, own)
        return None
    # Of its earlier tenants, it reaches only what one of its own name has left.
    inherited = [volume for volume in inherited if volume.record.tenant == tenant.config.tenant]
    fitting = [v for v in own + inherited if named in (v.name, v.record.shown_as)]
    if not fitting or (stand_in and not translate.is_stand_in(stand_in)):
        return None
    volume = fitting[0]
    if copy and dig(volume.obj, "spec", "claimRef", "uid") == copy.uid:
        return None
    if volume not in own:
        await _check_handed_over(tenant, volume)
    if stand_in or (volume in own and not translate.was_bound(claim)):
        check_is_bound(claim, stand_in)
    return volume


def check_is_bound(claim: Object, stand_in: Object | None) -> None:
    """Which claim may have a volume is for the tenant's own controller to say."""
    name, holder = claim["spec"]["volumeName"], dig(stand_in, "spec", "claimRef", "uid")
    if not holder:
        raise NotYet("Binding", f"the tenant has not bound it to {name} yet")
    if holder != claim["metadata"]["uid"]:
        message = f"the volume {name} is another claim's until its spec.claimRef is removed"
        raise Refused(message, _UNAVAILABLE)


async def make_way(tenant: Tenant, claim: Object, copy: Copy | None, volume: Retained) -> None:
    """Returns once no other claim of the host has the volume, or has the name of this one."""
    if copy and copy.obj["spec"].get("volumeName") != volume.name:
        await _set_aside(tenant, claim, copy)
    reference = volume.obj["spec"]["claimRef"]
    live = await tenant.host.client.get(CLAIMS, Key(reference["namespace"], reference["name"]))
    if live is None or live["metadata"]["uid"] != reference.get("uid"):
        return
    holder = tenant.as_copy(CLAIMS, live)
    original = await tenant.client.get(CLAIMS, holder.source, metadata_only=True)
    if holder.root != tenant.root or dig(original, "metadata", "uid") == holder.source_uid:
        raise Refused(f"the volume {volume.name} is in use", _UNAVAILABLE, 10)
    await _set_aside(tenant, claim, holder)


async def wait_for_end_of(tenant: Tenant, claim: Object, earlier: Copy) -> NoReturn:
    if earlier.is_deleting:
        message = f"it waits for the earlier claim {earlier.source} to end on the host"
        await tenant.warn(CLAIMS, claim, "Replacing", message)
    raise NotYet("Replacing", f"the claim {earlier.key} has to go first", retry_in=5)


async def check_quota(tenant: Tenant, manifest: Object, copy: Copy | None) -> None:
    """Or retaining volumes and deleting their claims, or their tenant, would get round it."""
    size = _size(manifest)
    if copy and size <= _size(copy.obj):
        return
    own, inherited = await _volumes_of(tenant)
    others = [c.obj for c in tenant.copies.of(CLAIMS) if c.key != Key.of(manifest)]
    held = {claim["spec"].get("volumeName") for claim in (*others, copy.obj if copy else manifest)}
    counted = own + await _handed_over(tenant, inherited)
    unclaimed = [volume.record.request for volume in counted if volume.name not in held]
    if not unclaimed:
        return
    sizes = [size, *map(_size, others), *map(parse_quantity, unclaimed)]
    totals = {"requests.storage": sum(sizes), "persistentvolumeclaims": 0 if copy else len(sizes)}
    for name, total in totals.items():
        if total > parse_quantity(limit := tenant.quota[name]):
            message = (
                f"it would exceed the tenant's quota of {limit} {name}, in which"
                f" {len(unclaimed)} retained volume(s) count"
            )
            raise Refused(message, EXCEEDED, 60)


async def _volumes_of(tenant: Tenant) -> tuple[list[Retained], list[Retained]]:
    """Its own, and what tenants that have gone have left in a namespace of that name."""
    host, config = tenant.host, tenant.config
    found = await list_retained(host.client, config.tenant.namespace)
    own = [volume for volume in found if volume.record.root == config.root]
    left = await of_gone_tenants(host.client, [v for v in found if v.record.root != config.root])
    return own, left


async def _handed_over(tenant: Tenant, volumes: list[Retained]) -> list[Retained]:
    host, namespace = tenant.host.context, tenant.config.tenant.namespace
    allowed = {
        uid
        for uid in {volume.record.namespace_uid for volume in volumes}
        if await handover.may_have(host.client, host.settings.namespace, namespace, uid)
    }
    return [volume for volume in volumes if volume.record.namespace_uid in allowed]


async def _check_handed_over(tenant: Tenant, volume: Retained) -> None:
    host, namespace = tenant.host.context, tenant.config.tenant.namespace
    kept_for, what = volume.record.namespace_uid, f"the volume {volume.name}"
    try:
        await handover.check(host.client, host.settings.namespace, namespace, kept_for, what)
    except NeedsChange as refusal:
        raise Refused(refusal.message, refusal.reason, refusal.retry_in) from None


async def _let_the_tenant_choose(tenant: Tenant, claim: Object, own: list[Retained]) -> None:
    """Returns only if no volume is Available to the claim, so that it needs a new one."""
    shown = (Key("", volume.record.shown_as) for volume in own)
    stand_ins = [await tenant.client.get(VOLUMES, name) for name in shown]
    if (chosen := translate.best_match(claim, filter(None, stand_ins))) is None:
        return
    named = Key("", claim["spec"].get("storageClassName", ""))
    mode = dig(tenant.host.objects(STORAGE_CLASSES).get(named), "volumeBindingMode")
    # That choice is a scheduler's, and the tenant has none.
    if mode == "WaitForFirstConsumer" and not chosen["spec"].get("claimRef"):
        version = {"resourceVersion": chosen["metadata"]["resourceVersion"]}
        patch = {"metadata": version, "spec": {"claimRef": translate.reference_of(claim)}}
        await tenant.client.patch(VOLUMES, Key.of(chosen), patch)
    raise NotYet("Binding", f"the tenant is binding it to {Key.of(chosen)}", retry_in=2)


async def _set_aside(tenant: Tenant, claim: Object, other: Copy) -> NoReturn:
    """Deletes a claim of the host that is in the way, but retains its volume."""
    if not other.is_deleting:
        names.check_can_go(tenant, other)
        await retention.settle(tenant.host.client, other, RETAIN)
        # Of the version that was read: it may have got a volume since.
        live = await tenant.host.client.get(CLAIMS, other.key)
        if live and live["spec"].get("volumeName") == other.obj["spec"].get("volumeName"):
            read = {"uid": other.uid, "resourceVersion": live["metadata"]["resourceVersion"]}
            path = CLAIMS.path(other.key)
            await tenant.host.client.request("DELETE", path, body={"preconditions": read})
    await wait_for_end_of(tenant, claim, other)


def _size(claim: Object) -> Decimal:
    return parse_quantity(request_of(claim))
