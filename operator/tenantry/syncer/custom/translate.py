"""A custom resource for the host, by the administrator's rules, and its status for the tenant."""

import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from tenantry.api.workloads import CustomResource
from tenantry.kube.kinds import CONFIG_MAPS, SECRETS, SERVICES
from tenantry.kube.objects import DNS_NAME, Key, Object, Resource, dig
from tenantry.syncer.tenant.config import Refused, SyncConfig, data_name

_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")
_NAMES_A_NAMESPACE = re.compile(r"(namespace|.*Namespace)(s|Name|Selector)?")

# A map or a list, and the place of a value in it.
_Place = tuple[Any, Any]
Named = tuple[Resource, Key]


def host_content(obj: Object, rules: CustomResource, config: SyncConfig) -> Object:
    """All of the copy but its type and metadata."""
    content = deepcopy({name: part for name, part in obj.items() if name not in _NOT_CONTENT})
    for path, choices in rules.allowed.items():
        for value in values_at(content, path):
            if not any(_has_all(value, choice) for choice in choices):
                shown = " or ".join(map(_in_words, choices)) or "nothing"
                raise Refused(f"{path} can hold only {shown}")
    for path in _unexplained(content, "", rules):
        raise Refused(f"{path} could name a namespace of the host, which is not allowed")
    if rules.hostnames and not hostnames_of(content, rules):
        raise Refused(f"{' or '.join(rules.hostnames)} must name a host")
    namespace = Key.of(obj).namespace
    for resource, path, (holder, place) in _references(content, rules):
        named = _named(resource, path, holder[place], namespace)
        name = named.name if resource == SERVICES else data_name(named.name)
        if isinstance(holder[place], str):
            holder[place] = name
        else:
            holder[place]["name"] = name
            if holder[place].get("namespace"):
                holder[place]["namespace"] = config.host_namespace(named.namespace)
    return content


def named_by(obj: Object, rules: CustomResource) -> list[Named]:
    """In the tenant."""
    namespace = Key.of(obj).namespace
    found = (
        (resource, _named(resource, path, holder[place], namespace))
        for resource, path, (holder, place) in _references(obj, rules)
    )
    return list(dict.fromkeys(found))


def hostnames_of(obj: Object, rules: CustomResource) -> set[str]:
    return {
        str(value).lower() for path in rules.hostnames for value in values_at(obj, path) if value
    }


def tenant_status(obj: Object, live: Object, config: SyncConfig, *, is_dated: bool) -> Object:
    """The copy has generations of its own, and `live` has all of `obj`'s spec.

    Without a subresource it is not `is_dated`, since writing the status is a generation too.
    """
    ours, theirs = (side["metadata"]["generation"] for side in (obj, live))
    namespace = Key.of(obj).namespace

    def shown(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: shown(key, inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [shown(name, inner) for inner in value]
        if is_dated and name == "observedGeneration" and isinstance(value, int):
            return ours if value == theirs else ours - 1
        if isinstance(value, str):
            return value.replace(config.host_namespace(namespace), namespace)
        return value

    status: Object = shown("", dig(live, "status", default={}))
    return status


def values_at(obj: Object, path: str) -> list[Any]:
    return [holder[place] for holder, place in _places(obj, path.split("."))]


def _places(holder: Any, steps: list[str]) -> Iterator[_Place]:
    if isinstance(holder, list):
        for item in holder:
            yield from _places(item, steps)
    elif isinstance(holder, dict) and (value := holder.get(steps[0])) is not None:
        if steps[1:]:
            yield from _places(value, steps[1:])
        elif isinstance(value, list):
            yield from ((value, place) for place in range(len(value)))
        else:
            yield holder, steps[0]


def _references(obj: Object, rules: CustomResource) -> Iterator[tuple[Resource, str, _Place]]:
    fields = (SECRETS, rules.secrets), (CONFIG_MAPS, rules.config_maps), (SERVICES, rules.services)
    for resource, paths in fields:
        for path in dict.fromkeys(paths):
            for holder, place in _places(obj, path.split(".")):
                if holder[place]:
                    yield resource, path, (holder, place)


def _named(resource: Resource, path: str, value: Any, namespace: str) -> Key:
    given = value if isinstance(value, dict) else {"name": value}
    name, elsewhere = given.get("name"), given.get("namespace") or namespace
    is_of_kind = given.get("kind", resource.kind) == resource.kind and not given.get("group")
    if not (is_of_kind and _is_name(name) and _is_name(elsewhere)):
        raise Refused(f"{path} must name a {resource.kind}")
    if elsewhere != namespace and resource != SERVICES:
        raise Refused(f"{path} must name a {resource.kind} of its own namespace")
    return Key(elsewhere, str(name))


def _is_name(text: object) -> bool:
    """Some controllers read `a/b` as a namespace and a name."""
    return isinstance(text, str) and bool(DNS_NAME.fullmatch(text))


def _unexplained(value: Any, path: str, rules: CustomResource) -> Iterator[str]:
    """The fields that seem to name a namespace, and that no rule is for."""
    if isinstance(value, list):
        for item in value:
            yield from _unexplained(item, path, rules)
    elif isinstance(value, dict) and path not in rules.allowed:
        is_reference = path in (*rules.secrets, *rules.config_maps, *rules.services)
        for name, inner in value.items():
            below = f"{path}.{name}".lstrip(".")
            is_explained = below in rules.allowed or (is_reference and name == "namespace")
            if _NAMES_A_NAMESPACE.fullmatch(name) and inner not in (None, "") and not is_explained:
                yield below
            yield from _unexplained(inner, below, rules)


def _has_all(value: Any, choice: Object) -> bool:
    """An empty choice allows anything. Otherwise a namespace must be one that the choice names."""
    if not choice:
        return True
    is_there = isinstance(value, dict) and value.get("namespace") == choice.get("namespace")
    return is_there and all(value.get(name) == wanted for name, wanted in choice.items())


def _in_words(choice: Object) -> str:
    return f"{{{', '.join(f'{name}: {value}' for name, value in choice.items())}}}"
