"""A command's way to a tenant's API. It has no manager, and nothing to watch or to wait for.

As for the operator, a tenant is asked who it is, so an inventory is never read against the wrong
cluster.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from tenantry.apply.drift import DriftWatch
from tenantry.apply.inventory import Inventory
from tenantry.apply.target import Target
from tenantry.clusters import names
from tenantry.clusters.cluster import Cluster
from tenantry.clusters.forward import Say, reachable
from tenantry.kube.objects import Key
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.connection import from_inline


class DirectCluster(Cluster):
    """The host or a tenant. Either may have tenants, each of which is connected to once."""

    def __init__(
        self, client: Client, closing: AsyncExitStack, say: Say, kubeconfig: bytes | None = None
    ) -> None:
        super().__init__(client)
        self.name = "host"
        """As inventories give it."""
        self.kubeconfig = kubeconfig
        self._closing, self._say = closing, say
        self._connecting = asyncio.Lock()
        self._tenants: dict[Key, DirectCluster] = {}

    @property
    def target(self) -> Target:
        drift = DriftWatch(self.informers)
        return Target(name=self.name, client=self.client, discovery=self.discovery, drift=drift)

    async def tenant(self, key: Key) -> "DirectCluster":
        async with self._connecting:
            if key not in self._tenants:
                self._tenants[key] = await self._connect(key)
            return self._tenants[key]

    async def _connect(self, key: Key) -> "DirectCluster":
        if (tenant := await names.read_tenant(self.client, key)) is None:
            raise NotYet("NoTenant", f"VirtualCluster {key} does not exist")
        kubeconfig = await names.read_kubeconfig(self.client, tenant)
        way = reachable(self.client, tenant, kubeconfig, self._say)
        kubeconfig = await self._closing.enter_async_context(way)
        client = Client(from_inline(kubeconfig, source=f"the kubeconfig of {key}"))
        cluster = DirectCluster(client, self._closing, self._say, kubeconfig)
        self._closing.push_async_callback(cluster.close)
        cluster.name = await names.cluster_name(tenant, client)
        return cluster

    async def holding(self, inventory: Inventory) -> "DirectCluster | None":
        """Where its objects are, which it is then named for. None if that cluster is no more."""
        if (tenant := names.tenant_in(inventory.cluster)) is None:
            return self
        if (live := await names.read_tenant(self.client, tenant[0])) is None:
            return None
        cluster = await self.tenant(tenant[0])
        if await names.was_placed_in(live, cluster.client, inventory):
            names.rename(inventory, cluster.name)
        return cluster if cluster.name == inventory.cluster else None


@asynccontextmanager
async def as_host(client: Client, say: Say) -> AsyncIterator[DirectCluster]:
    """Leaving closes the tenants' connections and relays. `client` stays the caller's to close."""
    async with AsyncExitStack() as closing:
        yield DirectCluster(client, closing, say)
