"""Cluster API's own CRD, and the few things that its core controller does to a control plane."""

import yaml

from tenantry.programs import packages
from tests.support.objects import crd
from tests.support.waiting import eventually

CLUSTERS = "clusters.cluster.x-k8s.io"
PLANES = "tenantrycontrolplanes"
GROUP = "controlplane.cluster.x-k8s.io"
VERSION = packages.KUBERNETES_VERSION


def install_clusters(host, upstream_data, name):
    """In one version only, since nothing converts between them here."""
    text = (upstream_data / "cluster-api/clusters-crd.yaml").read_bytes()
    crd = yaml.load(text, yaml.CSafeLoader)
    (version,) = (v for v in crd["spec"]["versions"] if v["name"] == name)
    crd["spec"]["versions"] = [{**version, "storage": True}]
    host.api.create(crd)
    host.api_version = f"cluster.x-k8s.io/{name}"


def control_plane(name, namespace="default", **spec):
    return {
        "apiVersion": f"{GROUP}/v1alpha1",
        "kind": "TenantryControlPlane",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"version": VERSION, **spec},
    }


def reference(host, obj):
    named = {"kind": obj["kind"], "name": obj["metadata"]["name"]}
    if host.api_version.endswith("v1beta1"):
        return {"apiVersion": obj["apiVersion"], **named}
    return {"apiGroup": obj["apiVersion"].partition("/")[0], **named}


def give_to(cluster, obj):
    """Core's owner reference and label."""
    name, uid = cluster["metadata"]["name"], cluster["metadata"]["uid"]
    owner = {"apiVersion": cluster["apiVersion"], "kind": "Cluster", "name": name, "uid": uid}
    obj["metadata"] |= {
        "ownerReferences": [owner],
        "labels": {"cluster.x-k8s.io/cluster-name": name},
    }
    return obj


def create_cluster(host, plane, name=None, **spec):
    """With `plane` as its control plane, and by default with that one's name."""
    metadata = plane["metadata"]
    cluster = {
        "apiVersion": host.api_version,
        "kind": "Cluster",
        "metadata": {"name": name or metadata["name"], "namespace": metadata["namespace"]},
        "spec": {"controlPlaneRef": reference(host, plane), **spec},
    }
    cluster = host.api.create(cluster)
    host.api.create(give_to(cluster, plane))
    return cluster


def conditions(plane):
    return {c["type"]: c for c in plane.get("status", {}).get("conditions", [])}


def wait_for(host, name, namespace, kind, status="True", says=""):
    def check():
        plane = host.get(PLANES, name, namespace)
        found = conditions(plane).get(kind, {})
        assert found.get("status") == status, plane.get("status")
        assert found["observedGeneration"] == plane["metadata"]["generation"]
        assert says in found["message"], found
        return plane

    return eventually(check)


def infrastructure(host, name, namespace):
    """Not yet created, of a kind that has the field which the contract gives every such kind."""
    definition = crd("MetalCluster", "infrastructure.cluster.x-k8s.io")
    fields = {"host": {"type": "string"}, "port": {"type": "integer"}}
    endpoint = {"controlPlaneEndpoint": {"type": "object", "properties": fields}}
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": endpoint}}}
    definition["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": schema}
    host.apply(definition)
    host("wait", f"crd/{definition['metadata']['name']}", "--for=condition=Established")
    return {
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1",
        "kind": "MetalCluster",
        "metadata": {"name": name, "namespace": namespace},
    }
