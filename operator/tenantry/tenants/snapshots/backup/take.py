"""Takes a new snapshot of a tenant, but not of an emptied etcd: it would displace a good one."""

import base64
import hashlib
import json
from collections.abc import AsyncIterable, AsyncIterator

from tenantry.api.snapshots import SNAPSHOTS, ClusterSnapshot
from tenantry.api.virtualcluster import VirtualCluster
from tenantry.api.wellknown import ADOPT_SNAPSHOT, ASLEEP, DATA_LOST
from tenantry.apply.handover import namespace_uid
from tenantry.controlplane.credentials import NEXT_CA, SEPARATE_AUTHORITIES, irreplaceable
from tenantry.controlplane.datastore.gateway import connection_to
from tenantry.controlplane.spec import Secrets
from tenantry.kube.durations import now, timestamp
from tenantry.kube.kinds import RESOURCE_QUOTAS
from tenantry.kube.objects import Key, Object, dig, encode_data
from tenantry.kube.problems import NeedsChange, NotYet, Transient
from tenantry.kube.quantities import parse_quantity
from tenantry.kube.rest.client import Client, Selection
from tenantry.manager.context import ControllerContext
from tenantry.tenants.provisioners.configured import ConfiguredProvisioner
from tenantry.tenants.snapshots.store.catalog import Catalog
from tenantry.tenants.snapshots.store.files import Checksum
from tenantry.tenants.snapshots.store.retired import secrets_in

_RECHECK_SECONDS = 5
_HASH_SIZE = 32


def check_tenant(key: Key, tenant: VirtualCluster | None, *, has_namesake: bool) -> VirtualCluster:
    if tenant is None or not tenant.status.has_run:
        message = f"VirtualCluster {key} {'has not run yet' if tenant else 'does not exist'}"
        if has_namesake:
            message += f"; the annotation {ADOPT_SNAPSHOT}=true takes the stored one of this name"
        raise NotYet("NoTenant", message, retry_in=_RECHECK_SECONDS)
    if not (status := tenant.status).is_short_form:
        raise NeedsChange("NotSupported", f"{key} is not built from a kubernetesVersion")
    if status.sleep:
        raise NotYet(ASLEEP, f"VirtualCluster {key} is asleep", retry_in=_RECHECK_SECONDS)
    if status.has_lost_data:
        raise _lost(key)
    if not (status.data_id and status.service_cidr) or status.is_restoring:
        raise NotYet("NotServing", f"VirtualCluster {key} does not serve its data yet", retry_in=1)
    return tenant


async def check_room(context: ControllerContext, snapshot: Key) -> None:
    """The API server counts only ClusterSnapshots, which orphaning would get around."""
    if not (catalog := context.shared(Catalog)).is_complete:
        await catalog.refresh()
    namespace = snapshot.namespace
    uid = await namespace_uid(context.client, namespace)
    records = [entry.record for entry in catalog.entries.values()]
    if not (kept := sum(bool(r.released_at) and r.namespace_uids[-1] == uid for r in records)):
        return
    held = sum(key.namespace == namespace for key in {snapshot, *context.watch(SNAPSHOTS).objects})
    for quota in await context.client.list(Selection(RESOURCE_QUOTAS, namespace)):
        limit = dig(quota, "spec", "hard", f"count/{SNAPSHOTS.qualified_name}")
        if limit is not None and held + kept > parse_quantity(limit):
            message = (
                f"ResourceQuota {Key.of(quota)} allows {limit} snapshots, and beside {held}"
                f" ClusterSnapshots the store keeps {kept}; see `tenantry cluster snapshots`"
            )
            raise NeedsChange("QuotaExceeded", message, retry_in=_RECHECK_SECONDS)


async def take(
    context: ControllerContext, snapshot: ClusterSnapshot, tenant: VirtualCluster, path: str
) -> tuple[Object, Checksum]:
    """Of a tenant that has passed `check_tenant`."""
    secrets = await secrets_in(context.client, root := str(tenant.status.cluster_namespace))
    needed = irreplaceable(SEPARATE_AUTHORITIES)
    if lost := set(needed) - secrets.keys():
        message = f"Secret {root}/{min(lost)} is missing"
        raise NeedsChange("KeyLost", message, retry_in=_RECHECK_SECONDS)
    manifest = {
        "tenant": tenant.key.name,
        "namespaceUid": await namespace_uid(context.client, tenant.key.namespace),
        "snapshotUid": snapshot.metadata.uid,
        "takenAt": timestamp(now()),
        "kubernetesVersion": tenant.status.kubernetes_version,
        "serviceCidr": tenant.status.service_cidr,
        **({"podCidr": tenant.status.pod_cidr} if tenant.status.has_own_nodes else {}),
        "keys": {n: encode_data(secrets[n]) for n in (*needed, NEXT_CA) if n in secrets},
    }
    url = await context.shared(ConfiguredProvisioner).operations.etcd_url(root)
    catalog = context.shared(Catalog)
    await catalog.store.remove_unfinished(path)
    database = _with_data_of(tenant, database_of(url, secrets))
    return manifest, await catalog.files.write(path, manifest, database)


async def database_of(url: str, secrets: Secrets) -> AsyncIterator[bytes]:
    """Streams it out of a running etcd, through its JSON gateway."""
    checksum, tail = hashlib.sha256(), b""
    async with Client(connection_to(url, secrets)) as etcd:
        async for line in etcd.lines("POST", "/v3/maintenance/snapshot", body={}):
            blob = base64.b64decode(json.loads(line).get("result", {}).get("blob", ""))
            unhashed = tail + blob
            checksum.update(unhashed[:-_HASH_SIZE])
            tail = unhashed[-_HASH_SIZE:]
            yield blob
    # etcd ends with the hash of all that came before.
    if tail != checksum.digest():
        raise Transient("SnapshotFailed", "etcd broke off before the end of its database")


async def _with_data_of(tenant: VirtualCluster, data: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """The status may be seconds behind, so the ID is looked for in the very bytes to be stored."""
    wanted, tail, is_found = str(tenant.status.data_id).encode(), b"", False
    async for chunk in data:
        if not is_found:
            is_found, tail = wanted in tail + chunk, (tail + chunk)[-len(wanted) :]
        yield chunk
    if not is_found:
        raise _lost(tenant.key)


def _lost(tenant: Key) -> NeedsChange:
    message = f"the etcd of VirtualCluster {tenant} no longer holds the data that it had"
    return NeedsChange(DATA_LOST, message, retry_in=_RECHECK_SECONDS)
