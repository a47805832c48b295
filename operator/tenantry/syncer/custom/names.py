"""Keeps a tenant's pods from what the host's controllers make beside them.

A pod gets whatever has the name that it mentions, whenever that comes to exist. So in a namespace
that can hold a kind of the host, each such name is held by a copy for as long as the pod is there.
"""

from collections.abc import Mapping

from tenantry.clusters.copies.custom import has_held_any
from tenantry.kube.kinds import NAMESPACES, PODS
from tenantry.kube.objects import Key, Object
from tenantry.kube.problems import NotYet
from tenantry.syncer.custom.exports import is_provided
from tenantry.syncer.tenant.config import Refused
from tenantry.syncer.tenant.copies import Copy, Reference
from tenantry.syncer.tenant.tenant import Tenant

_MISSING, _RETRY_SECONDS = "NotProvided", 2


def is_shared(tenant: Tenant, namespace: str) -> bool:
    if tenant.config.policy.custom_resources:
        return True
    copy = tenant.copy_of(NAMESPACES, Key("", namespace))
    return bool(copy and has_held_any(copy.obj))


async def hold(tenant: Tenant, named: Mapping[Reference, Object | None]) -> None:
    """Once those that exist are copied. One that may be absent comes with an empty content."""
    for (resource, key), empty in named.items():
        host_key = tenant.host_key(resource, key)
        if not is_shared(tenant, key.namespace) or _is_held(tenant, (resource, host_key)):
            continue
        if empty is None:
            message = f"it waits for the {resource.kind} {key.name}"
            raise Refused(message, _MISSING, _RETRY_SECONDS)
        async with tenant.lock(resource, key):
            if not tenant.copy_of(resource, key):
                marks = tenant.config.marks(key, "")
                await tenant.put(resource, resource.new(host_key, metadata=marks, **empty))


def check_can_go(tenant: Tenant, copy: Copy) -> None:
    """For a claim. The host protects one only from a pod that has a node."""
    is_named = tenant.copies.users((copy.resource, copy.key))
    if is_named and is_shared(tenant, copy.source.namespace):
        raise NotYet("Replacing", f"a pod still names the claim {copy.key}", retry_in=5)


def check_all_are_held(tenant: Tenant, namespace: str) -> None:
    """Before a controller makes anything. A pod may be from earlier, or outlast an export."""
    for pod in tenant.copies.of(PODS):
        if pod.source.namespace == namespace and PODS.plural in pod.usage:
            for resource, key in (r for r in pod.references if not _is_held(tenant, r)):
                message = (
                    f"it waits for the pod {pod.source.name} to be deleted, which names a"
                    f" {resource.kind} {key.name} that does not exist"
                )
                raise Refused(message, _MISSING, _RETRY_SECONDS)


def _is_held(tenant: Tenant, on_host: Reference) -> bool:
    copy = tenant.copies.get(*on_host)
    return not copy.is_deleting if copy else is_provided(tenant, on_host)
