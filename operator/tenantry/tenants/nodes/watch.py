"""Follows each tenant's Nodes, and answers its kubelets' requests for serving certificates.

Those have a queue of their own: a node that joins should not wait for a tenant's whole pass.
"""

import asyncio
from dataclasses import dataclass
from functools import cached_property

from tenantry.apply.drift import DriftWatch
from tenantry.apply.target import Target
from tenantry.clusters.connections import Clusters
from tenantry.controller.queue import WorkQueue
from tenantry.controller.requeue import requeue_after
from tenantry.kube.cache.informer import Informer
from tenantry.kube.conditions import cut, find_condition
from tenantry.kube.kinds import NODES, SIGNING_REQUESTS
from tenantry.kube.objects import Key, Object
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.tenants.nodes import serving
from tenantry.tenants.nodes.summary import summarize
from tenantry.tenants.runtime.desired import owner_of
from tenantry.tenants.runtime.tenant import Tenant

_TIMEOUT = 15
_REQUESTS_IN_A_PASS, _PAUSE = 20, 0.5


@dataclass
class Watched:
    access: object
    """If this changes, it is connected to anew."""
    target: Target
    nodes: Informer
    requests: Informer
    reserved: serving.Reserved
    keeping_open: asyncio.Task[None]
    short_since: float | None = None
    """Since when an add-on has had too few pods."""

    def refusals(self) -> dict[str, str]:
        """Why the last request of each Node was denied, where it was."""
        in_order = sorted(self.requests.objects.values(), key=lambda request: request["made"])
        last = {r["node"]: r["denial"] for r in in_order if not r["is_pending"]}
        return {
            name: denial
            for name, denial in last.items()
            if denial and name and Key("", name) in self.nodes.objects
        }


class NodeWatches:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._watched: dict[str, Watched] = {}

    async def of(self, tenant: Tenant, reserved: serving.Reserved) -> Watched:
        """It lasts until the tenant's programs are stopped."""
        root, layout = tenant.root, tenant.build.layout
        admin = tenant.build.credentials.admin_kubeconfig(name=root, server=layout.inner_url)
        access = (admin, layout.url, tenant.status.data_id)
        if root not in self._watched:
            tenant.state.on_stop.callback(self._close, root)
        if root not in self._watched or self._watched[root].access != access:
            self._close(root)
            self._watched[root] = self._open(tenant, access, reserved)
        watched = self._watched[root]
        watched.reserved = reserved
        await watched.nodes.wait_synced()
        return watched

    def _open(self, tenant: Tenant, access: object, reserved: serving.Reserved) -> Watched:
        root, queue = tenant.root, self._queue
        cluster = self._context.shared(Clusters).connect(
            tenant.build.connection(), timeout=_TIMEOUT
        )
        control_plane_changed = tenant.provisioner.control_plane_changed

        def changed(*_: object) -> None:
            control_plane_changed(root)

        def request_changed(_: Key, old: Object | None, new: Object | None) -> None:
            if new and new["is_pending"]:
                queue.add(root)
            elif any(r["denial"] for r in (old, new, *requests.objects.values()) if r):
                changed()

        nodes = cluster.informers.informer(Selection(NODES), trim=summarize)
        selection = Selection(SIGNING_REQUESTS, fields=f"spec.signerName={serving.SIGNER}")
        requests = cluster.informers.informer(selection, trim=_outcome)
        nodes.subscribe(changed)
        requests.subscribe(request_changed)
        owner = owner_of(tenant.key, tenant.uid, tenant.status)
        target = Target(
            name=f"tenant/{tenant.key}/{root}",
            client=cluster.client,
            discovery=cluster.discovery,
            drift=DriftWatch(cluster.informers, {owner.kind: changed}),
        )
        keeping_open = self._context.spawn(f"nodes of {root}", cluster.keep_open())
        return Watched(access, target, nodes, requests, reserved, keeping_open)

    @cached_property
    def _queue(self) -> WorkQueue[str]:
        """Not before it is needed: most operators have no such tenant."""
        queue: WorkQueue[str] = WorkQueue()
        self._context.run_queue(
            "virtualcluster/nodes", queue, self._answer, everything=lambda: [*self._watched]
        )
        return queue

    def _close(self, root: str) -> None:
        if watched := self._watched.pop(root, None):
            watched.keeping_open.cancel()

    async def _answer(self, root: str) -> None:
        if (watched := self._watched.get(root)) is None:
            return
        await watched.nodes.wait_synced()
        pending = [key for key, seen in watched.requests.objects.items() if seen["is_pending"]]
        for key in pending[:_REQUESTS_IN_A_PASS]:
            await _decide(watched, key)
        requeue_after(_PAUSE if len(pending) > _REQUESTS_IN_A_PASS else None)


async def _decide(watched: Watched, key: Key) -> None:
    client = watched.target.client
    request = await client.get(SIGNING_REQUESTS, key)
    if request is None or not (seen := _outcome(request))["is_pending"]:
        return
    # From the server: a kubelet asks as soon as it has written its addresses.
    node = await client.get(NODES, Key("", seen["node"]))
    others = watched.nodes.objects.values()
    cause = serving.objection(request, node and summarize(node), others, watched.reserved)
    verdict = {
        "type": "Denied" if cause else "Approved",
        "status": "True",
        "reason": "Tenantry",
        "message": cut(cause or "it is for the node's own addresses"),
    }
    decided = {**request, "status": {"conditions": [verdict]}}
    await client.replace(SIGNING_REQUESTS, decided, subresource="approval")


def _outcome(request: Object) -> Object:
    """One that no node has made is left to the tenant's administrators."""
    denial, node = find_condition(request, "Denied"), (serving.node_name(request) or "")[:253]
    metadata = request["metadata"]
    is_decided = denial or find_condition(request, "Approved") or find_condition(request, "Failed")
    return {
        "node": node,
        # Its time has only seconds.
        "made": (metadata["creationTimestamp"], metadata["resourceVersion"].zfill(20)),
        "is_pending": bool(node) and not is_decided,
        "denial": cut(denial.get("message") or "it was denied") if denial else "",
    }
