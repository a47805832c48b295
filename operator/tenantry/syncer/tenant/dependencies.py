"""What has to be on the host before a copy is.

That is its namespace, the policies around that, and the ConfigMaps and Secrets that it names.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal

from tenantry.api.wellknown import PREFIX
from tenantry.clusters.copies.marks import ENFORCED_LEVEL
from tenantry.kube.kinds import NAMESPACES, NETWORK_POLICIES, NODES
from tenantry.kube.objects import Key, Object, Resource, dig, is_deleting
from tenantry.kube.problems import NotYet
from tenantry.syncer.tenant import isolation
from tenantry.syncer.tenant.config import Refused, SyncConfig, disguised
from tenantry.syncer.tenant.copies import Copy, Reference
from tenantry.syncer.tenant.quota import OverQuota
from tenantry.syncer.tenant.tenant import Tenant


async def ensure_namespace(tenant: Tenant, name: str) -> None:
    """Nothing is put into a namespace before its NetworkPolicies are."""
    key = Key("", name)
    async with tenant.lock(NAMESPACES, key):
        copy = tenant.copy_of(NAMESPACES, key)
        has_policies = all(isolation_in(tenant, name))
        is_closed = has_policies or not tenant.config.policy.network_policy.enabled
        # A pod that Pod Security refuses is not tried again, so the level has to be the new one.
        level = dig(copy and copy.obj, "metadata", "labels", ENFORCED_LEVEL)
        if (
            copy
            and not copy.is_deleting
            and is_closed
            and level == tenant.config.policy.pod_security
        ):
            return
        namespace = await tenant.client.get(NAMESPACES, key)
        if namespace is None or is_deleting(namespace):
            raise NotYet("Terminating", f"the namespace {name} is being deleted")
        await put_namespace(tenant, namespace)


async def put_namespace(tenant: Tenant, namespace: Object) -> None:
    config, name = tenant.config, Key.of(namespace).name
    await tenant.put(NAMESPACES, host_namespace(namespace, config))
    if config.policy.network_policy.enabled:
        for policy in isolation.policies(name, config, node_addresses(tenant)):
            await tenant.put(NETWORK_POLICIES, policy)
    else:
        for copy in reversed(isolation_in(tenant, name)):
            await tenant.remove(copy)


def node_addresses(tenant: Tenant) -> list[str]:
    return [
        address for node in tenant.host.objects(NODES).values() for address in node["addresses"]
    ]


def isolation_in(tenant: Tenant, namespace: str) -> list[Copy | None]:
    keys = (tenant.config.host_key(Key(namespace, name)) for name in isolation.POLICY_NAMES)
    return [tenant.copies.get(NETWORK_POLICIES, key) for key in keys]


async def ensure_references(tenant: Tenant, named: Iterable[Reference]) -> None:
    """As they are now, since a pod must see what was written before it was created.

    One at a time, since a pod may name hundreds of a megabyte each.
    """
    alone: Counter[Resource] = Counter()
    for resource, key in named:
        host_key = tenant.host_key(resource, key)
        try:
            async with tenant.lock(resource, key):
                await _ensure_reference(tenant, resource, key)
        except OverQuota as refusal:
            # What was brought for the caller alone goes again, and is no room for it.
            need = replace(refusal.need, usage={resource.plural: Decimal(alone[resource] + 1)})
            raise OverQuota(f"{resource.kind} {key.name}: {refusal.message}", need) from None
        except Refused as refusal:
            message = f"{resource.kind} {key.name}: {refusal.message}"
            raise Refused(message, refusal.reason, refusal.retry_in) from None
        if tenant.copies.get(resource, host_key) and tenant.copies.users((resource, host_key)) == 1:
            alone[resource] += 1


async def _ensure_reference(tenant: Tenant, resource: Resource, key: Key) -> None:
    obj = await tenant.read(resource, key)
    await tenant.host.copied[resource].reconcile(tenant, key, obj)
    if obj is None:
        await tenant.check_not_foreign(resource, tenant.host_key(resource, key))


def host_namespace(namespace: Object, config: SyncConfig) -> Object:
    """Any label may grant something on the host, so all are renamed."""
    key = Key.of(namespace)
    marks = config.marks(key, namespace["metadata"]["uid"])
    theirs = dig(namespace, "metadata", "labels", default={})
    marks["labels"] |= {disguised(label): value for label, value in theirs.items()}
    marks["labels"][ENFORCED_LEVEL] = config.policy.pod_security
    marks["annotations"][f"{PREFIX}vcuid"] = config.uid
    return NAMESPACES.new(Key("", config.host_namespace(key.name)), metadata=marks)
