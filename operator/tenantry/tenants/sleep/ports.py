"""Listens on every replica for every tenant that sleeps, and lets its callers in when it has woken.

A caller that dials an address sends no name, so each tenant has a port, which is the same on all
replicas. That port, and the note that somebody has called, are on the tenant's EndpointSlice.
"""

import asyncio
import errno
import resource
from contextlib import closing, suppress
from functools import partial

from tenantry.api.virtualcluster import VirtualCluster
from tenantry.clusters.names import read_tenant
from tenantry.clusters.serving.roots import TenantRoots
from tenantry.clusters.serving.service import PROXIES_FOLLOW_SECONDS, SyncerService
from tenantry.controller.queue import WorkQueue
from tenantry.controlplane.credentials import SERVING
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, dig, secret_data
from tenantry.kube.problems import NotYet, Problem, Transient
from tenantry.manager.context import ControllerContext
from tenantry.pki.certificates import KeyPair
from tenantry.tenants.provisioners.configured import ConfiguredProvisioner
from tenantry.tenants.provisioners.native.operations import apply_slice
from tenantry.tenants.runtime.proxy import TLS_HANDSHAKE, WakeProxy
from tenantry.tenants.runtime.tenant import Tenant
from tenantry.tenants.sleep.slices import SleepSlices, ports_for

IDLE = "Idle"
"""The reason of a sleep that a caller ends."""
_LOOK_SECONDS, _ASK_SECONDS = 0.1, 0.5
_LONGEST_NAMED = 15


class SleepingTenants:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._service = context.shared(SyncerService)
        self.are_shared = self._service.is_set and context.settings.shares_tenants
        """Otherwise a tenant's own pass listens for it, on its holder alone."""
        self._roots = context.shared(TenantRoots)
        self._queue = WorkQueue[str]()
        self._slices = SleepSlices(context, self._slice_changed)
        self._listening: dict[str, WakeProxy] = {}
        self._called: dict[WakeProxy, asyncio.Task[None]] = {}
        """Not tasks of the context, since they go on while the replica drains."""

    async def start(self) -> None:
        """Returns when it listens, so that a replica which is ready does."""
        if not self.are_shared:
            return
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._service.drains.append(self._drain)
        self._context.run_queue(
            "virtualcluster/ports", self._queue, self._listen, everything=tuple, workers=1
        )
        self._slices.start()
        with suppress(Problem):  # The queues try again, and say why.
            await self._slices.wait_synced()
            await self._service.own_address()
            for root in self._slices.roots():
                await self._listen(root)

    def was_called(self, root: str) -> bool:
        return bool(dig(self._slices.of(root), "was_called"))

    async def redirect(self, tenant: Tenant) -> None:
        """Have connections to its address come to any replica."""
        await self._slices.wait_synced()
        own = await self._service.own_address()
        port = dig(self._slices.of(tenant.root), "port") or await self._take_port(tenant)
        await apply_slice(self._context.client, tenant.build, own, port)
        await self._slices.fill(tenant.root)

    def look_again(self, root: str) -> None:
        """A port may have been taken for a slice that never came."""
        if root in self._listening:
            self._queue.add(root)

    def _slice_changed(self, root: str) -> None:
        self._queue.add(root)
        if self.was_called(root):
            self._context.shared(ConfiguredProvisioner).control_plane_changed(root)

    async def _take_port(self, tenant: Tenant) -> int:
        if (proxy := self._listening.get(tenant.root)) and proxy.port:
            return proxy.port
        taken = {dig(self._slices.of(root), "port") for root in self._slices.roots()}
        for port in ports_for(tenant.key):
            if port not in taken and await self._open(tenant.root, port):
                return port
        raise NotYet("Stopping", "no port is free at which to wait for its callers", retry_in=60)

    async def _listen(self, root: str) -> None:
        port, proxy = dig(self._slices.of(root), "port"), self._listening.get(root)
        if proxy and proxy.port == port is not None:
            return
        if proxy:  # Those who wait already are kept waiting.
            self._listening.pop(root).stop_listening()
        if port and not await self._open(root, port):
            raise Transient("BadSetting", f"cannot listen for {root}: the port {port} is in use")

    async def _open(self, root: str, port: int) -> bool:
        def on_call() -> None:
            if proxy not in self._called:
                self._called[proxy] = asyncio.create_task(self._attend(root, proxy, port))

        proxy = WakeProxy(on_call)
        try:
            await proxy.listen(await self._service.own_address(), port)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return False
            raise Transient("BadSetting", f"cannot listen for {root}: {error.strerror}") from None
        if earlier := self._listening.get(root):
            earlier.stop_listening()
        self._listening[root] = proxy
        return True

    async def _attend(self, root: str, proxy: WakeProxy, port: int) -> None:
        """For as long as it has callers."""
        try:
            while proxy.callers:
                pause = _ASK_SECONDS if self._service.is_leaving else _LOOK_SECONDS
                try:
                    if not proxy.is_released:
                        await self._next_step(root, proxy, port)
                except (Problem, OSError):
                    pause = _ASK_SECONDS
                await asyncio.sleep(pause)
        finally:
            del self._called[proxy]

    async def _next_step(self, root: str, proxy: WakeProxy, port: int) -> None:
        tenant, is_leaving = await self._tenant(root), self._service.is_leaving
        sleep = tenant and tenant.status.sleep
        if tenant is None or tenant.is_leaving or (sleep and sleep.reason != IDLE):
            self._release(root, proxy, None)
        elif sleep:
            await (self._knock(port) if is_leaving else self._slices.note_call(root))
        elif tenant.status.ready.status == "True" and (is_leaving or not self._slices.of(root)):
            self._release(root, proxy, tenant.status.inner_endpoint or tenant.status.endpoint)
        if not (proxy.identity or proxy.is_released):
            serving = await self._service.client.get(SECRETS, Key(root, SERVING))
            proxy.identity = KeyPair.from_data(secret_data(serving)) if serving else None

    def _release(self, root: str, proxy: WakeProxy, url: str | None) -> None:
        proxy.release(url)
        self._queue.add(root)

    async def _tenant(self, root: str) -> VirtualCluster | None:
        if self._service.is_leaving and (key := self._roots.keys.get(root)):
            return await read_tenant(self._service.client, key)
        return self._roots.tenant(root)

    async def _knock(self, port: int) -> None:
        """A replica that has left the Lease writes nothing, so it calls the others as a client."""
        own = await self._service.own_address()
        others = (address for address in await self._service.ready_addresses() if address != own)
        await asyncio.gather(*map(partial(_say_hello, port), others))

    async def _drain(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        end = loop.time() + seconds
        with suppress(TimeoutError, Problem):
            async with asyncio.timeout(_LONGEST_NAMED):
                await self._until_no_slice_leads_here()
        for proxy in self._listening.values():
            proxy.stop_listening()
        if self._called:
            await asyncio.wait(self._called.values(), timeout=max(end - loop.time(), 0))
        for proxy, attending in self._called.items():
            for task in (attending, *proxy.callers):
                task.cancel()

    async def _until_no_slice_leads_here(self) -> None:
        if self._listening:
            own = await self._service.own_address()
            if {*await self._service.ready_addresses()} - {own}:
                while await self._slices.names(own):
                    await asyncio.sleep(_ASK_SECONDS)
                await asyncio.sleep(PROXIES_FOLLOW_SECONDS)


async def _say_hello(port: int, address: str) -> None:
    with suppress(OSError):
        async with asyncio.timeout(_ASK_SECONDS):
            _, writer = await asyncio.open_connection(address, port)
        with closing(writer):
            writer.write(TLS_HANDSHAKE)
