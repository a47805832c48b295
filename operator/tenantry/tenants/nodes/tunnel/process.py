"""What the server's and the agent's processes have in common."""

import asyncio
import logging
import os
import resource
import signal
import threading
from collections.abc import Callable, Coroutine
from typing import Any

log = logging.getLogger(__name__)

_tasks: set[asyncio.Task[None]] = set()


def prepare() -> asyncio.Event:
    """The event is set when the process is asked to stop."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # Each stream is a socket, and a container's soft limit may be 1024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


def spawn(work: Coroutine[Any, Any, None]) -> None:
    """The loop itself keeps no task from being collected."""
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)


def start_thread(work: Callable[[], object]) -> None:
    """For work that never ends. If it does, the process exits, so that its pod shows it."""

    def run() -> None:
        try:
            work()
        except Exception:
            log.exception("stopping")
        os._exit(1)

    threading.Thread(target=run, daemon=True).start()
