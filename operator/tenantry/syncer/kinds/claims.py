"""A tenant's claims on the host. A copy goes only when its original's deletion was seen."""

from collections.abc import Mapping

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.clusters.copies import retention
from tenantry.clusters.copies.removal import FINALIZER
from tenantry.clusters.copies.retained import list_retained
from tenantry.clusters.copies.retention import request_of, shown_as
from tenantry.controller.status import Reconciled
from tenantry.kube.durations import now
from tenantry.kube.kinds import CLAIMS, NAMESPACES, STORAGE_CLASSES, VOLUMES
from tenantry.kube.objects import Key, Object, dig, is_deleting, only
from tenantry.kube.problems import NotYet
from tenantry.kube.quantities import parse_quantity
from tenantry.syncer.custom import names
from tenantry.syncer.kinds import CopiedKind, merge_patch, volumes
from tenantry.syncer.storage import rebinding, translate
from tenantry.syncer.storage.conditions import KEPT_SINCE, ClaimConditions, ticket_of
from tenantry.syncer.tenant.admission import Hook, Review
from tenantry.syncer.tenant.config import Refused
from tenantry.syncer.tenant.copies import Copy
from tenantry.syncer.tenant.dependencies import ensure_namespace
from tenantry.syncer.tenant.quota import EXCEEDED, ONE, Usage
from tenantry.syncer.tenant.tenant import Tenant

_DELETED = "tenantry.dev/deletion-seen"
"""On the copy, with the UID of the original."""
_LOST = "ClaimLost"
_GROWTH = ("capacity", "conditions", "allocatedResources", "allocatedResourceStatuses")


class Claims(CopiedKind):
    resource = follows = CLAIMS
    validates = Hook(when="oldObject == null || object.spec.resources != oldObject.spec.resources")

    def usage(self, copy: Object) -> Usage:
        return {CLAIMS.plural: ONE, "requests.storage": parse_quantity(request_of(copy))}

    async def validate(self, tenant: Tenant, review: Review) -> None:
        claim, key = review.obj, Key.of(review.obj)
        self.check_fits(tenant, tenant.config.copy_of(CLAIMS, claim, spec=claim["spec"]))
        if review.old or tenant.copy_of(CLAIMS, key):
            return
        if (named := claim["spec"].get("volumeName")) and await _is_hosts_volume(tenant, named):
            return
        try:
            translate.check_claim(claim["spec"], tenant.host.objects(STORAGE_CLASSES).values())
        except Refused as refusal:
            if not refusal.retry_in:
                raise
            review.warnings.append(f"it stays Pending while {refusal.message}")

    def copy_changed(self, tenant: Tenant, old: Copy | None, new: Copy | None) -> None:
        if not new:
            tenant.backlog.wake(EXCEEDED)

    async def reconcile(self, tenant: Tenant, key: Key, claim: Object | None) -> None:
        conditions = tenant.state(ClaimConditions)
        async with volumes.storage_lock(tenant):
            try:
                await _sync(tenant, key, claim)
                conditions.judge(key, exists=bool(claim), is_lost=False)
            except (Refused, NotYet) as problem:
                conditions.judge(key, exists=bool(claim), is_lost=problem.reason == _LOST)
                raise
            finally:
                conditions.report(tenant)


async def _is_hosts_volume(tenant: Tenant, name: str) -> bool:
    if volume := await tenant.client.get(VOLUMES, Key("", name)):
        return translate.is_stand_in(volume)
    retained = await list_retained(tenant.host.client, tenant.config.tenant.namespace)
    return any(name in (volume.name, volume.record.shown_as) for volume in retained)


async def _sync(tenant: Tenant, key: Key, claim: Object | None) -> None:
    copy = await volumes.host_claim(tenant, key)
    is_its_own = copy and claim and copy.source_uid == claim["metadata"]["uid"]
    if claim and is_deleting(claim):
        # Its copy stays for as long as anything else, such as a pod, holds it.
        if copy and is_its_own:
            await retention.settle_as_marked(tenant.host.client, tenant.client, copy)
            await _note(tenant, copy, {_DELETED: copy.source_uid})
        await Reconciled(tenant.client, CLAIMS, claim).remove_finalizers(FINALIZER)
    elif copy and not is_its_own:
        await _without_original(tenant, copy, claim)
    elif claim:
        if copy:  # A restore can bring back one that had vanished, or was being deleted.
            await _note(tenant, copy, {_DELETED: None, KEPT_SINCE: None})
        await _provide(tenant, claim, copy)
    if claim is None and not tenant.uid_of(NAMESPACES, Key("", key.namespace)):
        tenant.enqueue(NAMESPACES, Key("", key.namespace))


async def _without_original(tenant: Tenant, copy: Copy, successor: Object | None) -> None:
    is_discarded = ticket_of(copy) in tenant.state(ClaimConditions).discards
    if copy.note(_DELETED) == copy.source_uid or is_discarded or copy.is_deleting:
        await retention.settle_as_marked(tenant.host.client, tenant.client, copy)
        names.check_can_go(tenant, copy)
        await tenant.remove(copy)
        if successor:
            await rebinding.wait_for_end_of(tenant, successor, copy)
        return
    keep = {KEPT_SINCE: copy.note(KEPT_SINCE) or now().isoformat()}
    if successor is None:
        await _note(tenant, copy, keep)
        return
    try:
        await _provide(tenant, successor, copy)
    except Refused:
        await _note(tenant, copy, keep)
        raise


async def _provide(tenant: Tenant, claim: Object, copy: Copy | None) -> None:
    key, uid, named = Key.of(claim), claim["metadata"]["uid"], claim["spec"].get("volumeName")
    if copy:
        claim = await _held(tenant, claim)
    stand_in = await tenant.client.get(VOLUMES, Key("", named)) if named else None
    if retained := await rebinding.volume_for(tenant, claim, copy, stand_in):
        await rebinding.make_way(tenant, claim, copy, retained)
    elif copy is None:
        await _check_may_get_new_volume(tenant, claim, stand_in)
    elif copy.source_uid != uid:
        translate.check_kept_claim_serves(copy.obj, claim)
        if stand_in:
            rebinding.check_is_bound(claim, stand_in)
    manifest = translate.host_claim(claim, tenant.config, copy.obj if copy else None, retained)
    await rebinding.check_quota(tenant, manifest, copy)
    if copy is None:
        claim = await _held(tenant, claim)
        await ensure_namespace(tenant, key.namespace)
    before, copy = copy, await tenant.put(CLAIMS, manifest)
    if retained:
        await retention.bind(tenant.host.client, retained, copy)
    elif before and before.source_uid != uid and shown_as(before.obj):
        message = "it has the volume, with its data, of an earlier claim of its name that was kept"
        await tenant.warn(CLAIMS, claim, "VolumeReused", message)
    if stand_in and not translate.is_stand_in(stand_in):
        message = f"the tenant's own volume {named} is not used: pods get a new one from the host"
        raise Refused(message)
    if named and dig(copy.obj, "status", "phase") == "Lost":
        raise _lost(claim)
    status = {}
    if dig(copy.obj, "status", "capacity"):
        await volumes.show_bound(tenant, claim, copy)
        if dig(claim, "status", "phase") == "Bound":
            status = merge_patch(*(only(side["status"], *_GROWTH) for side in (claim, copy.obj)))
    await tenant.pass_up(CLAIMS, claim, copy.obj, status)


async def _check_may_get_new_volume(tenant: Tenant, claim: Object, stand_in: Object | None) -> None:
    asked = dict(claim["spec"])
    if stand_in and translate.is_stand_in(stand_in):
        rebinding.check_is_bound(claim, stand_in)
        if stand_in["metadata"]["labels"][SYNCED_LABEL] == tenant.root:
            await volumes.withdraw(tenant, stand_in)
            raise _lost(claim)
        # Restored from another tenant's snapshot, which holds no volume's contents.
        message = f"it gets a new and empty volume: {asked.pop('volumeName')} was another tenant's"
        await tenant.warn(CLAIMS, claim, "VolumeReplaced", message)
    elif stand_in is None and translate.was_bound(claim):
        raise _lost(claim)
    translate.check_claim(asked, tenant.host.objects(STORAGE_CLASSES).values())


def _lost(claim: Object) -> Refused:
    name = claim["spec"]["volumeName"]
    message = f"its volume {name} has gone from the host; create the claim again for an empty one"
    return Refused(message, _LOST)


async def _held(tenant: Tenant, claim: Object) -> Object:
    held = Reconciled(tenant.client, CLAIMS, claim)
    await held.add_finalizer(FINALIZER)
    return held.obj


async def _note(tenant: Tenant, copy: Copy, notes: Mapping[str, str | None]) -> None:
    if any(copy.note(name) != (value or "") for name, value in notes.items()):
        await tenant.annotate(copy, notes)
