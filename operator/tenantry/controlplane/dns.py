"""The names and the rights of a tenant's DNS server, on which provisioner and syncer must agree."""

import asyncio
from contextlib import suppress
from http import HTTPStatus

from tenantry.apply.objects.pods import first_stuck
from tenantry.controlplane.credentials import DNS_USER
from tenantry.kube import kinds
from tenantry.kube.objects import Key
from tenantry.kube.problems import Problem, ignoring
from tenantry.kube.rest.client import Client, Selection

API_SERVICE, DNS_NAME = "kubernetes", "dns"
DNS_IMAGE = "coredns/coredns:v1.12.1"
DNS_RIGHTS = Key("", "system:tenantry:dns")
_FIRST_RETRY, _SLOWDOWN, _LAST_RETRY = 0.05, 1.15, 10


async def grant_dns_rights(tenant: Client) -> None:
    readable = {
        "": ["namespaces", "services", "endpoints"],
        "discovery.k8s.io": ["endpointslices"],
    }
    rules = [
        {"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]}
        for group, resources in readable.items()
    ]
    await tenant.apply(kinds.CLUSTER_ROLES, kinds.CLUSTER_ROLES.new(DNS_RIGHTS, rules=rules))
    binding = kinds.CLUSTER_ROLE_BINDINGS.new(
        DNS_RIGHTS,
        roleRef={"kind": "ClusterRole", "name": DNS_RIGHTS.name},
        subjects=[{"kind": "User", "name": DNS_USER}],
    )
    await tenant.create(kinds.CLUSTER_ROLE_BINDINGS, binding)


async def ensure_dns_rights(tenant: Client) -> None:
    if await tenant.get(kinds.CLUSTER_ROLE_BINDINGS, DNS_RIGHTS) is None:
        with ignoring(HTTPStatus.CONFLICT):
            await grant_dns_rights(tenant)


async def grant_dns_rights_once_it_answers(tenant: Client) -> None:
    """An API server takes an administrator's writes a second or two before it is ready."""
    pause = _FIRST_RETRY
    while True:
        with suppress(Problem):
            return await ensure_dns_rights(tenant)
        await asyncio.sleep(pause)
        pause = min(pause * _SLOWDOWN, _LAST_RETRY)


async def dns_fault(client: Client, root: str) -> str | None:
    return first_stuck(
        await client.list(Selection(kinds.PODS, root, labels=f"component-name={DNS_NAME}"))
    )
