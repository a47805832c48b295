"""What to try next when server-side apply refuses what `kubectl apply` would have accepted."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tenantry.apply.objects.equivalents import edited
from tenantry.apply.objects.ownership import hand_over
from tenantry.apply.objects.refusals import is_malformed
from tenantry.kube.objects import Object, dig, json_pointer
from tenantry.kube.problems import ApiError

Path = tuple[str | int, ...]

_STRATEGIES = (("spec", "strategy"), ("spec", "updateStrategy"))


def without_nulls(manifest: Object, error: ApiError) -> Object:
    """To kubectl a null is an absent field. One that the server does not name may mean more."""
    if not is_malformed(error):
        return manifest
    nulls = {path for path, value in _fields(manifest) if value is None}
    named = {path for path in nulls if _as_named(path) in error.fields}
    rest: Object = _pruned(manifest, named or nulls)
    return rest


def obstacles(manifest: Object, live: Object, error: ApiError) -> dict[Path, Object]:
    """Maps in `live` that no apply can turn into the manifest's, each with what it should be.

    A strategy keeps the defaults of its former type, and a map that loses its last key turns null.
    """
    found: dict[Path, Object] = {}
    for path, value in _fields(manifest) if is_malformed(error) else ():
        if not isinstance(value, dict):
            continue
        wanted = {name: item for name, item in value.items() if item is not None}
        if _is_strategy(manifest, path):
            is_refused = _as_named((*path, "rollingUpdate")) in error.fields
            is_stuck = is_refused and "rollingUpdate" not in wanted
        else:
            is_stuck = not wanted and f'{_as_named(path)}: Invalid value: "null"' in error.message
        if is_stuck and counterpart(manifest, live, path):
            found[path] = wanted
    return found


def counterpart(manifest: Any, live: Any, path: Path) -> Any:
    """What `live` has at the manifest's `path`, unless a list has another item there."""
    for step in path:
        manifest = manifest[step]
        if isinstance(step, str):
            live = dig(live, step)
        elif isinstance(live, list) and step < len(live):
            live = live[step] if dig(live[step], "name") == dig(manifest, "name") else None
        else:
            return None
    return live


def with_maps(obj: Object, maps: dict[Path, Object]) -> Object:
    for path, value in maps.items():
        obj = edited(obj, path, dict, partial(_instead, value))
    return obj


def clearing_patch(live: Object, maps: dict[Path, Object]) -> list[Object]:
    """A JSON patch after which an apply passes these obstacles."""
    changes: dict[Path, Any] = {
        ("metadata", "resourceVersion"): live["metadata"]["resourceVersion"]
    }
    for path, value in maps.items():
        if _is_strategy(live, path):
            changes["metadata", "managedFields"] = _owning_rolling_update(live, str(path[-1]))
        else:
            changes[path] = value
    return [
        {"op": "replace", "path": json_pointer(*path), "value": value}
        for path, value in changes.items()
    ]


def _is_strategy(obj: Object, path: Path) -> bool:
    return obj["apiVersion"] == "apps/v1" and path in _STRATEGIES


def _owning_rolling_update(live: Object, strategy: str) -> list[Object] | None:
    """`managedFields` in which it is ours alone, so that it goes with the apply that omits it."""
    path, field = ("fieldsV1", "f:spec", f"f:{strategy}"), "f:rollingUpdate"
    entries = [
        edited(entry, path, dict, lambda fields: {n: f for n, f in fields.items() if n != field})
        for entry in dig(live, "metadata", "managedFields", default=[])
    ]
    names = dig(live, "spec", strategy, "rollingUpdate", default={})
    owned: Object = {
        "f:spec": {path[-1]: {field: {".": {}, **{f"f:{name}": {} for name in names}}}}
    }
    unowned = {"manager": "", "apiVersion": "apps/v1", "fieldsType": "FieldsV1", "fieldsV1": owned}
    return hand_over({"metadata": {"managedFields": [unowned, *entries]}}, [""])


def _instead(new: Object, _: Object) -> Object:
    return new


def _fields(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The fields of all maps, at any depth."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield (*path, name), item
            yield from _fields(item, (*path, name))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _fields(item, (*path, index))


def _pruned(value: Any, paths: set[Path], path: Path = ()) -> Any:
    if isinstance(value, dict):
        kept = (name for name in value if (*path, name) not in paths)
        return {name: _pruned(value[name], paths, (*path, name)) for name in kept}
    if isinstance(value, list):
        return [_pruned(item, paths, (*path, index)) for index, item in enumerate(value)]
    return value


def _as_named(path: Path) -> str:
    """As the server's errors have it."""
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in path).removeprefix(".")
