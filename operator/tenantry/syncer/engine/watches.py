"""The watches of a tenant's objects, which take a bounded amount of memory whatever it holds."""

from collections.abc import Callable, Sized

from tenantry.clusters.identity import KUBE_SYSTEM
from tenantry.kube.cache.budget import Budget
from tenantry.kube.cache.informer import Informer
from tenantry.kube.cache.store import Trim
from tenantry.kube.objects import Key, Object
from tenantry.kube.rest.client import Client, Selection
from tenantry.syncer.kinds import CopiedKind, SyncedKind
from tenantry.syncer.tenant.tenant import Tenant

# Of objects that have no copy, which the quota does not bound.
OF_EACH_KIND, MORE_FOR_A_TENANT, MORE_FOR_ALL = 100, 5000, 10_000


class UncachedWatch(Informer):
    """Says which object has changed, and keeps nothing."""

    def __init__(
        self,
        client: Client,
        selection: Selection,
        changed: Callable[[Key], None],
        on_listed: Callable[[], None],
    ) -> None:
        """Before `on_listed`, deletions may have been missed."""
        super().__init__(client, selection)
        self._changed = changed
        self._on_listed = on_listed

    def observe(self, event_type: str | None, obj: Object) -> None:
        self._changed(Key.of(obj))

    async def _list(self) -> None:
        await super()._list()
        self._on_listed()


class BoundedWatch(Informer):
    """Keeps UIDs and versions. Objects that find no room are left out until there is some."""

    def __init__(
        self,
        client: Client,
        selection: Selection,
        *,
        pool: Budget,
        copies: Sized,
        is_essential: Callable[[Key], bool],
        is_behind: Callable[[], bool],
    ) -> None:
        super().__init__(client, selection, trim=_identity)
        self.overflows = False
        self._left_out = 0
        self._room = Budget(OF_EACH_KIND, MORE_FOR_A_TENANT, pool)
        self._copies = copies
        self._is_essential = is_essential
        self._is_behind = is_behind

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            self._room.add(-self._room.used)

    def observe(self, event_type: str | None, obj: Object) -> None:
        if (key := Key.of(obj)) not in self.objects:
            is_known = event_type in ("MODIFIED", "DELETED")
            is_admitted = self._is_essential(key) or (event_type != "DELETED" and self._left() > 0)
            if is_known and (is_admitted or event_type == "DELETED"):
                self._left_out = max(self._left_out - 1, 0)
            elif not is_known and not is_admitted:
                self._left_out += 1
            if event_type or self._left_out:
                self.overflows = self._left_out > 0
            if not is_admitted:
                return
            super().observe(None, obj)
        super().observe(event_type, obj)
        self._count()

    async def _list(self) -> None:
        self._left_out = 0
        await super()._list()
        self.overflows = self._left_out > 0

    async def _watch(self) -> None:
        await super()._watch()
        if self._left() >= min(self._left_out, OF_EACH_KIND // 2) and self._left_out:
            self._version = ""

    def _left(self) -> int:
        self._count()
        return 0 if self._is_behind() else self._room.left

    def _count(self) -> None:
        self._room.add(max(len(self.objects) - len(self._copies), 0) - self._room.used)


def bounded_watch(
    tenant: Tenant, kind: SyncedKind, pool: Budget, is_behind: Callable[[], bool]
) -> BoundedWatch:
    return BoundedWatch(
        tenant.client,
        Selection(kind.resource, identity_only=True, **(kind.selector or {})),
        pool=pool,
        copies=tenant.copies.of(kind.resource),
        is_essential=lambda key: key == KUBE_SYSTEM or bool(tenant.copy_of(kind.resource, key)),
        is_behind=is_behind,
    )


def copy_only(kind: CopiedKind) -> Trim:
    """For a watch of the host."""
    return lambda live: {"copy": kind.as_copy(live).packed()}


def _identity(obj: Object) -> Object:
    return {"uid": obj["metadata"]["uid"], "version": obj["metadata"]["resourceVersion"]}
