"""The object that a pass is about, and the writes that a reconciler makes to it.

Every write names the version that was read, so a pass that acted on old news fails and runs again.
"""

import logging
from collections.abc import Awaitable, Collection, Mapping
from http import HTTPStatus

from tenantry.kube.client import Client
from tenantry.kube.conditions import READY, condition, cut
from tenantry.kube.events import record_event, reference_to
from tenantry.kube.objects import Key, Object, Resource, dig
from tenantry.kube.problems import ApiError, NotYet, Problem

log = logging.getLogger(__name__)

# From a condition's type to its message.
Warnings = dict[str, str]


class Subject:
    def __init__(self, client: Client, resource: Resource, obj: Object) -> None:
        self.obj = obj
        self.key = Key.of(obj)
        self.warnings: Warnings = {}
        """What the pass has found so far. `report` writes each as a condition beside Ready."""
        self.status_room: Collection[str] | None = None
        """For a kind that is not ours: the fields of its status that we can write."""
        self.own_conditions: Collection[str] = ()
        """For such a kind: the types, beside Ready, that are ours to remove."""
        self.versions_replaced: set[str] = set()
        self._client = client
        self.resource = resource

    @property
    def status(self) -> Object:
        status: Object = dig(self.obj, "status", default={})
        return status

    @property
    def finalizers(self) -> list[str]:
        return list(dig(self.obj, "metadata", "finalizers", default=[]))

    async def add_finalizer(self, name: str) -> None:
        if name not in self.finalizers:
            await self._patch_metadata(finalizers=[*self.finalizers, name])

    async def remove_finalizers(self, *names: str) -> None:
        if (kept := [f for f in self.finalizers if f not in names]) != self.finalizers:
            await self._patch_metadata(finalizers=kept)

    async def annotate(self, annotations: Mapping[str, str | None]) -> None:
        """Write only if something differs. None removes one."""
        present = dig(self.obj, "metadata", "annotations", default={})
        if any(present.get(name) != value for name, value in annotations.items()):
            await self._patch_metadata(annotations=dict(annotations))

    async def remove_label(self, name: str) -> None:
        if dig(self.obj, "metadata", "labels", name) is not None:
            await self._patch_metadata(labels={name: None})

    async def update_status(self, **fields: object) -> None:
        """Write only if something differs. A field set to None is removed."""
        if self.status_room is not None:
            fields = {name: value for name, value in fields.items() if name in self.status_room}
        status = {k: v for k, v in {**self.status, **fields}.items() if v is not None}
        if status != self.status:
            wanted = {**self.obj, "status": status}
            await self._write(self._client.replace(self.resource, wanted, subresource="status"))

    async def report(self, outcome: Problem | tuple[str, str], **fields: object) -> None:
        """Set Ready from a problem, or from the reason and message of success, in one write."""
        failed = isinstance(outcome, Problem)
        why = (outcome.reason, outcome.message) if isinstance(outcome, Problem) else outcome
        before = {c.get("type"): c.get("reason") for c in self.status.get("conditions", [])}
        warnings = [condition(self.obj, w, True, w, text) for w, text in self.warnings.items()]
        shared = self.status.get("conditions", []) if self.status_room is not None else []
        ours = {READY, *self.own_conditions, *self.warnings}
        theirs = [other for other in shared if other.get("type") not in ours]
        await self.update_status(
            conditions=[condition(self.obj, READY, not failed, *why), *warnings, *theirs],
            observedGeneration=self.obj["metadata"]["generation"],
            **fields,
        )
        # Being Ready at the first look is no change worth a write.
        if before.get(READY, None if failed else why[0]) != why[0]:
            await self.emit(*why, warning=failed and not isinstance(outcome, NotYet))
        for name in self.warnings.keys() - before.keys():
            await self.emit(name, self.warnings[name], warning=True)

    async def emit(self, reason: str, message: str, *, warning: bool = False) -> None:
        level = logging.WARNING if warning else logging.INFO
        log.log(level, "%s %s: %s", self.resource.kind, self.key, cut(message))
        about = reference_to(self.resource, self.key, self.obj["metadata"]["uid"])
        await record_event(self._client, about, reason, message, warning=warning)

    async def _patch_metadata(self, **fields: object) -> None:
        version = self.obj["metadata"]["resourceVersion"]
        patch = {"metadata": {**fields, "resourceVersion": version}}
        await self._write(self._client.patch(self.resource, self.key, patch))

    async def _write(self, request: Awaitable[Object]) -> None:
        try:
            written = await request
        except ApiError as error:
            if error.code == HTTPStatus.NOT_FOUND:  # That it has gone is old news like any other.
                raise ApiError(HTTPStatus.CONFLICT, "Conflict", error.message) from None
            raise
        self.versions_replaced.add(self.obj["metadata"]["resourceVersion"])
        self.obj = written
