"""Finds what has outlived its owner on purpose. That is worth knowing, but nothing is amiss."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.apply import handover
from tenantry.apply.objects.ownership import OWNER_ANNOTATION, Owner
from tenantry.cli.status.replicas import noting_refusal
from tenantry.cli.terminal.output import print_note
from tenantry.clusters.copies.retained import list_retained, of_gone_tenants
from tenantry.clusters.direct import DirectCluster, as_host
from tenantry.clusters.names import tenant_in
from tenantry.kube.kinds import NAMESPACES, SECRETS
from tenantry.kube.objects import Key, dig
from tenantry.kube.problems import ApiError, NeedsChange, Problem
from tenantry.kube.rest.client import Client, Selection
from tenantry.stacks.records.instances import LEFT, Leftover, Leftovers, Records
from tenantry.tenants.runtime.index import ControlPlaneIndex


@dataclass(frozen=True, order=True)
class Left:
    what: str
    """Such as `PersistentVolume/pvc-1f0c`."""
    namespace: str
    """Of its former owner."""
    by: str
    """Such as `VirtualCluster/shop`."""
    advice: str
    """How to take it back, or be rid of it."""
    kept_for: str
    """The UID that its namespace had."""


@dataclass
class LeftBehind:
    found: list[Left] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What could not be read."""


# Given a client and the operator's namespace.
Finder = Callable[[Client, str], Awaitable[list[Left]]]


async def _orphaned_tenants(client: Client, operator_namespace: str) -> list[Left]:
    if not (entries := await ControlPlaneIndex(client, operator_namespace).all()):
        return []
    tenants = await client.list(Selection(VIRTUAL_CLUSTERS))
    in_use = {VirtualCluster.of(tenant).status.cluster_namespace for tenant in tenants}
    return [
        Left(
            f"Namespace/{entry.root}",
            entry.namespace,
            f"{VIRTUAL_CLUSTERS.kind}/{entry.name}",
            "a VirtualCluster of that name takes it back, and can then be deleted",
            entry.namespace_uid,
        )
        for entry in entries
        if entry.root not in in_use and await client.get(NAMESPACES, Key("", entry.root))
    ]


async def _retained_volumes(client: Client, _: str) -> list[Left]:
    return [
        Left(
            f"PersistentVolume/{volume.name}",
            volume.record.tenant.namespace,
            f"VirtualCluster/{volume.record.tenant.name}",
            f"it has the data of the claim {volume.record.claim}; name it as volumeName in a new"
            " tenant of that name, or set its reclaim policy to Delete",
            volume.record.namespace_uid,
        )
        for volume in await of_gone_tenants(client, await list_retained(client))
    ]


async def _by_instances(client: Client, operator_namespace: str) -> list[Left]:
    found = []
    for leftovers, left in await _still_left(client, operator_namespace):
        owner, key, tenant = leftovers.owner, left.entry.key, tenant_in(left.cluster)
        place = f" in {key.namespace}" if key.namespace else ""
        place += f" in the tenant {tenant[0].name}" if tenant else ""
        by = f"{owner.kind.partition('.')[0]}/{owner.key.name}"
        advice = f"It stays{place}, since {left.cause}. A new {by} takes it back; or delete it."
        what = f"{left.entry.ref.kind}/{key.name}"
        found.append(Left(what, owner.key.namespace, by, advice, leftovers.namespace_uid))
    return found


async def _still_left(client: Client, operator_namespace: str) -> list[tuple[Leftovers, Leftover]]:
    label, found = f"tenantry.dev/{LEFT}", []
    selection = Selection(SECRETS, operator_namespace, labels=label, metadata_only=True)
    async with as_host(client, print_note) as host:
        for secret in await client.list(selection):
            reference = dig(secret, "metadata", "annotations", OWNER_ANNOTATION, default="")
            if owner := Owner.named(reference, secret["metadata"]["labels"][label]):
                leftovers = await Records(client, operator_namespace).leftovers(owner)
                for left in leftovers.objects:
                    if await _may_be_there(host, owner, left):
                        found.append((leftovers, left))
    return found


async def _may_be_there(host: DirectCluster, owner: Owner, left: Leftover) -> bool:
    """The operator drops those of a tenant that has gone."""
    try:
        cluster = await host.tenant(tenant[0]) if (tenant := tenant_in(left.cluster)) else host
        if not cluster.discovery.resources:
            await cluster.discovery.refresh()
        return await left.is_still_left(cluster.client, cluster.discovery, owner)
    except Problem:
        return True


# Each with what it reads, for the note to whoever may not.
_FINDERS: list[tuple[str, Finder]] = [
    ("orphaned tenants", _orphaned_tenants),
    ("retained volumes", _retained_volumes),
    ("the records of what instances have left", _by_instances),
]


async def find_left(client: Client, namespace: str, operator_namespace: str) -> LeftBehind:
    left = LeftBehind()
    for what, finder in _FINDERS:
        # Whoever asks about one namespace rarely has an administrator's rights.
        with noting_refusal([] if namespace else left.notes, what):
            found = await finder(client, operator_namespace)
            left.found += [item for item in found if namespace in ("", item.namespace)]
    locked = {
        place
        for place in {(item.namespace, item.kept_for) for item in left.found if item.namespace}
        if await _needs_handover(client, operator_namespace, *place)
    }
    left.found = sorted(
        _after_handover(item) if (item.namespace, item.kept_for) in locked else item
        for item in left.found
    )
    return left


async def _needs_handover(client: Client, home: str, namespace: str, kept_for: str) -> bool:
    try:
        return not await handover.may_have(client, home, namespace, kept_for)
    except NeedsChange:  # The next namespace of that name will.
        return True
    except ApiError:  # Most users may not read the consents.
        return False


def _after_handover(item: Left) -> Left:
    needs = f"A new namespace first needs `{handover.command(item.namespace, item.kept_for)}`."
    return replace(item, advice=f"{item.advice.removesuffix('.')}. {needs}")
