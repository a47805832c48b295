"""Finds the live instances that an edit of their kind's schema would invalidate.

The API server is the judge. It holds a CRD's defaults to the whole schema, with its formats and CEL
rules, so each value is put to it as the default of a CRD, in a dry run. Nothing is made, and the
live CRD is not touched.
"""

import asyncio
import re
from http import HTTPStatus
from typing import Any

from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Object, Resource, digest, is_deleting, only
from tenantry.kube.problems import ApiError, Transient
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.schema import schema_in
from tenantry.stacks.spec.crd import gvk_of
from tenantry.stacks.spec.schema_change import Part, SchemaChange

_AT_ONCE = 4
_FIELDS_SHOWN = 3
_IN_THE_DEFAULT = re.compile(r"properties\[it\]\.default(.*)", re.DOTALL)


class SchemaCheck:
    """For one kind. It keeps the answers, so that checking again asks only about what is new."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._answers: dict[str, frozenset[str]] = {}
        self._earlier: dict[str, frozenset[str]] = {}

    async def invalidated(self, live: Object, wanted: Object) -> dict[Key, str]:
        """By a change from one CRD to the other. Each comes with its fields, and with no value."""
        was, will_be = gvk_of(live), gvk_of(wanted)
        old, new = schema_in(live, was.api_version), schema_in(wanted, will_be.api_version)
        if not (change := await asyncio.to_thread(SchemaChange, old, new)):
            return {}
        resource = Resource(was.api_version, was.kind, live["spec"]["names"]["plural"])
        instances = iter(await self._client.list(Selection(resource), trim=_with_spec))
        self._earlier, self._answers = self._answers, {}
        found: dict[Key, str] = {}

        async def work() -> None:
            for instance in instances:
                if faults := await self._faults(change, instance["fields"], wanted):
                    found[instance["key"]] = faults

        for failure in await asyncio.gather(
            *(work() for _ in range(_AT_ONCE)), return_exceptions=True
        ):
            if failure:
                raise failure
        return dict(sorted(found.items()))

    async def _faults(self, change: SchemaChange, instance: Object, crd: Object) -> str:
        lost, invalid, values = await asyncio.to_thread(_examine, change, instance)
        for part, before, after in values:
            fields = await self._ask(crd, part.new, after)
            # What is invalid already is not this edit's doing.
            if fields and part.old and before is not None:
                fields -= await self._ask(crd, part.old, before)
            invalid |= {(".".join(part.path) + field).lstrip(".") for field in fields}
        faults = [f"{field} would be lost" for field in lost]
        faults += [f"{field} would be invalid" for field in sorted(invalid)]
        return ", ".join(faults[:_FIELDS_SHOWN]) + ", ..." * (len(faults) > _FIELDS_SHOWN)

    async def _ask(self, crd: Object, schema: Object, value: Any) -> frozenset[str]:
        """The paths within the value that the server objects to."""
        with_default = {**schema, "default": value}
        if (question := digest(with_default)) in self._earlier:
            self._answers[question] = self._earlier[question]
        if question not in self._answers:
            self._answers[question] = await _objections(self._client, crd, with_default)
        return self._answers[question]


def _with_spec(obj: Object) -> Object | None:
    return None if is_deleting(obj) else {"key": Key.of(obj), "fields": only(obj, "spec")}


def _examine(
    change: SchemaChange, instance: Object
) -> tuple[list[str], set[str], list[tuple[Part, Any, Any]]]:
    return change.lost(instance), change.refused_lists(instance), list(change.values(instance))


async def _objections(client: Client, crd: Object, schema: Object) -> frozenset[str]:
    root = {"type": "object", "properties": {"it": schema}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": root}}
    probe = {**crd, "spec": {**crd["spec"], "versions": [version]}}
    try:
        await client.request("POST", CRDS.collection_path(), params={"dryRun": "All"}, body=probe)
    except ApiError as error:
        if error.code == HTTPStatus.UNPROCESSABLE_ENTITY:
            places = [_IN_THE_DEFAULT.search(field) for field in error.fields]
            return frozenset([place[1].replace(".[", "[") for place in places if place] or [""])
        # The server validates before it finds the name taken, so a conflict means yes.
        if error.code != HTTPStatus.CONFLICT:
            # Not in the server's words, which may quote the value.
            message = f"the dry run that checks its instances failed with HTTP {error.code}"
            raise Transient(error.reason, f"{gvk_of(crd).kind}: {message}") from None
    return frozenset()
