"""Decides which of an instance's objects must not be deleted, and records those that stay."""

from collections.abc import Collection, Mapping

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.apply.containers import Inspection, dependents_search
from tenantry.apply.contents import SharedSearch
from tenantry.apply.handover import UNKNOWN, namespace_uid
from tenantry.apply.inventory import Entry, Inventory
from tenantry.apply.objects.ownership import Owner
from tenantry.apply.objects.policy import HELM_HOOK, PRUNE, is_kept
from tenantry.apply.target import MARKED, Objection, Target
from tenantry.clusters.names import tenant_in
from tenantry.controller.status import Reconciled
from tenantry.kube.conditions import first_few
from tenantry.kube.kinds import CLAIMS, NAMESPACES, VOLUMES
from tenantry.kube.objects import Object, Resource, dig, is_deleting
from tenantry.manager.context import ControllerContext
from tenantry.stacks.instance.record_index import RecordIndex
from tenantry.stacks.instance.tenant_contents import casualty_in_tenant
from tenantry.stacks.records.instances import HOLDS, HOOK, ORPHANED, Leftover, Leftovers
from tenantry.stacks.spec.names import is_hook

LEFT_BEHIND = "LeftBehind"
"""A condition's type, and an event's reason."""
_HOLD_DATA = (CLAIMS, NAMESPACES, VOLUMES)


class DeletionGuard:
    """For one pass and one inventory."""

    def __init__(self, context: ControllerContext, instance: Reconciled, owner: Owner) -> None:
        self._context = context
        self._records = context.shared(RecordIndex)
        self._instance = instance
        self._owner = owner
        self._leftovers: Leftovers | None = None
        self._warning: str | None = None

    def objection(self, target: Target, doomed: Collection[Entry]) -> Objection:
        inspection = _Inspection(self._context, target, self._owner, doomed)

        async def object_to(entry: Entry, live: Object) -> str:
            if _is_marked(entry, live):
                return MARKED
            casualty = "" if is_deleting(live) else await inspection.casualty(entry.resource, live)
            return casualty and HOLDS + casualty

        return object_to

    async def note(self, inventory: Inventory, left: Mapping[Entry, str]) -> None:
        host, leftovers = self._context.client, await self._load()
        leftovers.add(Leftover(inventory.cluster, entry, cause) for entry, cause in left.items())
        if (namespace := self._owner.key.namespace) and leftovers.namespace_uid == UNKNOWN:
            leftovers.namespace_uid = await namespace_uid(host, namespace)
        if tenant := tenant_in(inventory.cluster):
            live = await host.get(VIRTUAL_CLUSTERS, tenant[0])
            root = VirtualCluster.of(live).status.cluster_namespace if live else None
            leftovers.roots[inventory.cluster] = root or inventory.notes.root
        if ORPHANED in left.values():
            leftovers.inventory = Inventory.from_document(inventory.to_document())
        await leftovers.save()
        inventory.notes.has_left = True
        if told := [f"{e.ref} stays, since {why}" for e, why in left.items() if why != HOOK]:
            is_surprise = any(cause.startswith(HOLDS) for cause in left.values())
            await self._instance.emit(LEFT_BEHIND, first_few(told), warning=is_surprise)

    async def warn(self, inventory: Inventory) -> None:
        """Of what the templates no longer ask for, and only stays for what it holds."""
        if not inventory.notes.has_left:
            return
        await self._records.tidy(leftovers := await self._load(), inventory)
        if self._instance.warnings.get(LEFT_BEHIND) == self._warning:
            self._instance.warnings.pop(LEFT_BEHIND, None)
        if not leftovers.objects:
            inventory.notes.has_left = False
        if held := [left for left in leftovers.objects if left.cause.startswith(HOLDS)]:
            told = first_few([f"{left.entry.ref} stays, since {left.cause}" for left in held])
            self._warning = f"{told}; `kubectl delete` removes it anyway"
            self._instance.warnings[LEFT_BEHIND] = self._warning

    async def _load(self) -> Leftovers:
        self._leftovers = self._leftovers or await self._records.leftovers(self._owner)
        return self._leftovers


class _Inspection(Inspection):
    def __init__(
        self, context: ControllerContext, target: Target, owner: Owner, doomed: Collection[Entry]
    ) -> None:
        super().__init__(target, owner, doomed, context.shared(_search), _is_disposable)
        self._context, self._entries = context, doomed

    async def casualty(self, resource: Resource, live: Object) -> str:
        await self._context.shared(RecordIndex).watch_all_kinds(self._target)
        found = await super().casualty(resource, live)
        if not found and resource == VIRTUAL_CLUSTERS and tenant_in(self._target.name) is None:
            return await casualty_in_tenant(self._context, self._target, live, self._entries)
        return found


def _search(_: ControllerContext) -> SharedSearch:
    return dependents_search()


def _is_marked(entry: Entry, live: Object) -> bool:
    """Helm ignores its own mark on a hook, and a Job would not run again if we did not."""
    if not is_hook(entry) or entry.resource in _HOLD_DATA:
        return is_kept(live)
    return bool(dig(live, "metadata", "annotations", PRUNE) == "false")


def _is_disposable(resource: Resource, obj: Object) -> bool:
    """A hook's object is not deleted with its release, but does go with its namespace."""
    return resource not in _HOLD_DATA and bool(dig(obj, "metadata", "annotations", HELM_HOOK))
