"""The status writer: every write that a pass makes to the object that it is about.

Each names the version that was read, so a pass that acted on old news fails and runs again.
Nothing is written that would change nothing.
"""

import logging
from collections.abc import Awaitable, Collection, Mapping
from http import HTTPStatus
from typing import Generic, Protocol

from typing_extensions import TypeVar

from tenantry.api.model import Kind, Model, Unstructured
from tenantry.controller.events import record_event, reference_to
from tenantry.kube.conditions import READY, cut, new_condition
from tenantry.kube.objects import Key, Object, Resource, dig, is_deleting
from tenantry.kube.problems import ApiError, NotYet, Problem
from tenantry.kube.rest.client import Client

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Kind, covariant=True, default=Unstructured)
T = TypeVar("T", covariant=True)

# From a condition's type to its message.
Warnings = dict[str, str]
# From a condition's type to its truth, reason and message, or to None for one that is removed.
Conditions = dict[str, tuple[bool, str, str] | None]
# The fields of a status that are to change. One that is given as None is removed.
Changes = Model | Object | None


class _WithStatus(Protocol[T]):
    @property
    def status(self) -> T: ...


class _Modelled(Protocol[T]):
    @property
    def model(self) -> T: ...


class Reconciled(Generic[K]):
    def __init__(
        self,
        client: Client,
        resource: Resource,
        obj: Object,
        kind: type[K] = Unstructured,  # type: ignore[assignment]
    ) -> None:
        self.obj = obj
        self.key = Key.of(obj)
        self.resource = resource
        self.warnings: Warnings = {}
        """What the pass has found so far. `report` writes each as a condition beside Ready."""
        self.status_room: Collection[str] | None = None
        """For a kind that is not ours: the fields of its status that we can write."""
        self.own_conditions: Collection[str] = ()
        """For such a kind: the types, beside Ready, that are ours to remove."""
        self.versions_replaced: set[str] = set()
        self._client = client
        self._kind = kind
        self._model: K | None = None

    @property
    def model(self) -> K:
        """`obj`, typed. Both follow each write."""
        self._model = self._model or self._kind.of(self.obj)
        return self._model

    @property
    def status(self: _Modelled[_WithStatus[T]]) -> T:
        return self.model.status

    @property
    def is_deleting(self) -> bool:
        return is_deleting(self.obj)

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
        """None removes one."""
        present = dig(self.obj, "metadata", "annotations", default={})
        if any(present.get(name) != value for name, value in annotations.items()):
            await self._patch_metadata(annotations=dict(annotations))

    async def remove_label(self, name: str) -> None:
        if dig(self.obj, "metadata", "labels", name) is not None:
            await self._patch_metadata(labels={name: None})

    async def patch_spec(self, fields: Object) -> None:
        same = {"resourceVersion": self.obj["metadata"]["resourceVersion"]}
        patch = {"metadata": same, "spec": fields}
        await self._write(self._client.patch(self.resource, self.key, patch))

    async def update_status(
        self, changes: Changes = None, conditions: Conditions | None = None, *, dated: bool = True
    ) -> None:
        """In one write. Without `dated`, conditions name no generation: some CRDs would drop it."""
        old, fields = dig(self.obj, "status", default={}), _fields(changes)
        if conditions:
            fields["conditions"] = self._merged(conditions, dated) or None
        if self.status_room is not None:
            fields = {name: value for name, value in fields.items() if name in self.status_room}
        status = {name: value for name, value in (old | fields).items() if value is not None}
        if status != old:
            wanted = {**self.obj, "status": status}
            await self._write(self._client.replace(self.resource, wanted, subresource="status"))

    async def report(
        self,
        outcome: Problem | tuple[str, str],
        changes: Changes = None,
        beside: Conditions | None = None,
    ) -> None:
        """Set Ready from a problem, or from the reason and message of success, and tell of news."""
        failed = isinstance(outcome, Problem)
        why = (outcome.reason, outcome.message) if isinstance(outcome, Problem) else outcome
        before = {c.get("type", ""): c.get("reason") for c in self._conditions()}
        conditions: Conditions = dict.fromkeys(
            before if self.status_room is None else self.own_conditions
        )
        conditions[READY] = (not failed, *why)
        conditions |= beside or {}
        conditions |= {name: (True, name, text) for name, text in self.warnings.items()}
        generation = {"observedGeneration": self.obj["metadata"]["generation"]}
        await self.update_status(generation | _fields(changes), conditions)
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

    def _conditions(self) -> list[Object]:
        return list(dig(self.obj, "status", "conditions", default=[]))

    def _merged(self, changes: Conditions, dated: bool) -> list[Object]:
        """Ready comes first, and each of the others keeps its place."""
        stamp = {"observedGeneration": self.obj["metadata"]["generation"]} if dated else {}
        new = {
            t: new_condition(self.obj, t, *state) | stamp for t, state in changes.items() if state
        }
        merged = [
            new.pop(old["type"]) if old.get("type") in new else old
            for old in self._conditions()
            if old.get("type") in new or old.get("type", "") not in changes
        ]
        return sorted([*merged, *new.values()], key=lambda found: found.get("type") != READY)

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
        self.obj, self._model = written, None


def _fields(changes: Changes) -> Object:
    if not isinstance(changes, Model):
        return dict(changes or {})
    given = changes.model_dump(by_alias=True, exclude_unset=True)
    return dict.fromkeys(given) | changes.wire()
