"""Builds a new tenant on the keys and data of the snapshot in its `spec.restoreFrom`."""

from tenantry.api.wellknown import MUTATING_WEBHOOK, VALIDATING_WEBHOOK
from tenantry.apply.applier import OwnedObjects
from tenantry.controlplane.credentials import ROOT_CA
from tenantry.controlplane.spec import Secrets
from tenantry.kube import kinds
from tenantry.kube.problems import NeedsChange
from tenantry.kube.rest.client import Selection
from tenantry.tenants.nodes.tokens import ALL_TOKENS
from tenantry.tenants.restore import source
from tenantry.tenants.runtime.tenant import StatusPatch, Tenant
from tenantry.tenants.runtime.versions import check_step


async def keys_for(tenant: Tenant, owned: OwnedObjects) -> Secrets:
    """Before anything is built, the snapshot is read to its end and found fit."""
    if not (name := _asked_for(tenant)) or owned.inventory.notes.restored:
        return {}
    opened = await source.open_snapshot(tenant, name)
    manifest = opened.source.manifest
    if opened.keys is None:
        opened.keys = await source.keys_to_restore(tenant, opened.source)
        if manifest["tenant"] == tenant.key.name and ROOT_CA not in opened.keys:
            await tenant.emit("NewCA", "the snapshot's CA has been rotated away since")
    if not (target := tenant.version.spec.get("kubernetesVersion")):
        raise NeedsChange("NotSupported", "restoring needs a ClusterVersion with kubernetesVersion")
    check_step(manifest["kubernetesVersion"], target)
    source.check_kind_of_nodes(tenant, manifest)
    # The ranges are in the data: as a ServiceCIDR, in every Service, and in a CNI's settings.
    pod_cidr = manifest.get("podCidr")
    if pod_cidr and tenant.spec.pod_cidr not in (None, pod_cidr):
        raise NeedsChange("Invalid", f"the snapshot's podCidr is {pod_cidr}")
    if tenant.spec.service_cidr not in (None, manifest["serviceCidr"]):
        raise NeedsChange("Invalid", f"the snapshot's serviceCidr is {manifest['serviceCidr']}")
    await tenant.update_status(StatusPatch(service_cidr=manifest["serviceCidr"], pod_cidr=pod_cidr))
    return opened.keys


async def fill(tenant: Tenant) -> None:
    owned = tenant.build.owned
    if (name := _asked_for(tenant)) and not owned.inventory.notes.restored:
        opened = await source.open_snapshot(tenant, name)
        await tenant.provisioner.operations.restore(tenant.build, opened.source.database)
        owned.inventory.notes.restored = True
        await owned.save()
        tenant.state.snapshot = None


async def tidy(tenant: Tenant) -> None:
    """Once it serves, and before anybody gets its kubeconfig."""
    if _asked_for(tenant):
        async with tenant.planes.connect(tenant.build) as cluster:
            for node in await cluster.client.list(Selection(kinds.NODES, identity_only=True)):
                await cluster.client.delete_object(kinds.NODES, node)
            # The original's machines must not get in here.
            for token in await cluster.client.list(ALL_TOKENS):
                await cluster.client.delete_object(kinds.SECRETS, token)
            # These hold the original's addresses and CAs, and are made again.
            await source.discard(cluster.client, kinds.MUTATING_WEBHOOKS, MUTATING_WEBHOOK)
            await source.discard(cluster.client, kinds.VALIDATING_WEBHOOKS, VALIDATING_WEBHOOK)
            await source.discard(cluster.client, *source.CLIENT_AUTHORITIES)


def _asked_for(tenant: Tenant) -> str | None:
    return None if tenant.status.has_run else tenant.spec.restore_from
