"""The `jinja2` engine: a few worker processes, shared so that no flow can take them all."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import PIPE, Process

from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange, Transient
from tenantry.render.fair_limiter import FairLimiter
from tenantry.render.limits import MAX_MANIFESTS, MIB
from tenantry.render.redaction import redacted
from tenantry.render.request import Rendered, Request
from tenantry.render.variables import ChildrenNeeded

_WORKER = "tenantry.render.engines.jinja_worker"
_INHERITED = ("PYTHON", "LD_LIBRARY_PATH", "HOME", "LANG", "LC_")
_LARGE = 256 * 1024


class JinjaEngine:
    def __init__(
        self,
        *,
        workers: int = 4,
        seconds: float = 10,
        max_memory: int = 512 * MIB,
        max_output: int = MAX_MANIFESTS,
        idle_seconds: float = 30,
    ) -> None:
        """`seconds` is processor time for one render; `max_memory` is a worker's address space."""
        self._limits = {"seconds": seconds, "max_memory": max_memory, "max_output": max_output}
        self._timeout = 2 * seconds + 10  # For a worker that cannot even stop itself.
        self._idle_seconds = idle_seconds
        self._limiter = FairLimiter(at_once=workers, per_flow=1)
        self._idle: dict[Process, asyncio.TimerHandle] = {}
        self._exits: dict[Process, asyncio.Task[int]] = {}
        self._closed = False

    async def render(self, request: Request) -> Rendered:
        job = {"source": str(request.source.absolute()), "directory": request.directory}
        return Rendered(objects=(await self._ask(request, job))["objects"])

    async def evaluate(self, request: Request, *, is_yaml: bool) -> Object:
        """For each of `options["templates"]`, its documents or its value, or else its Problem."""
        job = {"templates": request.options["templates"], "is_yaml": is_yaml}
        response = await self._ask(request, job)
        failures = response["failures"].items()
        return {**response["results"], **{n: await _problem(f, request) for n, f in failures}}

    async def _ask(self, request: Request, job: Object) -> Object:
        line = json.dumps({**job, "instance": request.instance}).encode() + b"\n"
        async with self._limiter.slot(request):
            body = await self._call(line)
            large = len(body) > _LARGE
            response = await asyncio.to_thread(json.loads, body) if large else json.loads(body)
            if "reason" in response:
                raise await _problem(response, request)
        return dict(response)

    async def close(self) -> None:
        self._closed = True
        exits = dict(self._exits)
        for worker in exits:
            self._stop(worker)
        await asyncio.gather(*exits.values())

    async def _call(self, request: bytes) -> bytes:
        while True:
            was_idle = bool(self._idle)
            worker = self._take() if was_idle else await self._start()
            reusable = False
            try:
                async with asyncio.timeout(self._timeout):
                    body, reusable = await _exchange(worker, request)
                return body
            except TimeoutError:
                message = f"rendering did not end within {self._timeout:g} s"
                raise NeedsChange("RenderFailed", message, retry_in=60) from None
            except (ConnectionError, asyncio.IncompleteReadError):
                if not was_idle:  # Otherwise it may have died before it was asked.
                    raise Transient("RenderFailed", "the rendering process ended early") from None
            finally:
                if reusable and not self._closed:
                    loop = asyncio.get_running_loop()
                    self._idle[worker] = loop.call_later(self._idle_seconds, self._stop, worker)
                else:
                    self._stop(worker)

    def _take(self) -> Process:
        worker, timer = self._idle.popitem()  # The last used, so that spare ones get to exit.
        timer.cancel()
        return worker

    async def _start(self) -> Process:
        if self._closed:
            raise Transient("RenderFailed", "the jinja2 engine has stopped")
        settings = json.dumps({"parent": os.getpid(), **self._limits})
        inherited = {k: v for k, v in os.environ.items() if k.startswith(_INHERITED)}
        try:
            worker = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", _WORKER, settings),
                stdin=PIPE,
                stdout=PIPE,
                env={**inherited, "PYTHONHASHSEED": "0"},  # A set has one order in every worker.
                start_new_session=True,  # Ctrl-C is for the parent.
            )
        except OSError as error:
            raise Transient("RenderFailed", f"cannot start a rendering process: {error}") from None
        self._exits[worker] = asyncio.create_task(worker.wait())
        self._exits[worker].add_done_callback(lambda _: self._exits.pop(worker))
        return worker

    def _stop(self, worker: Process) -> None:
        if timer := self._idle.pop(worker, None):
            timer.cancel()
        # Closing the transport kills the process, and also drops a response that nobody will read.
        worker._transport.close()  # type: ignore[attr-defined]


async def _problem(failure: Object, request: Request) -> NeedsChange:
    if failure["reason"] == ChildrenNeeded.REASON:
        return ChildrenNeeded(failure["message"])
    cause = failure["cause"] and await redacted(failure["cause"], request, request.source)
    return NeedsChange(failure["reason"], failure["message"] + cause)


async def _exchange(worker: Process, request: bytes) -> tuple[bytes, bool]:
    assert worker.stdin and worker.stdout
    worker.stdin.write(request)
    await worker.stdin.drain()
    size, reusable = map(int, (await worker.stdout.readuntil()).split())
    return await worker.stdout.readexactly(size), bool(reusable)
