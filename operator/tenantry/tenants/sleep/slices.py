"""Keeps the ready replicas as the endpoints of every tenant that sleeps.

An endpoint cannot be another Service, so each tenant's slice has to name them. That takes one small
patch for each, and no pass of the tenant. The ready replicas divide that work by a hash of their
own, since the holder of a tenant may be the very one that has to be taken out.
"""

import zlib
from collections.abc import Callable

from tenantry.api.lease import SHARES, share_of
from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.apply.objects.ownership import OWNER_LABEL
from tenantry.clusters.serving.roots import TenantRoots
from tenantry.clusters.serving.service import SyncerService, address_of
from tenantry.controller.queue import WorkQueue
from tenantry.kube.cache.informer import Informer
from tenantry.kube.kinds import ENDPOINT_SLICES
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.tenants.provisioners.native.operations import SLICE

# Below the ports that the kernel hands out. Only a share's holder chooses among that share's.
_FIRST_PORT, _PORTS_OF_A_SHARE = 20_000, 100
_PORTS = range(_FIRST_PORT, _FIRST_PORT + SHARES * _PORTS_OF_A_SHARE)
_CALLED = "tenantry.dev/called"
# Not the applier's, or each of these patches would be drift.
_MANAGER = "tenantry-wake"
# In a rolling upgrade an old replica goes right after a new one has come, and one patch does both.
_ADDED_AFTER_SECONDS = 5
_REPAIRED_AFTER_SECONDS = 1
_OURS = Selection(
    ENDPOINT_SLICES, labels=f"{OWNER_LABEL},!{SYNCED_LABEL}", fields=f"metadata.name={SLICE}"
)


def ports_for(tenant: Key) -> list[int]:
    """In its own order, so that a port which has just come free is seldom the next one taken."""
    first = _FIRST_PORT + share_of(tenant) * _PORTS_OF_A_SHARE
    start = zlib.crc32(str(tenant).encode())
    return [first + (start + step) % _PORTS_OF_A_SHARE for step in range(_PORTS_OF_A_SHARE)]


class SleepSlices:
    def __init__(self, context: ControllerContext, changed: Callable[[str], None]) -> None:
        """`changed` is called with a root."""
        self._context = context
        self._roots = context.shared(TenantRoots)
        self._service = context.shared(SyncerService)
        self._watch = Informer(context.client, _OURS, trim=_summary)
        self._queue = WorkQueue[str]()
        self._ready: list[Object] = []
        self._changed = changed

    def start(self) -> None:
        self._watch.subscribe(lambda key, *_: self._slice_changed(key.namespace))
        self._roots.subscribe(self._slice_changed)
        self._service.slices.subscribe(self._replicas_changed)
        self._service.watch()
        self._context.informers.run(self._watch)
        self._context.run_queue(
            "virtualcluster/endpoints", self._queue, self._reconcile, everything=self.roots
        )

    async def wait_synced(self) -> None:
        await self._watch.wait_synced()

    def roots(self) -> list[str]:
        return [key.namespace for key in self._watch.objects if self.of(key.namespace)]

    def of(self, root: str) -> Object | None:
        """Not one in somebody's own namespace, nor one that leads to a single operator."""
        found = self._watch.objects.get(Key(root, SLICE))
        return found if found and root in self._roots and found["port"] in _PORTS else None

    async def fill(self, root: str) -> None:
        """One that has just been applied."""
        if dig(self.of(root), "endpoints"):
            return
        live = await self._context.client.get(ENDPOINT_SLICES, Key(root, SLICE))
        if not (live and self._ready):
            raise NotYet("Stopping", "no replica is ready to answer at its address", retry_in=2)
        if not live.get("endpoints"):  # Whoever else fills it meanwhile has the same to say.
            await self._patch(root, {"uid": live["metadata"]["uid"]}, endpoints=self._ready)

    async def note_call(self, root: str) -> None:
        """For the tenant's holder, whoever that is or will be. It goes with the slice."""
        if (found := self.of(root)) and not found["was_called"]:
            await self._patch(root, {"uid": found["uid"], "annotations": {_CALLED: "true"}})

    async def names(self, address: str) -> bool:
        """Whether any does. From the server."""
        found = await self._service.client.list(_OURS, trim=_summary)
        ours = (one for one in found if one["root"] in self._roots and one["port"] in _PORTS)
        return any(address in map(address_of, one["endpoints"]) for one in ours)

    def _slice_changed(self, root: str) -> None:
        self._changed(root)
        self._queue.add_after(root, _REPAIRED_AFTER_SECONDS)

    def _replicas_changed(self, *_: object) -> None:
        before, self._ready = self._ready, self._service.endpoints()
        has_lost_one = any(endpoint not in self._ready for endpoint in before)
        for root in self.roots() if before != self._ready else ():
            self._queue.add_after(root, 0 if has_lost_one or not before else _ADDED_AFTER_SECONDS)

    async def _reconcile(self, root: str) -> None:
        """With no ready replica they stay as they are, since one that is stopping still answers."""
        own, found, ready = await self._service.own_address(), self.of(root), self._ready
        if found and ready and found["endpoints"] != ready:
            writer = ready[zlib.crc32(root.encode()) % len(ready)]
            if address_of(writer) == own:
                await self._patch(root, {"resourceVersion": found["version"]}, endpoints=ready)

    async def _patch(self, root: str, metadata: Object, **fields: object) -> None:
        await self._context.client.request(
            "PATCH",
            ENDPOINT_SLICES.path(Key(root, SLICE)),
            params={"fieldManager": _MANAGER},
            body={"metadata": metadata, **fields},
            content_type="application/merge-patch+json",
        )


def _summary(live: Object) -> Object:
    metadata = live["metadata"]
    return {
        "root": metadata["namespace"],
        "uid": metadata["uid"],
        "version": metadata["resourceVersion"],
        "port": next((port.get("port") for port in live.get("ports") or []), None) or 0,
        "endpoints": live.get("endpoints") or [],
        "was_called": _CALLED in metadata.get("annotations", {}),
    }
