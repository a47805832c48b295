"""Puts into a tenant the CRDs of the host's kinds that it is offered."""

from collections.abc import Iterable
from typing import ClassVar

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.clusters.copies.custom import FINALIZER
from tenantry.clusters.copies.withdrawal import offered_kinds, release
from tenantry.kube.conditions import is_true
from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Object, Resource, dig, is_deleting, only
from tenantry.kube.problems import NotYet
from tenantry.syncer.kinds import SyncedKind
from tenantry.syncer.tenant.config import Refused, SyncConfig
from tenantry.syncer.tenant.copies import DIGEST
from tenantry.syncer.tenant.tenant import NEEDS_ADMINISTRATOR, Tenant

# Groups under k8s.io need the first, and Gateway API's controllers and installers read the rest.
_SHOWN_ANNOTATIONS = ("api-approved.kubernetes.io", "gateway.networking.k8s.io/")
_WITHDRAWN = "the host no longer offers this kind, so these objects have no effect"


class Installed(set[Resource]):
    """The offered kinds whose CRD in the tenant is ours."""


class Crds(SyncedKind):
    resource = CRDS
    host_verbs = ("get", "list", "watch")
    selector: ClassVar = {"labels": SYNCED_LABEL}

    def serves(self, config: SyncConfig) -> bool:
        return bool(config.offers)

    def expected(self, tenant: Tenant) -> Iterable[Key]:
        return [Key("", resource.qualified_name) for resource in tenant.config.offers]

    async def reconcile(self, tenant: Tenant, key: Key, present: Object | None) -> None:
        resource = next((r for r in tenant.config.offers if r.qualified_name == key.name), None)
        if resource is None or (present and is_deleting(present) and _is_ours(present)):
            if resource:
                _begin(tenant, resource)  # Its objects have to lose their finalizers.
            return
        if present and not _is_ours(present):
            tenant.state(Installed).discard(resource)
            message = (
                "the tenant has a CRD of its own by that name; delete it there to use the host's"
            )
            raise Refused(message, NEEDS_ADMINISTRATOR, 60)
        if (hosts := await tenant.host.client.get(CRDS, key)) is None:
            raise NotYet("Behind", f"the host's CRD {key.name} has just gone")
        await tenant.keep(CRDS, tenant_crd(hosts, resource), present)
        if present and is_true(present, "Established"):
            _begin(tenant, resource)


class WithdrawnKinds(SyncedKind):
    """Their CRDs and objects stay on both sides, but nothing waits for the syncer any more."""

    resource = Resource("tenantry.dev/v1", "WithdrawnKinds", "withdrawnkinds", namespaced=False)
    selector = None

    def expected(self, tenant: Tenant) -> Iterable[Key]:
        return [Key("", "all")]

    async def run_pass(self, tenant: Tenant, key: Key) -> None:
        named = {kind.name for kind in tenant.config.policy.custom_resources}
        for resource in await offered_kinds(tenant.client):
            if resource.qualified_name not in named:
                await _deprecate(tenant, Key("", resource.qualified_name))
                await release(tenant.client, resource, FINALIZER)


def is_installed(tenant: Tenant, resource: Resource) -> bool:
    """Also before the CRD's pass, which only the tenant's holder makes. The watch has only ours."""
    return bool(tenant.uid_of(CRDS, Key("", resource.qualified_name)))


def tenant_crd(crd: Object, resource: Resource) -> Object:
    """A tenant cannot call the host's conversion webhook, so with one it gets a single version."""
    spec, chosen = crd["spec"], resource.api_version.partition("/")[2]
    are_alike = dig(spec, "conversion", "strategy") != "Webhook"
    versions = [
        version | {"storage": version["name"] == chosen}
        for version in spec["versions"]
        if are_alike or version["name"] == chosen
    ]
    notes = dig(crd, "metadata", "annotations", default={})
    metadata = {"annotations": {k: v for k, v in notes.items() if k.startswith(_SHOWN_ANNOTATIONS)}}
    shown = only(spec, "group", "names", "scope") | {"versions": versions}
    return CRDS.new(Key.of(crd), metadata=metadata, spec=shown)


def _is_ours(crd: Object) -> bool:
    return bool(dig(crd, "metadata", "labels", SYNCED_LABEL))


def _begin(tenant: Tenant, resource: Resource) -> None:
    tenant.state(Installed).add(resource)
    tenant.enqueue_sources(tenant.copies.of(resource))
    for key in tenant.watches[resource].objects:
        tenant.enqueue(resource, key)


async def _deprecate(tenant: Tenant, key: Key) -> None:
    """So that the reply to every request for the kind has a warning."""
    crd = await tenant.client.get(CRDS, key)
    versions = dig(crd, "spec", "versions", default=[])
    if crd and any(version.get("deprecationWarning") != _WITHDRAWN for version in versions):
        for version in versions:
            version |= {"deprecated": True, "deprecationWarning": _WITHDRAWN}
        crd["metadata"]["annotations"].pop(DIGEST, None)  # In case it is offered again.
        await tenant.client.replace(CRDS, crd)
