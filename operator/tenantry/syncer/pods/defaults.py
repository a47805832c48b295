"""The requests and limits of a container that leaves them out, so that it cannot take a node."""

import json
import re
from copy import deepcopy
from decimal import Decimal

from tenantry.api.workloads import ContainerDefaults
from tenantry.kube.objects import Object, dig
from tenantry.kube.quantities import format_quantity, parse_quantity
from tenantry.syncer.pods.rules import containers_of

_PARTS = ("requests", "limits")
_SET_BY_LIMIT_RANGE = "kubernetes.io/limit-ranger"
_WHAT_IT_SET = re.compile(r"[:;] ([^:;]+) (request|limit) for (?:init )?container ([^;]+)")
# In CEL: whether a LimitRange has left a pod short of what `with_defaults` gives it.
NEEDS_DEFAULTS = f"""
has(object.spec.resources)
|| (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
  ['cpu', 'memory', 'ephemeral-storage'].exists(name,
    c.resources.?limits[?name].hasValue()
    ? object.metadata.?annotations[?'{_SET_BY_LIMIT_RANGE}'].hasValue()
      && quantity(c.resources.requests[name]).add(quantity(c.resources.requests[name]))
        .isGreaterThan(quantity(c.resources.limits[name]))
    : name != 'ephemeral-storage'))
""".strip()


def limit_range(defaults: ContainerDefaults) -> Object:
    limits = {name: str(amount) for name, amount in defaults.limits.items()}
    requests = limits | {name: _request(name, defaults) for name in defaults.requests}
    return {"type": "Container", "default": limits, "defaultRequest": requests}


def is_same(limits: list[Object], wanted: Object) -> bool:
    def amounts(item: Object) -> Object:
        maps = {part: given for part, given in item.items() if given and part != "type"}
        return {part: {n: parse_quantity(q) for n, q in m.items()} for part, m in maps.items()}

    return [*map(amounts, limits)] == [amounts(wanted)]


def with_defaults(spec: Object, defaults: ContainerDefaults) -> Object:
    # Every pass of a pod comes here, and this copy is several times quicker than a deep one.
    spec, of_pod = dict(json.loads(json.dumps(spec))), spec.get("resources", {})
    for container in containers_of(spec):
        resources = container.setdefault("resources", {})
        requests, limits = (resources.get(part, {}) for part in _PARTS)
        for name in sorted((defaults.requests | defaults.limits).keys() - limits.keys()):
            shared_request, shared_limit = (dig(of_pod, part, name) for part in _PARTS)
            asked = parse_quantity(shared_request or requests.get(name, 0))
            is_shared = shared_request or shared_limit
            requests.setdefault(name, "0" if is_shared else _request(name, defaults))
            if name in defaults.limits:
                limits[name] = shared_limit or _limit(name, asked, defaults)
        resources |= {part: m for part, m in (("requests", requests), ("limits", limits)) if m}
    return spec


def as_written(pod: Object) -> Object:
    """Its spec, without what a LimitRange has added. That gives no thought to a pod's own sizes."""
    spec: Object = deepcopy(pod["spec"])
    containers = {container["name"]: container for container in containers_of(spec)}
    said = dig(pod, "metadata", "annotations", _SET_BY_LIMIT_RANGE, default="")
    for names, part, container in _WHAT_IT_SET.findall(said):
        for name in names.split(", "):
            dig(containers, container, "resources", f"{part}s", default={}).pop(name, None)
    return spec


def _request(name: str, defaults: ContainerDefaults) -> str:
    given = (part[name] for part in (defaults.requests, defaults.limits) if name in part)
    return str(min(given, key=parse_quantity))


def _limit(name: str, request: Decimal, defaults: ContainerDefaults) -> str:
    if 2 * request <= parse_quantity(usual := defaults.limits[name]):
        return str(usual)
    return format_quantity(2 * request, is_bytes=name != "cpu")
