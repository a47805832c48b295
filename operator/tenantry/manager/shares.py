"""Which keys are this replica's, and the order of things when that changes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from tenantry.api.lease import SHARES, Entry, Table, share_of
from tenantry.controller.workers import Gate
from tenantry.kube.objects import Key

log = logging.getLogger(__name__)

LEADERS_SHARE = -1
"""What is one of a kind. It comes like any other share, and goes only with the process."""
_EVERYTHING = frozenset({LEADERS_SHARE, *range(SHARES)})


class Cache(Protocol):
    def start_over(self) -> None: ...

    async def relisted(self) -> None: ...


@dataclass(frozen=True)
class Replica:
    identity: str
    address: str
    leads: bool


class Shares:
    def __init__(self, *, is_alone: bool) -> None:
        self.identity = ""
        self.held = _EVERYTHING if is_alone else frozenset[int]()
        """No other replica may have these. Stores keep their objects."""
        self.served = self.held
        """Those of them whose stores are complete, and which are not being given up."""
        self.caches: set[Cache] = set()
        """Those that keep only what is held."""
        self._is_alone = is_alone
        self._table = Table()
        self._gates: set[Gate[Any]] = set()
        self._openings: ExitStack | None = None
        self._changed = asyncio.Condition()
        self._on_gain: list[Callable[[], Awaitable[None]]] = []
        self._on_loss: list[Callable[[], Awaitable[None]]] = []
        self._subscribers: list[Callable[[], None]] = []

    @property
    def leads(self) -> bool:
        return LEADERS_SHARE in self.served

    async def leading(self) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: self.leads)

    def count(self) -> int:
        return len(self.served - {LEADERS_SHARE})

    def holds(self, key: Key) -> bool:
        return self._is_alone or share_of(key) in self.held

    def serves(self, key: Key) -> bool:
        return self._is_alone or share_of(key) in self.served

    @property
    def replicas(self) -> list[Replica]:
        """As the Lease has them, so none without an election."""
        return [self._replica(entry) for entry in self._table.entries.values()]

    def holder(self, key: Key) -> Replica | None:
        entry = self._table.holder_of(share_of(key))
        return self._replica(entry) if entry else None

    def on_gain(self, prepare: Callable[[], Awaitable[None]]) -> None:
        """It runs when more is held and the stores have been filled, before that is served."""
        self._on_gain.append(prepare)

    def on_loss(self, stop: Callable[[], Awaitable[None]]) -> None:
        """It runs when less is served and those passes have ended, before another may take over."""
        self._on_loss.append(stop)

    def subscribe(self, changed: Callable[[], None]) -> None:
        """It is called after any change of what is served, of the leader or of the replicas."""
        self._subscribers.append(changed)

    @contextmanager
    def guarding(self, gate: Gate[Any]) -> Iterator[None]:
        self._gates.add(gate)
        if self._openings:
            self._openings.enter_context(gate.opening())
        try:
            yield
        finally:
            self._gates.remove(gate)

    def observe(self, table: Table) -> None:
        before, self._table = self._table, table
        if before.layout != table.layout:
            self._announce()

    async def move_to(self, wanted: frozenset[int]) -> None:
        """The caller has claimed these, and gives up none of `held`."""
        lost, gained = self.held - wanted, wanted - self.held
        with ExitStack() as self._openings:
            for gate in self._gates:
                self._openings.enter_context(gate.opening())
            self.held |= gained
            if lost:
                self.served -= lost
                await asyncio.gather(*(gate.close() for gate in self._gates))
                await asyncio.gather(*(stop() for stop in self._on_loss))
                self.held -= lost
            for cache in self.caches:
                cache.start_over()
            if gained:
                await asyncio.gather(*(cache.relisted() for cache in self.caches))
                await asyncio.gather(*(prepare() for prepare in self._on_gain))
                self.served = self.held
        self._openings = None
        log.info("Serving %d of %d shares", self.count(), SHARES)
        self._announce()
        async with self._changed:
            self._changed.notify_all()

    def _replica(self, entry: Entry) -> Replica:
        return Replica(entry.identity, entry.address, entry.identity == self._table.leader)

    def _announce(self) -> None:
        for changed in self._subscribers:
            changed()


class TenantShares:
    """By a VirtualCluster's key. Only `native` tenants can be looked after from any replica."""

    def __init__(self, shares: Shares, *, are_shared: bool) -> None:
        self.are_shared = are_shared
        self._shares = shares

    def holds(self, key: Key) -> bool:
        return self._shares.holds(key) if self.are_shared else LEADERS_SHARE in self._shares.held

    def serves(self, key: Key) -> bool:
        return self._shares.serves(key) if self.are_shared else self._shares.leads

    def holder(self, key: Key) -> Replica | None:
        if self.are_shared:
            return self._shares.holder(key)
        return next((replica for replica in self._shares.replicas if replica.leads), None)
