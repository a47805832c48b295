"""A structural schema for a chart's values. It must let through whatever the chart would take.

It has no defaults, which are the chart's to give. What a CRD cannot express is left open, since
Helm checks `values.schema.json` itself at each render.
"""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from tenantry.kube.objects import Object, dig
from tenantry.kube.problems import NeedsChange
from tenantry.kube.schema import INT_OR_STRING, PRESERVE

# Null is how Helm is told to drop one of the chart's defaults.
_OPEN: Object = {PRESERVE: True, "nullable": True}
_BOUNDS = {
    "string": ("minLength", "maxLength"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "boolean": (),
}
_ENUM_TYPES = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,)}
# One line of plain text: no number, quantity, switch or template, which may each be something else.
_TEXT = re.compile(r"(?!(true|false|yes|no|on|off|auto|none|null)$)[a-z/][^\n{]*", re.IGNORECASE)
_TEXT_OR_NUMBER = re.compile(".*(tag|version|port|revision|user|group|password|id)", re.IGNORECASE)
_DEEPEST = 12
_MOST_FIELDS = 100_000


class _References:
    """Of one schema. A few of them can stand for any number of fields."""

    def __init__(self, root: Object) -> None:
        self.root = root
        self._fields = 0

    def count_field(self) -> None:
        self._fields += 1
        if self._fields > _MOST_FIELDS:
            message = f"values.schema.json expands to more than {_MOST_FIELDS:,} fields"
            raise NeedsChange("LimitExceeded", message)


def from_values(values: Object) -> Object:
    return _as_root(_from_value(values, "", 0))


def from_json_schema(root: Object, values: Object, subcharts: set[str]) -> Object:
    """Helm merges the defaults of `subcharts` in before it asks for what is required."""
    defaults = values | dict.fromkeys({*subcharts, "global"}, ...)
    return _as_root(_convert({"type": "object", **root}, defaults, _References(root), ()))


def ever_smaller(schema: Object) -> Iterator[Object]:
    """Itself, then without its descriptions, and then with ever fewer levels."""
    yield schema
    for depth in range(_DEEPEST, -1, -1):
        yield _as_root(_cut(schema, depth))


def _as_root(schema: Object) -> Object:
    if schema.get("type", "object") != "object" or INT_OR_STRING in schema:
        return {"type": "object", PRESERVE: True}
    kept = {keyword: value for keyword, value in schema.items() if keyword != "nullable"}
    return {**kept, "type": "object"}


def _cut(schema: Object, depth: int) -> Object:
    cut = {keyword: value for keyword, value in schema.items() if keyword != "description"}
    if "items" in cut:
        cut["items"] = _cut(cut["items"], depth)
    if "properties" in cut and depth:
        cut["properties"] = {n: _cut(child, depth - 1) for n, child in cut["properties"].items()}
    elif cut.pop("properties", None):
        cut.pop("required", None)
        cut[PRESERVE] = True
    return cut


def _from_value(value: Any, name: str, depth: int) -> Object:
    """An empty value is how charts write "not set", whatever the type. A number may be text."""
    # A key such as an annotation's belongs to a map that takes anything.
    if depth > _DEEPEST or not re.fullmatch(r"[\w-]*", name):
        return _OPEN
    if isinstance(value, dict) and value:
        properties = {key: _from_value(item, key, depth + 1) for key, item in value.items()}
        return {**_OPEN, "type": "object", "properties": properties}
    if isinstance(value, list) and value:
        return {"type": "array", "nullable": True, "items": _OPEN}
    if isinstance(value, bool):
        return {"type": "boolean", "nullable": True}
    if isinstance(value, str) and _TEXT.fullmatch(value) and not _TEXT_OR_NUMBER.fullmatch(name):
        return {"type": "string", "nullable": True}
    return _OPEN


def _convert(node: Any, values: Any, references: _References, trail: tuple[str, ...]) -> Object:
    references.count_field()
    if not isinstance(node, dict) or len(trail) > _DEEPEST:
        return _OPEN
    description = node.get("description")
    schema: Object = {"description": description} if isinstance(description, str) else {}
    if isinstance(reference := node.get("$ref"), str):
        is_new = reference.startswith("#/") and reference not in trail
        steps = (unquote(s).replace("~1", "/").replace("~0", "~") for s in reference.split("/")[1:])
        target = dig(references.root, *steps) if is_new else None
        return _convert(target, values, references, (*trail, reference)) | schema
    given = node.get("type", [])
    types = sorted(set(map(str, given if isinstance(given, list) else [given])) - {"null"})
    schema["nullable"], trail = True, (*trail, "")
    match types:
        case ["integer", "string"]:
            return {**schema, INT_OR_STRING: True}
        case ["object"]:
            return {**schema, "type": "object", **_fields(node, values, references, trail)}
        case [] if "properties" in node:  # They hold for a map, and do not ask for one.
            return {**schema, **_fields(node, values, references, trail), **_OPEN}
        case ["array"]:
            items = None if "prefixItems" in node else node.get("items")
            return {**schema, "type": "array", "items": _convert(items, None, references, trail)}
        case [scalar] if scalar in _BOUNDS:
            return {**schema, **_scalar(node, scalar)}
    return {**schema, **_OPEN}


def _scalar(node: Object, type_name: str) -> Object:
    schema: Object = {"type": type_name}
    for bound in _BOUNDS[type_name]:
        lowest = 0 if type_name == "string" else -(2**31)
        if type(node.get(bound)) is int and lowest <= node[bound] < 2**31:
            schema[bound] = node[bound]
    # The server lets no null through an enum, so one that lists it is left to Helm.
    choices = node["enum"] if isinstance(node.get("enum"), list) else []
    if choices and all(type(choice) in _ENUM_TYPES[type_name] for choice in choices):
        schema["enum"] = choices
    return schema


def _fields(node: Object, values: Any, references: _References, trail: tuple[str, ...]) -> Object:
    schema: Object = {}
    if node.get("additionalProperties") is not False or "patternProperties" in node:
        schema[PRESERVE] = True
    if isinstance(declared := node.get("properties"), dict) and declared:
        defaults = {name: values if values is ... else dig(values, name) for name in declared}
        schema["properties"] = {
            name: _convert(child, defaults[name], references, trail)
            for name, child in declared.items()
        }
        # Helm asks for these only after it has merged in the chart's own values.
        required = node["required"] if isinstance(node.get("required"), list) else []
        given = values if isinstance(values, dict) else declared if values is ... else ()
        lacking = [name for name in declared if name in required and defaults[name] is None]
        if lacking := [n for n in lacking if n not in given or not _takes_null(declared[n])]:
            schema["required"] = lacking
    return schema


def _takes_null(node: Any) -> bool:
    given = dig(node, "type", default="null")
    return "null" in (given if isinstance(given, list) else [given])
