"""The VirtualCluster that runs a TenantryControlPlane: which one it is, and what it should say.

It has no owner reference. `clusterctl move` deletes an owner past its finalizers, and the garbage
collector would then take the tenant's data.
"""

from collections.abc import Collection

from yarl import URL

from tenantry.api.controlplane import CONTROL_PLANES, Endpoint, TenantryControlPlane
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.api.wellknown import READY_FOR_UPGRADE
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.objects.ownership import OWNER_ANNOTATION, OWNER_LABEL, Owner
from tenantry.capi.clusters import Cluster
from tenantry.capi.network import network_fields
from tenantry.capi.secrets import CLUSTER_LABEL
from tenantry.capi.versions import CHOSEN_FOR, choose
from tenantry.kube.cache.store import Store
from tenantry.kube.conditions import first_few
from tenantry.kube.objects import Key, Object, dig, digest
from tenantry.kube.problems import NeedsChange

PART = "tenant"
SERVES = "tenantry.dev/control-plane"
"""On a VirtualCluster, the TenantryControlPlane that it runs. Writing it is how one is given."""
RAN_AS = "tenantry.dev/virtual-cluster"
"""On a TenantryControlPlane that has run. Unlike a status, it is in a backup or a moved copy."""
TENANT_GONE = "TenantGone"
_LONGEST_STEM = 56


def served_by(tenant: Object | None) -> str | None:
    name: str | None = dig(tenant, "metadata", "annotations", SERVES)
    return name


async def applied(owned: OwnedObjects) -> Object | None:
    for entry in owned.inventory.having(PART):
        live = await owned.target.client.get(VIRTUAL_CLUSTERS, entry.key)
        if live and owned.owner.has(live, entry.uid):
            return live
    return None


async def find(
    plane: TenantryControlPlane, owned: OwnedObjects, tenants: Store
) -> VirtualCluster | None:
    """None if one is to be made. That is never so in place of one that has had data."""
    live = await applied(owned) or await _given(plane.key, owned, tenants)
    tenant = VirtualCluster.of(live) if live else None
    if tenant and tenant.is_leaving:
        raise NeedsChange(TENANT_GONE, f"VirtualCluster {tenant.key.name} is being deleted")
    if tenant is None and (former := plane.metadata.annotations.get(RAN_AS)):
        message = (
            f"VirtualCluster {former} is not on this host; restore it, with the annotation"
            f" {SERVES}={plane.key.name}, or remove the annotation {RAN_AS} here to start empty"
        )
        raise NeedsChange(TENANT_GONE, message)
    return tenant


def manifest(
    plane: TenantryControlPlane,
    cluster: Cluster,
    tenant: VirtualCluster | None,
    versions: Collection[Object],
) -> Object:
    choice = choose(plane.spec, versions, tenant)
    spec = {"clusterVersionName": choice.name, **network_fields(cluster.network, tenant)}
    if names := _names(plane, endpoint_for(plane, cluster), tenant):
        spec["extraSANs"] = names
    if plane.spec.snapshots:
        spec["snapshots"] = plane.spec.snapshots.wire()
    upgrading = {READY_FOR_UPGRADE: "true"} if choice.is_edited else {}
    metadata = {
        "labels": {CLUSTER_LABEL: cluster.key.name, **upgrading},
        "annotations": {SERVES: plane.key.name, CHOSEN_FOR: choice.request},
    }
    return VIRTUAL_CLUSTERS.new(
        tenant.key if tenant else _new_key(plane), metadata=metadata, spec=spec
    )


def endpoint_for(plane: TenantryControlPlane, cluster: Cluster) -> Endpoint:
    """Machines join by the Cluster's, and that keeps the first one it is given."""
    return cluster.endpoint if cluster.endpoint.is_set else plane.spec.control_plane_endpoint


def endpoint_of(tenant: VirtualCluster | None) -> Endpoint:
    url = URL((tenant and tenant.status.endpoint) or "")
    return Endpoint(host=url.raw_host or "", port=url.port or 0)


async def let_go(owned: OwnedObjects, live: Object) -> None:
    """So that it is a tenant like any other, which no namesake of its owner takes."""
    metadata = {
        "uid": live["metadata"]["uid"],
        "labels": dict.fromkeys((OWNER_LABEL, CLUSTER_LABEL, READY_FOR_UPGRADE)),
        "annotations": dict.fromkeys((OWNER_ANNOTATION, SERVES, CHOSEN_FOR)),
    }
    await owned.target.client.patch(VIRTUAL_CLUSTERS, Key.of(live), {"metadata": metadata})


async def _given(plane: Key, owned: OwnedObjects, tenants: Store) -> Object | None:
    keys = sorted(
        key
        for key, tenant in tenants.objects.items()
        if key.namespace == plane.namespace and served_by(tenant) == plane.name
    )
    if len(keys) > 1:
        names = first_few([key.name for key in keys])
        message = f"the VirtualClusters {names} all have the annotation {SERVES}={plane.name}"
        raise NeedsChange("TenantUnfit", message)
    live = await owned.target.client.get(VIRTUAL_CLUSTERS, keys[0]) if keys else None
    if live is None or served_by(live) != plane.name:
        return None
    if fault := _why_unfit(live):
        message = f"VirtualCluster {keys[0].name} has the annotation {SERVES}, but {fault}"
        raise NeedsChange("TenantUnfit", message)
    return live


def _why_unfit(live: Object) -> str | None:
    tenant, owner = VirtualCluster.of(live), Owner.marked_on(live)
    # Deleting such a one deletes a Cluster, which takes a right of its own.
    if tenant.follows_cluster_api or tenant.cluster_api_cluster:
        return "stands for a Cluster"
    if owner and (owner.kind, owner.key.name) != (CONTROL_PLANES.kind, served_by(live)):
        return f"belongs to {owner.reference}"
    if tenant.status.cluster_version and not tenant.status.has_own_nodes:
        return "its ClusterVersion has no spec.nodes"
    return None


def _new_key(plane: TenantryControlPlane) -> Key:
    """Nobody can aim it at an orphan, and its kubeconfig's Secret is not the Cluster's."""
    stem = plane.key.name[:_LONGEST_STEM].rstrip(".-")
    return Key(plane.key.namespace, f"{stem}-{digest(plane.metadata.uid)[:6]}")


def _names(
    plane: TenantryControlPlane, endpoint: Endpoint, tenant: VirtualCluster | None
) -> list[str]:
    """Any change to these restarts the API server."""
    is_listed = tenant and endpoint.host in tenant.spec.extra_sans
    is_needed = endpoint.is_set and (is_listed or endpoint.host != endpoint_of(tenant).host)
    return [*dict.fromkeys([*plane.spec.extra_sans, *[endpoint.host] * bool(is_needed)])]
