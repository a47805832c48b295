"""What both kinds of restore take from a snapshot, and what they must not keep of it."""

from tenantry.controlplane.credentials import ENCRYPTION
from tenantry.controlplane.spec import Secrets
from tenantry.kube.kinds import CONFIG_MAPS
from tenantry.kube.objects import Key, Object, Resource
from tenantry.kube.problems import NeedsChange
from tenantry.kube.rest.client import Client
from tenantry.tenants.runtime.state import OpenedSnapshot
from tenantry.tenants.runtime.tenant import Tenant
from tenantry.tenants.snapshots.store.retired import RetiredAuthorities, keys_in, surviving_keys
from tenantry.tenants.snapshots.store.sources import SnapshotSources, Source

CLIENT_AUTHORITIES = CONFIG_MAPS, Key("kube-system", "extension-apiserver-authentication")


async def open_snapshot(tenant: Tenant, request: str) -> OpenedSnapshot:
    """It is read to its end, once for each request."""
    state, asked = tenant.state, (tenant.uid, request)
    if state.snapshot is None or state.snapshot.request != asked:
        key = Key(tenant.key.namespace, request.partition("@")[0])
        state.snapshot = OpenedSnapshot(asked, await SnapshotSources(tenant.context).open(key))
    return state.snapshot


def check_kind_of_nodes(tenant: Tenant, manifest: Object) -> None:
    """Its pods, volumes and Services are made for the one or for the other."""
    if (had := "podCidr" in manifest) != tenant.status.has_own_nodes:
        message = f"it is of a tenant {'with' if had else 'without'} own nodes, unlike this one"
        raise NeedsChange("Invalid", f"the snapshot does not fit: {message}")


async def keys_to_restore(tenant: Tenant, source: Source) -> Secrets:
    keys = keys_in(source.manifest)
    if source.manifest["tenant"] != tenant.key.name:
        return {ENCRYPTION: keys[ENCRYPTION]}
    cutoff = await tenant.context.shared(RetiredAuthorities).cutoff(
        tenant.key.namespace, source.manifest, has_seen_overlap=source.has_seen_overlap
    )
    return surviving_keys(keys, cutoff)


async def discard(client: Client, resource: Resource, key: Key) -> None:
    if live := await client.get(resource, key, metadata_only=True):
        await client.delete_object(resource, live)
