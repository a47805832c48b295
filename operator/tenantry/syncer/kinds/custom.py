"""The kinds of the host that a ClusterVersion offers in its tenants.

One may stand for a database, so as with claims its copy goes only when its deletion was seen.
"""

import json
from collections.abc import Iterable
from functools import partial

from tenantry.clusters.copies.custom import FINALIZER, record_of
from tenantry.controller.requeue import requeue_after
from tenantry.controller.status import Reconciled
from tenantry.kube.kinds import CONFIG_MAPS, CRDS, NAMESPACES, NETWORK_POLICIES, SECRETS, SERVICES
from tenantry.kube.objects import Key, Object, Resource, dig, digest, is_deleting, only
from tenantry.kube.problems import NotYet
from tenantry.syncer.custom import exports, names, translate
from tenantry.syncer.kinds import CopiedKind, merge_patch
from tenantry.syncer.kinds.crds import Installed, is_installed
from tenantry.syncer.network.host_claims import put_with_hosts
from tenantry.syncer.network.hostnames import check_hosts, hosts_taken
from tenantry.syncer.tenant.admission import SPEC_CHANGES, Hook, Review
from tenantry.syncer.tenant.config import Refused, SyncConfig, data_name
from tenantry.syncer.tenant.copies import DIGEST
from tenantry.syncer.tenant.dependencies import ensure_namespace, ensure_references
from tenantry.syncer.tenant.quota import EXCEEDED, ONE, Usage
from tenantry.syncer.tenant.tenant import NEEDS_ADMINISTRATOR, Tenant

# On a copy, the ConfigMaps and Secrets that it names. Tenants' rules for one kind may differ.
_NEEDS = "tenantry.dev/needs"
_DATA = {resource.kind: resource for resource in (CONFIG_MAPS, SECRETS)}
_ORPHANS = "request.options.?propagationPolicy.orValue('') == 'Orphan'"


class CustomResources(CopiedKind):
    is_optional = True
    default_limit = None
    validates = Hook(
        ("CREATE", "UPDATE", "DELETE"), f"object == null ? {_ORPHANS} : ({SPEC_CHANGES})"
    )

    def __init__(self, resource: Resource) -> None:
        self.resource = resource

    def serves(self, config: SyncConfig) -> bool:
        return self.resource in config.offers

    def to_host(self, obj: Object, config: SyncConfig) -> Object:
        rules = config.offers[self.resource].rules
        copy = config.copy_of(self.resource, obj)
        copy |= translate.host_content(obj, rules, config)
        check_hosts(translate.hostnames_of(obj, rules), config, ())
        named = translate.named_by(obj, rules)
        if data := [(r.kind, data_name(key.name)) for r, key in named if r != SERVICES]:
            copy["metadata"]["annotations"][_NEEDS] = json.dumps(data)
        return copy

    def needs(self, obj: Object) -> Iterable[tuple[Resource, str | None]]:
        try:
            named = json.loads(dig(obj, "metadata", "annotations", _NEEDS, default="[]"))
            return [(_DATA[kind], str(name)) for kind, name in named]
        except (ValueError, TypeError, KeyError):  # It was edited, and is about to be repaired.
            return []

    def usage(self, copy: Object) -> Usage:
        return {f"count/{self.resource.qualified_name}": ONE}

    async def validate(self, tenant: Tenant, review: Review) -> None:
        if not is_installed(tenant, self.resource):
            return
        if review.operation == "DELETE":
            raise Refused("the host would delete it all the same, so it cannot be orphaned")
        await super().validate(tenant, review)
        await self._check_names(tenant, review.obj)
        if review.old is None:
            key, rules = Key.of(review.obj), tenant.config.offers[self.resource].rules
            # Those that wait count too, or a later one would take their place.
            if len(tenant.watches[self.resource].objects.keys() - {key}) >= rules.limit:
                raise Refused(f"the tenant may have {rules.limit} {rules.name}", EXCEEDED)
            if any(p.namespace == key.namespace for p in tenant.watches[NETWORK_POLICIES].objects):
                review.warnings.extend(exports.beyond_policies(self.resource, rules))

    async def reconcile(self, tenant: Tenant, key: Key, obj: Object | None) -> None:
        if self.resource not in tenant.state(Installed):
            return  # The pass of its CRD brings it back.
        if not tenant.host.watches[self.resource].synced.is_set():
            raise NotYet("Behind", f"the host's {self.resource.plural} are not listed", retry_in=5)
        if obj and is_deleting(obj):
            await self._delete(tenant, obj)
        elif obj:
            await self._provide(tenant, obj)
        elif (copy := tenant.copy_of(self.resource, key)) and not copy.is_deleting:
            message = (
                "it has gone from the tenant, but its deletion was not seen, so its copy is kept;"
                " create it again to take that back, or run `kubectl delete"
                f" {self.resource.qualified_name} {copy.key.name} -n {copy.key.namespace}`"
            )
            raise Refused(message, NEEDS_ADMINISTRATOR)
        elif not tenant.uid_of(NAMESPACES, namespace := Key("", key.namespace)):
            tenant.enqueue(NAMESPACES, namespace)

    async def _provide(self, tenant: Tenant, obj: Object) -> None:
        key, offer = Key.of(obj), tenant.config.offers[self.resource]
        manifest = self.to_host(obj, tenant.config)
        held = Reconciled(tenant.client, self.resource, obj)
        await held.add_finalizer(FINALIZER)
        with tenant.copies.referring(self.references(manifest)):
            await self._prepare_namespace(tenant, key.namespace)
            named = translate.named_by(obj, offer.rules)
            await ensure_references(tenant, data := [one for one in named if one[0] != SERVICES])
            await names.hold(tenant, dict.fromkeys(data))
            known = tenant.copy_of(self.resource, key)
            if not known or known.note(DIGEST) != digest(manifest):
                names.check_all_are_held(tenant, key.namespace)
            await self._check_services(tenant, obj)
            hosts_of = partial(translate.hostnames_of, rules=offer.rules)
            copy = await put_with_hosts(tenant, self.resource, obj, manifest, hosts_of)
        live = await tenant.live(copy)
        status = translate.tenant_status(held.obj, live, tenant.config, is_dated=offer.has_status)
        if changes := merge_patch(dig(held.obj, "status", default={}), status):
            patch = {"metadata": only(obj["metadata"], "uid"), "status": changes}
            subresource = "status" if offer.has_status else ""
            await tenant.client.patch(self.resource, key, patch, subresource=subresource)
        await tenant.pass_up(self.resource, held.obj, live, {})
        requeue_after(await exports.export(tenant, held.obj, live, offer.rules))

    async def _prepare_namespace(self, tenant: Tenant, name: str) -> None:
        await ensure_namespace(tenant, name)
        [(note, _)] = (record := record_of(self.resource)).items()
        if (namespace := tenant.copy_of(NAMESPACES, Key("", name))) and not namespace.note(note):
            await tenant.annotate(namespace, record)

    async def _check_names(self, tenant: Tenant, obj: Object) -> None:
        """That no host name and no Service which it names is somebody else's."""
        rules = tenant.config.offers[self.resource].rules
        hosts_of = partial(translate.hostnames_of, rules=rules)
        copy = tenant.copy_of(self.resource, Key.of(obj))
        taken = await hosts_taken(tenant, self.resource, obj, copy, hosts_of)
        check_hosts(hosts_of(obj), tenant.config, taken)
        await self._check_services(tenant, obj)

    async def _check_services(self, tenant: Tenant, obj: Object) -> None:
        rules = tenant.config.offers[self.resource].rules
        for resource, key in translate.named_by(obj, rules):
            if resource == SERVICES and not tenant.copy_of(SERVICES, key):
                shown = await tenant.client.get(SERVICES, key)
                if not (shown and await exports.is_exported(tenant, SERVICES, shown)):
                    await tenant.check_not_foreign(SERVICES, tenant.config.host_key(key))

    async def _delete(self, tenant: Tenant, obj: Object) -> None:
        """Its finalizer stays for as long as the host's controller needs to clean up."""
        live = await tenant.host.client.get(self.resource, tenant.config.host_key(Key.of(obj)))
        copy = self.as_copy(live) if live else None
        if copy and (copy.root, copy.source_uid) == (tenant.root, obj["metadata"]["uid"]):
            name = Key("", self.resource.qualified_name)
            crd = await tenant.client.get(CRDS, name, metadata_only=True)
            # Deleting a CRD deletes its objects, which nobody may have meant.
            if crd and not is_deleting(crd):
                await tenant.remove(copy)
                raise NotYet("Terminating", f"{copy.key} is being deleted", retry_in=5)
        exports.forget(tenant, obj)
        await Reconciled(tenant.client, self.resource, obj).remove_finalizers(FINALIZER)
