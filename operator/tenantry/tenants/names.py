"""The kinds, phases and naming rules of tenants. Those that upstream has are kept as they are."""

import hashlib
from enum import StrEnum

from tenantry.kube.objects import Key, Resource

VIRTUAL_CLUSTERS = Resource("tenancy.x-k8s.io/v1alpha1", "VirtualCluster", "virtualclusters")
CLUSTER_VERSIONS = Resource("tenancy.x-k8s.io/v1alpha1", "ClusterVersion", "clusterversions", False)

PREFIX = "tenancy.x-k8s.io/"
KUBECONFIG_KEY = "value"
_LONGEST_NAMESPACE = 63


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    ERROR = "Error"


def root_namespace_name(tenant: Key, uid: str) -> str:
    """Upstream's rule, and its way of shortening for the names that the rule makes invalid."""
    name = f"{tenant.namespace}-{_sha256(uid)[:6]}-{tenant.name}"
    if len(name) > _LONGEST_NAMESPACE:
        name = f"{name[:57]}-{_sha256(name)[:5]}"
    return name.replace(".", "-")


def kubeconfig_secret(tenant: Key) -> Key:
    return Key(tenant.namespace, f"{tenant.name}-kubeconfig")


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
