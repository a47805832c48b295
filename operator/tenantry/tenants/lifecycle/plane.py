"""The steps that build, run and remove a tenant's control plane."""

from tenantry.api.wellknown import KUBECONFIG_KEY, KUBECONFIG_PART, UPDATING
from tenantry.apply.applier import OwnedObjects
from tenantry.controller.requeue import requeue_after
from tenantry.kube.durations import now
from tenantry.kube.kinds import NAMESPACES, SECRETS
from tenantry.kube.objects import Key, encode_data, is_deleting
from tenantry.kube.problems import NotYet, Problem
from tenantry.tenants.lifecycle import adoption, etcd, rotation, upgrade
from tenantry.tenants.lifecycle.warnings import layout_warnings, version_warnings
from tenantry.tenants.nodes import steps as nodes
from tenantry.tenants.restore import clone, in_place
from tenantry.tenants.runtime import volumes
from tenantry.tenants.runtime.desired import control_plane_of, owner_of, root_namespace
from tenantry.tenants.runtime.tenant import Tenant
from tenantry.tenants.snapshots.backup.schedule import schedule_warnings
from tenantry.tenants.snapshots.store.retired import RetiredAuthorities


async def prepare(tenant: Tenant) -> None:
    """Its namespace, addresses and keys. It runs again after a step that changes its inputs."""
    planes, root = tenant.planes, tenant.root
    planes.state_for(tenant.key, root)  # From here on, news of the control plane brings a pass.
    owned = await _open(tenant)
    seed = await clone.keys_for(tenant, owned) or await in_place.keys_for(tenant)
    plane = control_plane_of(tenant.model, root, tenant.version.spec)
    tenant.warnings |= version_warnings(plane.version) | schedule_warnings(tenant.spec.snapshots)
    namespace = root_namespace(root, tenant.model)
    build = await planes.prepare(plane, tenant.version.name, owned, namespace, seed)
    await tenant.context.shared(RetiredAuthorities).note(tenant.status, build.secrets)
    tenant.warnings |= layout_warnings(plane, build.layout)
    tenant.metrics.set_certificates(tenant.key, build.credentials)
    requeue_after((build.credentials.renew_at - now()).total_seconds())
    tenant.build, tenant.built_from = build, tenant.version.spec


async def run(tenant: Tenant) -> None:
    """Returns once its programs serve the data that it had."""
    is_upgrading = tenant.build.plane.is_upgrading
    async with etcd.maintained(tenant) as build:
        try:
            serving, shortfall = await tenant.planes.run(build, tenant.version.name)
        except Problem as problem:
            raise upgrade.explain(tenant, problem) if is_upgrading else problem from None
        await etcd.verify_data(tenant, serving.identity)
        if shortfall and (is_upgrading or rotation.is_rolling(tenant.status)):
            raise NotYet(UPDATING, shortfall)
        if shortfall:
            tenant.warnings["Degraded"] = shortfall
        await upgrade.finish(tenant, serving.version)
    tenant.when_ready |= build.serving_status(serving)


async def publish_kubeconfig(tenant: Tenant) -> None:
    build = tenant.build
    content = build.credentials.admin_kubeconfig(name=tenant.key.name, server=build.layout.url)
    data = encode_data({KUBECONFIG_KEY: content})
    secret = SECRETS.new(tenant.model.kubeconfig_secret, type="Opaque", data=data)
    await (await tenant.own_objects() or build.owned).apply(KUBECONFIG_PART, [secret])


async def remove_programs(tenant: Tenant) -> None:
    # Only then was the root namespace recorded by us, and not perhaps written by a user.
    if tenant.status.provisioner:
        tenant.state.indexed = ""
        await volumes.before_deletion(tenant)
        await tenant.context.shared(RetiredAuthorities).note(tenant.status)
        tenant.state.release_callers(None)
        tenant.planes.stop_watching(tenant.root)
        await tenant.provisioner.remove(tenant.root)


async def remove_objects(tenant: Tenant, reason: str = "Deleting") -> None:
    if own := await tenant.own_objects():
        await own.delete()
    owned, root = await _open(tenant), tenant.root
    if not owned.inventory.has_existed(NAMESPACES, Key("", root)):
        # Upstream's, of a tenant that was deleted before we took it over.
        live = await tenant.client.get(NAMESPACES, Key("", root))
        if live and adoption.is_root_of(live, tenant.model) and not is_deleting(live):
            await owned.apply("namespace", [root_namespace(root, tenant.model)])
    await nodes.forget(tenant)
    await tenant.planes.delete_objects(root, owned, reason)
    await tenant.planes.index.remove(tenant.key, root)


async def _open(tenant: Tenant) -> OwnedObjects:
    owner = owner_of(tenant.key, tenant.uid, tenant.status)
    in_root = adoption.adoption_for(tenant.model, tenant.root)
    return await tenant.context.applier.open(owner, adoption=in_root)
