"""The Cluster API bridge: a VirtualCluster that stands for a Cluster which somebody else runs."""

from tenantry.api.virtualcluster import Phase, VirtualCluster
from tenantry.api.virtualcluster import VirtualClusterStatus as Status
from tenantry.api.wellknown import CLUSTER_API, CLUSTER_API_NAME, KUBECONFIG_KEY
from tenantry.capi.clusters import Cluster, Clusters
from tenantry.clusters.health import HealthWatch
from tenantry.clusters.relay_job import relay_to
from tenantry.controller.finalizers import Finalizer
from tenantry.controller.reconciler import Reconciler
from tenantry.controller.status import Reconciled
from tenantry.kube.cache.store import Store
from tenantry.kube.conditions import cut
from tenantry.kube.kinds import POLICIES, POLICY_BINDINGS, SECRETS
from tenantry.kube.objects import Key, dig, is_deleting, secret_data
from tenantry.kube.problems import NeedsChange, NotYet, Problem
from tenantry.kube.rest import connection
from tenantry.manager import ControllerContext
from tenantry.manager.markers import deletion_markers

Tenant = Reconciled[VirtualCluster]

FINALIZER = "tenantry.dev/cluster-api"
_UPSTREAM_FINALIZER = "virtualcluster.finalizer.capi"
_GUARD = Key("", "tenantry-cluster-api")
_PROVISIONED = ("ClusterRunning", "tenant cluster provisioned")
# For what is not watched: the kubeconfig's Secret, the policy, and Cluster API's own arrival.
_RECHECK_SECONDS = 10


class BridgeReconciler(Reconciler[VirtualCluster]):
    def __init__(self, context: ControllerContext, tenants: Store) -> None:
        markers = context.shared(deletion_markers)
        finalizer = Finalizer(FINALIZER, _UPSTREAM_FINALIZER, markers=markers)
        super().__init__(VirtualCluster, context.informers, finalizer)
        self._context = context
        self._client = context.client
        self._tenants = tenants
        self._queue = context.run_controller("capi", tenants, self.reconcile)
        self._health = HealthWatch(context, self._queue.add)
        self._clusters = context.shared(Clusters)
        self._clusters.subscribe(self._cluster_changed)
        self._provisioned: set[Key] = set()

    async def fetch(self, key: Key) -> Tenant | None:
        # Every tenant's events come here too, and most are not worth a request.
        cached = self._tenants.objects.get(key)
        is_ours = cached and VirtualCluster.of(cached).follows_cluster_api
        tenant = await super().fetch(key) if is_ours else None
        return tenant if tenant and tenant.model.follows_cluster_api else None

    def is_leaving(self, tenant: Tenant) -> bool:
        return tenant.model.is_leaving

    async def converge(self, tenant: Tenant) -> None:
        self._provisioned.discard(tenant.key)
        # The status comes first: from then on it is ours, even if the annotation is removed.
        claim = Status(provisioner=CLUSTER_API, cluster_namespace=tenant.key.namespace)
        await tenant.update_status(claim)
        await self.finalizer.add(tenant)
        await self._wait_until_provisioned(tenant)
        self._provisioned.add(tenant.key)
        await self._check_kubeconfig(tenant)

    async def report_problem(self, tenant: Tenant, problem: Problem) -> None:
        phase: str | None = Phase.RUNNING if tenant.key in self._provisioned else Phase.PENDING
        phase = tenant.status.phase if tenant.model.is_leaving else phase
        phase = Phase.ERROR if isinstance(problem, NeedsChange) else phase
        status = Status(phase=phase, reason=problem.reason, message=cut(problem.message))
        await tenant.report(problem, status)

    async def forget(self, key: Key) -> None:
        self._provisioned.discard(key)
        self._health.forget(key)

    async def _wait_until_provisioned(self, tenant: Tenant) -> None:
        if (key := tenant.model.cluster_api_cluster) is None:
            raise NeedsChange("NoCluster", f"the annotation {CLUSTER_API_NAME} was removed")
        if (resource := await self._clusters.resource()) is None:
            raise NotYet("NoCluster", "Cluster API is not installed", retry_in=_RECHECK_SECONDS)
        if (cluster := await self._client.get(resource, key)) is None:
            raise NotYet("NoCluster", f"Cluster {key} does not exist")
        phase = dig(cluster, "status", "phase", default="Pending")
        phase = "Deleting" if is_deleting(cluster) else phase
        if phase == "Failed":
            message = f"Cluster {key} has failed: {Cluster(cluster).failure}"
            raise NeedsChange("ClusterFailed", message)
        if phase != "Provisioned":
            raise NotYet("ClusterCreating", f"Cluster {key} is {phase}")

    async def _check_kubeconfig(self, tenant: Tenant) -> None:
        """Provisioned says only that there is an address, not that anything answers there."""
        key = tenant.model.kubeconfig_secret
        try:
            secret = await self._client.get(SECRETS, key) or {}
            if not (kubeconfig := secret_data(secret).get(KUBECONFIG_KEY)):
                raise NotYet("NoKubeconfig", f"waiting for a kubeconfig in Secret {key}")
            server = connection.from_inline(kubeconfig, source=f"the kubeconfig in Secret {key}")
            serving = await self._health.check(tenant.key, server, wait_for_controllers=False)
        except Problem as problem:
            problem.retry_in = _RECHECK_SECONDS
            raise
        reason, message = _PROVISIONED
        status = Status(
            phase=Phase.RUNNING,
            reason=reason,
            message=message,
            endpoint=server.server,
            relay=relay_to(server.server, self._context.settings.helper_image),
            kubernetes_version=serving.version,
        )
        await tenant.report(_PROVISIONED, status)

    async def finalize(self, tenant: Tenant) -> None:
        await self.forget(tenant.key)
        key = None if await self.finalizer.is_orphaned(tenant) else tenant.model.cluster_api_cluster
        resource = await self._clusters.resource()
        if key and resource and (cluster := await self._client.get(resource, key)):
            if not is_deleting(cluster):
                await self._insist_on_guard()
                await self._client.delete_object(resource, cluster)
            raise NotYet("Deleting", f"waiting for Cluster {key} to go", retry_in=_RECHECK_SECONDS)

    async def _insist_on_guard(self) -> None:
        for resource in (POLICIES, POLICY_BINDINGS):
            if await self._client.get(resource, _GUARD, metadata_only=True) is None:
                message = f"no Cluster is deleted while the {resource.kind} {_GUARD} is missing"
                raise NeedsChange("NoAdmissionPolicy", message, retry_in=_RECHECK_SECONDS)

    def _cluster_changed(self, cluster: Key, *_: object) -> None:
        for key, tenant in self._tenants.objects.items():
            if (
                key.namespace == cluster.namespace
                and VirtualCluster.of(tenant).cluster_api_cluster == cluster
            ):
                self._queue.add(key)
