"""Small manifests that many tests need."""

from tenantry.programs import packages

TENANCY = "tenancy.x-k8s.io/v1alpha1"


def virtual_cluster(name, namespace="default", **spec):
    return {
        "apiVersion": TENANCY,
        "kind": "VirtualCluster",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"clusterVersionName": "default", **spec},
    }


def cluster_version(name="default", **spec):
    return {
        "apiVersion": TENANCY,
        "kind": "ClusterVersion",
        "metadata": {"name": name},
        "spec": {"kubernetesVersion": packages.KUBERNETES_VERSION, **spec},
    }


def config_map(name, namespace="default", **data):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def crd(kind, group="example.com"):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def namespace_named(name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
