"""Builds, runs and removes a control plane, whether it is a tenant's or a spare in a pool."""

from collections import defaultdict
from dataclasses import dataclass, replace

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.api.wellknown import NATIVE
from tenantry.api.workloads import Workloads, workloads_of
from tenantry.apply.applier import OwnedObjects
from tenantry.clusters.cluster import Cluster
from tenantry.clusters.conditions import TenantConditions
from tenantry.clusters.connections import Clusters
from tenantry.clusters.copies import removal
from tenantry.clusters.copies.withdrawal import withdraw_syncer
from tenantry.clusters.health import HealthWatch, Serving
from tenantry.clusters.syncer_ca import SyncerAuthority
from tenantry.controlplane.credentials import Credentials
from tenantry.controlplane.dns import (
    API_SERVICE,
    ensure_dns_rights,
    grant_dns_rights_once_it_answers,
)
from tenantry.controlplane.spec import Secrets
from tenantry.kube.objects import Key, Object
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.connection import Connection
from tenantry.manager.context import ControllerContext
from tenantry.tenants.provisioners.configured import ConfiguredProvisioner
from tenantry.tenants.provisioners.native import dns
from tenantry.tenants.provisioners.native.diagnosis import ApiServerRuns
from tenantry.tenants.provisioners.native.manifests import labelled_root
from tenantry.tenants.provisioners.operations import DesiredPlane
from tenantry.tenants.provisioners.protocol import ControlPlane
from tenantry.tenants.runtime.index import ControlPlaneIndex
from tenantry.tenants.runtime.secrets import ensure_credentials
from tenantry.tenants.runtime.state import TenantState


@dataclass(frozen=True, kw_only=True)
class Prepared(DesiredPlane):
    credentials: Credentials

    def connection(self) -> Connection:
        """To its API server, as its administrator."""
        return self.credentials.connection(self.layout)

    def serving_status(self, serving: Serving) -> Object:
        """What a tenant's status says of it once it serves."""
        address = {"endpoint": self.layout.url, "serviceCidr": self.layout.service_cidr}
        if self.plane.version.nodes:
            address["podCidr"] = self.plane.pod_range
        return address | {"kubernetesVersion": serving.version}


class ControlPlanes:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._client = context.client
        self._provisioner = context.shared(ConfiguredProvisioner)
        self._has_workloads = self._provisioner.name == NATIVE and context.is_controller_enabled(
            "syncer"
        )
        self.index = ControlPlaneIndex(context.client, context.settings.namespace)
        self.states = defaultdict[str, TenantState](TenantState)
        """By root namespace, so that a spare's goes with it to its tenant."""
        self._health = HealthWatch(context, self._provisioner.control_plane_changed)
        self._syncer_ca = context.shared(SyncerAuthority)
        self._syncer_ca.subscribe(self._syncer_ca_changed)

    async def prepare(
        self,
        plane: ControlPlane,
        version_name: str,
        owned: OwnedObjects,
        namespace: Object,
        seed: Secrets | None = None,
    ) -> Prepared:
        """Its namespace, addresses and keys. `seed` has keys to take in place of new ones."""
        await self._provisioner.prepare(plane.version)
        if self._provisioner.name == NATIVE:
            namespace = labelled_root(namespace, plane.version)
        await owned.apply("namespace", [namespace])
        layout = await self._provisioner.reserve(plane, owned)
        if self.workloads(version_name):
            await dns.reserve_addresses(self._client, plane, owned)
        address = owned.inventory.notes.addresses.get(API_SERVICE)
        layout = replace(layout, workloads_api_address=address)
        planner, syncer_ca = self.states[plane.root].planner, await self._syncer_ca_for(plane)
        credentials = await ensure_credentials(
            self._client, owned, plane, layout, seed or {}, planner, syncer_ca
        )
        return Prepared(
            plane=plane,
            layout=layout,
            secrets=credentials.secrets,
            owned=owned,
            credentials=credentials,
        )

    async def _syncer_ca_for(self, plane: ControlPlane) -> bytes | None:
        """Also with no `workloads`, since those can be turned on with no restart."""
        version = plane.version
        if self._provisioner.name != NATIVE or not version.kubernetes_version or version.nodes:
            return None
        return (await self._syncer_ca.current()).certificate_pem

    def _syncer_ca_changed(self) -> None:
        for root in self.states:
            self._provisioner.control_plane_changed(root)

    async def run(self, build: Prepared, version_name: str) -> tuple[Serving, str | None]:
        """Returns once it serves: with what, and what it is short of."""
        plane = build.plane
        try:
            shortfall = await self._provisioner.run(plane, build.layout, build.secrets, build.owned)
        except ApiServerRuns:
            await self._start_dns_early(build, version_name)
            raise
        await self._start_dns_early(build, version_name)
        serving = await self._health.check(
            plane.root,
            build.connection(),
            wait_for_controllers=not plane.has_run and plane.version.has_controller_manager,
            identify=True,
        )
        await self.support(build, version_name)
        if self.workloads(version_name):
            self.states[plane.root].has_released_claims = False
        elif not plane.version.nodes:
            await self.release_claims(plane.root, build.connection())
        return serving, shortfall

    def connect(self, build: Prepared) -> Cluster:
        return self._context.shared(Clusters).connect(build.connection())

    async def release_claims(self, root: str, connection: Connection) -> None:
        """With no syncer, our finalizer would hold them for ever. Those deleted now are kept."""
        if not (state := self.states[root]).has_released_claims:
            async with self._context.shared(Clusters).connect(connection) as cluster:
                state.has_released_claims = not await withdraw_syncer(cluster.client)
            if not state.has_released_claims:  # The syncer may have been stopping only just then.
                self._provisioner.control_plane_changed(root)

    def workloads(self, version_name: str) -> Workloads | None:
        """None if the tenants of that ClusterVersion run no pods."""
        versions = self._context.informers.feed(CLUSTER_VERSIONS).objects
        return workloads_of(versions.get(Key("", version_name))) if self._has_workloads else None

    async def support(self, build: Prepared, version_name: str) -> None:
        if policy := self.workloads(version_name):
            if not build.plane.has_run:
                await self._grant_dns_rights(build)
            port = self._context.settings.syncer_port
            await dns.ensure_support(self._client, build, policy, syncer_port=port)

    async def _grant_dns_rights(self, build: Prepared) -> None:
        """Ahead of the syncer: a DNS server that is refused waits ever longer to ask again."""
        async with self.connect(build) as cluster:
            await ensure_dns_rights(cluster.client)

    async def _start_dns_early(self, build: Prepared, version_name: str) -> None:
        """A new tenant's first pod waits for its DNS, which needs no more than the API server."""
        root, state = build.plane.root, self.states[build.plane.root]
        if build.plane.has_run or not self.workloads(version_name):
            if state.dns_grant:
                state.dns_grant.cancel()
            return

        async def grant() -> None:
            async with self.connect(build) as cluster:
                await grant_dns_rights_once_it_answers(cluster.client)
            self._provisioner.control_plane_changed(root)

        if state.dns_grant is None:
            state.dns_grant = self._context.spawn(f"rights of the DNS of {root}", grant())
            state.on_stop.callback(state.dns_grant.cancel)
        elif state.dns_grant.done():
            await self.support(build, version_name)

    async def stop_workloads(self, root: str, *, spare_work: bool = False) -> None:
        if self._has_workloads and (
            pods := await removal.stop_pods(self._client, root, spare_work=spare_work)
        ):
            raise NotYet("Stopping", f"waiting for Pod {pods[0]} to end", retry_in=1)

    def state_for(self, tenant: Key, root: str) -> TenantState:
        self.states[root].tenant = tenant
        return self.states[root]

    def stop_watching(self, root: str) -> None:
        """Before its programs are stopped."""
        self._health.forget(root)
        self.states[root].stop()

    def forget(self, root: str) -> None:
        self.stop_watching(root)
        self.states.pop(root).release_callers(None)
        self._context.shared(TenantConditions).forget(root)

    async def delete_objects(self, root: str, owned: OwnedObjects, reason: str) -> None:
        workload = await self._remove_workloads(root)
        changes = await owned.delete()
        if workload:
            raise NotYet(reason, f"waiting for {workload} to go", retry_in=1)
        changes.check_gone(reason)

    async def _remove_workloads(self, root: str) -> str | None:
        """Names one that is left."""
        # Pods first: a namespace that finds one looks again only after half its grace period.
        if self._has_workloads and (
            pods := await removal.stop_pods(self._client, root, removal.LAST_GRACE)
        ):
            return f"Pod {pods[0]}"
        namespaces = await removal.remove_namespaces(self._client, root)
        return f"Namespace {namespaces[0]}" if namespaces else None
