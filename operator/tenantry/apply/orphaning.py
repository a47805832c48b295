"""Tells whether an owner was deleted with `--cascade=orphan`, however long ago.

The `orphan` finalizer lasts only until the garbage collector has stripped the owner's reference
from its dependents. So each owner has one dependent, its marker, whose missing reference lasts.

A marker is a ControllerRevision, since quotas rarely count those and the roles `edit` and `admin`
cannot write them. It is named after its owner's UID, so that one from a backup says nothing about
a namesake. Its finalizer keeps the evidence through the deletion of its namespace.
"""

import json
from contextlib import suppress
from dataclasses import astuple
from http import HTTPStatus

from tenantry.kube.client import Client, Selection
from tenantry.kube.discovery import Discovery
from tenantry.kube.informer import InformerFactory
from tenantry.kube.kinds import CONTROLLER_REVISIONS
from tenantry.kube.objects import Key, Object, Resource, dig, is_deleting
from tenantry.kube.problems import ApiError, Transient
from tenantry.kube.subject import Subject

MARKER = "tenantry.dev/deletion-marker"
"""A marker's label, with its owner's UID; its annotation, with the rest; and its finalizer."""
NO_MARKER = "NoDeletionMarker"
_ORPHAN = "orphan"
_RECHECK_SECONDS = 10


class Markers:
    def __init__(
        self, client: Client, discovery: Discovery, informers: InformerFactory, namespace: str
    ) -> None:
        """`namespace` is for the markers of cluster-scoped owners."""
        self._client = client
        self._discovery = discovery
        self._namespace = namespace
        selection = Selection(CONTROLLER_REVISIONS, labels=MARKER, metadata_only=True)
        self.seen = informers.informer(selection, trim=_summarize)

    async def hold(self, owner: Subject, finalizer: str) -> None:
        """Add the finalizer, and before it the marker. Costs nothing once both are there."""
        if is_deleting(owner.obj):
            return
        await self.seen.wait_synced()
        if self._key(owner) not in self.seen.objects:
            try:
                await self._create(owner, is_attached=True)
            except ApiError as error:
                if error.code != HTTPStatus.FORBIDDEN:
                    raise
                message = f"cannot create the marker that --cascade=orphan needs: {error.message}"
                if finalizer not in owner.finalizers:
                    raise Transient(NO_MARKER, message) from None
                # It ran before it had a marker, and has to be kept running.
                owner.warnings[NO_MARKER] = message
        await owner.add_finalizer(finalizer)

    async def is_orphaned(self, owner: Subject) -> bool:
        """Once this has said yes, it does so until `release`."""
        if not is_deleting(owner.obj):
            return False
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

    async def release(self, owner: Subject, *finalizers: str) -> None:
        """Remove the finalizers, and after them the marker."""
        had_any = bool(set(finalizers) & set(owner.finalizers))
        await owner.remove_finalizers(*finalizers)
        if had_any and self._key(owner) in self.seen.objects:
            await self._remove(self._key(owner))

    async def sweep(self, key: Key) -> float | None:
        """Remove a marker whose owner has gone without `release`, or it would hold a namespace."""
        if not dig(self.seen.objects.get(key), "loose"):
            return None
        marker = await self._client.get(CONTROLLER_REVISIONS, key, metadata_only=True)
        if marker and await self._owner_exists(marker):
            return _RECHECK_SECONDS
        if marker:
            await self._remove(key)
        return None

    def _key(self, owner: Subject) -> Key:
        name = f"tenantry-{owner.obj['metadata']['uid']}"
        return Key(owner.key.namespace or self._namespace, name)

    async def _create(self, owner: Subject, *, is_attached: bool) -> None:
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
        try:
            created = await self._client.create(CONTROLLER_REVISIONS, marker)
        except ApiError as error:
            if error.code != HTTPStatus.CONFLICT:
                raise
        else:
            if self._key(owner) not in self.seen.objects:
                self.seen.observe(None, created)

    async def _owner_exists(self, marker: Object) -> bool:
        try:
            name, *served = json.loads(marker["metadata"]["annotations"][MARKER])
            made, key = Resource(*served), Key(Key.of(marker).namespace, name)
        except (KeyError, TypeError, ValueError):
            return False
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
        try:
            return await self._client.patch(CONTROLLER_REVISIONS, key, {"metadata": metadata})
        except ApiError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return None


def _is_attached(marker: Object) -> bool:
    references = dig(marker, "metadata", "ownerReferences", default=[])
    return any(r["uid"] == dig(marker, "metadata", "labels", MARKER) for r in references)


def _summarize(marker: Object) -> Object:
    return {"loose": is_deleting(marker) or not _is_attached(marker)}
