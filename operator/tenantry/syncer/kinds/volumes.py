"""The volumes that stand in a tenant for the host's, with the same reclaim policy on both sides."""

import asyncio
from collections.abc import Iterable
from typing import ClassVar

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.clusters.copies import retention
from tenantry.clusters.copies.retained import (
    DELETE,
    POLICY,
    RETAIN,
    Record,
    Retained,
    is_retained,
    list_retained,
    policy_before,
)
from tenantry.clusters.copies.retention import HOSTS_POLICY, shown_as, wish
from tenantry.kube.kinds import CLAIMS, STORAGE_CLASSES, VOLUMES
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.client import Selection
from tenantry.syncer.kinds import SyncedKind
from tenantry.syncer.storage import translate
from tenantry.syncer.tenant.admission import NOT_OURS, Hook, Review
from tenantry.syncer.tenant.copies import Copy
from tenantry.syncer.tenant.quota import EXCEEDED
from tenantry.syncer.tenant.tenant import Host, Tenant


class Volumes(SyncedKind):
    resource = VOLUMES
    # To retain a volume, and bind it to the next claim. Only provisioners create and delete them.
    host_verbs = ("get", "list", "watch", "patch")
    selector: ClassVar = {"labels": SYNCED_LABEL}
    validates = Hook(("CREATE",), NOT_OURS)

    async def validate(self, tenant: Tenant, review: Review) -> None:
        review.warnings.append("no pod can use it: the host provides this cluster's volumes")

    def watch_host(self, host: Host) -> None:
        host.watch(Selection(VOLUMES, labels=SYNCED_LABEL), _record_changed, _as_record)

    def expected(self, tenant: Tenant) -> Iterable[Key]:
        records = (volume["record"] for volume in tenant.host.objects(VOLUMES).values())
        return (Key("", r.shown_as) for r in records if r and r.root == tenant.root)

    async def reconcile(self, tenant: Tenant, key: Key, _: Object | None) -> None:
        async with storage_lock(tenant):
            stand_in = await tenant.client.get(VOLUMES, key)  # Again, under the lock.
            if stand_in and not translate.is_stand_in(stand_in):
                return
            claims = [claim for claim in tenant.copies.of(CLAIMS) if not claim.is_deleting]
            if holder := next((c for c in claims if shown_as(c.obj) == key.name), None):
                await _sync_claimed(tenant, stand_in, holder.source)
                return
            held = {claim.obj["spec"].get("volumeName") for claim in claims}
            for volume in await list_retained(tenant.host.client, tenant.config.tenant.namespace):
                is_shown = (volume.record.root, volume.record.shown_as) == (tenant.root, key.name)
                if is_shown and volume.name not in held:
                    await _sync_retained(tenant, stand_in, volume)
                    return
            if stand_in and not is_deleting(stand_in) and not await _has_claim(tenant, stand_in):
                if wish(stand_in) == RETAIN:
                    message = "the host has no volume of this tenant's behind it"
                    await tenant.warn(VOLUMES, stand_in, "VolumeGone", message)
                await tenant.client.delete_unchanged(VOLUMES, stand_in)


def storage_lock(tenant: Tenant) -> asyncio.Lock:
    """Claims and volumes decide each other's fate, so one pass at a time looks at them."""
    return tenant.lock(VOLUMES, Key("", ""))


async def host_claim(tenant: Tenant, key: Key) -> Copy | None:
    """From the server, since data depends on it."""
    live = await tenant.host.client.get(CLAIMS, tenant.host_key(CLAIMS, key))
    copy = tenant.as_copy(CLAIMS, live) if live else None
    if live:
        await tenant.relabel(CLAIMS, live)
    return copy if copy and (copy.root, copy.source) == (tenant.root, key) else None


async def show_bound(tenant: Tenant, claim: Object, copy: Copy) -> None:
    """Set aside for the claim, so that the tenant's own controller binds them."""
    key = Key("", shown_as(copy.obj))
    if (stand_in := await tenant.client.get(VOLUMES, key)) is None:
        name = claim["spec"].get("storageClassName")
        used = await tenant.client.get(STORAGE_CLASSES, Key("", name)) if name else None
        wished = RETAIN if dig(used, "reclaimPolicy") == RETAIN else None
        volume = await retention.settle(tenant.host.client, copy, wished)
        policy = RETAIN if volume and is_retained(volume) else DELETE
        classes = tenant.host.objects(STORAGE_CLASSES)
        wanted = translate.tenant_volume(claim, copy.obj, tenant.config, policy, classes)
        await tenant.client.create(VOLUMES, wanted)
        return
    is_its_own = dig(stand_in, "spec", "claimRef", "uid") == claim["metadata"]["uid"]
    if not is_its_own and (is_deleting(stand_in) or await _has_claim(tenant, stand_in)):
        raise NotYet("Replacing", f"the volume {key} is not free yet", retry_in=2)
    spec = {"capacity": copy.obj["status"]["capacity"]}
    is_current = dig(stand_in, "metadata", "labels", SYNCED_LABEL) == tenant.root
    if not (is_its_own and is_current and stand_in["spec"]["capacity"] == spec["capacity"]):
        spec["claimRef"] = translate.reference_of(claim)
        await _patch(tenant, stand_in, {"labels": {SYNCED_LABEL: tenant.root}}, spec)


async def withdraw(tenant: Tenant, stand_in: Object) -> None:
    """Although it is bound, so that its claim comes to say Lost."""
    await tenant.client.delete_object(VOLUMES, stand_in)
    if stand_in["metadata"].get("finalizers"):
        patch = {"metadata": {"uid": stand_in["metadata"]["uid"], "finalizers": None}}
        await tenant.client.patch(VOLUMES, Key.of(stand_in), patch)


def _as_record(volume: Object) -> Object:
    state = volume["spec"][POLICY], dig(volume, "status", "phase")
    return {"record": Record.on(volume), "state": state}


def _record_changed(tenant: Tenant, _: Key, old: Object | None, new: Object | None) -> None:
    still_counts = new and new["record"] and new["state"][0] == RETAIN
    for record in {side["record"] for side in (old, new) if side} - {None}:
        if record.root == tenant.root:
            tenant.enqueue(VOLUMES, Key("", record.shown_as))
        if not still_counts and tenant.config.tenant.namespace == record.tenant.namespace:
            tenant.backlog.wake(EXCEEDED)


async def _sync_claimed(tenant: Tenant, stand_in: Object | None, claim: Key) -> None:
    if stand_in is None:
        tenant.enqueue(CLAIMS, claim)
        return
    copy = await host_claim(tenant, claim)
    if copy is None or shown_as(copy.obj) != Key.of(stand_in).name:
        raise NotYet("Behind", "the watch has not seen the host's claim change yet", retry_in=1)
    wished = wish(stand_in, copy.source_uid)
    volume = await retention.settle(tenant.host.client, copy, wished)
    if not (volume and is_retained(volume)) and await _is_released(tenant, stand_in):
        await tenant.client.delete_unchanged(VOLUMES, stand_in)
    elif volume:
        await _show_policy(tenant, stand_in, volume)


async def _sync_retained(tenant: Tenant, stand_in: Object | None, volume: Retained) -> None:
    """For as long as the host has it, the tenant sees it: it counts, and can be had back."""
    if stand_in is None:
        await tenant.client.create(VOLUMES, translate.released_volume(volume, tenant.config))
    elif (
        wish(stand_in) == DELETE
        and policy_before(volume.obj)
        and await _is_released(tenant, stand_in)
    ):
        await retention.let_go(tenant.host.client, volume)
        await tenant.client.delete_unchanged(VOLUMES, stand_in)
    else:
        await _show_policy(tenant, stand_in, volume.obj)


async def _show_policy(tenant: Tenant, stand_in: Object, volume: Object) -> None:
    policy = RETAIN if is_retained(volume) else DELETE
    if wish(stand_in) == DELETE and policy == RETAIN:
        if policy_before(volume):
            return  # It takes effect once the volume is bound on the host, or released here.
        message = "its reclaim policy stays Retain, which the host's administrator has chosen"
        await tenant.warn(VOLUMES, stand_in, "NotSupported", message)
    shown = dig(stand_in, "metadata", "annotations", HOSTS_POLICY), stand_in["spec"][POLICY]
    if shown != (policy, policy):
        await _patch(tenant, stand_in, {"annotations": {HOSTS_POLICY: policy}}, {POLICY: policy})


async def _patch(tenant: Tenant, stand_in: Object, metadata: Object, spec: Object) -> None:
    version = {"resourceVersion": stand_in["metadata"]["resourceVersion"]}
    patch = {"metadata": metadata | version, "spec": spec}
    await tenant.client.patch(VOLUMES, Key.of(stand_in), patch)


async def _has_claim(tenant: Tenant, stand_in: Object) -> bool:
    reference = dig(stand_in, "spec", "claimRef", default={})
    if not all(reference.get(field) for field in ("namespace", "name", "uid")):
        return False
    key = Key(reference["namespace"], reference["name"])
    claim = await tenant.client.get(CLAIMS, key, metadata_only=True)
    return bool(dig(claim, "metadata", "uid") == reference["uid"])


async def _is_released(tenant: Tenant, stand_in: Object) -> bool:
    """Its phase says so for a moment more after it was offered to other claims."""
    was_claimed = dig(stand_in, "spec", "claimRef", "uid")
    return bool(was_claimed) and not await _has_claim(tenant, stand_in)
