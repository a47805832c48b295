"""Gives a tenant's namespace one on the host, with NetworkPolicies around it."""

from tenantry.api.wellknown import DEFAULTS_NAME, QUOTA_NAME
from tenantry.clusters.copies.custom import custom_copies_in
from tenantry.clusters.copies.marks import ENFORCED_LEVEL
from tenantry.clusters.copies.removal import claims_in
from tenantry.clusters.identity import KUBE_SYSTEM
from tenantry.kube.kinds import LIMIT_RANGES, NAMESPACES, NETWORK_POLICIES, RESOURCE_QUOTAS
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.problems import NotYet
from tenantry.syncer.kinds import CopiedKind
from tenantry.syncer.storage.conditions import ClaimConditions
from tenantry.syncer.tenant.admission import Hook, Review
from tenantry.syncer.tenant.config import SyncConfig
from tenantry.syncer.tenant.copies import Copy
from tenantry.syncer.tenant.dependencies import host_namespace, isolation_in, put_namespace
from tenantry.syncer.tenant.tenant import Tenant

# Every tenant has these, and most never put a pod into them.
_MADE_WHEN_NEEDED = ("default", "kube-system", "kube-public", "kube-node-lease")
_LEVEL = f"%s.metadata.?labels[?'{ENFORCED_LEVEL}']"


class Namespaces(CopiedKind):
    resource = NAMESPACES
    is_passed_up = False
    validates = Hook(when=f"oldObject == null || {_LEVEL % 'object'} != {_LEVEL % 'oldObject'}")

    def host_key(self, key: Key, config: SyncConfig) -> Key:
        return Key("", config.host_namespace(key.name))

    async def validate(self, tenant: Tenant, review: Review) -> None:
        review.warn_of_ignored(_ignored(review.obj, tenant.config))
        if review.old is None:
            self.check_fits(tenant, host_namespace(review.obj, tenant.config))

    async def reconcile(self, tenant: Tenant, key: Key, namespace: Object | None) -> None:
        if not (namespace and is_deleting(namespace)):
            tenant.enqueue(LIMIT_RANGES, Key(key.name, DEFAULTS_NAME))
            tenant.enqueue(RESOURCE_QUOTAS, Key(key.name, QUOTA_NAME))
        if key == KUBE_SYSTEM:  # Its labels say which policies allow DNS.
            for policy in tenant.watches[NETWORK_POLICIES].objects:
                tenant.enqueue(NETWORK_POLICIES, policy)
        copy = tenant.copy_of(NAMESPACES, key)
        is_shared = bool(copy and namespace is None and await _remove_unless_needed(tenant, copy))
        conditions = tenant.state(ClaimConditions)
        shared, name = conditions.shared_namespaces, tenant.config.host_namespace(key.name)
        (shared.add if is_shared else shared.discard)(name)
        conditions.report(tenant)
        if is_shared:
            raise NotYet("NotEmpty", f"{name} holds claims of others", retry_in=60)
        is_wanted = copy or any(isolation_in(tenant, key.name)) or key.name not in _MADE_WHEN_NEEDED
        if namespace and not is_deleting(namespace) and is_wanted:
            await put_namespace(tenant, namespace)
            await tenant.warn_of_ignored(NAMESPACES, namespace, _ignored(namespace, tenant.config))


def _ignored(namespace: Object, config: SyncConfig) -> list[str]:
    level = dig(namespace, "metadata", "labels", ENFORCED_LEVEL)
    return [f"the label {ENFORCED_LEVEL}"] * (level == "privileged" != config.policy.pod_security)


async def _remove_unless_needed(tenant: Tenant, copy: Copy) -> bool:
    """It would take its claims with it. Returns whether any of those is not the tenant's."""
    if copy.is_deleting:
        return False
    if kept := await custom_copies_in(tenant.host.client, copy.obj):
        resource, obj = kept[0]
        raise NotYet("NotEmpty", f"it holds the {resource.kind} {Key.of(obj)}", retry_in=60)
    owners = set((await claims_in(tenant.host.client, copy.key.name)).values())
    if not owners:
        await tenant.remove(copy)
    return bool(owners - {tenant.root})
