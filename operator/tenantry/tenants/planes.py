"""The steps that every control plane takes, whether it is a tenant's or a spare in a pool."""

from dataclasses import dataclass

from tenantry.apply.applier import OwnedObjects
from tenantry.apply.changes import Action
from tenantry.kube.connection import Connection
from tenantry.kube.objects import Key, Object
from tenantry.kube.problems import NotYet
from tenantry.manager.context import ControllerContext
from tenantry.tenants.api import workloads_of
from tenantry.tenants.credentials import Credentials
from tenantry.tenants.health import HealthWatch
from tenantry.tenants.names import CLUSTER_VERSIONS, NATIVE
from tenantry.tenants.provisioners.care import Build
from tenantry.tenants.provisioners.chosen import ChosenProvisioner
from tenantry.tenants.provisioners.protocol import ControlPlane, Secrets
from tenantry.tenants.secrets import ensure_credentials
from tenantry.tenants.syncer import support

_RECHECK_DELETION_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Prepared(Build):
    credentials: Credentials

    def connection(self) -> Connection:
        """To its API server, as its administrator."""
        return self.credentials.connection(self.layout)


class ControlPlanes:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._client = context.client
        self._provisioner = context.shared(ChosenProvisioner)
        self._has_workloads = self._provisioner.name == NATIVE and context.is_controller_enabled(
            "syncer"
        )
        self.health = HealthWatch(context, self._provisioner.control_plane_changed)

    async def prepare(
        self,
        plane: ControlPlane,
        owned: OwnedObjects,
        namespace: Object,
        seed: Secrets | None = None,
    ) -> Prepared:
        """Its namespace, addresses and keys. `seed` has keys to take in place of new ones."""
        await self._provisioner.prepare(plane.version)
        await owned.apply("namespace", [namespace])
        layout = await self._provisioner.reserve(plane, owned)
        credentials = await ensure_credentials(self._client, owned, plane, layout, seed or {})
        return Prepared(
            plane=plane,
            layout=layout,
            secrets=credentials.secrets,
            owned=owned,
            credentials=credentials,
        )

    async def run(self, build: Prepared, version_name: str) -> tuple[str, str | None]:
        """Returns once it serves: the version that it gives, and what it is short of."""
        plane = build.plane
        shortfall = await self._provisioner.run(plane, build.layout, build.secrets, build.owned)
        version = await self.health.check(
            plane.root,
            build.connection(),
            wait_for_controllers=not plane.has_run and plane.version.has_controller_manager,
        )
        await self.support(build, version_name)
        return version, shortfall

    async def support(self, build: Prepared, version_name: str) -> None:
        if self._has_workloads:
            versions = self._context.informer_factory.feed(CLUSTER_VERSIONS).objects
            if policy := workloads_of(versions.get(Key("", version_name))):
                await support.ensure_support(self._client, build, policy)

    async def stop_workloads(self, root: str) -> None:
        if self._has_workloads:
            await support.stop_pods(self._client, root)

    async def stop_for_good(self, root: str) -> None:
        self.health.forget(root)
        await self._provisioner.remove(root)

    async def delete_objects(self, root: str, owned: OwnedObjects, reason: str) -> None:
        workloads = await support.remove_namespaces(self._client, root)
        if left := (await owned.delete()).having(Action.DELETING):
            raise NotYet(reason, f"waiting for {left[0]} to go", retry_in=_RECHECK_DELETION_SECONDS)
        if workloads:
            raise NotYet(reason, f"waiting for Namespace {workloads[0]} to go", retry_in=1)
