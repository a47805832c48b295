"""Keeps a host name for a tenant from the look at which are free until its copy is on the host.

From then on the copy itself holds the name. Names overlap through wildcards, so no one object can
stand for each. Instead a pass first stores a claim, and only then reads the other claims and the
host's objects: of two passes on whichever replicas, at least one sees the other and steps back.

A claim is removed only by the pass that made it, once that knows what became of its write. Any
other may stand for a request that is still on its way, and lasts until it runs out.
"""

import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

from tenantry.apply.late_creations import LONGEST_DELAY
from tenantry.apply.objects.ownership import Owner
from tenantry.apply.record import Record
from tenantry.kube.durations import now, seconds_since, timestamp
from tenantry.kube.objects import Key, Object, Resource, digest
from tenantry.kube.problems import ApiError, NotYet, Problem, Transient, Unreachable, ignoring
from tenantry.syncer.network.hostnames import check_hosts, hosts_taken, overlap_with
from tenantry.syncer.tenant.copies import Copy
from tenantry.syncer.tenant.tenant import Tenant

_PURPOSE = "claim"
_OWNER = Owner("syncer", Key("", "hosts"), "hosts")
# Of one tenant at a time, since it chooses their size.
_MOST_CLAIMS, _MOST_NAMES = 20, 1000
_LONGEST_WAIT = 30


async def put_with_hosts(
    tenant: Tenant,
    resource: Resource,
    obj: Object,
    manifest: Object,
    hosts_of: Callable[[Object], set[str]],
) -> Copy:
    """`tenant.put`, unless a host name that the copy gains is somebody else's."""
    copy = tenant.copy_of(resource, Key.of(obj))
    copy = copy and await tenant.whole(copy)

    async def check_free() -> None:
        taken = await hosts_taken(tenant, resource, obj, copy, hosts_of)
        check_hosts(hosts_of(obj), tenant.config, taken)

    # Over the version whose names count as held, or one that has been let go could come back.
    if not (gained := hosts_of(obj) - (hosts_of(copy.obj) if copy else set())):
        return await tenant.put(resource, manifest, over=copy)
    wanted = tenant.as_copy(resource, manifest)
    tenant.copies.tracker.check((resource, wanted.key), wanted.usage, tenant.quota)
    async with _claiming(tenant, resource, wanted.key, gained, check_free):
        return await tenant.put(resource, manifest, over=copy)


@asynccontextmanager
async def _claiming(
    tenant: Tenant,
    resource: Resource,
    key: Key,
    hosts: set[str],
    check_free: Callable[[], Awaitable[None]],
) -> AsyncIterator[None]:
    kind = resource.qualified_name
    name = digest([kind, str(key), sorted(hosts)])
    claim = {"root": tenant.root, "kind": kind, "hosts": sorted(hosts)}
    # A first look, so that one which stays refused writes nothing.
    standing = await _standing(tenant)
    _check_unclaimed(claim, standing)
    await check_free()
    if is_first := name not in standing:
        _check_room(claim, standing)
        record = Record(tenant.host.client, _home(tenant), _OWNER, _PURPOSE, name)
    else:
        record = standing[name][0]
    await record.save(claim | {"at": (at := timestamp(now()))})
    is_sent = False
    try:
        # In this order: a claim goes only after its copy has come.
        _check_unclaimed(claim, await _standing(tenant))
        await check_free()
        if seconds_since(at) > LONGEST_DELAY / 2:
            raise NotYet("Behind", "the look at the host's names took too long", retry_in=1)
        is_sent = True
        yield
    except Problem as problem:
        if is_first and not (is_sent and _may_yet_arrive(problem)):
            await _release(record)
        raise
    if is_first:
        await _release(record)


async def _standing(tenant: Tenant) -> dict[str, tuple[Record, Object]]:
    """From the server. Those that have run out are removed."""
    found = await Record.load_all(tenant.host.client, _home(tenant), _OWNER, _PURPOSE)
    for name, (record, claim) in [*found.items()]:
        if seconds_since(claim["at"]) > LONGEST_DELAY:
            with ignoring(HTTPStatus.CONFLICT):  # It has just been renewed.
                await record.delete()
                del found[name]
    return found


def _check_unclaimed(claim: Object, standing: dict[str, tuple[Record, Object]]) -> None:
    is_wanted = overlap_with(claim["hosts"])
    for _, other in standing.values():
        if other["root"] != claim["root"] and other["kind"] == claim["kind"]:
            for host in filter(is_wanted, other["hosts"]):
                # Their name is not told. The one that overlaps it is the tenant's own.
                own = min(filter(overlap_with([host]), claim["hosts"]))
                raise _wait_for(other, f"the host {own} is being claimed outside this tenant")


def _check_room(claim: Object, standing: dict[str, tuple[Record, Object]]) -> None:
    own = [other for _, other in standing.values() if other["root"] == claim["root"]]
    if len(own) >= _MOST_CLAIMS or sum(len(other["hosts"]) for other in own) >= _MOST_NAMES:
        newest = max(own, key=lambda other: other["at"])
        raise _wait_for(newest, "the tenant's earlier claims on host names have to end first")


def _wait_for(other: Object, message: str) -> NotYet:
    """Most last a moment. Two that have both stepped back must not return together."""
    pause = min(max(seconds_since(other["at"]) / 2, 0.5), _LONGEST_WAIT)
    return NotYet("HostTaken", message, retry_in=random.uniform(0.1, 2) * pause)


def _may_yet_arrive(problem: Problem) -> bool:
    is_unsure = isinstance(problem, ApiError) and problem.code >= HTTPStatus.INTERNAL_SERVER_ERROR
    return is_unsure or isinstance(problem, Unreachable)


async def _release(record: Record) -> None:
    with suppress(Transient):  # Then it runs out.
        await record.delete()


def _home(tenant: Tenant) -> str:
    return tenant.host.context.settings.namespace
