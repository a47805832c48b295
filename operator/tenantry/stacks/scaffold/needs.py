"""The rights that it takes to apply some objects, and those that the objects hand on."""

import re
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from enum import IntEnum

from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Object, Resource, dig
from tenantry.stacks.scaffold import builtin
from tenantry.stacks.scaffold.names import english_plural
from tenantry.stacks.spec.grants import bindings_in, roles_in
from tenantry.stacks.spec.rights import Right, beyond, rights_in

# What trial renders are given. Wherever these turn up, a real instance will have something else.
NAME, NAMESPACE, VALUE = "q7zname", "q7zspace", "q7zvalue"
_VARIES = re.compile(f"{NAME}|{NAMESPACE}|{VALUE}", re.IGNORECASE)
_SOUNDS_CLUSTER_SCOPED = re.compile("Cluster[A-Z].*|.*Class|SecurityContextConstraints")
_WITHIN_EDIT = {"ClusterRole/view", "ClusterRole/edit"}
MANAGE = ("get", "list", "watch", "create", "patch", "delete")
READ = ("get", "list")


class Reach(IntEnum):
    """How much more than `edit` whoever creates an instance can get."""

    EDIT = 0
    NAMESPACE = 1
    CLUSTER = 2


@dataclass
class Share:
    """Of the instance's namespace, or of all beyond it."""

    rights: set[Right] = field(default_factory=set)
    """The account's."""
    granted: set[Right] = field(default_factory=set)
    roles: set[str] = field(default_factory=set)
    subjects: set[str] = field(default_factory=set)

    def grant(self, rights: Iterable[Right]) -> None:
        """Only who has a right may hand it on. RBAC has no patterns for names."""
        for right in rights:
            found = right._replace(name=None) if _VARIES.search(right.name or "") else right
            self.rights.add(found)
            self.granted.add(found)


@dataclass
class Needs:
    home: Share = field(default_factory=Share)
    cluster: Share = field(default_factory=Share)
    namespaces: set[str] = field(default_factory=set)
    causes: set[str] = field(default_factory=set)
    """What makes it cluster-wide."""
    guesses: set[Resource] = field(default_factory=set)
    defined: dict[tuple[str, str], Resource] = field(default_factory=dict)
    """By the stack's own CRDs."""

    @property
    def reach(self) -> Reach:
        if self.cluster.rights:
            return Reach.CLUSTER
        return Reach.NAMESPACE if self.beyond_edit else Reach.EDIT

    @property
    def beyond_edit(self) -> list[str]:
        """Whoever may edit a namespace can run a pod as any of its accounts, and so has these."""
        rights = sorted(f"`{right}`" for right in beyond(self.home.granted, builtin.EDIT))
        others = [f"rights for {subject}" for subject in sorted(self.home.subjects)]
        return [*sorted(self.home.roles - _WITHIN_EDIT), *rights, *others]

    def __or__(self, other: "Needs") -> "Needs":
        both = deepcopy(self)
        for ours, theirs in ((both.home, other.home), (both.cluster, other.cluster)):
            for name, found in vars(theirs).items():
                getattr(ours, name).update(found)
        for name in ("namespaces", "causes", "guesses", "defined"):
            getattr(both, name).update(getattr(other, name))
        return both

    @classmethod
    def of(cls, objects: list[Object]) -> "Needs":
        needs = cls()
        for crd in (obj for obj in objects if obj["kind"] == CRDS.kind):
            group, names = dig(crd, "spec", "group"), dig(crd, "spec", "names", default={})
            is_namespaced = dig(crd, "spec", "scope") == "Namespaced"
            kind, plural = str(dig(names, "kind")), str(dig(names, "plural"))
            needs.defined[group, kind] = Resource(f"{group}/v1", kind, plural, is_namespaced)
        for obj in objects:
            namespace = obj["metadata"].get("namespace") or NAMESPACE
            if namespace != NAMESPACE:
                needs.namespaces.add(_pattern(namespace))
            needs.add(obj["apiVersion"], obj["kind"], MANAGE, namespace)
        needs._add_grants(objects)
        return needs

    def add(self, api_version: str, kind: str, verbs: Iterable[str], namespace: str) -> None:
        if (resource := self._resource(api_version, kind)) is None:
            return
        share = self._share(namespace if resource.namespaced else "")
        share.rights.update(Right(resource.group, resource.plural, verb) for verb in verbs)
        if share is self.cluster:
            where = f" in {_pattern(namespace) or 'all namespaces'}" if resource.namespaced else ""
            self.causes.add(kind + where)

    def _add_grants(self, objects: list[Object]) -> None:
        roles = list(roles_in(objects, NAMESPACE))
        for role in roles:
            rights = builtin.EVERYTHING if role.is_aggregated else rights_in(role.rules)
            self._share(role.name.key.namespace).grant(rights)
        for binding in bindings_in(objects, NAMESPACE):
            share = self._share(binding.name.key.namespace)
            share.subjects.update(map(_pattern, binding.outsiders))
            if binding.role not in {role.name for role in roles}:
                share.roles.add(_pattern(binding.role_title))
                share.rights.update(builtin.ROLES.get(binding.role_title, ()))

    def _share(self, namespace: str) -> Share:
        return self.home if namespace == NAMESPACE else self.cluster

    def _resource(self, api_version: str, kind: str) -> Resource | None:
        group, known = api_version.rpartition("/")[0], builtin.KINDS.get(kind)
        if known and (known.group == group or "." not in group):
            return known
        if (group, kind) in self.defined:
            return self.defined[group, kind]
        if "." not in group or _VARIES.search(group + kind):
            return None
        is_namespaced = not _SOUNDS_CLUSTER_SCOPED.fullmatch(kind)
        guess = Resource(f"{group}/v1", kind, english_plural(kind), is_namespaced)
        self.guesses.add(guess)
        return guess


def _pattern(name: str) -> str:
    return _VARIES.sub("*", name)
