"""What an API server does with a CRD's schema, for where there is none to ask. No CEL rules."""

import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tenantry.kube.objects import Object, dig, digest
from tenantry.kube.problems import NeedsChange, did_you_mean
from tenantry.kube.yaml import Allowance

PRESERVE = "x-kubernetes-preserve-unknown-fields"
INT_OR_STRING = "x-kubernetes-int-or-string"
TYPE_NAMES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}

_ANYTHING: Object = {PRESERVE: True, "nullable": True}
TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
_METADATA = {
    **dict.fromkeys(("name", "generateName", "namespace", "selfLink", "uid"), _ANYTHING),
    **dict.fromkeys(("resourceVersion", "generation", "creationTimestamp"), _ANYTHING),
    **dict.fromkeys(("deletionTimestamp", "deletionGracePeriodSeconds"), _ANYTHING),
    **dict.fromkeys(("ownerReferences", "finalizers", "managedFields"), _ANYTHING),
    **dict.fromkeys(("labels", "annotations"), TEXTS),
}
_ENVELOPE = {
    "apiVersion": _ANYTHING,
    "kind": _ANYTHING,
    "metadata": {"properties": _METADATA},
}
_SIZES = {"string": "Length", "array": "Items", "object": "Properties"}
# Enough of the schema of schemas that the rest of this module can rely on it.
_KEYWORDS: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("properties", "items"), dict),
    **dict.fromkeys(("required", "enum"), list),
    **dict.fromkeys(("type", "pattern"), str),
    **dict.fromkeys(("minimum", "maximum"), (int, float)),
    **{end + size: int for end in ("min", "max") for size in _SIZES.values()},
    "additionalProperties": (dict, bool),
}
_FAULTS_SHOWN = 5


Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Fault:
    path: Path
    message: str
    value: Any = None
    is_unknown: bool = False
    is_mistyped: bool = False

    @property
    def field(self) -> str:
        return _title(self.path)


@dataclass
class _Admission:
    faults: list[Fault] = field(default_factory=list)
    defaults: Allowance = field(default_factory=Allowance)
    """Those of a list's items, within the list's own, multiply."""


def schema_in(crd: Object | None, api_version: str) -> Object:
    """Without a CRD, anything goes."""
    for version in dig(crd, "spec", "versions", default=[]):
        if dig(version, "name") == api_version.rpartition("/")[2]:
            schema: Object = dig(version, "schema", "openAPIV3Schema", default=_ANYTHING)
            return schema
    return _ANYTHING


def check_schema(schema: Any, path: str) -> None:
    if not isinstance(schema, dict):
        raise NeedsChange("Invalid", f"{path} must be a schema, such as {{type: string}}")
    for keyword, expected in _KEYWORDS.items():
        if keyword in schema and not isinstance(schema[keyword], expected):
            found = TYPE_NAMES[type(schema[keyword])]
            raise NeedsChange("Invalid", f"{path}.{keyword} cannot be of type {found}")
    if not all(isinstance(name, str) for name in schema.get("required", ())):
        raise NeedsChange("Invalid", f"{path}.required must list names")
    if schema.get("type", "object") not in set(TYPE_NAMES.values()) - {"null"}:
        raise NeedsChange("Invalid", f"{path}.type: there is no type {schema['type']!r}")
    for name, child in schema.get("properties", {}).items():
        check_schema(child, f"{path}.properties.{name}")
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            check_schema(schema[keyword], f"{path}.{keyword}")


def admit(obj: Object, schema: Object, *, strict: bool = True) -> Object:
    """With the defaults filled in. A stored object is not `strict`: it only loses fields."""
    admitted, faults = _examine(obj, schema)
    if faults and strict:
        raise NeedsChange("Invalid", in_words([fault.message for fault in faults]))
    return admitted


def faults_in(obj: Object, schema: Object) -> list[Fault]:
    """Outside its status."""
    return _examine(obj, schema)[1]


def in_words(faults: Sequence[str]) -> str:
    more = f"; and {len(faults) - _FAULTS_SHOWN} more" if len(faults) > _FAULTS_SHOWN else ""
    return "; ".join(faults[:_FAULTS_SHOWN]) + more


def schema_at(schema: Object, path: Iterable[str | int]) -> Object:
    for step in path:
        if isinstance(step, int):
            schema = schema["items"]
        else:
            schema = schema.get("additionalProperties") or schema["properties"][step]
    return schema


def _examine(obj: Object, schema: Object) -> tuple[Object, list[Fault]]:
    admission = _Admission()
    root = {**schema, "properties": {**schema.get("properties", {}), **_ENVELOPE}}
    admitted = _walk({k: v for k, v in obj.items() if k != "status"}, root, (), admission)
    return admitted, admission.faults


def _title(path: Path) -> str:
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in path).removeprefix(".")


def _walk(value: Any, schema: Object, path: Path, admission: _Admission) -> Any:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        value = int(value)  # As Go writes it.
    if value is None and schema.get("nullable"):
        # The server holds a null against the enum too.
        schema = {"enum": schema["enum"]} if "enum" in schema else {}
    found = TYPE_NAMES[type(value)]
    wanted = ["integer", "string"] if schema.get(INT_OR_STRING) else [schema.get("type", found)]
    if found not in wanted and (found, wanted) != ("integer", ["number"]):
        hint = " (quote it)" if "string" in wanted and isinstance(value, int | float) else ""
        message = f"{_title(path)} must be of type {' or '.join(wanted)}, not {found}{hint}"
        admission.faults.append(Fault(path, message, value, is_mistyped=True))
        return value
    if isinstance(value, dict):
        value = _fields(value, schema, path, admission)
    elif isinstance(value, list):
        items = schema.get("items", _ANYTHING)
        value = [_walk(item, items, (*path, i), admission) for i, item in enumerate(value)]
    for breach in _breaches(value, found, schema):
        admission.faults.append(Fault(path, f"{_title(path)} {breach}", value))
    return value


def _fields(value: Object, schema: Object, path: Path, admission: _Admission) -> Object:
    declared, others = schema.get("properties", {}), schema.get("additionalProperties")
    if not isinstance(others, dict):
        others = _ANYTHING if others or schema.get(PRESERVE) else None
    given: Object = {}
    for name, item in value.items():
        if (child := declared.get(name, others)) is None:
            message = f"unknown field {_title((*path, name))}{did_you_mean(name, declared)}"
            admission.faults.append(Fault((*path, name), message, item, is_unknown=True))
        elif item is not None or child.get("nullable"):
            given[name] = item
    for name, child in declared.items():
        if name not in given and child.get("default") is not None:
            admission.defaults.admit(child["default"], source="the schema's defaults")
            given[name] = child["default"]
    for name in schema.get("required", ()):
        if name not in given:
            admission.faults.append(Fault((*path, name), f"{_title((*path, name))} is required"))
    return {n: _walk(v, declared.get(n, others), (*path, n), admission) for n, v in given.items()}


def _breaches(value: Any, found: str, schema: Object) -> Iterator[str]:
    if "enum" in schema and value not in schema["enum"]:
        yield f"must be one of {', '.join(map(str, schema['enum']))}"
    if found == "array" and _has_duplicates(value, schema):
        yield "must not hold the same entry twice"
    # Go's expressions have a few forms that Python's lack.
    with suppress(re.error):
        if found == "string" and not re.search(schema.get("pattern", ""), value):
            yield f"must match {schema['pattern']}"
    for end, words, is_beyond in (("min", "least", operator.lt), ("max", "most", operator.gt)):
        if found in _SIZES:
            limit = schema.get(end + _SIZES[found])
            if limit is not None and is_beyond(len(value), limit):
                yield f"must have a length of at {words} {limit}"
        elif found in ("integer", "number") and (limit := schema.get(f"{end}imum")) is not None:
            if is_beyond(value, limit):
                yield f"must be at {words} {limit}"
            elif value == limit and schema.get(f"exclusive{end.title()}imum"):
                yield f"must not be {limit}"


def _has_duplicates(items: list[Any], schema: Object) -> bool:
    list_type, keys = schema.get("x-kubernetes-list-type"), schema.get("x-kubernetes-list-map-keys")
    if list_type == "map" and isinstance(keys, list):
        items = [[dig(item, str(key)) for key in keys] for item in items]
    return list_type in ("map", "set") and len(set(map(digest, items))) < len(items)
