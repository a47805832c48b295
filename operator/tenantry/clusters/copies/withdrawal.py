"""Takes out of a tenant that is not synced whatever would wait for the syncer there."""

from tenantry.api import wellknown
from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.clusters.copies import custom, removal
from tenantry.controller.status import Reconciled
from tenantry.kube import kinds
from tenantry.kube.objects import Object, Resource, only
from tenantry.kube.rest.client import Client, Selection

# Webhooks would cost each request their timeout, and an API that is down holds up every
# namespace's deletion.
_CALLING_US = (
    (kinds.MUTATING_WEBHOOKS, wellknown.MUTATING_WEBHOOK.name, ""),
    (kinds.VALIDATING_WEBHOOKS, wellknown.VALIDATING_WEBHOOK.name, ""),
    (kinds.API_SERVICES, wellknown.METRICS_API.name, SYNCED_LABEL),
    (kinds.RESOURCE_QUOTAS, wellknown.QUOTA_NAME, SYNCED_LABEL),
    (kinds.LIMIT_RANGES, wellknown.DEFAULTS_NAME, SYNCED_LABEL),
)


async def withdraw_syncer(tenant: Client) -> bool:
    """Returns whether anything was left of it."""
    was_left = await release(tenant, kinds.CLAIMS, removal.FINALIZER)
    for resource, name, label in _CALLING_US:
        ours = Selection(resource, "", label, f"metadata.name={name}", identity_only=True)
        for obj in await tenant.list(ours):
            await tenant.delete_object(resource, obj)
            was_left = True
    for offered in await offered_kinds(tenant):
        was_left |= await release(tenant, offered, custom.FINALIZER)
    return was_left


async def offered_kinds(tenant: Client) -> list[Resource]:
    """Those whose CRDs the syncer has put there."""
    found: list[Resource | None] = []
    ours = Selection(kinds.CRDS, labels=SYNCED_LABEL)
    await tenant.scan(ours, lambda crd: found.append(custom.served_as(crd)))
    return list(filter(None, found))


async def release(tenant: Client, resource: Resource, finalizer: str) -> bool:
    """Returns whether any object was held."""

    def if_held(obj: Object) -> Object | None:
        kept = only(obj["metadata"], "namespace", "name", "resourceVersion", "finalizers")
        return {"metadata": kept} if finalizer in kept.get("finalizers", ()) else None

    held = await tenant.list(Selection(resource, metadata_only=True), trim=if_held)
    for obj in held:
        await Reconciled(tenant, resource, obj).remove_finalizers(finalizer)
    return bool(held)
