"""From what a stack needs to its `account`, the ClusterRoles that go with it, and notes on both."""

from collections.abc import Iterator, Set
from dataclasses import dataclass

from tenantry.kube.conditions import first_few
from tenantry.kube.kinds import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES
from tenantry.kube.objects import Key, Object, Resource
from tenantry.kube.problems import NeedsChange
from tenantry.stacks.scaffold import builtin
from tenantry.stacks.scaffold.needs import MANAGE, Needs, Reach, Share
from tenantry.stacks.spec.rights import RBAC, TO_OPERATOR, Right, as_rules, beyond

Document = tuple[str, Object]
"""An object, after the comment that is printed above it."""

_AGGREGATE_TO = f"{RBAC}/aggregate-to-"
_READ = ("get", "list", "watch")
_WRITE = ("create", "update", "patch", "delete", "deletecollection")
_FOR_THE_OPERATOR = {TO_OPERATOR: "true"}


@dataclass(frozen=True)
class Roles:
    kind: Resource
    needs: Needs
    """Nothing, for a stack that goes into a tenant."""

    def check(self) -> None:
        if powers := sorted(map(str, filter(_escalates, self._at_home))):
            raise NeedsChange(
                "NotGranted",
                f"its roles in the namespace hold `{powers[0]}`, with which any right can be had"
                " there: turn them off with -f VALUES, or install into a tenant with --into-tenant",
            )

    def account(self) -> Object:
        home, cluster = self.needs.home, self.needs.cluster
        fields = {
            "roles": [self._name("account")] * bool(self._at_home) + _aggregated(home),
            "clusterRoles": [self._name("cluster")] * bool(cluster.rights) + _aggregated(cluster),
            "namespaces": sorted(self.needs.namespaces) if cluster.rights else [],
            "grants": _grants(home, beyond(home.granted, cluster.granted)),
            "clusterGrants": _grants(cluster, cluster.granted),
        }
        return {name: value for name, value in fields.items() if value}

    def documents(self) -> Iterator[Document]:
        needs = self.needs
        if self._at_home:
            comment = "Each instance's account gets this in that instance's namespace."
            yield comment, self._role("account", _FOR_THE_OPERATOR, self._at_home)
        if needs.cluster.rights:
            comment = "Each instance's account gets this in the WHOLE CLUSTER."
            yield comment, self._role("cluster", _FOR_THE_OPERATOR, needs.cluster.rights)
            binding = {Right(RBAC, CLUSTER_ROLE_BINDINGS.plural, verb) for verb in MANAGE}
            if binding := beyond({r for r in binding if r.verb != "patch"}, needs.cluster.rights):
                comment = "Lets the operator bind that role."
                yield comment, self._role("operator", _FOR_THE_OPERATOR, binding)
        if bound := sorted({*_aggregated(needs.home), *_aggregated(needs.cluster)}):
            selectors = [{"matchLabels": {_AGGREGATE_TO + name: "true"}} for name in bound]
            role = CLUSTER_ROLES.new(
                Key("", self._name("built-in")),
                metadata={"labels": _FOR_THE_OPERATOR},
                aggregationRule={"clusterRoleSelectors": selectors},
            )
            yield f"Gives the operator the rights of {' and '.join(bound)}, to bind them.", role
        for name, verbs, to in (
            ("view", _READ, ("view",)),
            ("edit", (*_READ, *_WRITE), ("edit", "admin")),
        ):
            is_open = needs.reach is Reach.EDIT
            labels = {_AGGREGATE_TO + role: "true" for role in to} if is_open else {}
            rights = {Right(self.kind.group, self.kind.plural, verb) for verb in verbs}
            who = f"Part of {' and '.join(to)}." if is_open else "Nobody has it until you bind it."
            yield f"To {name} instances. {who}", self._role(name, labels, rights)

    def notes(self) -> Iterator[str]:
        needs = self.needs
        bind = f"Bind the ClusterRole {self._name('edit')} to those whom you trust with that."
        closed = "so it is not aggregated to view, edit and admin"
        if needs.reach is Reach.CLUSTER:
            causes = first_few(sorted(needs.causes))
            gain = "can get those rights, which often amount to an administrator's"
            if any(map(_escalates, needs.cluster.rights)):
                gain = "can become an administrator of the cluster, and the operator becomes one"
            yield f"It needs cluster-wide rights ({causes}), {closed}."
            yield f"Whoever creates an instance {gain}. {bind}"
        elif needs.reach is Reach.NAMESPACE:
            yield f"It grants more than edit has ({first_few(needs.beyond_edit)}), {closed}."
            yield f"Whoever creates an instance can run a pod with those rights. {bind}"
        else:
            yield "Whoever has edit or admin in a namespace may create instances there."
            more = beyond(needs.home.rights, builtin.EDIT)
            if kinds := sorted({right.resource for right in more if right.group != RBAC}):
                yield f"Through it they reach kinds that edit may lack: {', '.join(kinds)}."
        for suffix, share in (("account", needs.home), ("cluster", needs.cluster)):
            for role in sorted(share.roles - {*builtin.ROLES, *builtin.AGGREGATED_ROLES}):
                yield (
                    f"It binds {role}, which it does not define: add that role's rules to the"
                    f" ClusterRole {self._name(suffix)}."
                )
        for guess in sorted(needs.guesses, key=str):
            scope = "namespaced" if guess.namespaced else "cluster-scoped"
            yield f"{guess.kind} is taken to be {scope}, and served as {guess.qualified_name}."

    @property
    def _at_home(self) -> set[Right]:
        return beyond(self.needs.home.rights, self.needs.cluster.rights)

    def _name(self, suffix: str) -> str:
        return f"stack:{self.kind.qualified_name}:{suffix}"

    def _role(self, suffix: str, labels: Object, rights: Set[Right]) -> Object:
        metadata = {"labels": labels} if labels else {}
        key = Key("", self._name(suffix))
        return CLUSTER_ROLES.new(key, metadata=metadata, rules=as_rules(rights))


def _grants(share: Share, rights: Set[Right]) -> Object:
    fields = {
        "rules": as_rules(rights),
        "roles": sorted(share.roles),
        "subjects": sorted(share.subjects),
    }
    return {name: value for name, value in fields.items() if value}


def _aggregated(share: Share) -> list[str]:
    """Their rules differ from cluster to cluster, so the account gets the roles themselves."""
    return [name for title, name in builtin.AGGREGATED_ROLES.items() if title in share.roles]


def _escalates(right: Right) -> bool:
    is_on_roles = right.group in (RBAC, "*") and right.resource in ("roles", "clusterroles", "*")
    return is_on_roles and right.verb in ("bind", "escalate", "*")
