"""A step's values: from Secrets and ConfigMaps, and over them the template `values` or the spec."""

import asyncio
import base64
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from tenantry.api.notes import Memo, StepNotes
from tenantry.api.stackconfiguration import ValuesReference
from tenantry.kube import yaml
from tenantry.kube.kinds import CONFIG_MAPS, SECRETS
from tenantry.kube.objects import DNS_NAME, Key, Object, dig, digest
from tenantry.kube.problems import NeedsChange, NotYet, Problem
from tenantry.render.engines.registry import Engines
from tenantry.stacks.spec.behavior import Step, keys_in
from tenantry.stacks.spec.permissions import home_of
from tenantry.stacks.spec.source import Get


@dataclass
class Referenced:
    """What `valuesFrom` has found. None of it may reach a status, an event or a log."""

    values: list[Object] = field(default_factory=list)
    secret: list[Object] = field(default_factory=list)
    """Those of them that came from Secrets."""


async def read_references(
    step: Step, view: Object, notes: StepNotes, engines: Engines, get: Get
) -> Referenced:
    """`view` is the instance as templates see it."""
    found = Referenced()
    names = await _names(step, view, notes, engines)
    for reference, name in zip(step.values_from, names, strict=True):
        if values := await _read(reference, Key(home_of(view), name), get):
            found.values.append(values)
            found.secret += [values] if reference.kind == SECRETS.kind else []
    return found


async def values_of(
    step: Step, view: Object, referenced: Referenced, engines: Engines
) -> Object | None:
    """None where they are simply the spec."""
    if step.values is not None:
        result = (await engines.evaluate({"values": step.values}, view, is_yaml=True))["values"]
        own = _one_map(_unless_failed(result))
        if own is None:
            raise NeedsChange("RenderFailed", "values: the output is not one map")
    elif step.values_from or step.version_from:
        own = _without(view["spec"], path_in_spec(step.version_from or "").split("."))
    else:
        return None
    return dict(reduce(merge, [*referenced.values, own]))


def merge(base: Any, over: Any) -> Any:
    """As Helm merges two files. A null stays, since it drops one of the chart's defaults."""
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return {**base, **{name: merge(base.get(name), value) for name, value in over.items()}}


def path_in_spec(path: str) -> str:
    """Empty for a field of the instance that is elsewhere."""
    first, _, rest = path.lstrip(".").partition(".")
    return rest if first == "spec" else ""


def _without(data: Any, path: list[str]) -> Any:
    if not (isinstance(data, dict) and path[0] and path[0] in data):
        return data
    rest = {name: value for name, value in data.items() if name != path[0]}
    inner = _without(data[path[0]], path[1:]) if path[1:] else {}
    return rest if inner == {} else {**rest, path[0]: inner}


async def _names(step: Step, view: Object, notes: StepNotes, engines: Engines) -> list[str]:
    names = [reference.name for reference in step.values_from]
    if not any("{" in name for name in names):
        return names
    inputs = digest([names, view])
    if notes.references is None or notes.references.inputs != inputs:
        templates = {f"valuesFrom[{number}].name": name for number, name in enumerate(names)}
        results = await engines.evaluate(templates, view)
        found = [_unless_failed(results[template]) for template in templates]
        notes.references = Memo(inputs=inputs, result=[str(name or "").strip() for name in found])
    return list(notes.references.result)


async def _read(reference: ValuesReference, key: Key, get: Get) -> Object | None:
    resource, item = (
        SECRETS if reference.kind == SECRETS.kind else CONFIG_MAPS,
        reference.values_key,
    )
    if not key.name and reference.optional:
        return None
    if not DNS_NAME.fullmatch(key.name):
        raise NeedsChange("InvalidValues", f"valuesFrom gives a {resource.kind} no valid name")
    obj = await get(resource, key)
    encoded = dig(obj, "data" if resource == SECRETS else "binaryData", item)
    text = dig(obj, "data", item) if encoded is None else None
    if encoded is None and text is None:
        if reference.optional:
            return None
        lack = f"has no key {item}" if obj else "does not exist"
        raise NotYet("WaitingForValues", f"{resource.kind} {key} {lack}")
    content = base64.b64decode(encoded) if text is None else text.encode()
    where = f"{item} in {resource.kind} {key}"
    if reference.target_path:
        try:
            value: Any = content.decode()
        except UnicodeDecodeError:
            raise NeedsChange("InvalidValues", f"{where} is not UTF-8 text") from None
        for name in reversed(keys_in(reference.target_path)):
            value = {name: value}
        return dict(value)
    values = _one_map(await asyncio.to_thread(yaml.load_file, content, source=where))
    if values is None:
        raise NeedsChange(
            "InvalidValues", f"{where} holds no map of values, and needs a targetPath"
        )
    return values


def _one_map(documents: list[Any]) -> Object | None:
    """Like Helm, this merges the documents of one file."""
    maps = [document for document in documents if document is not None]
    return dict(reduce(merge, maps, {})) if all(isinstance(m, dict) for m in maps) else None


def _unless_failed(result: Any) -> Any:
    if isinstance(result, Problem):
        raise result
    return result
