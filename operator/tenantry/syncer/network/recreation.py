"""Deletes a Service that has missed its copy's IP, and creates it again with that one."""

import json
from http import HTTPStatus

from tenantry.kube.durations import seconds_since
from tenantry.kube.kinds import ENDPOINTS, SERVICES
from tenantry.kube.objects import Key, Object, dig, only
from tenantry.kube.problems import ApiError
from tenantry.syncer.tenant.config import Refused
from tenantry.syncer.tenant.copies import Copy
from tenantry.syncer.tenant.tenant import Tenant, may_pass

# On the host's copy while the tenant's Service is being made again, so that a crash loses nothing.
# It holds the Service until that is back, and its hand-written Endpoints until those are safe.
_RECREATING = "tenantry.dev/recreating"
_UNSAFE_SECONDS = 30
_BECAUSE_IT_EXISTS = ("exceeded quota", "already allocated")


async def begin(tenant: Tenant, service: Object, copy: Copy) -> None:
    """A Service's IP cannot be changed. The pass that its deletion brings creates it again."""
    spec = service["spec"] | only(copy.obj["spec"], "clusterIP", "clusterIPs")
    successor = {**_anew(service), "spec": spec}
    # The server deletes a Service's Endpoints with it, even those that were written by hand.
    is_manual = not service["spec"].get("selector")
    endpoints = await tenant.client.get(ENDPOINTS, Key.of(service)) if is_manual else None
    await _check_can_return(tenant, successor)
    saved = json.dumps([successor, endpoints and _anew(endpoints)])
    await tenant.annotate(copy, {_RECREATING: saved})
    as_saved = only(service["metadata"], "uid", "resourceVersion")
    options = {"preconditions": as_saved, "propagationPolicy": "Orphan"}
    await tenant.client.request("DELETE", SERVICES.path(Key.of(service)), body=options)


async def create_again(tenant: Tenant, copy: Copy) -> bool:
    """For a copy whose Service has gone. Returns whether that was our doing, and is undone."""
    # From the server, since the watch may not have seen the note yet.
    service, _ = _saved_on(await tenant.host.client.get(SERVICES, copy.key))
    if not service:
        return False
    try:
        created = await tenant.client.create(SERVICES, service)
    except ApiError as error:
        if error.code != HTTPStatus.NOT_FOUND and "being terminated" not in error.message:
            raise
        return False
    message = f"created again, since its IP must be the host's: {service['spec']['clusterIP']}"
    await tenant.warn(SERVICES, created, "Recreated", message)
    return True


async def _check_can_return(tenant: Tenant, successor: Object) -> None:
    """Admission comes before the server finds the name taken, and the quota is the old one's."""
    path = SERVICES.collection_path(Key.of(successor).namespace)
    try:
        await tenant.client.request("POST", path, params={"dryRun": "All"}, body=successor)
    except ApiError as error:
        if may_pass(error):
            raise
        is_in_its_own_way = any(words in error.message for words in _BECAUSE_IT_EXISTS)
        if error.code != HTTPStatus.CONFLICT and not is_in_its_own_way:
            message = f"its IP does not route, and it could not be created again: {error}"
            raise Refused(message, "NotRecreated", _UNSAFE_SECONDS) from None


async def finish(tenant: Tenant, service: Object, copy: Copy) -> float | None:
    """The server and a controller each delete the Endpoints by name, a little after the Service."""
    successor, endpoints = _saved_on(copy.obj)
    if endpoints and not await tenant.client.get(ENDPOINTS, Key.of(service)):
        await tenant.client.create(ENDPOINTS, endpoints)
    if endpoints and seconds_since(service["metadata"]["creationTimestamp"]) < _UNSAFE_SECONDS:
        if successor:
            await tenant.annotate(copy, {_RECREATING: json.dumps([None, endpoints])})
        return 1
    if successor or endpoints:
        await tenant.annotate(copy, {_RECREATING: None})
    return None


def _saved_on(host_service: Object | None) -> tuple[Object | None, Object | None]:
    note = dig(host_service, "metadata", "annotations", _RECREATING)
    service, endpoints = json.loads(note) if note else (None, None)
    return service, endpoints


def _anew(obj: Object) -> Object:
    kept = ("name", "namespace", "labels", "annotations", "ownerReferences", "finalizers")
    return {**obj, "metadata": only(obj["metadata"], *kept), "status": None}
