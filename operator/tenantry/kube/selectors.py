"""Label selectors, as objects carry them."""

from collections.abc import Mapping

from tenantry.kube.objects import Object


def selects(selector: Object, labels: Mapping[str, str]) -> bool:
    """An empty selector selects everything."""
    return all(_holds(rule, labels) for rule in _requirements(selector))


def both(one: Object, other: Object) -> Object:
    """The selector of what the two have in common."""
    if not one or not other:
        return one or other
    return {"matchExpressions": [*_requirements(one), *_requirements(other)]}


def _requirements(selector: Object) -> list[Object]:
    equal = sorted((selector.get("matchLabels") or {}).items())
    as_rules = [{"key": key, "operator": "In", "values": [value]} for key, value in equal]
    return as_rules + (selector.get("matchExpressions") or [])


def _holds(rule: Object, labels: Mapping[str, str]) -> bool:
    operator = str(rule["operator"])
    if operator in ("Exists", "DoesNotExist"):
        return (rule["key"] in labels) == (operator == "Exists")
    return (labels.get(rule["key"]) in rule["values"]) == (operator == "In")
