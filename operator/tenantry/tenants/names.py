"""The kinds, phases and naming rules of tenants. Those that upstream has are kept as they are."""

import hashlib
from enum import StrEnum

from tenantry.kube.conditions import READY, find_condition
from tenantry.kube.durations import seconds_since
from tenantry.kube.objects import Key, Object, Resource, dig, is_deleting
from tenantry.kube.virtualclusters import ASLEEP as ASLEEP
from tenantry.kube.virtualclusters import CLUSTER_API as CLUSTER_API
from tenantry.kube.virtualclusters import CLUSTER_API_NAME as CLUSTER_API_NAME
from tenantry.kube.virtualclusters import FALLING_ASLEEP as FALLING_ASLEEP
from tenantry.kube.virtualclusters import cluster_api_cluster as cluster_api_cluster
from tenantry.kube.virtualclusters import follows_cluster_api as follows_cluster_api
from tenantry.kube.virtualclusters import kubeconfig_secret as kubeconfig_secret

VIRTUAL_CLUSTERS = Resource("tenancy.x-k8s.io/v1alpha1", "VirtualCluster", "virtualclusters")
CLUSTER_VERSIONS = Resource("tenancy.x-k8s.io/v1alpha1", "ClusterVersion", "clusterversions", False)

SNAPSHOTS = Resource("tenantry.dev/v1alpha1", "ClusterSnapshot", "clustersnapshots")
STORED_SNAPSHOTS = Resource("tenantry.dev/v1alpha1", "StoredSnapshot", "storedsnapshots")
STORED_AS, ADOPT_SNAPSHOT = "tenantry.dev/stored-as", "tenantry.dev/adopt"
SNAPSHOT_FAILING = "SnapshotFailing"

PREFIX = "tenancy.x-k8s.io/"
CLUSTER_LABEL = f"{PREFIX}cluster"
# From a ClusterVersion's field to the name that its bundle and StatefulSet must have.
BUNDLE_NAMES = {"etcd": "etcd", "apiServer": "apiserver", "controllerManager": "controller-manager"}
SYNCED_LABEL = "tenantry.dev/tenant"
"""On whatever the syncer has made, with the tenant's root namespace."""
KEEPS_AWAKE = "tenantry.dev/keeps-awake"
"""On a pod of the host that could not be started again after sleep, with the reason."""
NATIVE = "native"
KUBECONFIG_KEY = "value"
KUBECONFIG_PART = "kubeconfig"
READY_FOR_UPGRADE = f"{PREFIX}ready-for-upgrade"
EXPIRES_SOON, BAD_SCHEDULE = "ExpiresSoon", "BadSchedule"
PROTECT, ROTATE_CA, WAKE = "tenantry.dev/protect", "tenantry.dev/rotate-ca", "tenantry.dev/wake"
RESTORE, ACCEPT_DATA_LOSS = "tenantry.dev/restore", "tenantry.dev/accept-data-loss"
SLEEP_NOW, SLEEP_POSTPONED = "tenantry.dev/sleep-now", "SleepPostponed"
CLAIMS_KEPT, CLAIMS_LOST = "ClaimsKept", "ClaimsLost"
# Reasons of Ready, and a condition's type.
UPDATING, UPGRADE_FAILED = "Updating", "UpgradeFailed"
DATA_LOST, RESTORING = "DataLost", "Restoring"
VOLUMES_RETAINED = "VolumesRetained"
RESTORE_PENDING, RESTORE_REFUSED = "RestorePending", "RestoreRefused"
NOT_SYNCED = "NotSynced"
_LONGEST_NAMESPACE = 63


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    UPDATING = "Updating"
    SLEEPING = "Sleeping"
    ERROR = "Error"


def root_namespace_name(tenant: Key, uid: str) -> str:
    """Upstream's rule, and its way of shortening for the names that the rule makes invalid."""
    return _shortened(f"{tenant.namespace}-{_sha256(uid)[:6]}-{tenant.name}").replace(".", "-")


def workload_namespace_name(root: str, namespace: str) -> str:
    return _shortened(f"{root}-{namespace}")


def is_protected(tenant: Object) -> bool:
    """Whoever typed `True` or `yes` meant it too."""
    return bool(dig(tenant, "metadata", "annotations", PROTECT, default="false") != "false")


def is_leaving(tenant: Object) -> bool:
    """A deletion that got past the admission policy waits for the protection to go."""
    return is_deleting(tenant) and not is_protected(tenant)


def is_overlapping(status: Object) -> bool:
    """Whether an old and a new CA are both to be trusted."""
    ends = dig(status, "caRotation", "overlapEndsAt")
    return "caRotation" in status and (ends is None or seconds_since(ends) < 0)


def has_lost_data(tenant: Object) -> bool:
    return bool(dig(find_condition(tenant, READY), "reason") == DATA_LOST)


def is_restoring(status: Object) -> bool:
    """In place: from when it is stopped until it serves again."""
    restore = status.get("restore", {})
    return "startedAt" in restore and "finishedAt" not in restore


def is_being_refilled(status: Object) -> bool:
    return is_restoring(status) and "filledAt" not in status["restore"]


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAMESPACE else f"{name[:57]}-{_sha256(name)[:5]}"


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
