"""Who gets the next render slot or worker, judged by order alone."""

import asyncio
import random
from collections import Counter
from pathlib import Path

from tenantry.controller.queue import WorkQueue
from tenantry.render.fair_limiter import FairLimiter
from tenantry.render.request import Request


class Renders:
    """Each is named by its namespace's letter and its kind's, and runs until it is ended."""

    def __init__(self, **limits):
        self.lanes, self.tasks, self.running = FairLimiter(**limits), {}, []

    async def ask(self, *names):
        self.tasks |= {name: asyncio.create_task(self._render(name)) for name in names}
        await self._settle()

    async def end(self, *names):
        for name in names:
            self.tasks.pop(name).cancel()
        await self._settle()

    async def _settle(self):
        for _ in range(10):
            await asyncio.sleep(0)

    async def _render(self, name):
        instance = {"metadata": {"namespace": name[0]}}
        request = Request(
            source=Path(), directory="", instance=instance, namespace="", kind=name[1]
        )
        async with self.lanes.slot(request):
            self.running.append(name)
            try:
                await asyncio.Event().wait()
            finally:
                self.running.remove(name)


async def test_neither_a_namespace_nor_a_kind_takes_the_last_slot():
    for greedy, late in (("aK aL aM aN", "bK"), ("aK bK cK dK", "aL")):
        renders = Renders(at_once=4, per_flow=1)
        await renders.ask(*greedy.split(), late)
        assert renders.running == [*greedy.split()[:3], late]
        await renders.end(*renders.tasks)


async def test_a_newcomer_passes_the_backlog_of_others():
    renders = Renders(at_once=4, per_flow=1)
    await renders.ask(*(f"{namespace}K{n}" for namespace in "abc" for n in range(3)), "dK")
    await renders.end("aK0")
    assert renders.running == ["bK0", "cK0", "dK"]
    await renders.end(*renders.tasks)


async def test_no_slot_is_lost_whenever_a_render_is_cancelled():
    chance, renders = random.Random(1), Renders(at_once=4, per_flow=2)
    for number in range(300):
        await renders.ask(f"{chance.choice('abc')}{chance.choice('KL')}{number}")
        if len(renders.tasks) > 8:
            await renders.end(*chance.sample(sorted(renders.tasks), 5))
        assert 0 < len(renders.running) <= 4
    await renders.end(*renders.tasks)
    await renders.ask("aK1", "aK2", "bL1", "bL2")
    assert len(renders.running) == 4
    await renders.end(*renders.tasks)


async def taken(queue):
    """What idle workers get without waiting."""
    keys = []
    while True:
        getting = asyncio.create_task(queue.get())
        await asyncio.sleep(0)
        if getting.cancel():
            return keys
        keys.append(getting.result())


async def test_spare_workers_serve_only_lanes_with_nothing_running():
    queue = WorkQueue(lambda key: key[0], shared=4)
    for number in range(9):
        queue.add(f"a{number}")
    assert await taken(queue) == ["a0", "a1", "a2", "a3"]
    for number in range(9):
        queue.add(f"b{number}")
    assert await taken(queue) == ["b0"]
    queue.done("b0")
    assert await taken(queue) == ["b1"]
    for key in ("a0", "a1", "a2"):
        queue.done(key)
    assert Counter(key[0] for key in await taken(queue)) == {"a": 1, "b": 1}
