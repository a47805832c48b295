"""Shows a tenant a virtual Node for each of the host's that runs one of its pods.

A DaemonSet's pods do not count, or no node would ever go. With no other pod it still sees one.
"""

import zlib
from collections.abc import Iterable

from tenantry.api.wellknown import PREFIX
from tenantry.api.workloads import ImposedOnPods
from tenantry.clusters.copies.eviction import is_daemon
from tenantry.controller.requeue import requeue_after
from tenantry.kube.conditions import READY, find_condition
from tenantry.kube.durations import seconds_since
from tenantry.kube.kinds import NETWORK_POLICIES, NODES, PODS
from tenantry.kube.objects import Key, Object, dig, digest, only
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.client import FIELD_MANAGER, Selection
from tenantry.syncer.kinds import SyncedKind
from tenantry.syncer.tenant.admission import Hook, Review
from tenantry.syncer.tenant.config import Refused
from tenantry.syncer.tenant.copies import DIGEST, Copy
from tenantry.syncer.tenant.tenant import Callback, Host, Tenant

_VIRTUAL = f"{PREFIX}virtualnode"
_NODE_LABELS = (
    *("kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch"),
    *("topology.kubernetes.io/zone", "topology.kubernetes.io/region"),
)
_NODE_INFO = (
    *("kubeletVersion", "architecture", "operatingSystem"),
    *("osImage", "kernelVersion", "containerRuntimeVersion"),
)
_OF_A_CONDITION = ("type", "status", "reason", "lastTransitionTime")
_SCHEDULING = ("unschedulable", "taints")
_IDENTITY = ("namespace", "name", "uid")
_SHORTEST_NODE_LIFE = 60
_RECHECK_SECONDS = 600


class Nodes(SyncedKind):
    resource = NODES
    host_verbs = ("list", "watch")
    follows = PODS
    validates = Hook(when=f"request.options.?fieldManager.orValue('') != '{FIELD_MANAGER}'")

    async def validate(self, tenant: Tenant, review: Review) -> None:
        node, old = review.obj, review.old
        if old is None:
            review.warnings.append("no pod will run on it: this cluster's nodes are the host's")
        elif dig(old, "metadata", "labels", _VIRTUAL):
            if only(node["spec"], *_SCHEDULING) != only(old["spec"], *_SCHEDULING):
                raise Refused("only the host's administrators can cordon or taint a node")
            if node["metadata"].get("labels") != old["metadata"]["labels"]:
                review.warnings.append("pods are scheduled by the labels that it has on the host")

    def expected(self, tenant: Tenant) -> Iterable[Key]:
        return _seen(tenant)

    def watch_host(self, host: Host) -> None:
        host.watch(Selection(NODES), _node_changed, _summary)

    def copy_changed(self, tenant: Tenant, old: Copy | None, new: Copy | None) -> None:
        nodes = [copy.node if copy else None for copy in (old, new)]
        for node in filter(None, nodes if nodes[0] != nodes[1] else ()):
            tenant.enqueue(NODES, Key("", node))

    async def reconcile(self, tenant: Tenant, key: Key, node: Object | None) -> None:
        requeue_after(await _sync(tenant, key, node))


async def ensure_node(tenant: Tenant, name: str) -> None:
    """Before a pod is bound to it: the tenant collects pods whose node does not exist."""
    key = Key("", name)
    if not tenant.uid_of(NODES, key):
        async with tenant.lock(NODES, key):
            await _sync(tenant, key, await tenant.client.get(NODES, key))
        for other in tenant.watches[NODES].objects:
            tenant.enqueue(NODES, other)


def _seen(tenant: Tenant) -> set[Key]:
    if busy := {pod.node for pod in tenant.copies.of(PODS) if pod.node and not pod.is_daemon}:
        return {Key("", name) for name in busy}
    nodes, imposed = tenant.host.objects(NODES), tenant.config.policy.pods
    usable = (key for key, node in nodes.items() if _takes_pods(node, imposed))
    # One that it has already, and otherwise not the same one for all tenants.
    first = min(
        usable,
        key=lambda key: (not tenant.uid_of(NODES, key), zlib.crc32(f"{tenant.root}{key}".encode())),
        default=None,
    )
    return {first} if first else set()


def _takes_pods(node: Object, imposed: ImposedOnPods) -> bool:
    def is_tolerated(taint: Object) -> bool:
        return taint["effect"] == "PreferNoSchedule" or any(
            all(toleration.get(f) in (None, "", taint.get(f)) for f in ("key", "effect"))
            and (
                toleration.get("operator") == "Exists"
                or toleration.get("value") == taint.get("value")
            )
            for toleration in imposed.tolerations
        )

    is_open = node["ready"].get("status") == "True" and not node["spec"]
    is_chosen = imposed.node_selector.items() <= node["labels"].items()
    return is_open and is_chosen and all(map(is_tolerated, node["taints"]))


async def _withdraw(tenant: Tenant, node: Object) -> float | None:
    key = Key.of(node)
    if (left := _SHORTEST_NODE_LIFE - seconds_since(node["metadata"]["creationTimestamp"])) > 0:
        return left
    bound = await tenant.client.list(
        Selection(PODS, fields=f"spec.nodeName={key.name}", metadata_only=True),
        trim=lambda pod: {"metadata": only(pod["metadata"], *_IDENTITY), "daemon": is_daemon(pod)},
    )
    # The tenant's controller manager deletes the pods of a Node that has gone, with no grace.
    if key in tenant.host.objects(NODES) and not all(pod["daemon"] for pod in bound):
        return _RECHECK_SECONDS
    await tenant.client.delete_object(NODES, node)
    for pod in bound:
        if pod["daemon"]:
            await tenant.client.delete_object(PODS, pod)
    return None


async def _sync(tenant: Tenant, key: Key, node: Object | None) -> float | None:
    if key not in (seen := _seen(tenant)):
        for other in seen - tenant.watches[NODES].objects.keys():
            tenant.enqueue(NODES, other)
        is_ours = node and dig(node, "metadata", "labels", _VIRTUAL)
        return await _withdraw(tenant, node) if node and is_ours else None
    if (summary := tenant.host.objects(NODES).get(key)) is None:
        raise NotYet("NoNode", f"the host has no node {key.name}", retry_in=5)
    wanted = _virtual_node(key, summary, tenant.callback)
    wanted["metadata"]["annotations"] = {DIGEST: (mark := digest(wanted))}
    if node is None:
        node = await tenant.client.create(NODES, wanted)
    elif (
        dig(node, "metadata", "annotations", DIGEST) != mark
        or dig(node, "status", "addresses") != wanted["status"]["addresses"]
    ):
        await tenant.client.patch(NODES, key, wanted, subresource="status")
    # The server taints a new Node as not ready, and no controller here would take that off.
    if only(node["spec"], *_SCHEDULING) != wanted["spec"]:
        await tenant.client.patch(NODES, key, {"spec": dict.fromkeys(_SCHEDULING) | wanted["spec"]})
    return None


def _node_changed(tenant: Tenant, key: Key, old: Object | None, new: Object | None) -> None:
    if tenant.uid_of(NODES, key) or not tenant.watches[NODES].objects:
        tenant.enqueue(NODES, key)
    if dig(old, "addresses") != dig(new, "addresses"):
        tenant.enqueue_sources(tenant.copies.of(NETWORK_POLICIES))


def _summary(node: Object) -> Object:
    status = dig(node, "status", default={})
    addresses = [a for a in status.get("addresses", []) if a["type"].endswith("IP")]
    inner = [address for address in addresses if address["type"] == "InternalIP"]
    return {
        "labels": dig(node, "metadata", "labels", default={}),
        "spec": only(node["spec"], "unschedulable"),
        "taints": [only(t, "key", "value", "effect") for t in node["spec"].get("taints", [])],
        "ready": only(find_condition(node, READY) or {}, *_OF_A_CONDITION),
        "pressures": [
            only(found, *_OF_A_CONDITION)
            for name in ("Memory", "Disk", "PID")
            if (found := find_condition(node, f"{name}Pressure"))
        ],
        "addresses": [address["address"] for address in addresses],
        "host_ips": [address["address"] for address in inner or addresses],
        "status": only(status, "capacity", "allocatable")
        | {"nodeInfo": only(status.get("nodeInfo", {}), *_NODE_INFO)},
    }


def _virtual_node(key: Key, summary: Object, kubelet: Callback) -> Object:
    """Its kubelet is the operator, which the API server finds by the first address."""
    addresses = dict.fromkeys([kubelet.address, *summary["host_ips"]])
    status = {
        **summary["status"],
        "conditions": [*summary["pressures"], *filter(None, [summary["ready"]])],
        "addresses": [{"type": "InternalIP", "address": address} for address in addresses],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.port}},
    }
    metadata = {"labels": {**only(summary["labels"], *_NODE_LABELS), _VIRTUAL: "true"}}
    return NODES.new(key, metadata=metadata, spec=summary["spec"], status=status)
