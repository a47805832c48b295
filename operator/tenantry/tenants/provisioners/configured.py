"""The provisioner that the settings name, with a time-out on each call to it."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib.metadata import entry_points
from typing import TypeVar, cast

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.apply.applier import OwnedObjects
from tenantry.controlplane import oidc
from tenantry.controlplane.spec import Secrets
from tenantry.kube.durations import format_duration
from tenantry.kube.problems import NeedsChange, Transient
from tenantry.manager.context import ControllerContext
from tenantry.tenants.provisioners.operations import Operations
from tenantry.tenants.provisioners.protocol import ControlPlane, Layout, Provisioner

T = TypeVar("T")


def get_provisioner(name: str) -> type[Provisioner]:
    known = entry_points(group="tenantry.provisioners")
    if name not in known.names:
        choices = ", ".join(sorted(known.names))
        raise NeedsChange("BadSetting", f"unknown provisioner {name!r}; there are: {choices}")
    provisioner: type[Provisioner] = known[name].load()
    return provisioner


class ConfiguredProvisioner:
    def __init__(self, context: ControllerContext) -> None:
        self.name = context.settings.provisioner
        self.timeout = context.settings.provisioner_timeout
        self.on_change: Callable[[str], None] = lambda root: None
        self._provisioner = get_provisioner(self.name)(context, self.control_plane_changed)

    @property
    def has_operations(self) -> bool:
        return hasattr(self._provisioner, "operations")

    @property
    def operations(self) -> Operations:
        if (operations := getattr(self._provisioner, "operations", None)) is None:
            raise NeedsChange("NotSupported", f"the provisioner {self.name} cannot do that")
        return cast(Operations, operations)

    def control_plane_changed(self, root: str) -> None:
        self.on_change(root)

    async def prepare(self, version: ClusterVersionSpec) -> None:
        oidc.check(version)
        await self._in_time(self._provisioner.prepare(version))

    async def reserve(self, plane: ControlPlane, owned: OwnedObjects) -> Layout:
        return await self._in_time(self._provisioner.reserve(plane, owned))

    async def run(
        self, plane: ControlPlane, layout: Layout, secrets: Secrets, owned: OwnedObjects
    ) -> str | None:
        return await self._in_time(self._provisioner.run(plane, layout, secrets, owned))

    async def remove(self, root: str) -> None:
        await self._in_time(self._provisioner.remove(root))

    async def _in_time(self, call: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self.timeout):
                return await call
        except TimeoutError:
            message = f"the provisioner {self.name} hung for {format_duration(self.timeout)}"
            raise Transient("ProvisionerTimeout", message) from None
