"""Holds the roles and bindings that an instance renders against what the administrator allows.

The API server only sees that the account has the rights that it hands on. But the account has
rights that the instance's author must not get, such as that to make bindings, and whoever may edit
a namespace can act as any service account in it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from typing import NamedTuple

from tenantry.api.stackconfiguration import Account, Grants
from tenantry.kube.kinds import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, ROLE_BINDINGS, ROLES
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NeedsChange
from tenantry.stacks.spec.rights import RBAC, Right, is_covered, rights_in

BINDING_PREFIX = "tenantry-account-"
_MOST_RIGHTS = 20_000
_ROLES = (ROLES.kind, CLUSTER_ROLES.kind)
_BINDINGS = (ROLE_BINDINGS.kind, CLUSTER_ROLE_BINDINGS.kind)


class Name(NamedTuple):
    kind: str
    key: Key

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


@dataclass(frozen=True)
class Role:
    name: Name
    rules: list[Object]
    is_aggregated: bool


@dataclass(frozen=True)
class Binding:
    name: Name
    role: Name
    outsiders: list[str]
    """Its subjects, but for the service accounts of the instance's namespace."""

    @property
    def role_title(self) -> str:
        return f"{self.role.kind}/{self.role.key.name}"


def roles_in(objects: Iterable[Object], home: str) -> Iterator[Role]:
    for name, obj in _of_kinds(_ROLES, objects, home):
        rules = _maps(name, obj, "rules")
        for values in (values for rule in rules for values in rule.values() if values is not None):
            if not isinstance(values, list) or not all(isinstance(v, str | None) for v in values):
                raise NeedsChange("Invalid", f"each field of a rule of {name} must list strings")
        yield Role(name, rules, obj.get("aggregationRule") is not None)


def bindings_in(objects: Iterable[Object], home: str) -> Iterator[Binding]:
    for name, obj in _of_kinds(_BINDINGS, objects, home):
        kind, role = (str(dig(obj, "roleRef", field, default="")) for field in ("kind", "name"))
        outsiders = []
        for subject in _maps(name, obj, "subjects"):
            namespace = subject.get("namespace") or name.key.namespace
            if subject.get("kind") != "ServiceAccount":
                outsiders.append(f"{subject.get('kind')}/{subject.get('name')}")
            elif namespace != home:
                outsiders.append(f"ServiceAccount/{namespace}/{subject.get('name')}")
        key = Key(name.key.namespace if kind == ROLES.kind else "", role)
        yield Binding(name, Name(kind, key), outsiders)


def check(children: list[Object], hooks: list[Object], account: Account, home: str) -> list[Role]:
    """Returns the roles that a binding may get from the cluster, and not as they are rendered."""
    for obj in (objects := [*children, *hooks]):
        namespace = obj["metadata"].get("namespace") or home
        if namespace != home and not _is_among(namespace, account.namespaces):
            title = f"{obj['kind']} {Key.of(obj)}"
            message = f"{title} is outside the namespace {home}, and not in account.namespaces"
            raise NeedsChange("OutOfScope", message)
    roles, bindings = [*roles_in(objects, home)], [*bindings_in(objects, home)]
    rules = (rule for role in roles for rule in role.rules)
    if next(islice(rights_in(rules), _MOST_RIGHTS, None), None):
        raise NeedsChange("LimitExceeded", f"its roles hold more than {_MOST_RIGHTS:,} rights")
    held = {is_home: _held(account, is_home) for is_home in (True, False)}
    for role in roles:
        if role.is_aggregated and not is_covered(Right("*", "*", "*"), held[False]):
            raise _refusal(role.name, "would collect the rights of other roles", "rules", home)
        _check_rights(role.name, "would allow", role.rules, held, home)
    rendered = {role.name for role in roles}
    for binding in bindings:
        name, grants = binding.name, _grants(account, binding.name.key.namespace == home)
        if name.key.name.startswith(BINDING_PREFIX):
            raise NeedsChange("NotGranted", f"{name} has a name that is kept for the operator")
        if binding.role not in rendered and not _is_among(binding.role_title, grants.roles):
            raise _refusal(name, f"would bind {binding.role_title}", "roles", home)
        for subject in binding.outsiders:
            if not _is_among(subject, grants.subjects):
                raise _refusal(name, f"would give rights to {subject}", "subjects", home)
    # A hook may run later or never, and a role that states no rules leaves those that are there.
    unsure = {binding.role for binding in bindings_in(hooks, home)}
    unsure |= {role.name for role in roles_in(hooks, home)}
    return [role for role in roles if role.name in unsure or not role.rules]


def check_live(name: Name, live: Object, account: Account, home: str) -> None:
    held = {is_home: _held(account, is_home) for is_home in (True, False)}
    _check_rights(name, "exists already, and allows", live.get("rules") or [], held, home)


def roles_first(hooks: list[Object]) -> list[Object]:
    """Only who has `bind` can bind a role that is yet to come, so it moves before its binding."""
    names = [(hook["kind"], hook["metadata"]["name"]) for hook in hooks]
    bound = [(dig(hook, "roleRef", "kind"), dig(hook, "roleRef", "name")) for hook in hooks]

    def place(position: int) -> float:
        needed_at = bound.index(names[position]) if names[position] in bound else position
        return position if position <= needed_at else needed_at - 0.5

    return [hooks[position] for position in sorted(range(len(hooks)), key=place)]


def _check_rights(
    name: Name, does: str, rules: list[Object], held: dict[bool, set[Right]], home: str
) -> None:
    for right in rights_in(rules):
        if not is_covered(right, held[name.key.namespace == home]):
            raise _refusal(name, f"{does} `{right}`", "rules", home)


def _held(account: Account, is_home: bool) -> set[Right]:
    """What may be granted everywhere may be granted at home too."""
    rules = [*account.cluster_grants.policy_rules, *_grants(account, is_home).policy_rules]
    return set(rights_in(rule.wire() for rule in rules))


def _grants(account: Account, is_home: bool) -> Grants:
    return account.grants if is_home else account.cluster_grants


def _refusal(name: Name, does: str, field: str, home: str) -> NeedsChange:
    grants = "grants" if name.key.namespace == home else "clusterGrants"
    message = f"{name} {does}, which is not in the StackConfiguration's account.{grants}.{field}"
    return NeedsChange("NotGranted", message)


def _of_kinds(
    kinds: tuple[str, str], objects: Iterable[Object], home: str
) -> Iterator[tuple[Name, Object]]:
    """The first of the kinds is namespaced."""
    for obj in objects:
        if obj["kind"] in kinds and obj["apiVersion"].startswith(f"{RBAC}/"):
            key = Key.of(obj)
            namespace = (key.namespace or home) if obj["kind"] == kinds[0] else ""
            yield Name(obj["kind"], Key(namespace, key.name)), obj


def _maps(name: Name, obj: Object, field: str) -> list[Object]:
    found = obj.get(field) or []
    if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
        raise NeedsChange("Invalid", f"the {field} of {name} must be a list of maps")
    return found


def _is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
