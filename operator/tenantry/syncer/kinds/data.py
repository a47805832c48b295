"""ConfigMaps and Secrets, which are on the host only while a copy there names them."""

from tenantry.kube.kinds import CONFIG_MAPS, SECRETS
from tenantry.kube.objects import Key, Object, Resource, dig, only
from tenantry.syncer.custom import names
from tenantry.syncer.custom.exports import is_exported
from tenantry.syncer.kinds import CopiedKind
from tenantry.syncer.kinds.tokens import RENEW_AT, TOKENS, tokens_key
from tenantry.syncer.tenant.config import SyncConfig, data_name
from tenantry.syncer.tenant.copies import Copy
from tenantry.syncer.tenant.quota import Usage
from tenantry.syncer.tenant.tenant import Tenant

# Not that of a service account's token, which the host would fill with one of its own.
_SECRET_TYPES = ("kubernetes.io/dockerconfigjson", "kubernetes.io/dockercfg", "kubernetes.io/tls")


class _Data(CopiedKind):
    is_on_demand = True
    is_passed_up = False
    exclusive = ("data", "binaryData")
    validates = None

    def host_key(self, key: Key, config: SyncConfig) -> Key:
        return config.host_key(Key(key.namespace, data_name(key.name)))

    def to_host(self, obj: Object, config: SyncConfig) -> Object:
        key, fields = self.host_key(Key.of(obj), config), only(obj, "data", "binaryData")
        return self.resource.new(key, metadata=config.metadata(obj), **fields)

    async def reconcile(self, tenant: Tenant, key: Key, obj: Object | None) -> None:
        copy = tenant.copy_of(self.resource, key)
        is_held = copy and names.is_shared(tenant, key.namespace)
        if not tenant.is_referenced(self.resource, key) or not (obj or is_held):
            await tenant.discard(copy)
        elif obj and (copy or not await is_exported(tenant, self.resource, obj)):
            manifest = self.to_host(obj, tenant.config)
            # A Secret's type cannot be changed.
            if copy and is_held:
                manifest |= only(await tenant.live(copy), "type")
            elif copy and copy.source_uid != obj["metadata"]["uid"]:
                await tenant.discard(copy)
            await tenant.put(self.resource, manifest)


class ConfigMaps(_Data):
    resource = CONFIG_MAPS


class Secrets(_Data):
    """Those that hold pods' tokens are ours: they have no original, and do not count."""

    resource = SECRETS

    def to_host(self, obj: Object, config: SyncConfig) -> Object:
        kind = obj["type"] if obj.get("type") in _SECRET_TYPES else "Opaque"
        return super().to_host(obj, config) | {"type": kind}

    def usage(self, copy: Object) -> Usage:
        return {} if dig(copy, "metadata", "annotations", RENEW_AT) else super().usage(copy)

    def source_of(self, copy: Copy) -> tuple[Resource, Key]:
        return (TOKENS, tokens_key(copy)) if copy.note(RENEW_AT) else super().source_of(copy)
