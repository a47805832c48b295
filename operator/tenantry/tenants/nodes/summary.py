"""What the operator keeps of a tenant's Node. Its kubelet writes most of it, so all is bounded."""

import json

from tenantry.kube.conditions import READY, find_condition
from tenantry.kube.kinds import NODES
from tenantry.kube.objects import Key, Object, dig, only
from tenantry.kube.rest.client import Client, Selection

TRUST = "tenantry.dev/trust"
"""On a Node: the digest of the CAs that its agent has put into effect."""
_LONGEST_TEXT, _LONGEST_PART = 256, 4096
# The controllers and the kubelet add these again if they still hold.
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")


def summarize(node: Object) -> Object:
    ready = find_condition(node, READY) or {}
    addresses = dig(node, "status", "addresses", default=[])
    version = dig(node, "status", "nodeInfo", "kubeletVersion", default="")
    return {
        "name": Key.of(node).name,
        "uid": node["metadata"]["uid"],
        "ready": ready.get("status") == "True",
        "why": str(ready.get("message", ""))[:_LONGEST_TEXT],
        "kubelet": version[:_LONGEST_TEXT],
        "trust": dig(node, "metadata", "annotations", TRUST, default="")[:_LONGEST_TEXT],
        "addresses": addresses if len(json.dumps(addresses)) <= _LONGEST_PART else [],
        "registration": _registration(node),
    }


async def list_nodes(tenant: Client) -> list[Object]:
    """From the server, for a decision that cannot be taken back."""
    return await tenant.list(Selection(NODES), trim=summarize)


def _registration(node: Object) -> str:
    """What it takes to make the Node again, as JSON. A kubelet registers only as it starts."""
    spec = dig(node, "spec", default={})
    ranges = only(spec, "podCIDR", "podCIDRs", "unschedulable")
    taints = [t for t in spec.get("taints") or [] if not t["key"].startswith(_PASSING_TAINTS)]
    labels = dig(node, "metadata", "labels", default={})
    usual = only(labels, "kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch")
    whole = ranges | only(spec, "providerID") | {"taints": taints}
    choices = [(labels, whole), (usual, whole), (usual, ranges)]
    texts = (json.dumps({"labels": a, "spec": b}, sort_keys=True) for a, b in choices)
    return next(text for text in texts if len(text) <= _LONGEST_PART)
