"""Turns a VirtualCluster into a control plane, keeps it one, and takes it away again."""

from tenantry.apply.applier import OwnedObjects
from tenantry.apply.changes import Action
from tenantry.apply.ownership import Owner
from tenantry.kube.durations import now
from tenantry.kube.kinds import NAMESPACES
from tenantry.kube.objects import Key, dig, is_deleting
from tenantry.kube.problems import NeedsChange, NotYet, Problem
from tenantry.kube.subject import Subject
from tenantry.manager.context import ControllerContext
from tenantry.manager.workers import as_problem, is_stale_write
from tenantry.tenants import manifests
from tenantry.tenants.adoption import UPSTREAM_FINALIZER, adoption_for, is_root_of
from tenantry.tenants.api import Workloads, workloads_of
from tenantry.tenants.health import HealthWatch
from tenantry.tenants.names import (
    CLUSTER_VERSIONS,
    NATIVE,
    VIRTUAL_CLUSTERS,
    follows_cluster_api,
    root_namespace_name,
)
from tenantry.tenants.provisioners.chosen import ChosenProvisioner
from tenantry.tenants.record import control_plane_of, named_version, record_version
from tenantry.tenants.secrets import ensure_credentials
from tenantry.tenants.status import has_run, report_problem, report_running
from tenantry.tenants.syncer import support
from tenantry.tenants.warnings import layout_warnings, version_warnings

FINALIZER = "tenantry.dev/control-plane"
_RECHECK_DELETION_SECONDS = 10


class ReconcileVirtualCluster:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._client = context.client
        self._provisioner = context.shared(ChosenProvisioner)
        self._health = HealthWatch(context, self._provisioner.control_plane_changed)
        self.tenant_at: dict[str, Key] = {}
        """Who has which root namespace."""

    async def reconcile(self, key: Key) -> float | None:
        if (obj := await self._client.get(VIRTUAL_CLUSTERS, key)) is None:
            self._forget(key)
            return None
        tenant = Subject(self._client, VIRTUAL_CLUSTERS, obj)
        if follows_cluster_api(obj):
            # It may have been ours while it waited for a ClusterVersion.
            await tenant.remove_finalizers(FINALIZER)
            return None
        try:
            with as_problem():
                return await (self._delete if is_deleting(obj) else self._converge)(tenant)
        except Problem as problem:
            if not is_stale_write(problem):
                await report_problem(tenant, problem, timeout=self._provisioner.timeout)
            raise

    async def _converge(self, tenant: Subject) -> float:
        self._refuse_other_provisioner(tenant)
        await tenant.add_finalizer(FINALIZER)
        await tenant.remove_finalizers(UPSTREAM_FINALIZER)
        if not has_run(tenant.obj):
            await self._follow_version(tenant)
        plane = control_plane_of(tenant)
        self.tenant_at[plane.root] = tenant.key
        tenant.warnings |= version_warnings(plane.version)
        await self._provisioner.prepare(plane.version)

        owned = await self._open(tenant, plane.root)
        await owned.apply("namespace", [manifests.root_namespace(tenant.obj, plane.root)])
        layout = await self._provisioner.reserve(plane, owned)
        tenant.warnings |= layout_warnings(plane, layout)
        credentials = await ensure_credentials(self._client, owned, plane, layout)
        if shortfall := await self._provisioner.run(plane, layout, credentials.secrets, owned):
            tenant.warnings["Degraded"] = shortfall

        version = await self._health.check(
            plane.root,
            credentials.connection(layout),
            wait_for_controllers=not plane.has_run and plane.version.has_controller_manager,
        )
        if policy := self._workloads_of(tenant):
            await support.ensure_support(
                self._client, owned, plane, layout, credentials.secrets, policy
            )
        kubeconfig = credentials.admin_kubeconfig(name=tenant.key.name, server=layout.url)
        await owned.apply("kubeconfig", [manifests.kubeconfig(tenant.obj, kubeconfig)])
        await report_running(
            tenant, endpoint=layout.url, serviceCidr=layout.service_cidr, kubernetesVersion=version
        )
        return (credentials.renew_at - now()).total_seconds()

    def _workloads_of(self, tenant: Subject) -> Workloads | None:
        if self._provisioner.name != NATIVE or not self._context.is_controller_enabled("syncer"):
            return None
        versions = self._context.informer_factory.feed(CLUSTER_VERSIONS).objects
        return workloads_of(versions.get(Key("", tenant.obj["spec"]["clusterVersionName"])))

    async def _follow_version(self, tenant: Subject) -> None:
        """A corrected ClusterVersion may differ in what cannot be changed, so it builds afresh.

        Nothing is lost by that: nobody gets a kubeconfig until the tenant is Ready.
        """
        version = await named_version(self._client, tenant.obj)
        recorded = tenant.status.get("clusterVersion")
        if recorded and version.items() <= recorded.items():
            return
        if recorded and recorded.get("spec") != version["spec"]:
            # With no spec it matches no version, so what is begun here is always finished.
            await tenant.update_status(clusterVersion={"name": recorded["name"]})
            await self._tear_down(tenant, "Rebuilding")
        await record_version(self._client, tenant, version, self._provisioner.name)

    async def _delete(self, tenant: Subject) -> None:
        if {FINALIZER, UPSTREAM_FINALIZER} & set(tenant.finalizers):
            self._refuse_other_provisioner(tenant)
            await self._tear_down(tenant, "Deleting")
            await tenant.remove_finalizers(FINALIZER, UPSTREAM_FINALIZER)

    async def _tear_down(self, tenant: Subject, reason: str) -> None:
        by_rule = root_namespace_name(tenant.key, tenant.obj["metadata"]["uid"])
        root = tenant.status.get("clusterNamespace") or by_rule
        # Only then was the name recorded by us, and not perhaps written by a user.
        if tenant.status.get("provisioner"):
            self._health.forget(root)
            await self._provisioner.remove(root)
        owned = await self._open(tenant, root)
        if not owned.has_existed(NAMESPACES, Key("", root)):
            # Upstream's, of a tenant that was deleted before we took it over.
            namespace = await self._client.get(NAMESPACES, Key("", root))
            if namespace and is_root_of(namespace, tenant.obj) and not is_deleting(namespace):
                await owned.apply("namespace", [manifests.root_namespace(tenant.obj, root)])
        workloads = await support.remove_namespaces(self._client, root)
        if left := (await owned.delete()).having(Action.DELETING):
            raise NotYet(reason, f"waiting for {left[0]} to go", retry_in=_RECHECK_DELETION_SECONDS)
        if workloads:
            raise NotYet(reason, f"waiting for Namespace {workloads[0]} to go", retry_in=1)

    async def _open(self, tenant: Subject, root: str) -> OwnedObjects:
        adoption = adoption_for(tenant.obj, root)
        return await self._context.applier.open(Owner.of(tenant.obj), adoption=adoption)

    def _refuse_other_provisioner(self, tenant: Subject) -> None:
        ours = self._provisioner.name
        if (theirs := dig(tenant.status, "provisioner", default=ours)) != ours:
            message = f"it was built by the provisioner {theirs}, but the operator runs {ours}"
            raise NeedsChange("OtherProvisioner", message)

    def _forget(self, key: Key) -> None:
        # kopf reports no deletion that happened while its watch was down.
        self._context.informer_factory.feed(VIRTUAL_CLUSTERS).forget(key)
        for root in [root for root, tenant in self.tenant_at.items() if tenant == key]:
            self._health.forget(root)
            del self.tenant_at[root]
