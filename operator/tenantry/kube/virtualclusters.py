"""What tenants and stacks both have to know of a VirtualCluster: its kubeconfig, and its sleep."""

from tenantry.kube.conditions import READY, find_condition
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NeedsChange

CLUSTER_API = "capi"
CLUSTER_API_NAME = "cluster.x-k8s.io/name"
SECRET_NAME = "tenancy.x-k8s.io/secret.admin-kubeconfig"
FALLING_ASLEEP, ASLEEP = "FallingAsleep", "Asleep"
"""Reasons of Ready. An instance that waits for nothing but a sleeping tenant is `Asleep` too."""


def is_sleeping(obj: Object) -> bool:
    return dig(find_condition(obj, READY), "reason") in (FALLING_ASLEEP, ASLEEP)


def follows_cluster_api(tenant: Object) -> bool:
    """The annotation decides only until a controller has recorded the tenant as its own."""
    if recorded := dig(tenant, "status", "provisioner"):
        return bool(recorded == CLUSTER_API)
    return cluster_api_cluster(tenant) is not None


def cluster_api_cluster(tenant: Object) -> Key | None:
    name = dig(tenant, "metadata", "annotations", CLUSTER_API_NAME)
    return Key(Key.of(tenant).namespace, name) if name else None


def kubeconfig_secret(tenant: Object) -> Key:
    key = Key.of(tenant)
    if not follows_cluster_api(tenant):
        return Key(key.namespace, f"{key.name}-kubeconfig")
    if (cluster := cluster_api_cluster(tenant)) is None:
        message = f"VirtualCluster {key} has lost its annotation {CLUSTER_API_NAME}"
        raise NeedsChange("NoCluster", message)
    named = dig(tenant, "metadata", "annotations", SECRET_NAME)
    return Key(key.namespace, named or f"{cluster.name}-kubeconfig")
