"""The controller manager: serves HTTP, runs the initializer, then starts the controllers."""

import asyncio
import logging
from contextlib import AsyncExitStack

from tenantry.kube import connection
from tenantry.kube.objects import Object
from tenantry.manager.context import ControllerContext
from tenantry.manager.http import Endpoints
from tenantry.manager.initializer import (
    LOCKS,
    APIServerWaiter,
    CRDInstaller,
    CRDWaiter,
    Initializer,
    LockObject,
    NamespaceObject,
    Step,
    packaged_crds,
)
from tenantry.manager.metrics import Metrics
from tenantry.manager.registry import enabled_controllers
from tenantry.manager.settings import Settings
from tenantry.manager.tasks import Tasks

log = logging.getLogger(__name__)

_FRESH_CRD_PERIOD = 0.1
_DISCOVERY_LAG = 5


class App:
    context: ControllerContext
    """There once `run` has connected."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.controllers = enabled_controllers(settings.controllers)
        self._tasks = Tasks()
        self._metrics = Metrics()
        self._cleanup = AsyncExitStack()
        self._started: set[str] = set()
        self._ready = False

    async def run(self) -> None:
        """Returns when the operator is up. It then runs in the background until `stop`."""
        try:
            await self._serve_http()
            self.context = await self._create_controller_context()
            await Initializer(self.context.client, self._steps()).init()
            await self._start_controllers()
        except BaseException:
            await self.stop()
            raise
        self._ready = True
        log.info("Ready, with controllers: %s", ", ".join(sorted(self._started)) or "none")

    async def stop(self) -> None:
        self._ready = False
        await self._cleanup.aclose()

    async def _serve_http(self) -> None:
        endpoints = Endpoints(
            why_unhealthy=lambda: self._tasks.deaths,
            why_unready=lambda: self._tasks.deaths if self._ready else ["not started"],
            describe_controller=self._describe,
            registry=self._metrics.registry,
        )
        server = await endpoints.serve(self.settings.http_address, self.settings.http_port)
        self._cleanup.push_async_callback(server.cleanup)

    async def _create_controller_context(self) -> ControllerContext:
        context = ControllerContext(
            settings=self.settings,
            enabled=self.controllers.keys(),
            connection=await connection.from_environment(),
            tasks=self._tasks,
            metrics=self._metrics,
        )
        self._cleanup.push_async_callback(context.client.close)
        self._cleanup.push_async_callback(self._tasks.cancel)
        self._cleanup.callback(context.stop.set)
        return context

    def _steps(self) -> list[Step]:
        settings = self.settings
        required = [LOCKS, *(r for c in self.controllers.values() for r in c.requires)]
        names = {resource.qualified_name for resource in required}
        crds = {name: crd for name, crd in packaged_crds().items() if name in names}
        return [
            APIServerWaiter(settings.api_server_timeout),
            NamespaceObject(settings.namespace),
            CRDInstaller(list(crds.values()) if settings.install_crds else []),
            CRDWaiter(
                crds, settings.crd_timeout, _FRESH_CRD_PERIOD if settings.install_crds else 1
            ),
            LockObject(),
        ]

    async def _start_controllers(self) -> None:
        context = self.context
        context.spawn("discovery", context.available_resources.follow())
        await self._wait_for_own_kinds()
        for name, controller in self.controllers.items():
            if absent := [r for r in controller.requires if r not in context.available_resources]:
                log.info("Controller %s waits for %s", name, absent[0].qualified_name)
                context.spawn(f"start of {name}", self._start(name))
            else:
                await self._start(name)
        context.informer_factory.start()
        context.informers_started.set()

    async def _wait_for_own_kinds(self) -> None:
        """Discovery lags behind a new CRD, and kopf reads it only once before it watches CRDs."""
        ours = packaged_crds()
        required = {r for c in self.controllers.values() for r in c.requires}
        expected = {resource for resource in required if resource.qualified_name in ours}
        for _ in range(int(_DISCOVERY_LAG / _FRESH_CRD_PERIOD)):
            await self.context.rest_mapper.refresh()
            if expected <= self.context.rest_mapper.resources:
                return
            await asyncio.sleep(_FRESH_CRD_PERIOD)

    async def _start(self, name: str) -> None:
        await self.context.available_resources.wait_for(self.controllers[name].requires)
        await asyncio.sleep(self.context.controller_start_interval())
        await self.controllers[name].init(self.context)
        self._started.add(name)
        log.info("Started controller %s", name)

    def _describe(self, name: str) -> Object | None:
        if name not in self.controllers:
            return None
        started = name in self._started
        queue = self.context.queues.get(name) if started else None
        return {
            "name": name,
            "started": started,
            "queue": None if queue is None else queue.describe(),
        }
