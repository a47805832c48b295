"""Takes keys from a queue and runs a pass for each. A pass that failed comes back with backoff."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Generic

from prometheus_client import Counter, Histogram

from tenantry.controller.problems import as_problem, is_stale_write
from tenantry.controller.queue import K, WorkQueue
from tenantry.controller.requeue import Request, current_request, requeue_after
from tenantry.kube.problems import NotYet, Problem, Transient

log = logging.getLogger(__name__)

# Ours call `requeue_after`. The public names lack it, so a plug-in's returns the seconds.
Reconcile = Callable[[K], Awaitable[float | None]]
_GRACE_SECONDS = 0.5


class Gate(Generic[K]):
    """Lets a key have passes only while this replica serves it."""

    def __init__(
        self,
        queue: WorkQueue[K],
        serves: Callable[[K], bool],
        everything: Callable[[], Iterable[K]],
    ) -> None:
        self.queue = queue
        self._serves = serves
        self._everything = everything
        self._passes: dict[K, tuple[asyncio.Timeout, asyncio.Event]] = {}
        self._early: set[K] | None = None
        """What was asked for while shares were being gained."""

    async def next_key(self) -> K:
        while not self._serves(key := await self.queue.get()):
            self.queue.done(key)
            self.queue.reset_backoff(key)
            if self._early is not None:
                self._early.add(key)
        return key

    async def run(self, reconcile: Reconcile[K], key: K) -> float | None:
        limit, ended = self._passes[key] = asyncio.timeout(None), asyncio.Event()
        try:
            async with limit:
                return await reconcile(key)
        except TimeoutError:
            if not limit.expired():
                raise
            return None
        finally:
            del self._passes[key]
            ended.set()

    @contextmanager
    def opening(self) -> Iterator[None]:
        """What is served afterwards, and was not before, gets a pass."""
        before, self._early = set(filter(self._serves, self._everything())), set()
        yield
        asked, self._early = self._early, None
        for key in filter(self._serves, (*self._everything(), *asked)):
            if key not in before:
                self.queue.add(key)

    async def close(self) -> None:
        """Returns when no pass is running for a key that is no longer served."""
        lost = [running for key, running in self._passes.items() if not self._serves(key)]
        for limit, _ in lost:
            limit.reschedule(asyncio.get_running_loop().time() + _GRACE_SECONDS)
        for _, ended in lost:
            await ended.wait()


async def work(
    name: str, gate: Gate[K], reconcile: Reconcile[K], seconds: Histogram, errors: Counter
) -> None:
    queue = gate.queue
    while True:
        key, failed = await gate.next_key(), False
        current_request.set(Request(queue, key))
        try:
            with seconds.time(), as_problem():
                requeue_after(await gate.run(reconcile, key))
        except Problem as problem:
            requeue_after(problem.retry_in)
            failed = isinstance(problem, Transient)
            routine = isinstance(problem, NotYet) or is_stale_write(problem)
            # What needs a change is not retried, and was logged when the status came to say so.
            level = logging.WARNING if failed and not routine else logging.DEBUG
            about = {"controller": name, "key": str(key)}
            log.log(level, "%s %s: %s", name, key, problem, extra=about)
            errors.inc(0 if routine else 1)
        finally:
            queue.done(key)
        if failed:
            queue.add_with_backoff(key)
        else:
            queue.reset_backoff(key)
