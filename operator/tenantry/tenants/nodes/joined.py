"""A record, outside the tenant's etcd, of which nodes have joined and which were removed.

A restore takes the Nodes back to the time of its snapshot, but not the machines. A kubelet whose
Node is missing does not register again, and one that was removed would be a member once more.
"""

import json
from collections.abc import Iterable

from tenantry.apply.record import Record
from tenantry.kube.kinds import NODES
from tenantry.kube.objects import Key, Object, only
from tenantry.tenants.nodes.summary import list_nodes
from tenantry.tenants.runtime.desired import owner_of
from tenantry.tenants.runtime.tenant import Tenant

_REMOVALS_KEPT = 5000
_EMPTY: Object = {"joined": {}, "removed": []}


def updated(record: Object, nodes: Iterable[Object]) -> Object:
    """`nodes` are the summaries of all that it has now."""
    joined = {node["name"]: only(node, "name", "uid", "kubelet", "registration") for node in nodes}
    present = {node["uid"] for node in joined.values()}
    known = [*record["removed"], *sorted(node["uid"] for node in record["joined"].values())]
    removed = [uid for uid in known if uid not in present]
    return {"joined": joined, "removed": removed[-_REMOVALS_KEPT:]}


def corrections(record: Object, nodes: Iterable[Object]) -> tuple[list[Object], list[Object]]:
    """The restored Nodes that had been removed since, and manifests for the missing ones."""
    wanted = {name: json.loads(node["registration"]) for name, node in record["joined"].items()}
    stale, kept = [], set()
    for node in nodes:
        its_range = json.loads(node["registration"])["spec"].get("podCIDR")
        has_successor = node["name"] in wanted
        is_the_same = has_successor and wanted[node["name"]]["spec"].get("podCIDR") == its_range
        if node["uid"] in record["removed"] and not is_the_same:
            stale.append(node)
        else:
            kept.add(node["name"])
    return stale, [
        NODES.new(Key("", name), metadata={"labels": had["labels"]}, spec=had["spec"])
        for name, had in wanted.items()
        if name not in kept
    ]


async def note(tenant: Tenant, nodes: Iterable[Object]) -> None:
    record = _record(tenant)
    if (now := updated(before := await record.load() or _EMPTY, nodes)) != before:
        await record.save(now)


async def last_seen(tenant: Tenant) -> list[Object]:
    return [*(await _record(tenant).load() or _EMPTY)["joined"].values()]


async def bring_back(tenant: Tenant) -> None:
    """After a restore in place, before anything has been noted of the restored data."""
    if (record := await _record(tenant).load()) is None:
        return
    async with tenant.planes.connect(tenant.build) as cluster:
        stale, missing = corrections(record, await list_nodes(cluster.client))
        for node in stale:
            await cluster.client.delete(NODES, Key("", node["name"]), uid=node["uid"])
        for manifest in missing:
            await cluster.client.create(NODES, manifest)


async def forget(tenant: Tenant) -> None:
    if await (record := _record(tenant)).load():
        await record.delete()


def _record(tenant: Tenant) -> Record:
    owner = owner_of(tenant.key, tenant.uid, tenant.status)
    return Record(tenant.client, tenant.context.settings.namespace, owner, "nodes")
