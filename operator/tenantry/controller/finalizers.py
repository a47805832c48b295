"""Finalizers, and the markers that tell whether their object was deleted with `--cascade=orphan`.

The `orphan` finalizer lasts only until the garbage collector has stripped the owner's reference
from its dependents. So each owner has one dependent, its marker, whose missing reference lasts.

A marker is a ControllerRevision, since quotas rarely count those and the roles `edit` and `admin`
cannot write them. It is named after its owner's UID, so that one from a backup says nothing about
a namesake. Its finalizer keeps the evidence through the deletion of its namespace.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple
from http import HTTPStatus

from tenantry.api.model import Kind
from tenantry.controller.requeue import requeue_after
from tenantry.controller.status import Reconciled
from tenantry.kube.cache.informer import InformerFactory
from tenantry.kube.kinds import CONTROLLER_REVISIONS
from tenantry.kube.objects import Key, Object, Resource, dig, is_deleting
from tenantry.kube.problems import ApiError, Transient, ignoring
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.discovery import Discovery

MARKER = "tenantry.dev/deletion-marker"
"""A marker's label, with its owner's UID; its annotation, with the rest; and its finalizer."""
NO_MARKER = "NoDeletionMarker"
_ORPHAN = "orphan"
_RECHECK_SECONDS = 10


class Finalizer:
    def __init__(self, name: str, *replaces: str, markers: "Markers | None" = None) -> None:
        """`replaces` are upstream's for the same work. Only with `markers` can it be orphaned."""
        self.name = name
        self._replaces = replaces
        self._markers = markers

    def is_on(self, owner: Reconciled[Kind]) -> bool:
        return not {self.name, *self._replaces}.isdisjoint(owner.finalizers)

    async def add(self, owner: Reconciled[Kind]) -> None:
        """The marker comes first. It costs nothing once both are there."""
        if not owner.is_deleting:
            if self._markers:
                await self._markers.place(owner, is_held=self.name in owner.finalizers)
            await owner.add_finalizer(self.name)
            await owner.remove_finalizers(*self._replaces)

    async def is_orphaned(self, owner: Reconciled[Kind]) -> bool:
        """Once this has said yes, it does so until `remove`."""
        return bool(self._markers and owner.is_deleting and await self._markers.is_loose(owner))

    async def remove(self, owner: Reconciled[Kind]) -> None:
        """The marker goes last."""
        if self.is_on(owner):
            await owner.remove_finalizers(self.name, *self._replaces)
            if self._markers:
                await self._markers.take_away(owner)


def marker_name(owner_uid: str) -> str:
    return f"tenantry-{owner_uid}"


class Markers:
    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        informers: InformerFactory,
        namespace: str,
        holds: Callable[[Resource, Key], bool] = lambda resource, key: True,
    ) -> None:
        """`namespace` is for the markers of cluster-scoped owners.

        An attached marker is kept in memory only if this replica `holds` its owner.
        """
        self._holds = holds
        self._client = client
        self._discovery = discovery
        self._namespace = namespace
        selection = Selection(CONTROLLER_REVISIONS, labels=MARKER, metadata_only=True)
        self.seen = informers.informer(selection, trim=_summarize, keeps=self._keeps)

    async def place(self, owner: Reconciled[Kind], *, is_held: bool) -> None:
        await self.seen.wait_synced()
        if self._key(owner) not in self.seen.objects:
            try:
                await self._create(owner, is_attached=True)
            except ApiError as error:
                if error.code != HTTPStatus.FORBIDDEN:
                    raise
                message = f"cannot create the marker that --cascade=orphan needs: {error.message}"
                if not is_held:
                    raise Transient(NO_MARKER, message) from None
                # It ran before it had a marker, and has to be kept running.
                owner.warnings[NO_MARKER] = message

    async def is_loose(self, owner: Reconciled[Kind]) -> bool:
        # From the server, and after the owner: the collector strips first, and then unfinalizes.
        marker = await self._client.get(CONTROLLER_REVISIONS, self._key(owner), metadata_only=True)
        if marker and not _is_attached(marker):
            return True
        if _ORPHAN not in owner.finalizers:
            return False
        # The collector may not know of a new marker yet, and an old owner may have none.
        if marker:
            await self._patch(Key.of(marker), ownerReferences=None)
        else:
            with suppress(ApiError):
                await self._create(owner, is_attached=False)
        return True

    async def take_away(self, owner: Reconciled[Kind]) -> None:
        if self._key(owner) in self.seen.objects:
            await self._remove(self._key(owner))

    async def sweep(self, key: Key) -> None:
        """Remove a marker whose owner has gone without our doing, or it would hold a namespace."""
        if not dig(self.seen.objects.get(key), "loose"):
            return
        marker = await self._client.get(CONTROLLER_REVISIONS, key, metadata_only=True)
        if marker and await self._owner_exists(marker):
            requeue_after(_RECHECK_SECONDS)
        elif marker:
            await self._remove(key)

    def _keeps(self, marker: Object) -> bool:
        named = _owner_named_by(marker)
        return named is None or _summarize(marker)["loose"] or self._holds(*named)

    def _key(self, owner: Reconciled[Kind]) -> Key:
        return Key(
            owner.key.namespace or self._namespace, marker_name(owner.obj["metadata"]["uid"])
        )

    async def _create(self, owner: Reconciled[Kind], *, is_attached: bool) -> None:
        resource, uid = owner.resource, owner.obj["metadata"]["uid"]
        about = {"apiVersion": resource.api_version, "kind": resource.kind, "name": owner.key.name}
        metadata = {
            "labels": {MARKER: uid},
            "annotations": {MARKER: json.dumps([owner.key.name, *astuple(resource)])},
            # As its controller, so that no StatefulSet adopts it.
            "ownerReferences": [{**about, "uid": uid, "controller": True}] if is_attached else [],
            "finalizers": [MARKER] if resource.namespaced else [],
        }
        # With anything in `data`, the server may take the collector's patch for a change to it.
        marker = CONTROLLER_REVISIONS.new(self._key(owner), metadata=metadata, data={})
        with ignoring(HTTPStatus.CONFLICT):
            created = await self._client.create(CONTROLLER_REVISIONS, marker)
            if self._key(owner) not in self.seen.objects:
                self.seen.observe(None, created)

    async def _owner_exists(self, marker: Object) -> bool:
        if (named := _owner_named_by(marker)) is None:
            return False
        made, key = named
        resource = next(iter(self._discovery.versions(made.group, made.kind)), made)
        try:
            owner = await self._client.get(resource, key, metadata_only=True)
        except ApiError as error:
            # The right to a stack's kind ends after its last instance.
            if error.code == HTTPStatus.FORBIDDEN and is_deleting(marker):
                return False
            raise
        return bool(dig(owner, "metadata", "uid") == marker["metadata"]["labels"][MARKER])

    async def _remove(self, key: Key) -> None:
        marker = await self._patch(key, finalizers=None)
        if marker and not is_deleting(marker):
            await self._client.delete_object(CONTROLLER_REVISIONS, marker)
        self.seen.forget(key)

    async def _patch(self, key: Key, **metadata: None) -> Object | None:
        with ignoring(HTTPStatus.NOT_FOUND):
            return await self._client.patch(CONTROLLER_REVISIONS, key, {"metadata": metadata})
        return None


def _owner_named_by(marker: Object) -> tuple[Resource, Key] | None:
    try:
        name, *served = json.loads(marker["metadata"]["annotations"][MARKER])
        resource = Resource(*served)
    except (KeyError, TypeError, ValueError):
        return None
    if not all(isinstance(text, str) for text in (name, *served[:3])):
        return None
    return resource, Key(Key.of(marker).namespace if resource.namespaced else "", name)


def _is_attached(marker: Object) -> bool:
    references = dig(marker, "metadata", "ownerReferences", default=[])
    return any(r["uid"] == dig(marker, "metadata", "labels", MARKER) for r in references)


def _summarize(marker: Object) -> Object:
    return {"loose": is_deleting(marker) or not _is_attached(marker)}
