"""Takes keys from a queue, runs a pass for each, and decides when the key comes back."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from http import HTTPStatus

from tenantry.kube.objects import Key
from tenantry.kube.problems import ApiError, NotYet, Problem, Transient
from tenantry.kube.queue import K, WorkQueue
from tenantry.manager.metrics import Metrics

log = logging.getLogger(__name__)

# Returns the seconds after which it wants another pass, if any.
Reconcile = Callable[[Key], Awaitable[float | None]]


def is_stale_write(problem: Problem) -> bool:
    """Somebody wrote between our read and our write. That is routine, and no news to anyone."""
    return isinstance(problem, ApiError) and problem.code == HTTPStatus.CONFLICT


@contextmanager
def as_problem() -> Iterator[None]:
    """So that even a bug shows in a status, though its details stay in the log."""
    try:
        yield
    except Problem:
        raise
    except OSError as error:
        raise Transient("SystemError", str(error)) from error
    except Exception as error:
        log.exception("A pass crashed")
        message = f"the operator hit {type(error).__name__}; see its log"
        raise Transient("InternalError", message) from error


@asynccontextmanager
async def reporting(report: Callable[[Problem], Awaitable[None]]) -> AsyncIterator[None]:
    """Whatever stops the work inside is reported, unless it is a stale write, and then raised."""
    try:
        with as_problem():
            yield
    except Problem as problem:
        if not is_stale_write(problem):
            await report(problem)
        raise


async def work(
    name: str,
    queue: WorkQueue[K],
    reconcile: Callable[[K], Awaitable[float | None]],
    metrics: Metrics,
) -> None:
    errors = metrics.reconcile_errors.labels(name)
    while True:
        key = await queue.get()
        about = {"controller": name, "key": str(key)}
        due, failed = None, False
        try:
            with metrics.reconcile_seconds.labels(name).time(), as_problem():
                due = await reconcile(key)
        except Problem as problem:
            due, failed = problem.retry_in, isinstance(problem, Transient)
            routine = isinstance(problem, NotYet) or is_stale_write(problem)
            # What needs a change is not retried, and was logged when the status came to say so.
            level = logging.WARNING if failed and not routine else logging.DEBUG
            log.log(level, "%s %s: %s", name, key, problem, extra=about)
            errors.inc(0 if routine else 1)
        finally:
            queue.done(key)
        if failed:
            queue.add_with_backoff(key)
        else:
            queue.reset_backoff(key)
        if due is not None:
            queue.add_after(key, due)
