"""What every controller is given: the host's client, shared watches, the applier and queues."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from tenantry.apply.applier import Applier
from tenantry.apply.drift import DriftWatch
from tenantry.apply.late_creations import LateCreations
from tenantry.apply.target import Target
from tenantry.controller.queue import K, WorkQueue
from tenantry.controller.tasks import Tasks
from tenantry.controller.workers import Gate, Reconcile, work
from tenantry.kube import clock
from tenantry.kube.cache.informer import Informer, InformerFactory
from tenantry.kube.cache.store import Store
from tenantry.kube.objects import Key, Object, Resource
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.connection import Connection
from tenantry.kube.rest.discovery import Discovery
from tenantry.kube.rest.fence import Fence
from tenantry.manager.available import AvailableResources
from tenantry.manager.metrics import Metrics
from tenantry.manager.settings import Settings
from tenantry.manager.shares import Shares, TenantShares

T = TypeVar("T")

SPARE_WORKERS = 30
"""For namespaces that have no pass running while others keep every worker busy."""


def jitter(seconds: float, factor: float = 1.0) -> float:
    """So that controllers do not all start, or resync, together."""
    return seconds * (1 + random.random() * factor)


class ControllerContext:
    def __init__(
        self,
        *,
        settings: Settings,
        enabled: Collection[str],
        connection: Connection,
        tasks: Tasks,
        metrics: Metrics,
    ) -> None:
        self.settings = settings
        self.metrics = metrics
        self.fence = Fence()
        self.client = Client(
            connection, on_response=lambda *labels: metrics.api_requests.labels(*labels).inc()
        )
        self.informers = InformerFactory(self.client, tasks.spawn)
        self.discovery = Discovery(self.client)
        self.available_resources = AvailableResources(self.discovery, self.informers)
        self.informers_started = asyncio.Event()
        self.stop = asyncio.Event()
        self.cleanup = AsyncExitStack()
        """It is unwound when the operator stops, after the last task has."""
        self.last_of_all = AsyncExitStack()
        """It is unwound after all else, with the Lease given up, so it may take long."""
        self.shares = Shares(is_alone=not settings.leader_elect)
        self.tenant_shares = TenantShares(self.shares, are_shared=settings.shares_tenants)
        metrics.objects.leads = lambda: self.shares.leads
        metrics.shares.set_function(self.shares.count)
        self.drift = DriftWatch(self.informers)
        self.shares.caches.add(self.drift)
        self.available_resources.subscribe(lambda: self.drift.keep_to(self.available_resources))
        late = LateCreations(tasks.spawn)
        self.shares.on_loss(late.forget)
        self.applier = Applier(
            target=Target(
                name="host", client=self.client, discovery=self.discovery, drift=self.drift
            ),
            host=self.client,
            namespace=settings.namespace,
            on_change=lambda action: metrics.applied_objects.labels(action).inc(),
            late=late,
        )
        self.queues: dict[str, WorkQueue[Any]] = {}
        self._controllers: dict[str, asyncio.Task[None]] = {}
        self._all_started = self.informers_started
        self._enabled = enabled
        self._tasks = tasks
        self._shared: dict[object, Any] = {}

    def is_controller_enabled(self, name: str) -> bool:
        return name in self._enabled

    def spawn(self, name: str, task: Coroutine[None, None, None]) -> asyncio.Task[None]:
        """Run something until the operator stops. If it raises, `/healthz` fails."""
        return self._tasks.spawn(name, task)

    def when_leading(self, name: str, task: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            await self.shares.leading()
            await task()

        self.spawn(name, run())

    def share(self, informer: Informer) -> Callable[[], None]:
        """It lists again whenever shares move, until the function that is returned is called."""
        self.shares.caches.add(informer)
        return partial(self.shares.caches.discard, informer)

    @contextmanager
    def starting(self) -> Iterator[None]:
        """No controller that starts in here has a pass before the last has subscribed."""
        self._all_started = started = asyncio.Event()
        yield
        started.set()

    def shared(self, build: Callable[["ControllerContext"], T]) -> T:
        """The one instance of something that several controllers use."""
        if build not in self._shared:
            self._shared[build] = build(self)
        instance: T = self._shared[build]
        return instance

    def watch(self, resource: Resource) -> Store:
        return self.informers.informer(Selection(resource))

    def run_controller(
        self,
        name: str,
        source: Store,
        reconcile: Reconcile[Key],
        *,
        about: Callable[[Object], object] = lambda obj: obj,
        serves: Callable[[Key], bool] | None = None,
    ) -> WorkQueue[Key]:
        """Give each object of `source` a pass when its `about` changes, and at each resync."""
        workers = self.settings.workers
        queue: WorkQueue[Key] = WorkQueue(lambda key: key.namespace, shared=workers)

        def changed(key: Key, old: Object | None, new: Object | None) -> None:
            if old is None or new is None or about(old) != about(new):
                queue.add(key)

        source.subscribe(changed)
        self.metrics.objects.sources[name] = source, serves
        self.run_queue(
            name,
            queue,
            reconcile,
            everything=lambda: source.objects,
            workers=workers + SPARE_WORKERS,
            serves=serves,
        )
        return queue

    def run_queue(
        self,
        name: str,
        queue: WorkQueue[K],
        reconcile: Reconcile[K],
        *,
        everything: Callable[[], Iterable[K]],
        workers: int | None = None,
        serves: Callable[[K], bool] | None = None,
    ) -> None:
        """With `serves`, a key has passes only while that holds."""
        gate, all_started = Gate(queue, serves or (lambda key: True), everything), self._all_started

        async def run() -> None:
            await all_started.wait()
            seconds = self.metrics.reconcile_seconds.labels(name)
            errors = self.metrics.reconcile_errors.labels(name)
            with self.shares.guarding(gate) if serves else nullcontext():
                async with asyncio.TaskGroup() as tasks:
                    for _ in range(workers or self.settings.workers):
                        tasks.create_task(work(name, gate, reconcile, seconds, errors))
                    while True:
                        await clock.sleep(jitter(self.settings.min_resync_period))
                        for key in everything():
                            queue.add(key)

        self.queues[name] = queue
        self.metrics.queue_depth.labels(name).set_function(queue.__len__)
        self._controllers[name] = self.spawn(f"controller {name}", run())

    async def stop_controller(self, name: str) -> None:
        """Returns when none of its passes is running any more."""
        task = self._controllers.pop(name)
        del self.queues[name]
        self.metrics.queue_depth.remove(name)
        self.metrics.objects.sources.pop(name, None)
        task.cancel()
        await asyncio.wait([task])
