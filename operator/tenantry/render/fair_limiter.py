"""A capacity for renders that no namespace and no kind can take for itself."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from tenantry.kube.objects import dig
from tenantry.render.request import Request

_Share = tuple[str | None, str | None]
_ALL: _Share = (None, None)


class _Flow(NamedTuple):
    namespace: str
    kind: str


class FairLimiter:
    def __init__(self, *, at_once: int, per_flow: int) -> None:
        """A flow is one kind in one namespace. Each kind and each namespace leaves a slot free."""
        most = max(at_once - 1, 1)
        self._limits = (at_once, most, most, per_flow)
        self._running = Counter[_Share]()
        self._waiting: dict[str, dict[asyncio.Future[None], _Flow]] = {}
        """By namespace, in the order in which their turns come."""

    @asynccontextmanager
    async def slot(self, request: Request) -> AsyncIterator[None]:
        flow = _Flow(dig(request.instance, "metadata", "namespace", default=""), request.kind)
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(flow.namespace, {})[turn] = flow
        self._give_turns()
        try:
            await asyncio.shield(turn)
            yield
        finally:
            if turn.done():
                self._running -= Counter(_shares(flow))
            waiting = self._waiting.pop(flow.namespace, {})
            waiting.pop(turn, None)
            if waiting:
                self._waiting[flow.namespace] = waiting
            self._give_turns()

    def _give_turns(self) -> None:
        """To the namespace with the fewest running, and of those to the first in line."""
        while self._running[_ALL] < self._limits[0]:
            fitting = [
                (turn, flow)
                for waiting in self._waiting.values()
                for turn, flow in waiting.items()
                if all(map(self._has_room, _shares(flow), self._limits))
            ]
            if not fitting:
                return
            turn, flow = min(fitting, key=lambda pair: self._running[pair[1].namespace, None])
            del self._waiting[flow.namespace][turn]
            self._running.update(_shares(flow))
            turn.set_result(None)

    def _has_room(self, share: _Share, limit: int) -> bool:
        return self._running[share] < limit


def _shares(flow: _Flow) -> tuple[_Share, ...]:
    return _ALL, (flow.namespace, None), (None, flow.kind), (flow.namespace, flow.kind)
