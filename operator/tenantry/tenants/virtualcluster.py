"""Turns a VirtualCluster into a control plane, keeps it one, and takes it away again."""

from datetime import timedelta

from tenantry.apply.applier import OwnedObjects
from tenantry.apply.changes import Action
from tenantry.apply.ownership import Owner
from tenantry.kube.durations import now, timestamp
from tenantry.kube.objects import Key, dig, is_deleting
from tenantry.kube.problems import NeedsChange, NotYet, Problem
from tenantry.kube.subject import Subject
from tenantry.manager.context import ControllerContext
from tenantry.manager.workers import as_problem, is_stale_write
from tenantry.tenants import manifests
from tenantry.tenants.api import ClusterVersionSpec, VirtualClusterSpec
from tenantry.tenants.health import HealthWatch
from tenantry.tenants.names import CLUSTER_VERSIONS, VIRTUAL_CLUSTERS, Phase, root_namespace_name
from tenantry.tenants.provisioners.chosen import ChosenProvisioner
from tenantry.tenants.provisioners.protocol import ControlPlane
from tenantry.tenants.secrets import ensure_credentials
from tenantry.tenants.status import has_run, report_problem, report_running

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
        plane = await self._settle_inputs(tenant)
        self.tenant_at[plane.root] = tenant.key
        await self._provisioner.prepare(plane.version)

        owned = await self._open(tenant)
        await owned.apply("namespace", [manifests.root_namespace(tenant.obj, plane.root)])
        layout = await self._provisioner.reserve(plane, owned)
        credentials = await ensure_credentials(self._client, owned, plane, layout)
        await self._provisioner.run(plane, layout, credentials.secrets, owned)

        kubeconfig = credentials.admin_kubeconfig(name=tenant.key.name, server=layout.url)
        await owned.apply("kubeconfig", [manifests.kubeconfig(tenant.obj, kubeconfig)])
        version = await self._health.check(
            plane.root,
            credentials.admin_kubeconfig(name=plane.root, server=layout.inner_url),
            wait_for_controllers=not plane.has_run,
        )
        await report_running(
            tenant, endpoint=layout.url, serviceCidr=layout.service_cidr, kubernetesVersion=version
        )
        return (credentials.renew_at - now()).total_seconds()

    async def _settle_inputs(self, tenant: Subject) -> ControlPlane:
        """Record what the tenant is built from before anything is built."""
        spec = VirtualClusterSpec.model_validate(tenant.obj["spec"])
        if not has_run(tenant.obj):
            await self._record_version(tenant, spec.cluster_version_name)
        domain = manifests.external_domain(tenant.obj)
        return ControlPlane(
            root=tenant.status["clusterNamespace"],
            version=ClusterVersionSpec.model_validate(dig(tenant.status, "clusterVersion", "spec")),
            cluster_domain=spec.cluster_domain,
            service_cidr=tenant.status.get("serviceCidr") or spec.service_cidr,
            leaf_lifetime=timedelta(days=spec.pki_expire_days),
            extra_sans=(*spec.extra_sans, *([domain] if domain else [])),
            has_run=has_run(tenant.obj),
        )

    async def _record_version(self, tenant: Subject, name: str) -> None:
        if (version := await self._client.get(CLUSTER_VERSIONS, Key("", name))) is None:
            raise NotYet("ClusterVersionNotFound", f"ClusterVersion {name} does not exist")
        record = {"name": name, "spec": dig(version, "spec", default={})}
        if record.items() <= tenant.status.get("clusterVersion", {}).items():
            return
        root = root_namespace_name(tenant.key, tenant.obj["metadata"]["uid"])
        await tenant.update_status(
            phase=Phase.PENDING,
            clusterNamespace=tenant.status.get("clusterNamespace") or root,
            provisioner=self._provisioner.name,
            clusterVersion={**record, "recordedAt": timestamp(now())},
        )

    async def _delete(self, tenant: Subject) -> None:
        if FINALIZER not in tenant.finalizers:
            return
        self._refuse_other_provisioner(tenant)
        if tenant.status.get("provisioner"):
            self._health.forget(tenant.status["clusterNamespace"])
            await self._provisioner.remove(tenant.status["clusterNamespace"])
        changes = await (await self._open(tenant)).delete()
        if left := changes.having(Action.DELETING):
            message = f"waiting for {left[0]} to go"
            raise NotYet("Deleting", message, retry_in=_RECHECK_DELETION_SECONDS)
        await tenant.remove_finalizers(FINALIZER)

    async def _open(self, tenant: Subject) -> OwnedObjects:
        return await self._context.applier.open(Owner.of(tenant.obj))

    def _refuse_other_provisioner(self, tenant: Subject) -> None:
        ours = self._provisioner.name
        if (theirs := tenant.status.get("provisioner", ours)) != ours:
            message = f"it was built by the provisioner {theirs}, but the operator runs {ours}"
            raise NeedsChange("OtherProvisioner", message)

    def _forget(self, key: Key) -> None:
        # kopf reports no deletion that happened while its watch was down.
        self._context.informer_factory.feed(VIRTUAL_CLUSTERS).forget(key)
        for root in [root for root, tenant in self.tenant_at.items() if tenant == key]:
            self._health.forget(root)
            del self.tenant_at[root]
