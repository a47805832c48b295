"""Where an instance's objects may go, and with whose rights."""

from dataclasses import dataclass
from typing import Self

from tenantry.api.stackconfiguration import Account, Grants, StackConfigurationSpec, Target
from tenantry.apply.resolve import Scope
from tenantry.kube.objects import DNS_LABEL, Key, Object, dig
from tenantry.kube.problems import NeedsChange
from tenantry.stacks.spec.behavior import Step

_LONGEST_NAMESPACE = 63
# In place of the groups that the server would add, one of which is the operator's namespace's.
_ANY_ACCOUNT = "system:serviceaccounts"


@dataclass(frozen=True)
class Placement:
    """Where a step's objects go, and as whom."""

    scope: Scope
    tenant: Key | None = None
    user: str | None = None
    group: str | None = None
    """The user's only one."""
    account: Account | None = None
    """If the operator keeps the user: what it gets, and what it may grant."""


@dataclass(frozen=True)
class Permissions:
    service_account: str | None
    trust_instances: bool
    allow_cluster_scope: bool
    allow_adoption: bool
    account: Account | None = None
    operator_namespace: str = ""

    @classmethod
    def of(cls, spec: StackConfigurationSpec, operator_namespace: str = "") -> Self:
        """A command gives no namespace, and acts with its user's rights in an account's place."""
        return cls(
            spec.service_account_name,
            spec.trust_instances,
            spec.allow_cluster_scope,
            spec.allow_adoption,
            spec.account,
            operator_namespace,
        )

    @property
    def allow_charts_on_host(self) -> bool:
        return bool(self.account or self.service_account or self.trust_instances)

    def check(self, step: Step) -> None:
        if step.charts and not (step.target or self.allow_charts_on_host):
            raise NeedsChange(
                "UntrustedHelm",
                "many charts let values add any object, which would be applied with the operator's"
                " rights: set serviceAccountName, account, target.virtualClusterFrom or"
                " trustInstances",
            )
        if not (account := self.account):
            return
        if self.service_account:
            raise NeedsChange("InvalidConfiguration", "set account or serviceAccountName, not both")
        has_grants = account.cluster_grants.model_dump() != Grants().model_dump()
        is_wide = account.cluster_roles or account.namespaces or has_grants
        if is_wide and not self.allow_cluster_scope:
            message = "account.clusterRoles, namespaces and clusterGrants need allowClusterScope"
            raise NeedsChange("InvalidConfiguration", message)

    def place(self, instance: Object, step: Step) -> Placement:
        self.check(step)
        return _in_tenant(instance, step.target) if step.target else self.on_host(instance)

    def on_host(self, instance: Object) -> Placement:
        home = home_of(instance)
        scope = Scope(home, confined=not self.allow_cluster_scope)
        if self.account and not self.operator_namespace:
            return Placement(scope, account=self.account)
        if self.account:
            # The UID is the one part of an instance's identity that its author cannot choose.
            name = f"{instance['kind'].lower()}.{home}.{instance['metadata']['uid']}"
            user = f"system:serviceaccount:{self.operator_namespace}:{name}"
            return Placement(scope, user=user, group=_ANY_ACCOUNT, account=self.account)
        if self.service_account:
            return Placement(scope, user=f"system:serviceaccount:{home}:{self.service_account}")
        return Placement(scope)


def home_of(instance: Object) -> str:
    return Key.of(instance).namespace or "default"


def value_at(obj: Object, path: str) -> object:
    return dig(obj, *path.lstrip(".").split("."))


def _in_tenant(instance: Object, target: Target) -> Placement:
    """Not confined: whoever has a tenant may do anything in it already."""
    name = value_at(instance, target.virtual_cluster_from)
    if not isinstance(name, str) or not name:
        raise NeedsChange("NoTarget", f"{target.virtual_cluster_from} must name a VirtualCluster")
    chosen = value_at(instance, target.namespace_from) if target.namespace_from else None
    namespace = chosen or target.namespace or "default"
    is_name = isinstance(namespace, str) and len(namespace) <= _LONGEST_NAMESPACE
    if not (is_name and DNS_LABEL.fullmatch(str(namespace))):
        raise NeedsChange("NoTarget", f"{target.namespace_from} must be a namespace's name")
    return Placement(Scope(str(namespace)), tenant=Key(home_of(instance), name))
