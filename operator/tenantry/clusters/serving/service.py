"""The Service at which tenants call whichever replica is ready, and how a replica leaves it.

A replica that stops has given up its shares, and has no watch and no task of a controller any more.
It is still called until every node has heard of that, so it answers for that long.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from tenantry.clusters.callback import own_address_towards
from tenantry.kube.cache.informer import Informer
from tenantry.kube.kinds import ENDPOINT_SLICES, SERVICES
from tenantry.kube.objects import Key, Object, dig, only
from tenantry.kube.problems import Transient
from tenantry.kube.rest.client import Client, Selection
from tenantry.manager.context import ControllerContext

log = logging.getLogger(__name__)

SERVICE_NAME = "kubernetes.io/service-name"
PROXIES_FOLLOW_SECONDS = 2
"""kube-proxy takes in changes of endpoints once a second."""
_LONGEST_LISTED, _POLL_SECONDS = 10, 0.25


class SyncerService:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._key = Key(context.client.connection.namespace, context.settings.syncer_service)
        self.is_set = bool(self._key.name)
        self.name = f"{self._key.name}.{self._key.namespace}.svc"
        self._client: Client | None = None
        self.drains: list[Callable[[float], Awaitable[None]]] = []
        """They run side by side when nobody is sent here any more, for that many seconds."""
        named = Selection(SERVICES, self._key.namespace, fields=f"metadata.name={self._key.name}")
        self._selection = Selection(
            ENDPOINT_SLICES, self._key.namespace, labels=f"{SERVICE_NAME}={self._key.name}"
        )
        self.service = Informer(context.client, named, trim=_address_only)
        self.slices = Informer(context.client, self._selection, trim=_endpoints_only)
        self.last_ready: list[str] = []
        """What `ready_addresses` has found. A replica that is leaving keeps asking."""
        self._is_watched = False
        self._own_address: str | None = None
        context.last_of_all.push_async_callback(self._leave)

    @property
    def client(self) -> Client:
        """For the host. It outlasts that of the context."""
        requests = self._context.metrics.api_requests
        self._client = self._client or Client(
            self._context.client.connection,
            on_response=lambda *labels: requests.labels(*labels).inc(),
        )
        return self._client

    @property
    def is_leaving(self) -> bool:
        return self._context.stop.is_set()

    def watch(self) -> None:
        if not self._is_watched:
            self._is_watched = True
            self._context.informers.run(self.service)
            self._context.informers.run(self.slices)

    async def address(self) -> str:
        self.watch()
        await self.service.wait_synced()
        await self.slices.wait_synced()
        address: str = dig(self.service.objects.get(self._key), "address", default="None")
        if address == "None":
            message = f"the Service {self._key} (syncer-service) is missing, or has no cluster IP"
            raise Transient("BadSetting", message)
        self._own_address = self._own_address or self._own_address_towards(address)
        return address

    async def own_address(self) -> str:
        """As the Service's endpoints have it."""
        if self._own_address is None:
            await self.address()
        assert self._own_address
        return self._own_address

    def endpoints(self, *, only_ready: bool = True) -> list[Object]:
        """Of the replicas. Those that are not ready include the ones that are draining."""
        return _endpoints_in(self.slices.objects.values(), only_ready=only_ready)

    async def ready_addresses(self) -> list[str]:
        """From the server."""
        slices = await self.client.list(self._selection, trim=_endpoints_only)
        self.last_ready = [address_of(found) for found in _endpoints_in(slices, only_ready=True)]
        return self.last_ready

    def _own_address_towards(self, address: str) -> str:
        return self._context.settings.only_address or own_address_towards(address)

    async def _leave(self) -> None:
        try:
            if self._own_address and self.drains:
                with suppress(TimeoutError, Transient):
                    await self._until_nobody_is_sent_here()
            seconds = self._context.settings.drain_timeout
            await asyncio.gather(*(drain(seconds) for drain in self.drains))
        finally:
            if self._client:
                await self._client.close()

    async def _until_nobody_is_sent_here(self) -> None:
        async with asyncio.timeout(_LONGEST_LISTED):
            while self._own_address in (ready := await self.ready_addresses()):
                await asyncio.sleep(_POLL_SECONDS)
        if ready:
            log.info("Out of the endpoints of Service %s", self._key)
            await asyncio.sleep(PROXIES_FOLLOW_SECONDS)


def address_of(endpoint: Object) -> str:
    return str(endpoint["addresses"][0])


def _endpoints_in(slices: Iterable[Object], *, only_ready: bool) -> list[Object]:
    listed = (endpoint for found in slices for endpoint in found["endpoints"])
    chosen = {address_of(e): e for e in listed if e["conditions"]["ready"] or not only_ready}
    return [chosen[address] for address in sorted(chosen)]


def _address_only(service: Object) -> Object:
    return {"address": service["spec"].get("clusterIP")}


def _endpoints_only(found: Object) -> Object:
    """A balancer that targets pods, such as AWS's, passes over an endpoint that names none."""
    return {
        "endpoints": [
            only(endpoint, "addresses", "targetRef", "nodeName")
            | {"conditions": {"ready": dig(endpoint, "conditions", "ready") is not False}}
            for endpoint in found.get("endpoints") or []
        ]
    }
