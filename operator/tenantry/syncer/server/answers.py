"""Has a review or a request for metrics answered by the replica that is best placed to.

That is the tenant's holder, which knows all about it and may write for it. While there is none, or
it does not answer, this replica reads what it needs and answers by itself.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from weakref import WeakValueDictionary

from prometheus_client import Counter
from yarl import URL

from tenantry.clusters.serving.peers import Answer, NoAnswer, Peers
from tenantry.clusters.serving.roots import TenantRoots
from tenantry.clusters.serving.service import SyncerService
from tenantry.kube.cache.budget import Budget
from tenantry.kube.problems import Problem
from tenantry.syncer.server import metrics, webhook
from tenantry.syncer.tenant.tenant import Host, Tenant, review_budget

METRICS = "apis"
HOLDER, ANYBODY = "holder", "anybody"
"""Whom a replica takes the one for that it asks."""
_NOT_MINE = HTTPStatus.MISDIRECTED_REQUEST, "another replica has to answer"
_TOO_MUCH = HTTPStatus.TOO_MANY_REQUESTS, "too much at once"
_UNAVAILABLE = HTTPStatus.SERVICE_UNAVAILABLE, "no replica can answer just now"
# Of the five seconds that a tenant's API server gives a webhook.
_HAND_OVER_SECONDS, _RETRY_SECONDS = 1.5, 0.1
_LEFT_ALONE_SECONDS = 5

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
        self._answered = Counter(
            "tenantry_syncer_answers_total",
            "Reviews and requests for metrics that this replica has answered itself.",
            ["as"],
            registry=context.metrics.registry,
        )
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

            ask = self._ask_anybody if self._service.is_leaving else self._ask_holder
            return await ask(replace(question, read=read))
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
        self._answered.labels("holder" if tenant.is_held else "substitute").inc()
        if (route := question.url.parts[1]) == METRICS:
            return await metrics.answer(tenant, question.url)
        text = await webhook.answer(tenant, route, question.length, question.read)
        return _TOO_MUCH if text is None else (HTTPStatus.OK, text)

    async def _ask_holder(self, question: Question) -> Answer:
        """A tenant that is changing hands has a holder again in a moment."""
        root, until = question.root, self._clock() + _HAND_OVER_SECONDS
        while self._clock() < until and (key := self._roots.keys.get(root)):
            if tenant := self._held(root):
                return await self._answer(tenant, question)
            holder = self._tenant_shares.holder(key)
            if holder and holder.identity != self._shares.identity:
                try:
                    if answer := await self._ask(holder.address, HOLDER, question):
                        return answer
                except NoAnswer as failure:
                    if failure.is_silent:
                        break
            await asyncio.sleep(_RETRY_SECONDS)
        try:
            async with self._visit(root) as tenant:
                return await self._answer(tenant, question)
        except Problem:
            return _UNAVAILABLE

    async def _ask_anybody(self, question: Question) -> Answer:
        """A replica that is stopping no longer hears who holds what."""
        for replica in self._shares.replicas:
            if replica.identity != self._shares.identity:
                with suppress(NoAnswer):
                    if answer := await self._ask(replica.address, ANYBODY, question):
                        return answer
        return _UNAVAILABLE

    async def _ask(self, address: str, taken_for: str, question: Question) -> Answer | None:
        now = self._clock()
        self._silent_until = {a: until for a, until in self._silent_until.items() if until > now}
        if address in self._silent_until or not self._peers.can_be_asked:
            raise NoAnswer(is_silent=True)
        target = f"/{taken_for}/{question.root}{question.url}"
        try:
            answer = await self._peers.ask(address, target, await question.read())
        except NoAnswer as failure:
            if failure.is_silent:
                self._silent_until[address] = self._clock() + _LEFT_ALONE_SECONDS
            raise
        return None if answer == _NOT_MINE else answer
