"""Follows inventories down from one object, across clusters, and finds the health of each."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tenantry.api.stackconfiguration import HealthRule
from tenantry.apply.inventory import Entry, Inventory
from tenantry.apply.objects.health import class_awaited, waits_for_consumer, why_unhealthy
from tenantry.apply.objects.ownership import Owner
from tenantry.clusters.direct import DirectCluster
from tenantry.kube.conditions import READY
from tenantry.kube.objects import Key, Object, Resource
from tenantry.kube.problems import NeedsChange, Problem, did_you_mean
from tenantry.stacks.delivery.health import by_rules, rules_for
from tenantry.stacks.preview.findings.results import Node
from tenantry.stacks.records.instances import Records
from tenantry.stacks.records.revisions import find_revision


async def resource_called(word: str, host: DirectCluster) -> Resource:
    """`word` may be a plural, and may have its group, or its version and its group."""
    await host.discovery.refresh()
    by_name: dict[str, set[Resource]] = {}
    for resource in host.discovery.resources:
        preferred = host.discovery.versions(resource.group, resource.kind)[0]
        version = resource.api_version.rpartition("/")[2]
        for name in (resource.kind.lower(), resource.plural):
            for spelling in (
                name,
                f"{name}.{resource.group}",
                f"{name}.{version}.{resource.group}",
            ):
                by_name.setdefault(spelling, set()).add(preferred)
    found = sorted(by_name.get(word.lower(), ()), key=lambda resource: resource.qualified_name)
    if not found:
        alike = did_you_mean(word.lower(), by_name)
        raise NeedsChange("UnknownKind", f"the cluster has no kind {word}{alike}")
    if len(found) > 1:
        names = " or ".join(f"{resource.plural}.{resource.group}" for resource in found)
        raise NeedsChange("AmbiguousKind", f"{word} names several kinds: write {names}")
    return found[0]


async def read_root(host: DirectCluster, resource: Resource, key: Key) -> Object:
    key = key if resource.namespaced else Key("", key.name)
    if (obj := await host.client.get(resource, key)) is None:
        raise NeedsChange("NotFound", f"there is no {resource.kind} {key}")
    return obj


@dataclass
class Tree:
    host: DirectCluster
    home: str
    """The operator's namespace."""
    is_open: Callable[[DirectCluster, Object], bool] = lambda cluster, obj: True
    """Whether the reader may see a child's own children."""
    only_in: str | None = None
    """On the host, the one namespace whose objects' messages the reader may see."""
    _rules: dict[tuple[str, str], Sequence[HealthRule]] = field(default_factory=dict)

    async def of(self, obj: Object) -> Node:
        node = await _judged(self.host, obj, ())
        node.children = await self._children(self.host, obj, frozenset())
        return node

    async def _children(
        self, cluster: DirectCluster, obj: Object, above: frozenset[str]
    ) -> list[Node] | None:
        owner, records = Owner.of(obj), Records(cluster.client, self.home)
        if owner.uid in above or (first := await records.inventory(owner)) is None:
            return None
        others = [await records.inventory(replace(owner, slot=name)) for name in first.notes.slots]
        rules, nodes = await self._rules_of(cluster, records, first.notes.revision), []
        for inventory in (first, *filter(None, others)):
            if inventory.entries:
                nodes += await self._listed(cluster, inventory, owner, rules, above | {owner.uid})
        return nodes

    async def _listed(
        self,
        cluster: DirectCluster,
        inventory: Inventory,
        owner: Owner,
        rules: Sequence[HealthRule],
        above: frozenset[str],
    ) -> list[Node]:
        entries = sorted(inventory.entries.values(), key=lambda entry: (entry.ref.kind, entry.key))
        try:
            if holder := await cluster.holding(inventory):
                found = (self._child(holder, entry, owner, rules, above) for entry in entries)
                return await asyncio.gather(*found)
            health, message = "Missing", "its tenant is gone"
        except Problem as problem:
            health, message = "Unknown", problem.message
        return [Node(e.ref.kind, e.key, inventory.cluster, health, message) for e in entries]

    async def _child(
        self,
        cluster: DirectCluster,
        entry: Entry,
        owner: Owner,
        rules: Sequence[HealthRule],
        above: frozenset[str],
    ) -> Node:
        node = Node(entry.ref.kind, entry.key, cluster.name, "Missing")
        try:
            live = await cluster.client.get(entry.resource, entry.key)
            if live and owner.has(live, entry.uid):
                node = await _judged(cluster, live, rules_for(entry.ref, rules))
                if self.is_open(cluster, live):
                    node.children = await self._children(cluster, live, above)
            elif entry.outcome is not None:
                node.health, node.message = "Failed" if entry.outcome else "Healthy", entry.outcome
            elif live:
                node.message = "another object has its name"
        except Problem as problem:
            node.health, node.message = "Unknown", problem.message
        is_afar = cluster is self.host and self.only_in not in (None, entry.key.namespace)
        return replace(node, message="") if is_afar else node

    async def _rules_of(
        self, cluster: DirectCluster, records: Records, revision_id: str | None
    ) -> Sequence[HealthRule]:
        if not revision_id:
            return ()
        if (name := (cluster.name, revision_id)) not in self._rules:
            revision = await find_revision(records.host, records.namespace, revision_id)
            self._rules[name] = revision.behavior.options.health if revision else ()
        return self._rules[name]


async def _judged(cluster: DirectCluster, obj: Object, rules: Sequence[HealthRule]) -> Node:
    node = Node(obj["kind"], Key.of(obj), cluster.name, "Healthy")
    trouble = by_rules(rules, obj) if rules else why_unhealthy(obj)
    if trouble and (rules or not await waits_for_consumer(cluster.client, class_awaited(obj))):
        node.health = "Failed" if trouble[1] else "NotReady"
        node.message = trouble[0].removeprefix(f"is not {READY}: ")
    return node
