"""Keeps an ordered list of programs running in a folder, taking over those that already run."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tenantry.kube.clock import backoff
from tenantry.kube.problems import NotYet, Problem, Transient
from tenantry.programs import processes
from tenantry.programs.processes import Process

Check = Callable[[], Awaitable[bool]]

_FIRST_POLL = 0.025
_POLL = 0.5
_SHARE_OF_THE_WAIT = 0.015
_STEADY_SECONDS = 10
_LONGEST_PAUSE = 10
_GRACE = 2
_INHERITED = ("GOGC", "GOMAXPROCS")


@dataclass(frozen=True)
class Program:
    name: str
    argv: Sequence[str]
    revision: str
    """A process of another revision is replaced."""
    is_ready: Check
    """The next program is started only after this."""
    env: Mapping[str, str] = field(default_factory=dict)
    """For when it is next started. What it inherits from us wins."""


@dataclass
class _Run:
    process: Process | None = None
    started_at: float = 0
    ready: bool = False
    crashes: int = 0
    crash: Problem | None = None
    next_start: float = 0


async def always() -> bool:
    return True


class Supervisor:
    def __init__(
        self,
        folder: Path,
        *,
        group: str = "",
        may_start: Check = always,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self.problem: Problem | None = None
        self._folder = folder
        self._group = group
        self._may_start = may_start
        self._on_change = on_change
        self._programs: Sequence[Program] = ()
        self._runs: dict[str, _Run] = {}
        self._stepping = asyncio.Lock()

    async def want(self, programs: Sequence[Program]) -> None:
        """Take the first step toward these programs, so that `problem` speaks of them."""
        await self.running()
        self._programs = programs
        await self.step()

    async def running(self) -> set[str]:
        """The names of the programs that have a process, whoever started it."""
        if not self._runs:
            found = await asyncio.to_thread(processes.find_in, self._folder)
            self._runs = {name: _Run(process) for name, process in found.items()} | self._runs
        return {name for name, run in self._runs.items() if run.process and run.process.alive}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._pause())
            before = str(self.problem)
            await self.step()
            if str(self.problem) != before:
                self._on_change()

    async def until_ready(self) -> None:
        """For callers that would rather hear of a crash than wait out the restarts."""
        while isinstance(self.problem, NotYet):
            await asyncio.sleep(self._pause())
            await self.step()
        if self.problem:
            raise self.problem

    async def step(self) -> None:
        async with self._stepping:
            problem = None
            for program in self._programs:
                run = self._runs.setdefault(program.name, _Run())
                if not await self._advance(program, run):
                    problem = run.crash or NotYet("Starting", f"{program.name} is starting")
                    break
            self.problem = problem

    async def stop(self) -> None:
        """Kill everything in the folder, and start nothing until it is wanted again."""
        async with self._stepping:
            self._programs = ()
            found = await asyncio.to_thread(processes.find_in, self._folder)
            found |= {name: run.process for name, run in self._runs.items() if run.process}
            await processes.stop(found.values(), grace=0)
            self._runs, self.problem = {}, None

    def _pause(self) -> float:
        latest = max((run.started_at for run in self._runs.values()), default=0)
        # A slow start is a busy machine, which each probe makes busier.
        pause = (time.monotonic() - latest) * _SHARE_OF_THE_WAIT
        return min(max(pause, _FIRST_POLL), _POLL) if self.problem else _POLL

    async def _advance(self, program: Program, run: _Run) -> bool:
        if run.process and not run.process.alive:
            self._note_exit(program, run)
        if run.process and run.process.revision != program.revision:
            await processes.stop([run.process], grace=_GRACE)
            run.process, run.ready = None, False
        if not run.process and time.monotonic() >= run.next_start:
            await self._start(program, run)
        if run.process and not run.ready and await program.is_ready():
            run.ready, run.crash = True, None
        return run.ready

    async def _start(self, program: Program, run: _Run) -> None:
        if not await self._may_start():
            run.next_start = time.monotonic() + _POLL
            return
        run.started_at = time.monotonic()
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        try:
            run.process = processes.start(
                self._folder,
                program.name,
                program.argv,
                revision=program.revision,
                group=self._group,
                env={**program.env, **inherited},
            )
        except OSError as error:
            self._back_off(run, f"cannot start {program.name}: {error}")

    def _note_exit(self, program: Program, run: _Run) -> None:
        if not (run.ready or run.started_at):
            run.process = None  # It was on its way out when we took it over.
            return
        if run.ready and time.monotonic() - run.started_at > _STEADY_SECONDS:
            run.crashes = 0
        # The log of one that had been serving seldom says why it was killed.
        cause = "" if run.ready else f": {processes.last_words(self._folder, program.name)}"
        self._back_off(run, f"{program.name} exited{cause}")

    def _back_off(self, run: _Run, message: str) -> None:
        run.process, run.ready = None, False
        run.crash = Transient("ProgramExited", message)
        run.next_start = time.monotonic() + min(backoff(run.crashes), _LONGEST_PAUSE)
        run.crashes += 1
