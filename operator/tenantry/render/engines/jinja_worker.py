"""The process in which stacks' templates run, so that one that runs away takes nothing with it.

A request is a line of JSON. An answer is a line with its size and whether the worker can be used
again, then that much JSON. Keep the imports light: there are several of these processes.
"""

import contextlib
import functools
import json
import os
import resource
import signal
import sys
import time
from pathlib import Path
from typing import Any

from tenantry.kube.problems import NeedsChange, Problem
from tenantry.render.engines.jinja_folder import TemplateFolder
from tenantry.render.jinja import OUT_OF_MEMORY, ExpressionFailed, Templates
from tenantry.render.limits import larger_than
from tenantry.render.variables import ChildrenNeeded, variables_of

_TICK = 0.1
_GROWTH_KIB = 32 * 1024


class _Clock:
    """Counts processor time, so that a busy machine does not fail a sound template."""

    def __init__(self, seconds: float, parent: int) -> None:
        self._seconds = seconds
        self._parent = parent
        self._deadline: float | None = None
        signal.signal(signal.SIGPROF, self._tick)
        signal.setitimer(signal.ITIMER_PROF, _TICK, _TICK)

    def __enter__(self) -> None:
        self._deadline = time.process_time() + self._seconds

    def __exit__(self, *_: object) -> None:
        self._deadline = None

    def _tick(self, *_: object) -> None:
        if os.getppid() != self._parent:  # An idle worker learns this from the end of its input.
            os._exit(1)
        if self._deadline is not None and time.process_time() > self._deadline:
            self._deadline += 1  # Leaves time to find the template's line.
            raise _OutOfTime(f"rendering took more than {self._seconds:g} s")


class _OutOfTime(TimeoutError):
    pass


@functools.lru_cache(maxsize=32)
def _folder(source: str, directory: str, max_output: int) -> TemplateFolder:
    return TemplateFolder(Path(source), directory, max_output=max_output)


@functools.lru_cache(maxsize=256)
def _inline(name: str, text: str, max_output: int) -> Templates:
    return Templates({name: text}, max_output=max_output)


def _objects(request: dict[str, Any], max_output: int) -> bytes:
    encoded, size = [], 0
    folder = _folder(request["source"], request["directory"], max_output)
    for obj in folder.render(request["instance"]):
        encoded.append(json.dumps(obj, separators=(",", ":")).encode())
        size += len(encoded[-1])
        if size > max_output:
            raise OverflowError(larger_than("the output", max_output))
    return b'{"objects":[%b]}' % b",".join(encoded)


def _results(request: dict[str, Any], max_output: int) -> bytes:
    """Of templates that stand in a configuration. Each may fail by itself."""
    variables, results, failures = variables_of(request["instance"]), {}, {}
    for name, text in request["templates"].items():
        templates = _inline(name, text, max_output)
        try:
            read = templates.render if request["is_yaml"] else templates.evaluate
            results[name] = read(name, variables)
        except ChildrenNeeded:
            raise
        except Problem as problem:
            failures[name] = _failure(problem)
    if len(answer := json.dumps({"results": results, "failures": failures})) > max_output:
        raise OverflowError(larger_than("the output", max_output))
    return answer.encode()


def _answer(line: bytes, clock: _Clock, max_output: int) -> bytes:
    problem: Problem
    try:
        with clock:
            request = json.loads(line)
            return (_results if "templates" in request else _objects)(request, max_output)
    except Problem as error:
        problem = error
    except MemoryError:
        problem = NeedsChange("RenderFailed", OUT_OF_MEMORY)
    except (_OutOfTime, OverflowError, RecursionError, ValueError) as error:
        problem = NeedsChange("RenderFailed", str(error))
    return json.dumps(_failure(problem)).encode()


def _failure(problem: Problem) -> dict[str, str]:
    cause = problem.cause if isinstance(problem, ExpressionFailed) else ""
    message = problem.message.removesuffix(cause)[:1024]
    return {"reason": problem.reason, "message": message, "cause": cause[: 1024 - len(message)]}


def _peak_kib() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // 1024 if sys.platform == "darwin" else peak


def main(*, parent: int, seconds: float, max_memory: int, max_output: int) -> None:
    with contextlib.suppress(ValueError):  # The limit is lower already, or macOS has none.
        resource.setrlimit(resource.RLIMIT_AS, (max_memory, max_memory))
    clock = _Clock(seconds, parent)
    bloated = _peak_kib() + _GROWTH_KIB  # Python seldom gives memory back.
    for line in sys.stdin.buffer:
        answer = _answer(line, clock, max_output)
        sys.stdout.buffer.write(b"%d %d\n%b" % (len(answer), _peak_kib() < bloated, answer))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):
        main(**json.loads(sys.argv[1]))
    os._exit(0)
