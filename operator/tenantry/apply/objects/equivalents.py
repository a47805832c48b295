"""Says what a manifest means in a way that server-side apply can take.

This happens as an object is sent, so no digest depends on it. What is malformed is passed on as it
is, for the server to name.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

from tenantry.kube.objects import Object, dig

_IN_TEMPLATE = ("spec", "template", "spec")
_POD_SPECS = {
    ("", "Pod"): ("spec",),
    ("", "PodTemplate"): ("template", "spec"),
    ("", "ReplicationController"): _IN_TEMPLATE,
    ("apps", "DaemonSet"): _IN_TEMPLATE,
    ("apps", "Deployment"): _IN_TEMPLATE,
    ("apps", "ReplicaSet"): _IN_TEMPLATE,
    ("apps", "StatefulSet"): _IN_TEMPLATE,
    ("batch", "Job"): _IN_TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_IN_TEMPLATE),
}
_EACH = "[]"
_WITH_CA_BUNDLE = {
    "admissionregistration.k8s.io": ("webhooks", _EACH, "clientConfig"),
    "apiextensions.k8s.io": ("spec", "conversion", "webhook", "clientConfig"),
    "apiregistration.k8s.io": ("spec",),
}
# The list's key is the number with the protocol as written, and the server stores all these as TCP.
_MORE_WAYS_TO_SAY_TCP = ("", None)
_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


def for_server_side_apply(obj: Object) -> Object:
    kind = obj["apiVersion"].rpartition("/")[0], obj["kind"]
    obj = edited(obj, ("metadata", "finalizers"), list, _each_once)
    if pod := _POD_SPECS.get(kind):
        for containers in ("containers", "initContainers"):
            obj = edited(obj, (*pod, containers, _EACH, "env"), list, _last_counts)
            obj = edited(obj, (*pod, containers, _EACH, "ports"), list, _distinct_ports)
        obj = edited(obj, (*pod, "imagePullSecrets"), list, _each_name_once)
        obj = edited(obj, (*pod, "hostAliases"), list, _each_address_once)
        return edited(obj, (*pod, "volumes", _EACH), dict, _with_source)
    if kind == ("", "Service"):
        return edited(obj, ("spec", "ports", _EACH), dict, _without_empty_protocol)
    if kind == ("", "ServiceAccount"):
        return edited(obj, ("secrets",), list, _each_name_once)
    if kind == ("rbac.authorization.k8s.io", "ClusterRole") and obj.get("aggregationRule"):
        return _without(obj, "rules")  # A controller writes them, and we would undo that for ever.
    path = _WITH_CA_BUNDLE.get(kind[0])
    return edited(obj, path, dict, _without_placeholder) if path else obj


def edited(
    obj: Object, path: Sequence[str | int], wanted: type, edit: Callable[[Any], Any]
) -> Object:
    """A copy, with `edit` made to whatever is at `path` and of the wanted type."""
    return dict(_edited(obj, path, wanted, edit))


def _edited(value: Any, path: Sequence[str | int], wanted: type, edit: Callable[[Any], Any]) -> Any:
    if not path:
        return edit(value) if isinstance(value, wanted) else value
    step, *rest = path
    if isinstance(value, list):
        return [
            _edited(item, rest, wanted, edit) if step in (_EACH, index) else item
            for index, item in enumerate(value)
        ]
    if isinstance(value, dict) and step in value:
        return {**value, step: _edited(value[step], rest, wanted, edit)}
    return value


def _last_counts(env: list[Any]) -> list[Any]:
    """An earlier value stays, under another name, only if a `$(NAME)` after it reads it."""
    names = [dig(entry, "name") for entry in env]
    if not all(isinstance(name, str) for name in names) or len(set(names)) == len(names):
        return env
    last = {name: index for index, name in enumerate(names)}
    visible: dict[str, int] = {}
    entries: list[Object] = []
    reads = [set[int]() for _ in env]

    def name_of(index: int) -> str:
        name = names[index]
        return str(name) if last[name] == index else f"TENANTRY_EARLIER_{index}_{name}"

    def redirected(reference: re.Match[str]) -> str:
        if reference[1] not in visible:
            return reference[0]
        reads[len(entries)].add(visible[reference[1]])
        return f"$({name_of(visible[reference[1]])})"

    for index, entry in enumerate(env):
        moved = edited(entry, ("value",), str, lambda text: _REFERENCE.sub(redirected, text))
        entries.append({**moved, "name": name_of(index)})
        visible[names[index]] = index
    needed = set(last.values())
    for index in reversed(range(len(env))):
        if index in needed:
            needed |= reads[index]
    return [entries[index] for index in sorted(needed)]


def _distinct_ports(ports: list[Any]) -> list[Any]:
    """One port may be listed under several names, and a Service may use any of them."""
    if not all(isinstance(port, dict) for port in ports):
        return ports
    distinct, earlier = [], dict[str, list[Object]]()
    for port in map(_without_empty_protocol, ports):
        protocol = port.get("protocol", "TCP")
        alike = earlier.setdefault(f"{port.get('containerPort')}/{protocol}", [])
        if not alike:
            distinct.append(port)
        elif protocol == "TCP" and len(alike) <= len(_MORE_WAYS_TO_SAY_TCP):
            distinct.append({**port, "protocol": _MORE_WAYS_TO_SAY_TCP[len(alike) - 1]})
        elif not port.items() <= {"protocol": protocol, **alike[0]}.items():
            distinct.append(port)  # To drop it would lose something, so the server has to refuse.
        alike.append(port)
    return distinct


def _without_empty_protocol(port: Object) -> Object:
    """Or every apply would add the port once more."""
    return port if port.get("protocol") else _without(port, "protocol")


def _each_once(texts: list[Any]) -> list[Any]:
    return list({repr(text): text for text in texts}.values())


def _each_name_once(references: list[Any]) -> list[Any]:
    named = {repr(dig(r, "name", default="")): r for r in references if r is not None}
    return list(named.values())


def _each_address_once(aliases: list[Any]) -> list[Any]:
    if not all(
        isinstance(a, dict) and isinstance(a.get("hostnames"), list | None) for a in aliases
    ):
        return aliases
    merged: dict[str, Object] = {}
    for alias in aliases:
        if first := merged.get(address := repr(alias.get("ip"))):
            names = [*(first.get("hostnames") or []), *(alias.get("hostnames") or [])]
            merged[address] = {**first, "hostnames": names}
        else:
            merged[address] = alias
    return list(merged.values())


def _with_source(volume: Object) -> Object:
    """The server's default would belong to nobody, and so stay beside a source that comes later."""
    return {**volume, "emptyDir": {}} if volume.keys() == {"name"} else volume


def _without_placeholder(config: Object) -> Object:
    """An injector writes the real bundle, and we would undo that for ever."""
    return _without(config, "caBundle") if config.get("caBundle") in (None, "", "Cg==") else config


def _without(fields: Object, name: str) -> Object:
    return {other: value for other, value in fields.items() if other != name}
