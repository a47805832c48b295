"""What the reconciler tells a provisioner, and what it asks of one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.apply.applier import OwnedObjects
from tenantry.controlplane.service_range import is_within
from tenantry.controlplane.spec import Addresses, PlaneSpec, Secrets
from tenantry.manager.context import ControllerContext

NON_ROOT = (65532, 65532)


@dataclass(frozen=True, kw_only=True)
class ControlPlane(PlaneSpec):
    """What is to run, and where it stands in its life."""

    has_run: bool = False
    """It has data and users, so its address must stay and it must not start empty."""
    url: str | None = None
    """The address that those users know."""
    is_upgrading: bool = False
    """`version` is new to it, and the API server should have it before the controller manager."""
    is_asleep: bool = False
    is_restoring: bool = False
    """Its data is being replaced, or has been given up, so there may be none."""


@dataclass(frozen=True, kw_only=True)
class Layout(Addresses):
    """The addresses that a provisioner has settled for a control plane."""

    host_service_cidr: str | None = None
    """Set where Services should have the same IPs on the host as in the tenant."""
    run_as: tuple[int, int] = NON_ROOT
    """The user and the group of its pods."""
    helper_image: str = ""
    """The operator's own, for the tunnel's server."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """What is amiss without keeping it from running: from a condition's type to its message."""

    @property
    def shares_range(self) -> bool:
        return is_within(self.service_cidr, self.host_service_cidr)


class Provisioner(Protocol):
    """Each method is called again and again, makes the next step, and never waits for long.

    To stop short it raises NotYet, Transient or NeedsChange, whose words the user sees.
    """

    def __init__(self, context: ControllerContext, changed: Callable[[str], None]) -> None:
        """Calling `changed` with a root namespace brings another pass for that control plane."""

    async def prepare(self, version: ClusterVersionSpec) -> None:
        """Return if control planes of this version can be run now."""

    async def reserve(self, plane: ControlPlane, owned: OwnedObjects) -> Layout:
        """Settle the addresses. The root namespace exists."""

    async def run(
        self, plane: ControlPlane, layout: Layout, secrets: Secrets, owned: OwnedObjects
    ) -> str | None:
        """Return if it can serve: with a message, if it does so with less than it should have.

        `secrets` are in the root namespace too.
        """

    async def remove(self, root: str) -> None:
        """Remove whatever was made other than through `owned`, from any half-built state."""
