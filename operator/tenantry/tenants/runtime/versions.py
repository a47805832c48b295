"""What a tenant is built from. It goes into the status before anything is built."""

from collections.abc import Iterable

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.api.virtualcluster import RecordedVersion, VirtualCluster
from tenantry.controlplane.releases import release_of
from tenantry.kube.durations import now, timestamp
from tenantry.kube.objects import Key, Object, digest, is_deleting
from tenantry.kube.problems import NeedsChange, NotYet
from tenantry.kube.rest.client import Client

# These are read from the ClusterVersion as it is now, and are no part of a control plane.
_FOLLOWED = ("workloads", "pool")


async def named_version(client: Client, tenant: VirtualCluster) -> RecordedVersion:
    name = tenant.spec.cluster_version_name
    if (version := await client.get(CLUSTER_VERSIONS, Key("", name))) is None:
        raise NotYet("ClusterVersionNotFound", f"ClusterVersion {name} does not exist")
    if not accepts(version, tenant):
        raise NotYet("ClusterVersionNotFound", f"ClusterVersion {name} is being deleted")
    return as_recorded(version)


def accepts(version: Object, tenant: VirtualCluster) -> bool:
    """One that is being deleted serves only the tenants that it had."""
    if not is_deleting(version):
        return True
    if (recorded := tenant.status.cluster_version) and recorded.name:
        return recorded.name == Key.of(version).name
    # Such as one of upstream's that has yet to be adopted.
    return bool(tenant.metadata.creation_timestamp < version["metadata"]["deletionTimestamp"])


def users_of(name: str, tenants: Iterable[VirtualCluster]) -> list[Key]:
    return sorted(tenant.key for tenant in tenants if name in tenant.version_names)


def has_new_spec(old: Object | None, new: Object | None) -> bool:
    return (old or {}).get("spec") != (new or {}).get("spec")


def as_recorded(version: Object) -> RecordedVersion:
    """The spec as it was written, with none of the model's defaults."""
    spec = {f: v for f, v in (version.get("spec") or {}).items() if f not in _FOLLOWED}
    return RecordedVersion(name=Key.of(version).name, spec=spec)


def dated(version: RecordedVersion) -> RecordedVersion:
    """For `status.clusterVersion`. The provisioner's time-out counts from now."""
    return version.model_copy(update={"recorded_at": timestamp(now())})


def upgradable_digest(version: RecordedVersion) -> str:
    """Of all but a bundle's etcd, which no upgrade touches."""
    return digest({**version.spec, "etcd": None})


def check_step(running: str, target: str | None) -> None:
    """Both are versions, or images that have one as their tag."""
    old, new = release_of(running), release_of(target)
    if old and new and new < old:
        raise NeedsChange("Downgrade", f"{target} is older than {running}, whose data it would get")
    if old and new and new[:2] > (old[0], old[1] + 1):
        message = (
            f"{target} skips a minor version after {running}; go to v{old[0]}.{old[1] + 1} first"
        )
        raise NeedsChange("SkippedVersion", message)
