"""What upgrades, snapshots and sleep ask of a provisioner. One may do without them."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.apply.applier import OwnedObjects
from tenantry.controlplane.spec import Secrets
from tenantry.kube.problems import NeedsChange
from tenantry.tenants.provisioners.protocol import ControlPlane, Layout

# Opens a snapshot's etcd database, each time from its start.
Database = Callable[[], AsyncIterator[bytes]]
# Takes connections at an address and a port (0 for any), and returns the port.
Listen = Callable[[str, int], Awaitable[int]]

PREFLIGHT, REDIRECT = "rehearsal", "diversion"
"""Parts of the inventory, which the caller removes when they have served."""
CANNOT_RESTORE = "CannotRestore"
"""The type of a condition."""
RESTORE_FLAGS = ("name", "initial-cluster", "initial-cluster-token", "initial-advertise-peer-urls")
"""Those of etcd's flags that its tool needs to restore a member."""


def refuse_change(old: ClusterVersionSpec, new: ClusterVersionSpec, provisioner: str) -> None:
    """For a provisioner that runs a control plane in one shape only."""
    for field in ("replicas", "storage", "expose"):
        if getattr(old, field) != getattr(new, field):
            message = f"spec.{field} cannot be changed under the provisioner {provisioner}"
            raise NeedsChange("Invalid", message)


@dataclass(frozen=True, kw_only=True)
class DesiredPlane:
    plane: ControlPlane
    layout: Layout
    secrets: Secrets
    owned: OwnedObjects


class Operations(Protocol):
    """As with a provisioner, each method makes the next step, and raises until it is done."""

    async def preflight(self, build: DesiredPlane) -> None:
        """Return if this version's programs start and take their flags. Touch none that run."""

    async def check_change(self, build: DesiredPlane, new: ClusterVersionSpec) -> None:
        """Return if it can get the replicas, storage and exposure of `new`. Change nothing."""

    async def begin_change(self, build: DesiredPlane, new: ClusterVersionSpec) -> None:
        """Note what it has now, since `new` is about to be recorded. That may yet fail."""

    async def etcd_url(self, root: str) -> str: ...

    async def etcd_members(self, root: str) -> dict[str, str]:
        """The URL of each that has an address, whether it is ready or not."""

    async def etcd_room(self, root: str, member: str) -> int | None:
        """The bytes that its database, and a copy of it, can take on disk. None if unknown."""

    async def restore(
        self, build: DesiredPlane, database: Database, revision_bump: int = 0
    ) -> None:
        """Give this data, in place of any other, to a control plane that does not run.

        Its revision is raised by `revision_bump`, where etcd's tool can do that.
        """

    async def stop(self, build: DesiredPlane) -> None:
        """Return when none of its programs runs. The data stays."""

    async def redirect(self, build: DesiredPlane, listen: Listen) -> None:
        """Have connections to its address come to the operator."""

    def audit_log(self, root: str, since: datetime) -> AsyncIterator[bytes]:
        """Lines that its API servers have logged, at least since then."""
