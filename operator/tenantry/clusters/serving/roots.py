"""Finds a VirtualCluster by its root namespace, which is all that a caller or a copy names."""

from collections.abc import Callable

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.kube.objects import Key, Object, dig
from tenantry.manager.context import ControllerContext


class TenantRoots:
    def __init__(self, context: ControllerContext) -> None:
        self.keys: dict[str, Key] = {}
        self._subscribers: list[Callable[[str], None]] = []
        self._tenants = context.informers.feed(VIRTUAL_CLUSTERS)
        self._tenants.subscribe(self._changed)

    def subscribe(self, changed: Callable[[str], None]) -> None:
        """It is called with a root that has got or lost its tenant."""
        self._subscribers.append(changed)

    def tenant(self, root: str) -> VirtualCluster | None:
        return VirtualCluster.of(self._tenants.objects[self.keys[root]]) if root in self else None

    def __contains__(self, root: str) -> bool:
        return self.keys.get(root) in self._tenants.objects

    def _changed(self, key: Key, old: Object | None, new: Object | None) -> None:
        before, after = (dig(side, "status", "clusterNamespace") for side in (old, new))
        if before == after:
            return
        if self.keys.get(before) == key:
            del self.keys[before]
        if after:
            self.keys[after] = key
        for root in filter(None, (before, after)):
            for changed in self._subscribers:
                changed(root)
