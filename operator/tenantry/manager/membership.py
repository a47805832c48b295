"""This replica's part in the Lease: it joins, renews, takes and gives up shares, and leaves.

Clocks are never compared between machines. Others wait out a replica's lease by their own clocks,
from when they saw its last renewal. It gives up sooner, counting from before it sent that renewal.
"""

import asyncio
import itertools
import logging
import math
import random
import socket
import uuid
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from http import HTTPStatus

from yarl import URL

from tenantry.api.lease import Entry, Table, annotation_of, leaving, pointer_to
from tenantry.controller.problems import is_stale_write
from tenantry.kube.cache.informer import Informer
from tenantry.kube.clock import backoff
from tenantry.kube.durations import format_duration, now
from tenantry.kube.kinds import LEASES
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import ApiError, NeedsChange, Transient, Unreachable
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.manager.shares import LEADERS_SHARE
from tenantry.programs.presence import LEASE_NAME

log = logging.getLogger(__name__)

_CONFLICT_PAUSE = 0.05
_LONGEST_LEAVING = 5


class Membership:
    def __init__(
        self, context: ControllerContext, profile: str, describe: Callable[[], Object]
    ) -> None:
        settings = context.settings
        self.identity = context.shares.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.elected = asyncio.Event()
        self._context = context
        self._client = context.client
        self._profile = profile
        self._describe = describe
        self._key = Key(settings.namespace, LEASE_NAME)
        self._heartbeats = itertools.count()
        self._deadline = settings.leader_elect_renew_deadline
        self._period = settings.leader_elect_retry_period
        # Others begin a little early, so that they are serving by the time that it has run out.
        lease = settings.leader_elect_lease_duration
        head_start = min(self._period, (lease - self._deadline) / 2)
        self._entry = Entry(identity=self.identity, seconds=lease - head_start)
        self._clock = asyncio.get_running_loop().time
        self._valid_until: float | None = None
        """None until it has joined."""
        self._lease = LEASES.new(self._key)
        self._table = Table()
        self._signs_of_life: dict[str, tuple[object, float]] = {}
        """The last one of each, and when it was first seen."""
        self._can_serve = self._is_initialized = False
        self._wanted = frozenset[int]()
        self._is_due, self._has_to_move = asyncio.Event(), asyncio.Event()

    def initialized(self) -> None:
        """The leader's initializer has run, so replicas like this one may work."""
        self._is_initialized = True
        self._is_due.set()

    async def serve(self) -> None:
        """Take shares, and follow what the Lease says of them. Renewals never wait for this."""
        self._can_serve, shares = True, self._context.shares
        while True:
            self._has_to_move.clear()
            if self._wanted != shares.held:
                await shares.move_to(self._wanted)
            self._is_due.set()
            await self._has_to_move.wait()

    async def keep(self) -> None:
        """Join, renew until that fails, and raise why. The deadline cuts off what hangs."""
        bound = self._context.settings.only_address
        address = bound or await _own_address(self._client.connection.server)
        self._entry = self._entry.model_copy(update={"address": address})
        log.info("Joining the Lease %s, as %s", self._key, self.identity)
        named = Selection(LEASES, self._key.namespace, fields=f"metadata.name={LEASE_NAME}")
        self._context.informers.run(watch := Informer(self._client, named))
        watch.subscribe(self._changed)
        while self._valid_until is None or self._clock() < self._valid_until:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._valid_until or self._clock() + self._deadline):
                    pause = await self._try()
                # With the deadline as that has moved it.
                wake_at = min(self._clock() + pause, self._valid_until or math.inf)
                async with asyncio.timeout_at(wake_at):
                    await self._is_due.wait()
        raise self._lost(f"it could not be renewed for {format_duration(self._deadline)}")

    async def leave(self) -> None:
        """Only after all work has stopped. If it fails, the lease runs out by itself."""
        with suppress(Transient, TimeoutError):
            async with asyncio.timeout(_LONGEST_LEAVING):
                for failures in itertools.count():
                    with suppress(ApiError, Unreachable):
                        lease = await self._client.get(LEASES, self._key)
                        if lease and self.identity in Table.of(lease).entries:
                            patch = leaving(lease, self.identity, _stamp())
                            await self._client.json_patch(LEASES, self._key, patch)
                        self._context.fence.extend(0)
                        return
                    await asyncio.sleep(backoff(failures))

    async def _try(self) -> float:
        """Returns how soon to come back."""
        self._is_due.clear()
        try:
            if not await self._step():
                return random.uniform(0, _CONFLICT_PAUSE)
        except Transient as error:
            log.warning("Cannot claim the Lease %s: %s", self._key, error)
            return self._period
        ends = (self._end_of(other) - self._clock() for other in self._others())
        return min([self._period, *(seconds for seconds in ends if seconds > 0)])

    async def _step(self) -> bool:
        """False if another was quicker."""
        is_renewed = self._valid_until is not None and await self._renew()
        if not is_renewed:
            await self._read()
        table = self._table.without([o for o in self._others() if self._clock() >= self._end_of(o)])
        if table.is_foreign:
            return True
        table = table.having(self._next_entry())
        if table.leader == self.identity and self._is_initialized:
            table = replace(table, profile=self._profile)
        table = table.balanced(self.identity, self._context.shares.held | self._wanted)
        if is_renewed and table.layout == self._table.layout:
            return True
        began = self._clock()
        if written := await self._write(self._lease, table):
            self._renewed(written, began)
        return bool(written)

    async def _renew(self) -> bool:
        """Conditional on its own entry alone, so that others' renewals cannot keep it out."""
        began, name = self._clock(), annotation_of(self.identity)
        path = pointer_to(name)
        patch = [
            {"op": "test", "path": path, "value": self._lease["metadata"]["annotations"][name]},
            {"op": "replace", "path": path, "value": self._next_entry().model_dump_json()},
            {"op": "add", "path": "/spec/renewTime", "value": _stamp()},
        ]
        try:
            lease = await self._client.json_patch(LEASES, self._key, patch)
        except ApiError as error:
            if error.code in (HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY):
                return False
            raise
        self._renewed(lease, began)
        return True

    async def _read(self) -> None:
        if lease := await self._client.get(LEASES, self._key):
            self._take_in(lease)
        else:  # A Lease that was deleted still binds, since the others may not have noticed.
            annotations = dig(self._lease, "metadata", "annotations", default={})
            self._lease = LEASES.new(self._key, spec=self._lease.get("spec", {}))
            self._lease["metadata"]["annotations"] = annotations

    async def _write(self, lease: Object, table: Table) -> Object | None:
        write = self._client.replace if "uid" in lease["metadata"] else self._client.create
        try:
            return await write(LEASES, table.written_on(lease, _stamp()))
        except Transient as error:
            if is_stale_write(error):
                return None
            raise

    def _renewed(self, lease: Object, began: float) -> None:
        """Only our own write shows that no earlier one, which gave shares up, can still arrive."""
        self._take_in(lease)
        self._valid_until = began + self._deadline
        self._context.fence.extend(self._valid_until)
        leads = self._table.leader == self.identity
        if leads and not self.elected.is_set():
            log.info("Leading, as %s", self.identity)
            self.elected.set()
        wanted = self._table.to_serve(self.identity)
        wanted |= {LEADERS_SHARE} if leads and self._is_initialized else set()
        if wanted != self._wanted:
            self._wanted = wanted
            self._has_to_move.set()

    def _take_in(self, lease: Object) -> None:
        table, before = Table.of(lease), self._table
        if self._valid_until is not None:
            self._check_still_ours(table)
        if table.leader not in (before.leader, self.identity):
            log.info("The Lease is held by %s", table.leader or "nobody")
        self._lease, self._table = lease, table
        self._entry = table.entries.get(self.identity, self._entry)
        self._note_signs_of_life(lease, table)
        others = self._others()
        self._signs_of_life = {i: sign for i, sign in self._signs_of_life.items() if i in others}
        self._context.shares.observe(table)

    def _check_still_ours(self, table: Table) -> None:
        if table.is_foreign or (self.elected.is_set() and table.leader != self.identity):
            raise self._lost(f"{table.leader or 'nobody'} holds it")
        entry, in_use = table.entries.get(self.identity), self._context.shares.held | self._wanted
        if entry is None or not in_use <= {LEADERS_SHARE, *entry.shares}:
            raise self._lost("this replica's shares were taken from it")

    def _changed(self, _: Key, __: Object | None, lease: Object | None) -> None:
        """An event may be older than our last reply, so it only says when to look."""
        table = Table.of(lease)
        self._note_signs_of_life(lease or {}, table)
        if table.layout != self._table.layout:
            self._is_due.set()

    def _note_signs_of_life(self, lease: Object, table: Table) -> None:
        signs: dict[str, object] = {i: entry.heartbeat for i, entry in table.entries.items()}
        signs |= {table.leader: lease["spec"]} if table.is_foreign else {}
        for identity, sign in signs.items():
            if self._signs_of_life.get(identity, (None,))[0] != sign:
                self._signs_of_life[identity] = sign, self._clock()

    def _others(self) -> set[str]:
        return {*self._table.entries, self._table.leader} - {self.identity, ""}

    def _end_of(self, identity: str) -> float:
        entry = self._table.entries.get(identity)
        stated = dig(self._lease, "spec", "leaseDurationSeconds", default=self._entry.seconds)
        return self._signs_of_life[identity][1] + (entry.seconds if entry else float(stated))

    def _next_entry(self) -> Entry:
        changes = {
            "heartbeat": next(self._heartbeats),
            "profile": self._profile * self._can_serve,
            "description": self._describe(),
        }
        return self._entry.model_copy(update=changes)

    def _lost(self, cause: str) -> NeedsChange:
        return NeedsChange("LeaseLost", f"lost the Lease {self._key}: {cause}")


def _stamp() -> str:
    return now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")


async def _own_address(server: str) -> str:
    """Connecting a datagram socket chooses a route, and sends nothing."""
    url, loop = URL(server), asyncio.get_running_loop()
    with suppress(OSError):  # Only a proxy may know the server's name.
        probe, _ = await loop.create_datagram_endpoint(
            asyncio.DatagramProtocol, remote_addr=(url.host or "", url.port or 0)
        )
        with closing(probe):
            return str(probe.get_extra_info("sockname")[0])
    return ""
