"""The labels, annotations, reasons and names by which features meet, since none imports another.

Those that upstream has are kept as they are.
"""

import hashlib

from tenantry.kube.objects import Key

STORED_AS, ADOPT_SNAPSHOT = "tenantry.dev/stored-as", "tenantry.dev/adopt"
SNAPSHOT_FAILING = "SnapshotFailing"

PREFIX = "tenancy.x-k8s.io/"
CLUSTER_LABEL = f"{PREFIX}cluster"
# From a ClusterVersion's field to the name that its bundle and StatefulSet must have.
BUNDLE_NAMES = {"etcd": "etcd", "apiServer": "apiserver", "controllerManager": "controller-manager"}
SYNCED_LABEL = "tenantry.dev/tenant"
"""On whatever the syncer has made, with the tenant's root namespace."""
ACCOUNT_LABEL = "tenantry.dev/account-of"
"""On the bindings of the account that the operator keeps for an instance, with its UID."""
KEEPS_AWAKE = "tenantry.dev/keeps-awake"
"""On a pod of the host that could not be started again after sleep, with the reason."""
NATIVE = "native"
ADMIN = "admin-kubeconfig"
"""In a root namespace: the Secret, and its key, with which the operator reaches that tenant."""
MUTATING_WEBHOOK = Key("", "tenantry-service-addresses")
VALIDATING_WEBHOOK = Key("", "tenantry-admission")
METRICS_API = Key("", "v1beta1.metrics.k8s.io")
"""In a tenant: these three name an address of this operator."""
QUOTA_NAME, DEFAULTS_NAME = "tenantry-quota", "tenantry-defaults"
"""In each namespace of a tenant: its ResourceQuota and its LimitRange."""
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
NODES_LACK_CA, NODES_NOT_READY = "NodesLackCA", "NodesNotReady"
FALLING_ASLEEP, ASLEEP = "FallingAsleep", "Asleep"
"""Reasons of Ready. An instance that waits for nothing but a sleeping tenant is `Asleep` too."""
CLUSTER_API, CLUSTER_API_NAME = "capi", "cluster.x-k8s.io/name"
SECRET_NAME = f"{PREFIX}secret.admin-kubeconfig"
POD_SECURITY = "pod-security.kubernetes.io/"
_LONGEST_NAMESPACE = 63


def root_namespace_name(tenant: Key, uid: str) -> str:
    """Upstream's rule, and its way of shortening for the names that the rule makes invalid."""
    return _shortened(f"{tenant.namespace}-{_sha256(uid)[:6]}-{tenant.name}").replace(".", "-")


def workload_namespace_name(root: str, namespace: str) -> str:
    return _shortened(f"{root}-{namespace}")


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAMESPACE else f"{name[:57]}-{_sha256(name)[:5]}"


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
