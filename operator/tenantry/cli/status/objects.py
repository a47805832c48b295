"""Counts the objects of every kind that the operator serves, and says why any is not Ready."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.api.controlplane import CLUSTER_KIND, CONTROL_PLANES
from tenantry.api.snapshots import SNAPSHOTS
from tenantry.api.stackconfiguration import CONFIGURATIONS, StackConfiguration
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.api.wellknown import ASLEEP, FALLING_ASLEEP, NOT_SYNCED
from tenantry.cli.status.replicas import noting_refusal
from tenantry.kube.conditions import READY, find_condition, is_true
from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Object, Resource, dig, is_deleting
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.discovery import Discovery
from tenantry.kubevirt.api.names import KUBEVIRTS
from tenantry.stacks.spec.crd import status_room
from tenantry.stacks.spec.plan import GVK

_OWN = (CLUSTER_VERSIONS, VIRTUAL_CLUSTERS, SNAPSHOTS, KUBEVIRTS, CONFIGURATIONS)
_ON_PURPOSE = (ASLEEP, FALLING_ASLEEP, "Suspended")


@dataclass(frozen=True)
class NotReady:
    kind: str
    key: Key
    reason: str
    message: str


@dataclass
class Census:
    totals: Counter[str] = field(default_factory=Counter)
    ready: Counter[str] = field(default_factory=Counter)
    not_ready: list[NotReady] = field(default_factory=list)
    tenants: list[Key] = field(default_factory=list)
    instances: list[tuple[str, Key]] = field(default_factory=list)
    warnings: list[NotReady] = field(default_factory=list)
    """Tenants' other conditions, each with its type as the reason."""
    gaps: list[str] = field(default_factory=list)
    """What could not be read."""
    notes: list[str] = field(default_factory=list)

    @property
    def is_amiss(self) -> bool:
        return any(found.reason not in _ON_PURPOSE for found in self.not_ready)

    async def count(self, client: Client, resource: Resource, namespace: str) -> None:
        scope, advice = "", ""
        if resource.namespaced:
            scope = f" in {namespace or 'all namespaces'}"
            advice = "" if namespace else "; choose one with -n"
        with noting_refusal(self.gaps, f"{resource.qualified_name}{scope}", advice):
            await client.scan(Selection(resource, namespace), partial(self._add, resource))
            self.totals[resource.kind] += 0  # A kind that has no objects is listed too.

    def _add(self, resource: Resource, obj: Object) -> None:
        self.totals[resource.kind] += 1
        if why := (kubevirt_trouble if resource == KUBEVIRTS else trouble)(obj):
            self.not_ready.append(NotReady(resource.kind, Key.of(obj), *why))
        else:
            self.ready[resource.kind] += 1
        if resource == VIRTUAL_CLUSTERS:
            self.warnings += _warnings(obj)
            self.tenants.append(Key.of(obj))
        elif resource not in _OWN and resource.kind != CONTROL_PLANES.kind:
            self.instances.append((resource.kind, Key.of(obj)))


async def take_census(client: Client, namespace: str) -> Census:
    census, discovery = Census(), Discovery(client)
    await discovery.refresh()
    served = [resource for resource in _OWN if resource in discovery.resources]
    # Only those who have Cluster API can use the kind, and few others may read it.
    if discovery.versions(*CLUSTER_KIND):
        served += discovery.versions(CONTROL_PLANES.group, CONTROL_PLANES.kind)[:1]
    if not served:
        census.notes.append("the cluster has none of Tenantry's CRDs")
    for resource in served:
        if resource.namespaced or not namespace:
            await census.count(client, resource, namespace)
    if CONFIGURATIONS in served:
        with noting_refusal(census.gaps, "the StackConfigurations, which name stacks' kinds"):
            for gvk in await _stack_kinds(client):
                # A kind that is not served shows in its configuration's status.
                if kind := await discovery.resolve(gvk.api_version, gvk.kind):
                    await _count_instances(client, census, kind, gvk, namespace)
    return census


async def _stack_kinds(client: Client) -> list[GVK]:
    kinds = (
        GVK.parse(kind.name)
        for configuration in await client.list(Selection(CONFIGURATIONS))
        for kind in StackConfiguration.of(configuration).status.kinds
    )
    return sorted({gvk.name: gvk for gvk in kinds}.values())


async def _count_instances(
    client: Client, census: Census, resource: Resource, gvk: GVK, namespace: str
) -> None:
    # Whoever may not read the CRD is still shown the instances.
    with noting_refusal([], "the CRD"):
        crd = await client.get(CRDS, Key("", resource.qualified_name))
        if not status_room(crd, gvk.version):
            census.notes.append(f"{gvk.name} has no room for a Ready condition; see its events")
            return
    if resource.namespaced or not namespace:
        await census.count(client, resource, namespace)


def trouble(obj: Object) -> tuple[str, str] | None:
    """The reason and the message, unless it is Ready and, if it is a tenant, synced."""
    ready, generation = find_condition(obj, READY), obj["metadata"].get("generation")
    if is_true(obj, READY):
        not_synced = obj["kind"] == VIRTUAL_CLUSTERS.kind and find_condition(obj, NOT_SYNCED)
        return _why(not_synced) if not_synced else None
    if ready is None or ready.get("observedGeneration", generation) != generation:
        return _unseen(obj)
    return _why(ready)


def _warnings(tenant: Object) -> list[NotReady]:
    return [
        NotReady(VIRTUAL_CLUSTERS.kind, Key.of(tenant), found.type, found.message)
        for found in VirtualCluster.of(tenant).status.conditions
        if found.status == "True" and found.type not in ("", READY, NOT_SYNCED)
    ]


def kubevirt_trouble(obj: Object) -> tuple[str, str] | None:
    """By upstream's conditions, of which none is called Ready."""
    for name, bad in (("Synchronized", "False"), ("Available", "False"), ("Degraded", "True")):
        if (found := find_condition(obj, name)) and found.get("status") == bad:
            return _why(found)
    is_current = dig(obj, "status", "observedGeneration") == obj["metadata"]["generation"]
    return None if is_current and is_true(obj, "Available") else _unseen(obj)


def _unseen(obj: Object) -> tuple[str, str]:
    if is_deleting(obj):
        finalizers = ", ".join(dig(obj, "metadata", "finalizers", default=[]))
        return "Terminating", f"waiting for the finalizers {finalizers}"
    return "NotObserved", "waiting for the operator to pick it up"


def _why(condition: Object) -> tuple[str, str]:
    return str(condition.get("reason", "-")), str(condition.get("message", ""))
