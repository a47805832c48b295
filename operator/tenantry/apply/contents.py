"""Lists what a namespace or a cluster holds, whatever its kind. Only metadata is read."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus

from tenantry.api.wellknown import ACCOUNT_LABEL
from tenantry.apply.objects.ownership import OWNER_ANNOTATION, OWNER_LABEL, is_applied
from tenantry.apply.objects.policy import HELM_HOOK, KEEP
from tenantry.kube.objects import Object, Resource, dig, is_deleting
from tenantry.kube.problems import ApiError
from tenantry.kube.rest.client import FIELD_MANAGER, Client, Selection
from tenantry.kube.rest.discovery import AGGREGATED, resources_in

ACCOUNT_NAME = "kubernetes.io/service-account.name"
_TELLING = {OWNER_LABEL, OWNER_ANNOTATION, HELM_HOOK, ACCOUNT_NAME, ACCOUNT_LABEL, *KEEP}
_LONGEST_VALUE = 600
_NOT_LISTED = (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)


async def stored_kinds(client: Client) -> list[Resource]:
    """One version of each kind whose objects can be deleted, and so can be lost."""
    found: dict[str, Resource] = {}
    for path in ("/api", "/apis"):
        for resource, entry in resources_in(await client.request("GET", path, accept=AGGREGATED)):
            if {"list", "delete"} <= set(entry.get("verbs") or ()) and resource.kind != "Event":
                found.setdefault(resource.qualified_name, resource)
    return list(found.values())


async def living(
    client: Client,
    resource: Resource,
    namespace: str = "",
    *,
    name: str = "",
    where: Callable[[Object], bool] = lambda obj: True,
) -> list[Object]:
    """Those that are not being deleted. It needs no right but `list`."""

    def trim(obj: Object) -> Object | None:
        return None if is_deleting(obj) or not where(obj) else _essentials(obj)

    fields = f"metadata.name={name}" if name else ""
    try:
        return await client.list(
            Selection(resource, namespace, fields=fields, metadata_only=True), trim=trim
        )
    except ApiError as error:
        if error.code not in _NOT_LISTED:
            raise
        return []


def _essentials(obj: Object) -> Object:
    """What tells whose it is and whether it has to stay."""
    given = obj["metadata"]
    metadata = {name: given.get(name) for name in ("name", "namespace", "uid", "ownerReferences")}
    for field_name in ("labels", "annotations"):
        pairs = dig(given, field_name, default={}).items()
        metadata[field_name] = {k: v[:_LONGEST_VALUE] for k, v in pairs if k in _TELLING}
    if is_applied(obj):
        metadata["managedFields"] = [{"manager": FIELD_MANAGER, "operation": "Apply"}]
    return {"metadata": metadata}


@dataclass
class _Turns:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    waiting: int = 0
    begun: int = 0
    finished: int = 0
    found: list[Object] = field(default_factory=list)


class SharedSearch:
    """Many deletions in one namespace share a listing, though none that began before it asked."""

    def __init__(self, is_sought: Callable[[Object], bool]) -> None:
        self._is_sought = is_sought
        self._turns: dict[tuple[Client, Resource, str], _Turns] = {}

    async def find(self, client: Client, resource: Resource, namespace: str) -> list[Object]:
        turns = self._turns.setdefault((client, resource, namespace), _Turns())
        begun_before_call = turns.begun
        turns.waiting += 1
        try:
            async with turns.lock:
                if turns.finished <= begun_before_call:
                    turns.begun += 1
                    turns.found = await living(client, resource, namespace, where=self._is_sought)
                    turns.finished = turns.begun
                return turns.found
        finally:
            turns.waiting -= 1
            if not turns.waiting:
                del self._turns[client, resource, namespace]
