"""Has a review or a request for metrics answered by the replica that is best placed to.

That is the tenant's holder, which knows all about it and may write for it. While there is none, or
it gives no sign of life, this replica also reads what it needs, and the first answer counts.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from weakref import WeakValueDictionary

from prometheus_client import Counter
from yarl import URL

from tenantry.clusters.serving.peers import Answer, NoAnswer, Peers
from tenantry.clusters.serving.roots import TenantRoots
from tenantry.clusters.serving.service import SyncerService
from tenantry.kube.cache.budget import Budget
from tenantry.kube.problems import Problem
from tenantry.syncer.kinds.webhooks import TIMEOUT_SECONDS
from tenantry.syncer.server import metrics, webhook
from tenantry.syncer.tenant.tenant import Host, Tenant, review_budget

log = logging.getLogger(__name__)

METRICS = "apis"
HOLDER, ANYBODY = "holder", "anybody"
"""Whom a replica takes the one for that it asks."""
_NOT_MINE = HTTPStatus.MISDIRECTED_REQUEST, "another replica has to answer"
_TOO_MUCH = HTTPStatus.TOO_MANY_REQUESTS, "too much at once"
_UNAVAILABLE = HTTPStatus.SERVICE_UNAVAILABLE, "no replica can answer just now"
# Of the five seconds that a tenant's API server gives a webhook.
_PATIENCE, _RETRY_SECONDS = 1.5, 0.1
_TAKEN_FOR_SILENT_SECONDS = 5

Visit = Callable[[str], AbstractAsyncContextManager[Tenant]]


@dataclass(frozen=True)
class Question:
    root: str
    url: URL
    """`/mutate`, `/validate`, or one of the metrics API."""
    length: int
    read: Callable[[], Awaitable[bytes]]


class Answers:
    def __init__(self, host: Host, visit: Visit) -> None:
        """`visit` gives a tenant that this replica does not hold."""
        context = host.context
        self._host, self._visit = host, visit
        self._shares, self._tenant_shares = context.shares, context.tenant_shares
        self._peers = context.shared(Peers)
        self._roots = context.shared(TenantRoots)
        self._service = context.shared(SyncerService)
        answered = Counter(
            "tenantry_syncer_answers_total",
            "Reviews and requests for metrics that this replica has answered itself.",
            ["as"],
            registry=context.metrics.registry,
        )
        self._as_holder, self._as_substitute = map(answered.labels, ("holder", "substitute"))
        self._passing: WeakValueDictionary[str, Budget] = WeakValueDictionary()
        self._silent_until: dict[str, float] = {}
        self._clock = asyncio.get_running_loop().time

    async def to_tenant(self, question: Question) -> Answer:
        if tenant := self._held(question.root):
            return await self._answer(tenant, question)
        room = self._passing.setdefault(question.root, review_budget(self._host))
        if (size := webhook.BYTES_FOR_A_CALL + question.length) > room.left:
            return _TOO_MUCH
        room.add(size)
        try:
            body = await question.read()

            async def read() -> bytes:
                return body

            began, answer = self._clock(), await self._find_answer(replace(question, read=read))
            if (seconds := self._clock() - began) > TIMEOUT_SECONDS or not answer:
                what = f"{question.url.parts[1]} for {question.root}"
                log.warning("No replica has answered %s in time (%.1f s)", what, seconds)
            return answer or _UNAVAILABLE
        finally:
            room.add(-size)

    async def to_peer(self, question: Question, taken_for: str) -> Answer:
        if taken_for == ANYBODY and not self._service.is_leaving:
            return await self.to_tenant(question)
        tenant = self._held(question.root)
        return await self._answer(tenant, question) if tenant else _NOT_MINE

    def _held(self, root: str) -> Tenant | None:
        tenant = self._host.tenants.get(root)
        return tenant if tenant and tenant.is_listed and not self._service.is_leaving else None

    async def _answer(self, tenant: Tenant, question: Question) -> Answer:
        (self._as_holder if tenant.is_held else self._as_substitute).inc()
        if (route := question.url.parts[1]) == METRICS:
            return await metrics.answer(tenant, question.url)
        text = await webhook.answer(tenant, route, question.length, question.read)
        return _TOO_MUCH if text is None else (HTTPStatus.OK, text)

    async def _find_answer(self, question: Question) -> Answer | None:
        at_work: set[str] = set()  # The replicas that have said that they have the question.
        asking = self._keep_asking(question, at_work)
        return await _first_answer(asking, self._stand_in(question, at_work))

    async def _keep_asking(self, question: Question, at_work: set[str]) -> Answer | None:
        """A tenant that is changing hands has a holder again in a moment."""
        until = self._clock() + TIMEOUT_SECONDS
        while self._clock() < until:
            if tenant := self._held(question.root):
                at_work.add("")
                return await self._answer(tenant, question)
            if self._service.is_leaving:
                if answer := await self._ask_anybody(question):
                    return answer
            elif (holder := self._holder(question.root)) and (
                answer := await self._ask(holder, question, at_work)
            ):
                return answer
            await asyncio.sleep(_RETRY_SECONDS)
        return None

    async def _stand_in(self, question: Question, at_work: set[str]) -> Answer | None:
        root, now = question.root, self._clock()
        self._silent_until = {a: until for a, until in self._silent_until.items() if until > now}
        if (holder := self._holder(root)) not in self._silent_until:
            await asyncio.sleep(_PATIENCE)
        while at_work:
            await asyncio.sleep(_RETRY_SECONDS)
        with suppress(Problem):
            async with self._visit(root) as tenant:
                answer = await self._answer(tenant, question)
            if holder:
                self._silent_until.setdefault(holder, self._clock() + _TAKEN_FOR_SILENT_SECONDS)
            return answer
        return None

    def _holder(self, root: str) -> str | None:
        """Its address, if it is another replica."""
        holder = self._tenant_shares.holder(key) if (key := self._roots.keys.get(root)) else None
        return holder.address if holder and holder.identity != self._shares.identity else None

    async def _ask_anybody(self, question: Question) -> Answer | None:
        """A replica that is stopping no longer hears who holds what. One of the others may hang."""
        own = {r.address for r in self._shares.replicas if r.identity == self._shares.identity}
        known = (*self._service.last_ready, *(r.address for r in self._shares.replicas))
        others = [address for address in dict.fromkeys(known) if address not in own]
        target, body = _target(ANYBODY, question), await question.read()
        for address in others if self._peers.can_be_asked else ():
            with suppress(TimeoutError, NoAnswer):
                async with asyncio.timeout(None if address == others[-1] else _PATIENCE) as limit:
                    keep_waiting = partial(_extend, limit)
                    answer = await self._peers.ask(address, target, body, keep_waiting)
                if answer != _NOT_MINE:
                    return answer
        return None

    async def _ask(self, address: str, question: Question, at_work: set[str]) -> Answer | None:
        if not self._peers.can_be_asked:
            return None
        target, body = _target(HOLDER, question), await question.read()
        try:
            answer = await self._peers.ask(address, target, body, partial(at_work.add, address))
        except NoAnswer:
            return None
        finally:
            at_work.discard(address)
        return None if answer == _NOT_MINE else answer


def _extend(limit: asyncio.Timeout) -> None:
    if not limit.expired():
        limit.reschedule(None)


def _target(taken_for: str, question: Question) -> str:
    return f"/{taken_for}/{question.root}{question.url}"


async def _first_answer(*ways: Coroutine[None, None, Answer | None]) -> Answer | None:
    tasks = [asyncio.create_task(way) for way in ways]
    try:
        for task in asyncio.as_completed(tasks):
            if answer := await task:
                return answer
        return None
    finally:
        for started in tasks:
            started.cancel()
