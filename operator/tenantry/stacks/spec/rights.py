"""RBAC's rules as sets of single rights, which can be compared as the API server compares them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from itertools import product
from typing import NamedTuple

from tenantry.kube.objects import Object

RBAC = "rbac.authorization.k8s.io"
TO_OPERATOR = "tenantry.dev/aggregate-to-operator"
"""The label of the ClusterRoles whose rights the chart gives to the operator."""
URLS = "/"
"""In place of a group, for `nonResourceURLs`."""
_USUAL_ORDER = ("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection")


class Right(NamedTuple):
    group: str
    resource: str
    verb: str
    name: str | None = None
    """None for all objects."""

    def __str__(self) -> str:
        group = "" if self.group in ("", URLS) else f".{self.group}"
        name = "" if self.name is None else f" {self.name}"
        return f"{self.verb} {self.resource}{group}{name}"


def rights_in(rules: Iterable[Object]) -> Iterator[Right]:
    """One by one, since a few short lists can stand for any number of them."""
    for rule in rules:
        groups, resources, verbs, names, urls = (
            rule.get(field) or ()
            for field in ("apiGroups", "resources", "verbs", "resourceNames", "nonResourceURLs")
        )
        # Go reads the null of a bare `-` as the empty string.
        objects: list[str | None] = [name or "" for name in names] or [None]
        for group, resource, verb, name in product(groups, resources, verbs, objects):
            yield Right(group or "", resource or "", verb or "", name)
        for url, verb in product(urls, verbs):
            yield Right(URLS, url or "", verb or "")


def is_covered(right: Right, held: Set[Right]) -> bool:
    return right in held or _is_implied(right, held)


def beyond(rights: Iterable[Right], held: Set[Right]) -> set[Right]:
    return {right for right in rights if not is_covered(right, held)}


def as_rules(rights: Set[Right]) -> list[Object]:
    """Few rules, in an order that depends on nothing but the rights."""
    verbs: defaultdict[tuple[str, str, str | None], set[str]] = defaultdict(set)
    for right in rights:
        if right.group == URLS or not _is_implied(right, rights):
            verbs[right.group, right.resource, right.name].add(right.verb)
    resources: defaultdict[tuple[str, tuple[str, ...], tuple[str, ...]], list[str]]
    resources = defaultdict(list)
    for (group, resource, name), found in verbs.items():
        names: tuple[str, ...] = () if name is None else (name,)
        resources[group, names, tuple(sorted(found, key=_rank))].append(resource)
    rules = []
    for (group, names, allowed), named in sorted(resources.items()):
        rule = {"apiGroups": [group], "resources": sorted(named)}
        rule = {"nonResourceURLs": sorted(named)} if group == URLS else rule
        rules.append(rule | ({"resourceNames": [*names]} if names else {}) | {"verbs": [*allowed]})
    return rules


def _is_implied(right: Right, held: Set[Right]) -> bool:
    """By a wider one."""
    group, resource, verb, name = right
    if group == URLS:
        groups = {URLS}
        resources = {
            other.resource
            for other in held
            if other.resource.endswith("*") and resource.startswith(other.resource.rstrip("*"))
        }
    else:
        groups, (_, slash, subresource) = {group, "*"}, resource.partition("/")
        resources = {"*", f"*{slash}{subresource}"}
    wider = product(groups, {resource, *resources}, {verb, "*"}, {name, None})
    return any(other != right and other in held for other in wider)


def _rank(verb: str) -> tuple[int, str]:
    return _USUAL_ORDER.index(verb) if verb in _USUAL_ORDER else len(_USUAL_ORDER), verb
