"""Gives a control plane that has outlived its VirtualCluster to the next one of that name."""

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, Phase, VirtualCluster
from tenantry.api.wellknown import KUBECONFIG_PART, PREFIX, SYNCED_LABEL
from tenantry.apply import handover
from tenantry.apply.objects.changes import Ref
from tenantry.apply.objects.ownership import OWNER_ANNOTATION, OWNER_LABEL, Owner
from tenantry.kube import kinds
from tenantry.kube.conditions import first_few
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.problems import NeedsChange
from tenantry.kube.quantities import parse_quantity
from tenantry.kube.rest.client import Selection
from tenantry.tenants.runtime.desired import SPARE_KIND, owner_of
from tenantry.tenants.runtime.index import Entry
from tenantry.tenants.runtime.tenant import StatusPatch, Tenant
from tenantry.tenants.runtime.versions import dated, named_version

_COUNT = f"count/{VIRTUAL_CLUSTERS.qualified_name}"
_RECHECK_SECONDS = 10


async def update_index(tenant: Tenant) -> None:
    """So that its control plane can be found, however the VirtualCluster goes."""
    tenant.state.indexed = await tenant.planes.index.enter(tenant.obj, tenant.state.indexed)


async def take_back(tenant: Tenant) -> StatusPatch | None:
    """For a tenant that has no control plane: the status that gives it its namesake's."""
    client, ours = tenant.client, tenant.context.settings.namespace
    if (orphan := await tenant.planes.index.get(tenant.key) or await _unindexed(tenant)) is None:
        return None
    status = StatusPatch.model_validate({"origin": orphan.uid, **orphan.status})
    root = await client.get(kinds.NAMESPACES, Key("", orphan.root), metadata_only=True)
    workloads = Selection(kinds.NAMESPACES, labels=f"{SYNCED_LABEL}={orphan.root}")
    if root is None and not await client.list(workloads):
        # An administrator has deleted its namespaces, so only its records are left.
        for owner in {owner_of(orphan.key, orphan.uid, status), _last_owner(orphan)}:
            await (await tenant.context.applier.open(owner)).delete()
        await tenant.planes.index.remove(orphan.key, orphan.root)
        return None
    what = f"the control plane in the namespace {orphan.root}"
    await handover.check(client, ours, tenant.key.namespace, orphan.namespace_uid, what)
    await _check_fits(tenant, orphan)
    await _move_kubeconfig(tenant, orphan)
    changes: Object = {"phase": Phase.RUNNING if status.has_run else Phase.PENDING}
    owned = await tenant.context.applier.open(owner_of(tenant.key, tenant.uid, status))
    entry = owned.inventory.entries.get(Ref.to(kinds.NAMESPACES, Key("", orphan.root)))
    if root and (entry is None or entry.uid != root["metadata"]["uid"]):
        # It comes from a backup of the host, and its Services have been given new addresses.
        changes["endpoint"] = None
        owned.inventory.notes.addresses = {}
        owned.inventory.revisions.clear()
        await owned.save()
    return status.model_copy(update=changes)


async def check_room(tenant: Tenant) -> None:
    """A ResourceQuota counts VirtualClusters, and would let one orphan after another by."""
    client, namespace = tenant.client, tenant.key.namespace
    quotas = await client.list(Selection(kinds.RESOURCE_QUOTAS, namespace))
    if not (limits := [hard for quota in quotas if (hard := dig(quota, "spec", "hard", _COUNT))]):
        return
    tenants = [*map(VirtualCluster.of, await client.list(Selection(VIRTUAL_CLUSTERS, namespace)))]
    built = {other.key.name for other in tenants if other.status.provisioner}
    uid = await handover.namespace_uid(client, namespace)
    entries = await tenant.planes.index.of_namespace(namespace)
    orphans = sorted(e.name for e in entries if e.namespace_uid == uid and e.name not in built)
    # The tenants that are built already, or were asked for first, have their places.
    ahead = built | {other.key.name for other in tenants if _rank(other) < _rank(tenant.model)}
    limit = min(map(parse_quantity, limits))
    if orphans and len({*orphans, *(ahead - {tenant.key.name})}) >= limit:
        message = (
            f"the namespace's quota of {limit} tenants also counts its orphans:"
            f" {first_few(orphans)}; create one of them again, and delete it"
        )
        raise NeedsChange("QuotaExceeded", message, retry_in=_RECHECK_SECONDS)


def _rank(tenant: VirtualCluster) -> tuple[str, str]:
    return tenant.metadata.creation_timestamp, tenant.metadata.name


async def _check_fits(tenant: Tenant, orphan: Entry) -> None:
    """A default of the new spec must not upgrade the orphan, or pass for what it cannot become."""
    ranges = {field: orphan.status.get(field) for field in ("serviceCidr", "podCidr")}
    had, spec = {**orphan.spec, **ranges}, tenant.spec.wire()
    key = Key("", had["clusterVersionName"])
    version = await tenant.client.get(CLUSTER_VERSIONS, key, metadata_only=True)
    if not version or is_deleting(version):
        del had["clusterVersionName"]
    for field, value in had.items():
        if value and spec.get(field) not in (None, value):
            raise _mismatch(orphan, f"has the {field} {value}")
    if "restoreFrom" in spec and "restoreFrom" not in had:
        raise _mismatch(orphan, "has data of its own, which only `restore --in-place` replaces")


async def _unindexed(tenant: Tenant) -> Entry | None:
    """A backup of the host may hold a root namespace, and not the operator's."""
    selection = Selection(kinds.NAMESPACES, labels=OWNER_LABEL, metadata_only=True)
    for namespace in await tenant.client.list(selection):
        notes = dig(namespace, "metadata", "annotations", default={})
        whose = Key(notes.get(f"{PREFIX}vcnamespace", ""), notes.get(f"{PREFIX}vcname", ""))
        is_root = notes.get(f"{PREFIX}vcrootns") == "true" and not is_deleting(namespace)
        if is_root and whose == tenant.key and notes.get(f"{PREFIX}vcuid") != tenant.uid:
            return await _as_entry(tenant, namespace["metadata"])
    return None


async def _as_entry(tenant: Tenant, root: Object) -> Entry:
    """What it was built from is not known, so it is taken to be what the new spec names."""
    version = await named_version(tenant.client, tenant.model)
    is_pooled = root["annotations"].get(OWNER_ANNOTATION, "").startswith(f"{SPARE_KIND}/")
    return Entry(
        namespace=tenant.key.namespace,
        name=tenant.key.name,
        namespace_uid=handover.UNKNOWN,
        uid=root["annotations"][f"{PREFIX}vcuid"],
        spec=tenant.spec.wire(),
        status={
            "spare" if is_pooled else "origin": root["labels"][OWNER_LABEL],
            "clusterNamespace": root["name"],
            "provisioner": tenant.provisioner.name,
            "clusterVersion": dated(version).wire(),
            "kubernetesVersion": version.spec.get("kubernetesVersion", "unknown"),
        },
    )


async def _move_kubeconfig(tenant: Tenant, orphan: Entry) -> None:
    """Unlike the control plane, it is labelled as the present VirtualCluster's."""
    if orphan.uid == tenant.uid:
        return
    live = await tenant.client.get(kinds.SECRETS, tenant.model.kubeconfig_secret)
    if live and dig(live, "metadata", "labels", OWNER_LABEL) == orphan.uid:
        own = await tenant.context.applier.open(Owner.of(tenant.obj))
        own.inventory.inherit(KUBECONFIG_PART, kinds.SECRETS, live)
        await own.save()
    earlier = await tenant.context.applier.open(_last_owner(orphan))
    earlier.inventory.forget(KUBECONFIG_PART)
    await (earlier.save() if earlier.inventory.entries else earlier.delete())


def _last_owner(orphan: Entry) -> Owner:
    return Owner(VIRTUAL_CLUSTERS.kind, orphan.key, orphan.uid)


def _mismatch(orphan: Entry, fact: str) -> NeedsChange:
    message = (
        f"an earlier tenant of this name was left in the namespace {orphan.root}, and {fact};"
        " delete this VirtualCluster, which leaves that alone, and create one that matches"
    )
    return NeedsChange("OrphanDiffers", message, retry_in=_RECHECK_SECONDS)
