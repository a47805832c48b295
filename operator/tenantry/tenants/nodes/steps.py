"""The steps of a tenant's pass that are about its own nodes."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from ipaddress import IPv4Address

from yarl import URL

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.api.virtualcluster import NodeCounts
from tenantry.api.wellknown import NODES_LACK_CA, NODES_NOT_READY
from tenantry.controller.problems import is_stale_write
from tenantry.controller.requeue import requeue_after
from tenantry.controlplane.credentials import ROOT_CA, SERVING
from tenantry.controlplane.spec import Rotation
from tenantry.kube import clock
from tenantry.kube.conditions import first_few, printable
from tenantry.kube.durations import timestamp
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Object, only
from tenantry.kube.problems import NeedsChange, NotYet, Problem, Transient
from tenantry.kube.rest.client import Client
from tenantry.pki.certificates import KeyPair, hosts_of
from tenantry.tenants.nodes import addons, checks, health, join_secret, joined
from tenantry.tenants.nodes.serving import Reserved
from tenantry.tenants.nodes.summary import list_nodes
from tenantry.tenants.nodes.tokens import ALL_TOKENS, MADE_BY
from tenantry.tenants.nodes.tunnel.routes import canonical
from tenantry.tenants.nodes.watch import NodeWatches, Watched
from tenantry.tenants.runtime.tenant import StatusPatch, Tenant

_ADD_ONS_FAILING = "AddOnsFailing"
_ADD_ONS_DOWN = "AddOnsDown"
_RESOLVE_SECONDS, _RETRY_SECONDS, _POD_SECONDS = 60, 10, 3
# Pods that are only starting on a new node are no news.
_STARTING_SECONDS = 45


async def check_spec(tenant: Tenant) -> None:
    plane, layout = tenant.build.plane, tenant.build.layout
    if not plane.version.nodes:
        if given := [field for field in ("podCidr", "joinSecret") if field in tenant.spec.wire()]:
            message = f"{' and '.join(given)} would need a ClusterVersion with spec.nodes"
            tenant.warnings["NoOwnNodes"] = message
    elif not plane.has_run:
        host = canonical(URL(layout.url).raw_host or "")
        addresses = [host] if isinstance(host, IPv4Address) else []
        checks.check_ranges(layout.service_cidr, plane.pod_range, addresses)


async def serve(tenant: Tenant) -> None:
    """A new tenant is Ready only once it can be joined. Later, a failure here is a warning."""
    addresses = None
    with _warning(tenant, _ADD_ONS_FAILING):
        addresses = await _api_addresses(tenant)
    watched = await tenant.context.shared(NodeWatches).of(tenant, _reserved(tenant, addresses))
    parts = addons.parts(tenant, addresses, watched.nodes.objects.values())
    with _warning(tenant, _ADD_ONS_FAILING):
        await addons.apply(tenant, watched.target, parts)
        await _check_health(tenant, watched, [part for part, values in parts.items() if values])
    if tenant.build.plane.ca_rotation == Rotation.FINISH and not _has_rotated(tenant):
        await _end_earlier_tokens(tenant, watched.target.client)
    with _warning(tenant, "JoinSecretFailing"):
        await join_secret.keep(tenant, watched.target.client)
    with _warning(tenant, "NodesNotRecorded"):
        await joined.note(tenant, watched.nodes.objects.values())
    _report(tenant, watched)


async def have_new_ca(tenant: Tenant) -> bool:
    """Whether the old one may be given an end. If not, a condition says who lacks the new."""
    wanted = addons.trust_of(tenant.build)["digest"]
    async with tenant.planes.connect(tenant.build) as cluster:
        nodes = await list_nodes(cluster.client)
        pods = await health.outdated_pods(cluster.client, addons.api_digest(tenant))
    waits = "the rotation goes on by itself once the new CA has reached"
    if missing := sorted(node["name"] for node in nodes if node["trust"] != wanted):
        advice = "see the log of the node's pod tenantry-agent, or delete a Node that is gone"
        tenant.warnings[NODES_LACK_CA] = f"{waits} {first_few(missing)}; {advice}"
    elif pods:
        message = f"{waits} kube-proxy and CoreDNS; not yet replaced: {first_few(pods)}"
        tenant.warnings[NODES_LACK_CA] = message
        requeue_after(_POD_SECONDS)
    return not (missing or pods or tenant.has_failed_addon)


async def check_upgrade(tenant: Tenant, new: ClusterVersionSpec) -> None:
    """By the record if it does not answer, since the upgrade may be what mends it."""
    try:
        async with tenant.planes.connect(tenant.build) as cluster:
            nodes = await list_nodes(cluster.client)
    except Transient:
        nodes = await joined.last_seen(tenant)
    checks.check_upgrade(tenant.build.plane.version, new, nodes)


async def forget(tenant: Tenant) -> None:
    await addons.forget(tenant)
    await joined.forget(tenant)


async def _check_health(tenant: Tenant, watched: Watched, parts: list[str]) -> None:
    ready = sum(node["ready"] for node in watched.nodes.objects.values())
    found = await health.shortfalls(watched.target.client, parts, ready) if ready else []
    watched.short_since = (watched.short_since or clock.monotonic()) if found else None
    if watched.short_since:
        left = watched.short_since + _STARTING_SECONDS - clock.monotonic()
        if left <= 0 or tenant.status.condition(_ADD_ONS_DOWN):
            tenant.warnings[_ADD_ONS_DOWN] = f"with {ready} Ready nodes, {'; '.join(found)}"
        requeue_after(left if left > 0 else _RETRY_SECONDS)


def _has_rotated(tenant: Tenant) -> bool:
    return bool(tenant.status.ca_rotation and tenant.status.ca_rotation.finished_at)


async def _end_earlier_tokens(tenant: Tenant, cluster: Client) -> None:
    """A new CA is the remedy for a leak, and a token would still get a certificate from it."""
    since = timestamp(KeyPair.from_data(tenant.build.secrets[ROOT_CA]).issued)

    def if_earlier(secret: Object) -> Object | None:
        metadata = only(secret["metadata"], "namespace", "name", "uid", "creationTimestamp")
        return {"metadata": metadata} if metadata["creationTimestamp"] <= since else None

    ours = replace(ALL_TOKENS, labels=MADE_BY, identity_only=False, metadata_only=True)
    for token in await cluster.list(ours, trim=if_earlier):
        await cluster.delete_object(SECRETS, token)


def _report(tenant: Tenant, watched: Watched) -> None:
    nodes = sorted(watched.nodes.objects.values(), key=lambda node: node["name"])
    down = [node for node in nodes if not node["ready"]]
    counts = NodeCounts(total=len(nodes), ready=len(nodes) - len(down))
    tenant.when_ready |= StatusPatch(nodes=counts).wire()
    if down:
        cause = f"; {down[0]['name']} says: {printable(down[0]['why'])}" * bool(down[0]["why"])
        names = first_few([node["name"] for node in down])
        tenant.warnings[NODES_NOT_READY] = f"not Ready: {names}{cause}"
    if refusals := sorted(watched.refusals().items()):
        names, cause = first_few([name for name, _ in refusals]), printable(refusals[0][1])
        message = f"logs and exec may fail on {names}, whose serving certificate was refused"
        tenant.warnings["KubeletCertificateRefused"] = f"{message}: {cause}"


def _reserved(tenant: Tenant, api_addresses: list[IPv4Address] | None) -> Reserved:
    build = tenant.build
    names = hosts_of(KeyPair.from_data(build.secrets[SERVING]).certificate)
    api_server = frozenset([*map(canonical, names), *(api_addresses or [])])
    return Reserved(api_server, build.layout.primary_range, build.plane.cluster_domain)


async def _api_addresses(tenant: Tenant) -> list[IPv4Address]:
    """For the Service `kubernetes`, which cannot lead to a name."""
    host = canonical(URL(url := tenant.build.layout.url).raw_host or "")
    if isinstance(host, IPv4Address):
        return [host]
    if not isinstance(host, str):
        raise NeedsChange("Invalid", f"own nodes need an IPv4 address, and the tenant has {url}")
    requeue_after(_RESOLVE_SECONDS)
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, family=socket.AF_INET)
    except OSError:
        raise NotYet("WaitingForAddress", f"{host} does not resolve", retry_in=5) from None
    return sorted({IPv4Address(entry[4][0]) for entry in found})


@contextmanager
def _warning(tenant: Tenant, condition: str) -> Iterator[None]:
    """Its users can break these, with a webhook for instance, and need the tenant to mend that."""
    try:
        yield
    except Problem as problem:
        if not tenant.status.has_run and condition == _ADD_ONS_FAILING:
            raise
        tenant.has_failed_addon |= condition == _ADD_ONS_FAILING
        is_passing = is_stale_write(problem) or problem.reason == "Starting"
        if not is_passing:
            tenant.warnings[condition] = problem.message
        is_soon = is_passing or not isinstance(problem, Transient | NeedsChange)
        requeue_after(problem.retry_in or (1 if is_soon else _RETRY_SECONDS))
