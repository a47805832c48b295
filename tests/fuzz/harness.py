"""Runs a test on many seeded inputs, in a process with a cap on memory and on time.

docs/development/fuzzing.md describes it. `make fuzz` sets SEED, BUDGET and CASE.
"""

import asyncio
import ctypes
import faulthandler
import inspect
import itertools
import multiprocessing
import os
import resource
import signal
import tempfile
import traceback
from random import Random

import psutil
import pytest

MIB = 2**20
_LONGEST_WAIT = 120
_CAPS = {-signal.SIGPROF: "used up its CPU time", -signal.SIGALRM: "never ended"}


def fuzz(*, cases, memory=64 * MIB, cpu_seconds=5):
    """For a function of a `Random`, which may be async. The caps are for one case.

    Without a BUDGET it gets `cases` inputs, which are the same in every run.
    """

    def decorate(target):
        def test():
            seed, budget = os.environ.get("SEED") or "1", float(os.environ.get("BUDGET") or 0)
            numbers = itertools.count() if budget else range(cases)
            if case := os.environ.get("CASE"):
                numbers = [int(case)]
            count, fault = run(target, seed, numbers, budget, memory, cpu_seconds)
            if fault:
                pytest.fail(fault, pytrace=False)
            print(f"{count:,} cases with the seed {seed}")

        test.target = target
        return test

    return decorate


def run(target, seed, numbers, budget=0, memory=64 * MIB, cpu_seconds=5):
    """How many cases have passed, and what was wrong with the next."""
    forking = multiprocessing.get_context("fork")
    # In shared memory, since a process that meets a cap has no last words.
    current, passed = (forking.RawValue(ctypes.c_int64) for _ in range(2))

    def work():
        _cap_memory(memory)
        for number in _CAPS:
            signal.signal(-number, signal.SIG_DFL)
            faulthandler.register(-number, report, all_threads=False, chain=True)
        play = _on_a_loop(target) if inspect.iscoroutinefunction(target) else target
        for current.value in numbers:
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            signal.alarm(_LONGEST_WAIT)
            try:
                play(Random(f"{seed} {target.__name__} {current.value}"))
            except BaseException as error:
                report.write(_described(error, target))
                report.flush()
                os._exit(1)
            passed.value += 1
            if budget and sum(os.times()[:4]) > budget:
                return

    with tempfile.TemporaryFile("w+", errors="backslashreplace") as report:
        (process := forking.Process(target=work, daemon=True)).start()
        process.join()
        report.seek(0)
        outcome = _CAPS.get(process.exitcode, f"failed (exit code {process.exitcode})")
        fault = f"SEED={seed} CASE={current.value} {outcome}\n{report.read()}"
    return passed.value, fault if process.exitcode else None


def _cap_memory(more):
    """It holds for C code too, and counts what earlier cases have left behind."""
    most = psutil.Process().memory_info().data + more
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))


def _on_a_loop(target):
    """What a callback or a task lets escape, asyncio only logs. Here it fails the case."""
    loop, escaped = asyncio.new_event_loop(), []
    loop.set_exception_handler(lambda _, context: escaped.append(context))

    def play(rng):
        try:
            loop.run_until_complete(target(rng))
        finally:
            for context in escaped:
                raise AssertionError(context["message"]) from context.get("exception")

    return play


def _described(error, target):
    lines = traceback.format_exception(error)
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code is target.__code__ and not isinstance(error, MemoryError):
            own = (name for name in frame.f_locals if name.isidentifier())
            lines += [f"{name} = {frame.f_locals[name]!r:.600}\n" for name in own]
    return "".join(lines)
