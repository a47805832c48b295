"""The CRD for a kind that has a `schema`, and what any kind's CRD lets us write."""

import re
from collections.abc import Mapping

from tenantry.api.model import AGE, MESSAGE, READY, column
from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NeedsChange
from tenantry.kube.schema import PRESERVE
from tenantry.stacks.spec.plan import GVK, KindSchema

_TEXT = {"type": "string"}
_CONDITION = {
    **dict.fromkeys(("type", "status", "reason", "message"), _TEXT),
    "observedGeneration": {"type": "integer", "format": "int64"},
    "lastTransitionTime": {"type": "string", "format": "date-time"},
}
_RELEASE = {
    **dict.fromkeys(("name", "namespace", "chart", "notes"), _TEXT),
    "revision": {"type": "integer"},
}
_STATUS = {
    "type": "object",
    # So that whoever waits for a new instance can tell that it has not been seen yet.
    "default": {"observedGeneration": -1},
    "properties": {
        "observedGeneration": _CONDITION["observedGeneration"],
        "conditions": {"type": "array", "items": {"type": "object", "properties": _CONDITION}},
        "revision": _TEXT,
        "outputs": {"type": "object", PRESERVE: True},
        "outputsSecret": _TEXT,
        "releases": {"type": "array", "items": {"type": "object", "properties": _RELEASE}},
    },
}
_REVISION = column("Revision", ".status.revision", priority=1)


def plural_of(kind: str) -> str:
    word = kind.lower()
    if re.search("(s|x|z|ch|sh)$", word):
        return f"{word}es"
    return re.sub("(?<![aeiou])y$", "ie", word) + "s"


def crd_for(gvk: GVK, schema: KindSchema, live: Object | None = None) -> Object:
    """A version that the `live` CRD has, and that is no longer wanted, stays but is not served.

    Instances may still be stored in it, or have managed fields in it. Without it the server could
    not read the first, and would refuse every server-side apply of the second.
    """
    plural = schema.plural or plural_of(gvk.kind)
    spec = with_parent_defaults({"type": "object", **schema.spec})
    root: Object = {"type": "object", "properties": {"spec": spec, "status": _STATUS}}
    if spec.get("required") and "default" not in spec:
        root["required"] = ["spec"]
    # A column of type string prints a value of any type.
    outputs = [column(name, f".status.outputs.{name}") for name in schema.columns]
    served = (gvk.version, *schema.versions)
    retired = {version["name"] for version in dig(live, "spec", "versions", default=[])} - {*served}
    versions: list[Object] = [
        {
            "name": name,
            "served": name in served,
            "storage": name == gvk.version,
            "subresources": {"status": {}},
            "additionalPrinterColumns": [READY, *outputs, AGE, MESSAGE, _REVISION],
            "schema": {"openAPIV3Schema": root},
        }
        for name in (*served, *sorted(retired))
    ]
    return CRDS.new(
        Key("", f"{plural}.{gvk.group}"),
        spec={
            "group": gvk.group,
            "scope": "Namespaced",
            "names": {"kind": gvk.kind, "plural": plural, "categories": ["stacks"]},
            "versions": versions,
        },
    )


def check_plurals(schemas: Mapping[GVK, KindSchema]) -> None:
    kinds: dict[tuple[str, str], GVK] = {}
    for gvk, schema in schemas.items():
        plural = schema.plural or plural_of(gvk.kind)
        if (first := kinds.setdefault((plural, gvk.group), gvk)) != gvk:
            message = f"{first} and {gvk} both have the plural {plural}"
            raise NeedsChange("InvalidConfiguration", message)


def with_parent_defaults(schema: Object) -> Object:
    """The server fills in a default only where the parent is present, so default the parent too."""
    if isinstance(schema.get("items"), dict):
        return {**schema, "items": _within(schema["items"])}
    schema = _within(schema)
    properties = schema.get("properties")
    if not isinstance(properties, dict) or "default" in schema:
        return schema
    defaulted = {name for name, child in properties.items() if dig(child, "default") is not None}
    if defaulted and set(schema.get("required") or ()) <= defaulted:
        # The server checks a default by itself, before it fills in the children's.
        required = {name: properties[name]["default"] for name in schema.get("required") or ()}
        return {**schema, "default": required}
    return schema


def _within(schema: Object) -> Object:
    if not isinstance(properties := schema.get("properties"), dict):
        return schema
    children = {
        n: with_parent_defaults(c) if isinstance(c, dict) else c for n, c in properties.items()
    }
    return {**schema, "properties": children}


def gvk_of(crd: Object) -> GVK:
    spec = crd["spec"]
    stored = next(version["name"] for version in spec["versions"] if version["storage"])
    return GVK(spec["names"]["kind"], spec["group"], stored)


def status_room(crd: Object | None, version: str) -> set[str]:
    """Which of our status fields the server would keep."""
    versions = dig(crd, "spec", "versions", default=[])
    served = next((found for found in versions if found["name"] == version), None)
    if dig(served, "subresources", "status") is None:
        return set()
    root = dig(served, "schema", "openAPIV3Schema", default={})
    status = dig(root, "properties", "status", default={PRESERVE: root.get(PRESERVE)})
    room = _kept(status, dig(_STATUS, "properties"))
    return room if "conditions" in room else set()


def _kept(schema: Object, wanted: Object) -> set[str]:
    declared = dig(schema, "properties", default={})
    return {
        name
        for name, ours in wanted.items()
        if (_holds(declared[name], ours) if name in declared else schema.get(PRESERVE))
    }


def _holds(theirs: Object, ours: Object) -> bool:
    """Whole: a field that comes back changed would be written again on every pass."""
    if theirs.get("type") != ours["type"]:
        return False
    if "items" in ours:
        return "items" not in theirs or _holds({"type": "object", **theirs["items"]}, ours["items"])
    if ours.get(PRESERVE):
        return bool(theirs.get(PRESERVE))
    fields = ours.get("properties", {})
    return _kept(theirs, fields) == set(fields)
