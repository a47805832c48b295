"""All that the operator keeps in memory about one tenant, from one pass to the next.

A restart loses it, so nothing here may be needed for a pass to do the right thing.
"""

import asyncio
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime

from tenantry.controlplane.datastore.maintenance import EtcdMaintainer
from tenantry.controlplane.spec import Secrets
from tenantry.kube.objects import Key
from tenantry.tenants.runtime.proxy import WakeProxy
from tenantry.tenants.runtime.secrets import Planner
from tenantry.tenants.snapshots.store.sources import Source


@dataclass
class OpenedSnapshot:
    request: tuple[str, str]
    """The UID of the tenant that asked for it, and in which words."""
    source: Source
    keys: Secrets | None = None


@dataclass
class TenantState:
    tenant: Key | None = None
    """None while the control plane is a spare in a pool."""
    planner: Planner = field(default_factory=Planner)
    etcd: EtcdMaintainer | None = None
    has_released_claims: bool = False
    dns_grant: asyncio.Task[None] | None = None
    """It ends when a new tenant's DNS server has its rights, and can be started."""
    on_stop: ExitStack = field(default_factory=ExitStack)
    proxy: WakeProxy | None = None
    redirected_at: float | None = None
    """When its address was first seen to lead to the operator, as it fell asleep."""
    audit_read_at: datetime | None = None
    snapshot: OpenedSnapshot | None = None
    indexed: str = ""
    """A hash of what was last written to the index."""
    silent_since: float | None = None
    """When its deletion first failed to read its volumes."""

    def stop(self) -> None:
        """Drop what holds only while its programs run."""
        self.on_stop.close()
        self.planner, self.etcd, self.has_released_claims = Planner(), None, False
        self.dns_grant = None

    def release_callers(self, url: str | None) -> None:
        """Pass those who wait for it to wake on to `url`, or send them away."""
        if self.proxy:
            self.proxy.release(url)
        self.proxy = None
