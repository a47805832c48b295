"""A tenant's Ingresses."""

from collections.abc import Collection, Iterable

from tenantry.kube.kinds import INGRESSES, SECRETS
from tenantry.kube.objects import Key, Object, Resource, dig, only
from tenantry.syncer.kinds import CopiedKind
from tenantry.syncer.kinds.services import balancer_patch
from tenantry.syncer.network.host_claims import put_with_hosts
from tenantry.syncer.network.hostnames import check_hosts, hosts_taken
from tenantry.syncer.tenant.admission import Review
from tenantry.syncer.tenant.config import Refused, SyncConfig, data_name
from tenantry.syncer.tenant.copies import Copy
from tenantry.syncer.tenant.tenant import Tenant


class Ingresses(CopiedKind):
    resource = INGRESSES
    exclusive = ("spec.rules", "spec.tls", "spec.defaultBackend")

    def to_host(self, obj: Object, config: SyncConfig) -> Object:
        return host_ingress(obj, config, ())

    def status_up(self, obj: Object, copy: Object) -> Object:
        return balancer_patch(obj, copy)

    def needs(self, obj: Object) -> Iterable[tuple[Resource, str | None]]:
        return ((SECRETS, entry.get("secretName")) for entry in obj["spec"].get("tls", []))

    async def validate(self, tenant: Tenant, review: Review) -> None:
        await super().validate(tenant, review)
        ingress, config = review.obj, tenant.config
        copy = tenant.copy_of(INGRESSES, Key.of(ingress))
        host_ingress(ingress, config, await hosts_taken(tenant, INGRESSES, ingress, copy, hosts_of))
        annotations = dig(ingress, "metadata", "annotations", default={})
        kept = (name for name in annotations if config.is_opaque(name) and "ingress" in name)
        ignored = [f"the annotation {name}" for name in kept]
        if ingress["spec"].get("ingressClassName") not in (
            None,
            config.policy.ingresses.class_name,
        ):
            ignored.append("spec.ingressClassName")
        review.warn_of_ignored(ignored)

    async def reconcile(self, tenant: Tenant, key: Key, obj: Object | None) -> None:
        try:
            await super().reconcile(tenant, key, obj)
        except Refused:
            if not tenant.config.policy.ingresses.enabled:
                await tenant.remove(tenant.copy_of(INGRESSES, key))
            raise

    async def write(self, tenant: Tenant, obj: Object, manifest: Object, copy: Copy | None) -> Copy:
        return await put_with_hosts(tenant, INGRESSES, obj, manifest, hosts_of)


def host_ingress(ingress: Object, config: SyncConfig, others_hosts: Collection[str]) -> Object:
    given, policy = ingress["spec"], config.policy.ingresses
    if not policy.enabled:
        raise Refused("Ingresses are not enabled for this tenant")
    rules = given.get("rules", [])
    if given.get("defaultBackend") or not all(rule.get("host") for rule in rules):
        raise Refused("every rule must name a host, and there can be no defaultBackend")
    if any("resource" in p["backend"] for r in rules for p in dig(r, "http", "paths", default=[])):
        raise Refused("a backend must be a Service")
    check_hosts(hosts_of(ingress), config, others_hosts)
    tls = [
        entry | ({"secretName": data_name(entry["secretName"])} if entry.get("secretName") else {})
        for entry in given.get("tls", [])
    ]
    spec = {"rules": rules, "tls": tls or None, "ingressClassName": policy.class_name}
    return config.copy_of(INGRESSES, ingress, spec=only(spec, *spec))


def hosts_of(ingress: Object) -> set[str]:
    spec = ingress["spec"]
    secured = {host for entry in spec.get("tls", []) for host in entry.get("hosts", [])}
    return secured | {rule["host"] for rule in spec.get("rules", []) if rule.get("host")}
