"""The controller manager: serves HTTP, runs the initializer, then starts the controllers."""

import asyncio
import logging
import os
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from importlib.metadata import version

from tenantry.api.lock import LOCKS
from tenantry.controller.problems import as_problem
from tenantry.controller.tasks import Tasks
from tenantry.kube.kinds import CRDS, NAMESPACES
from tenantry.kube.objects import Object, Resource, digest
from tenantry.kube.packaged import packaged_manifests
from tenantry.kube.problems import Problem
from tenantry.kube.rest import connection, fence
from tenantry.manager import initializer
from tenantry.manager.context import ControllerContext, jitter
from tenantry.manager.http import Endpoints
from tenantry.manager.initializer import CRDWaiter, Step, run_steps
from tenantry.manager.membership import Membership
from tenantry.manager.metrics import Metrics
from tenantry.manager.registry import enabled_controllers
from tenantry.manager.settings import Settings
from tenantry.programs import presence
from tenantry.programs.scratch import holding_temporary_files

log = logging.getLogger(__name__)

_FRESH_CRD_PERIOD = 0.1
_DISCOVERY_LAG = 5


class App:
    context: ControllerContext
    """There once `run` has connected."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.controllers = enabled_controllers(settings.controllers)
        for controller in self.controllers.values():
            controller.check(settings)
        self._everywhere = [n for n, c in self.controllers.items() if c.runs_everywhere(settings)]
        self._tasks = Tasks()
        self._metrics = Metrics()
        self._cleanup = AsyncExitStack()
        self._last_of_all = AsyncExitStack()
        self._started: set[str] = set()
        self._ready = False
        self._version = version("tenantry")
        self._awaited: dict[str, str] = {}
        self._membership: Membership | None = None
        self.required_kinds = {LOCKS, *(r for c in self.controllers.values() for r in c.requires)}
        packaged = {crd["metadata"]["name"]: crd for crd in packaged_manifests("crds")}
        self._own_kinds = {r for r in self.required_kinds if r.qualified_name in packaged}
        self._crds = {r.qualified_name: packaged[r.qualified_name] for r in self._own_kinds}
        self._draining = {r.qualified_name for c in self.controllers.values() for r in c.drains}

    async def run(self) -> None:
        """Returns when the operator is up, or waits for a leader. It then runs until `stop`."""
        try:
            self._cleanup.enter_context(holding_temporary_files())
            await self._serve_http()
            self.context = await self._connect()
            server = self.context.client.connection.server
            await self._cleanup.enter_async_context(
                presence.announcing(server, self._describe_self)
            )
            await run_steps(self.context.client, self._steps_of_every_replica())
            await (self._join(self._membership) if self._membership else self._work_alone())
        except BaseException:
            await self.stop()
            raise
        self._ready = True

    async def stop(self) -> None:
        self._ready = False
        async with self._last_of_all:
            await self._cleanup.aclose()

    async def _serve_http(self) -> None:
        endpoints = Endpoints(
            why_unhealthy=lambda: self._tasks.deaths,
            why_unready=lambda: self._tasks.deaths if self._ready else ["not started"],
            describe_controller=self._describe,
            registry=self._metrics.registry,
        )
        server = await endpoints.serve(self.settings)
        self._cleanup.push_async_callback(server.cleanup)

    async def _connect(self) -> ControllerContext:
        context = ControllerContext(
            settings=self.settings,
            enabled=self.controllers.keys(),
            connection=await connection.from_environment(),
            tasks=self._tasks,
            metrics=self._metrics,
        )
        fence.install(context.fence)
        self._last_of_all.push_async_callback(context.last_of_all.aclose)
        self._cleanup.push_async_callback(context.client.close)
        if self.settings.leader_elect:
            profile = digest([self._version, self.settings.that_replicas_share])
            self._membership = Membership(context, profile, self._describe_self)
            self._cleanup.push_async_callback(self._membership.leave)
        self._cleanup.push_async_callback(context.cleanup.aclose)
        self._cleanup.push_async_callback(self._tasks.cancel)
        self._cleanup.callback(context.stop.set)
        return context

    def _steps_of_every_replica(self) -> list[Step]:
        settings = self.settings
        steps: list[Step] = [
            initializer.APIServerWaiter(settings.api_server_timeout),
            initializer.Existing(NAMESPACES, settings.namespace),
        ]
        waiter = CRDWaiter(self._crds, settings.crd_timeout, draining=self._draining)
        return steps if settings.install_crds else [*steps, waiter]

    def _steps_of_the_leader(self) -> list[Step]:
        settings, crds = self.settings, self._crds
        installing: list[Step] = [
            initializer.Installer(CRDS, list(crds.values())),
            CRDWaiter(crds, settings.crd_timeout, _FRESH_CRD_PERIOD, self._draining),
        ]
        return [
            *(installing if settings.install_crds else ()),
            initializer.Existing(LOCKS, "lock"),
            *(
                step
                for controller in self.controllers.values()
                for step in controller.steps(settings)
            ),
        ]

    async def _work_alone(self) -> None:
        await self._initialize()
        self.context.spawn("discovery", self.context.available_resources.follow())
        await self._start_as_the_leader()

    async def _join(self, membership: Membership) -> None:
        context = self.context
        is_up = asyncio.Event()

        async def serve() -> None:
            with context.starting():
                for name in self._everywhere:
                    await self._start(name)
            is_up.set()
            await membership.serve()

        async def lead() -> None:
            await membership.elected.wait()
            await self._initialize()
            membership.initialized()
            await context.shares.leading()
            await self._start_as_the_leader()

        context.spawn("lease", _or_exit(membership.keep()))
        context.spawn("leader", _or_exit(lead()))
        await context.discovery.refresh()
        context.spawn("discovery", context.available_resources.follow())
        self._start_informers()
        context.spawn("shares", _or_exit(serve()))
        # Ready should mean that it serves tenants' calls. But it may have to lead to get our CRDs.
        if not any(map(self._absent_kinds, self._everywhere)):
            await is_up.wait()

    async def _initialize(self) -> None:
        self._metrics.leader.set(1)
        await run_steps(self.context.client, self._steps_of_the_leader())

    async def _start_as_the_leader(self) -> None:
        await self._wait_for_own_kinds()
        with self.context.starting():
            for name in [name for name in self.controllers if name not in self._started]:
                if absent := self._absent_kinds(name):
                    self._awaited[name] = f"waiting for {absent[0].qualified_name}"
                    log.info("Controller %s waits for %s", name, absent[0].qualified_name)
                    self.context.spawn(f"start of {name}", self._start(name))
                else:
                    await self._start(name)
            if not self.context.informers_started.is_set():
                self._start_informers()
        log.info("Ready, with controllers: %s", ", ".join(sorted(self._started)) or "none")

    def _start_informers(self) -> None:
        self.context.informers.start()
        self.context.informers_started.set()

    def _absent_kinds(self, name: str) -> list[Resource]:
        available = self.context.available_resources
        return [
            resource for resource in self.controllers[name].requires if resource not in available
        ]

    async def _wait_for_own_kinds(self) -> None:
        """Discovery lags behind a new CRD, and Ready should mean that our controllers run."""
        for _ in range(int(_DISCOVERY_LAG / _FRESH_CRD_PERIOD)):
            await self.context.discovery.refresh()
            if self._own_kinds <= self.context.discovery.resources:
                return
            await asyncio.sleep(_FRESH_CRD_PERIOD)

    async def _start(self, name: str) -> None:
        await self.context.available_resources.wait_for(self.controllers[name].requires)
        await asyncio.sleep(jitter(self.settings.controller_start_interval))
        await self.controllers[name].init(self.context)
        self._started.add(name)
        log.info("Started controller %s", name)

    def _describe_self(self) -> Object:
        states = self._awaited | dict.fromkeys(self._started, presence.RUNNING)
        leads = not self._membership or self._membership.elected.is_set()
        own = self.controllers if leads else self._everywhere
        return {
            "version": self._version,
            "pid": os.getpid(),
            "identity": self._membership and self._membership.identity,
            "leads": leads,
            "provisioner": self.settings.provisioner,
            "controllers": {name: states.get(name, presence.STARTING) for name in own},
            "deaths": self._tasks.deaths,
        }

    def _describe(self, name: str) -> Object | None:
        # A controller may run others, named `its name/theirs`.
        started = name.partition("/")[0] in self._started
        if name not in self.controllers and not (started and name in self.context.queues):
            return None
        queue = self.context.queues.get(name) if started else None
        return {
            "name": name,
            "started": started,
            "queue": None if queue is None else queue.describe(),
        }


async def _or_exit(work: Awaitable[None]) -> None:
    """With no orderly stop: that could take long enough for two replicas to write at once."""
    try:
        with as_problem():
            await work
    except Problem as problem:
        log.critical("Exiting: %s", problem)
        os._exit(1)
