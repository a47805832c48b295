"""From `engine.kustomize` and an instance to the kustomization that goes on top of the base."""

import copy
import re
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange

# Kustomize passes over a patch that has no target in silence. This shows where each one landed.
_MARK = "tenantry.dev/overlay-"
_DIRECTIVES = ("$patch", "$retainKeys", "$setElementOrder/", "$deleteFromPrimitiveList/")
_ABSENT = object()


class Binding(BaseModel):
    origin: str = Field(alias="from", min_length=1)
    to: str = Field(min_length=1)


class Overlay(BaseModel):
    api_version: str = Field(alias="apiVersion", min_length=1)
    kind: str = Field(min_length=1)
    name: str = Field(min_length=1)
    bindings: list[Binding] = []


class Options(BaseModel):
    kustomization: dict[str, Any] = {}
    overlays: list[Overlay] = []
    keep_names: bool = Field(False, alias="keepNames")


def parse(options: Any) -> Options:
    if isinstance(options, dict):
        options = {key: value for key, value in options.items() if value is not None}
    try:
        return Options.model_validate(options or {})
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, ("engine.kustomize", *first["loc"])))
        raise NeedsChange("InvalidEngine", f"{field}: {first['msg']}") from None


def build(options: Options, instance: Object, base: Object) -> tuple[Object, dict[str, Object]]:
    """The kustomization, which has the fields of `base`, and its patches by file name."""
    given = options.kustomization
    if not isinstance(entries := given.get("patches") or [], list):
        raise NeedsChange("InvalidEngine", "engine.kustomize.kustomization.patches is not a list")
    patches = {}
    for number, overlay in enumerate(options.overlays):
        name = f"overlay-{number}.json"
        patches[name] = _patch(overlay, instance, number)
        group, _, version = overlay.api_version.rpartition("/")
        # A target finds the object in whatever namespace the base puts it.
        target = {"group": group, "version": version, "kind": overlay.kind, "name": overlay.name}
        patterns = {key: re.escape(value) for key, value in target.items()}
        entries = [*entries, {"path": name, "target": patterns}]
    prefix = "" if options.keep_names else f"{instance['metadata']['name']}-"
    return {**given, **base, "namePrefix": prefix, "patches": entries}, patches


def check_applied(options: Options, objects: list[Object]) -> None:
    """Also takes the marks off."""
    marks = set()
    for obj in objects:
        annotations = obj["metadata"].get("annotations", {})
        for mark in [key for key in annotations if key.startswith(_MARK)]:
            marks.add(mark)
            del annotations[mark]
        if not annotations:
            obj["metadata"].pop("annotations", None)
    for number, overlay in enumerate(options.overlays):
        if f"{_MARK}{number}" not in marks:
            subject = f"{overlay.kind} {overlay.name} ({overlay.api_version})"
            raise NeedsChange("RenderFailed", f"the base has no {subject}, which an overlay names")


def _patch(overlay: Overlay, instance: Object, number: int) -> Object:
    patch: Object = {}
    for binding in overlay.bindings:
        value: Any = instance
        for key in binding.origin.split("."):
            value = value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT
        if value is _ABSENT:
            continue
        if _has_directive(value):
            message = f"{binding.origin} holds a patch directive, such as $patch, as a key"
            raise NeedsChange("InvalidValue", message)
        _put(patch, binding.to.split("."), copy.deepcopy(value))
    # Last, so that no binding makes it a patch of another object.
    patch |= {"apiVersion": overlay.api_version, "kind": overlay.kind}
    _put(patch, ["metadata", "name"], overlay.name)
    _put(patch, ["metadata", "annotations", f"{_MARK}{number}"], "applied")
    return patch


def _put(patch: Object, path: list[str], value: Any) -> None:
    for depth, key in enumerate(path[:-1], start=1):
        if patch.get(key) is None:
            patch[key] = {}
        if not isinstance(patch := patch[key], dict):
            message = f"a binding puts something other than a map at {'.'.join(path[:depth])}"
            raise NeedsChange("InvalidValue", message)
    patch[path[-1]] = value


def _has_directive(value: Any) -> bool:
    if isinstance(value, dict):
        return any(key.startswith(_DIRECTIVES) or _has_directive(v) for key, v in value.items())
    return isinstance(value, list) and any(map(_has_directive, value))
