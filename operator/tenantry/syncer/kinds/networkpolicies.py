"""A tenant's own NetworkPolicies. `tenant/isolation.py` says how they come to have an effect."""

from tenantry.clusters.identity import KUBE_SYSTEM
from tenantry.kube.kinds import ENDPOINT_SLICES, NAMESPACES, NETWORK_POLICIES
from tenantry.kube.objects import Key, Object, Resource, dig
from tenantry.syncer.custom.exports import beyond_policies
from tenantry.syncer.kinds import CopiedKind
from tenantry.syncer.network import selection, translate
from tenantry.syncer.network.usual_services import API_SERVICE
from tenantry.syncer.tenant import isolation
from tenantry.syncer.tenant.admission import Review
from tenantry.syncer.tenant.config import Refused, SyncConfig, unreserved
from tenantry.syncer.tenant.copies import Copy
from tenantry.syncer.tenant.dependencies import ensure_namespace, node_addresses
from tenantry.syncer.tenant.quota import Usage
from tenantry.syncer.tenant.tenant import Tenant


class NetworkPolicies(CopiedKind):
    """The isolation's own have no original, belong to their namespace, and do not count."""

    resource = NETWORK_POLICIES
    exclusive = ("spec",)
    is_passed_up = False

    def host_key(self, key: Key, config: SyncConfig) -> Key:
        return config.host_key(Key(key.namespace, unreserved(key.name, [isolation.DENY_ALL])))

    def usage(self, copy: Object) -> Usage:
        return {} if Key.of(copy).name in isolation.POLICY_NAMES else super().usage(copy)

    def source_of(self, copy: Copy) -> tuple[Resource, Key]:
        if copy.key.name in isolation.POLICY_NAMES:
            return NAMESPACES, Key("", copy.source.namespace)
        return super().source_of(copy)

    async def validate(self, tenant: Tenant, review: Review) -> None:
        around = await _surroundings(tenant)
        self.check_fits(tenant, self._to_host(review.obj, around))
        review.warn_of_ignored(
            translate.out_of_reach(review.obj, around, tenant.copies.addresses())
        )
        for resource, offer in tenant.config.offers.items():
            if any(
                k.namespace == Key.of(review.obj).namespace
                for k in tenant.watches[resource].objects
            ):
                review.warnings.extend(beyond_policies(resource, offer.rules))

    async def reconcile(self, tenant: Tenant, key: Key, policy: Object | None) -> None:
        try:
            if policy is None:
                return await tenant.discard(tenant.copy_of(NETWORK_POLICIES, key))
            around = await _surroundings(tenant)
            await ensure_namespace(tenant, key.namespace)
            await tenant.put(NETWORK_POLICIES, self._to_host(policy, around))
        except Refused:
            # What an earlier version allowed may be just what this one takes back.
            await tenant.discard(tenant.copy_of(NETWORK_POLICIES, key))
            raise
        finally:
            selection.note_policy(tenant, key, policy)
        ignored = translate.out_of_reach(policy, around, tenant.copies.addresses())
        return await tenant.warn_of_ignored(NETWORK_POLICIES, policy, ignored)

    async def too_large(self, tenant: Tenant, key: Key) -> None:
        await tenant.discard(tenant.copy_of(NETWORK_POLICIES, key))

    def _to_host(self, policy: Object, around: translate.Surroundings) -> Object:
        if selection.is_too_long(policy["spec"].get("podSelector", {})):
            raise Refused(f"its podSelector is longer than {selection.LONGEST_SELECTOR} characters")
        return NETWORK_POLICIES.new(
            self.host_key(Key.of(policy), around.config),
            metadata=around.config.metadata(policy),
            spec=translate.host_spec(policy, around),
        )


async def _surroundings(tenant: Tenant) -> translate.Surroundings:
    config = tenant.config
    namespace = await tenant.client.get(NAMESPACES, KUBE_SYSTEM)
    servers = dig(await tenant.client.get(ENDPOINT_SLICES, API_SERVICE), "endpoints", default=[])
    return translate.Surroundings(
        config=config,
        allowance=isolation.allowance(config, node_addresses(tenant)),
        kube_system=dig(namespace, "metadata", "labels", default={}),
        api_pods=tuple(address for server in servers for address in server["addresses"]),
    )
