"""Brings back a member that has lost its data, and keeps empty ones from making a cluster.

etcd reads its `initial-cluster` flags only if it finds no log. Once a cluster has formed they name
nobody, so an empty member exits before it can vote or write one, and says why. That statement, and
never a member's silence, is what gets it replaced.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from enum import Enum, auto

from tenantry.clusters.identity import data_lost
from tenantry.controlplane.datastore.gateway import Gateway, Status
from tenantry.kube.problems import Transient

# Who may start with no data: one of these, or a member's name.
NOBODY, EVERYBODY = "", "*"


class Fault(Enum):
    EMPTY = auto()
    """It found no log, and was turned away."""
    ALONE = auto()
    """It found no log and was admitted, but reached no peer."""
    BLANK = auto()
    """It began a new log under its old ID, which has never held a write."""
    DAMAGED = auto()
    """It has a log, which the others cannot use."""
    MISCOUNTED = auto()
    """It found no log and was admitted, but its peers list another number of members."""


_LAST_WORDS = {
    Fault.EMPTY: r"couldn't find local name|member \w+ has already been bootstrapped",
    Fault.ALONE: r"cannot fetch cluster info from peer urls",
    # A new log starts with an entry for each member.
    Fault.BLANK: r"is out of range \[lastIndex\([0-3]\)\]",
    Fault.DAMAGED: r"is out of range \[lastIndex|has been permanently removed",
    Fault.MISCOUNTED: r"member count is unequal",
}


def fault_in(log: str) -> Fault | None:
    return next((fault for fault, words in _LAST_WORDS.items() if re.search(words, log)), None)


def bootstrap_flags(peers: Mapping[str, str], admitted: str) -> dict[str, str]:
    """`peers` maps names to URLs. One that joins knows the others by their URLs alone."""
    return {
        "initial-cluster-state": "new" if admitted == EVERYBODY else "existing",
        "initial-cluster": ",".join(
            f"{name if admitted in (name, EVERYBODY) else f'not-{name}'}={url}"
            for name, url in peers.items()
        ),
    }


@dataclass(frozen=True, kw_only=True)
class Member:
    name: str
    peer_url: str
    url: str | None
    fault: Fault | None = None
    """With which it last exited."""
    is_running: bool = False
    """It has been started since."""
    obeys_admission: bool = True

    @property
    def is_turned_away(self) -> bool:
        return self.fault is Fault.EMPTY and not self.is_running


@dataclass(frozen=True)
class Step:
    admitted: str
    restart: Sequence[str] = ()
    """After `admitted` has taken effect."""
    new_volume: str | None = None
    message: str | None = None


@asynccontextmanager
async def survey(
    members: Sequence[Member], connect: Callable[[str], Gateway]
) -> AsyncIterator[tuple[dict[str, Gateway], dict[str, Status]]]:
    """By name: a way to each member that has an address, and the status of each that answers."""
    async with AsyncExitStack() as stack:
        gateways = {
            m.name: await stack.enter_async_context(connect(m.url)) for m in members if m.url
        }
        replies = await asyncio.gather(*(gateway.status() for gateway in gateways.values()))
        yield gateways, {name: one for name, one in zip(gateways, replies, strict=True) if one}


async def next_step(
    members: Sequence[Member], admitted: str, connect: Callable[[str], Gateway], *, may_lose: bool
) -> Step:
    """Also changes the cluster's list of members, in ways that are safe to repeat."""
    async with survey(members, connect) as (gateways, answers):
        step, lost = decide(members, answers, admitted, may_lose=may_lose)
        if lost is None:
            return step
        leader = next(gateways[name] for name, status in answers.items() if status.leads)
        try:
            await leader.alarms()
            if lost.fault is Fault.BLANK:
                return Step(NOBODY, [lost.name], new_volume=lost.name, message=step.message)
            # Under its old ID it would be trusted with votes and writes that it has forgotten.
            if old_id := (await leader.member_ids()).get(lost.peer_url):
                await leader.remove_member(old_id)
            await leader.add_member(lost.peer_url)
        except Transient as refusal:
            return Step(step.admitted, message=f"{step.message}: {refusal}")
        return Step(lost.name, [lost.name], message=step.message)


def decide(
    members: Sequence[Member], answers: Mapping[str, Status], admitted: str, *, may_lose: bool
) -> tuple[Step, Member | None]:
    """The step to take, unless there is a member to replace."""
    silent = [m for m in members if m.name not in answers]
    empty = [m for m in silent if m.fault in (Fault.EMPTY, Fault.ALONE, Fault.BLANK)]
    exited = [m for m in members if m.fault and not m.is_running]
    turned_away = [m.name for m in members if m.is_turned_away]
    has_quorum = len(answers) > len(members) / 2 and any(s.leads for s in answers.values())

    if stale := [m.name for m in empty if not m.obeys_admission and m.name in turned_away]:
        return Step(admitted, stale), None
    if admitted == EVERYBODY and not has_quorum:
        return Step(admitted, turned_away), None
    if len(empty) > len(members) / 2 and (admitted == NOBODY or len(empty) == len(members)):
        return _without_quorum(members, empty, may_lose=may_lose), None
    if admitted in turned_away and admitted not in answers:
        return Step(admitted, [admitted], message=_rejoins(admitted)), None
    # While its last exit is on show, shutting it out would make that look like a new loss.
    has_joined = admitted in answers and admitted not in turned_away
    has_failed = any(m.name == admitted and m.fault in (Fault.BLANK, Fault.DAMAGED) for m in exited)
    if admitted == EVERYBODY or has_joined or has_failed:
        return Step(NOBODY), None

    for member in (m for m in silent if m.name != admitted):
        if member.fault is Fault.DAMAGED:
            return Step(admitted, message=_damaged(member.name, has_quorum)), None
        if member in empty:
            is_safe = has_quorum and silent == [member] and member in exited
            is_one_cluster = len({status.cluster for status in answers.values()}) == 1
            waits = "" if has_quorum else " once both others serve"
            step = Step(admitted, message=_rejoins(member.name) + waits)
            return step, member if is_safe and is_one_cluster and admitted == NOBODY else None
    return Step(admitted), None


def _without_quorum(members: Sequence[Member], empty: Sequence[Member], *, may_lose: bool) -> Step:
    names = [member.name for member in empty]
    survivor = next((member.name for member in members if member not in empty), None)
    if not may_lose:
        cause = f"its etcd members {', '.join(names)} have lost their data"
        if survivor:
            cause += f", and {survivor} may lack the last writes (the annotation keeps its data)"
        raise data_lost(cause)
    if survivor is None:
        return Step(EVERYBODY, names)
    # One is enough for a quorum. With no log it cannot stand for election, so the survivor wins.
    return Step(names[0], names[:1], message=_rejoins(names[0]))


def _rejoins(name: str) -> str:
    return f"the etcd member {name} has lost its data, and will rejoin"


def _damaged(name: str, has_quorum: bool) -> str:
    message = f"the etcd member {name} has data that the others cannot use, which is left as it is"
    way_out = f"; delete the claim data-{name} and the pod {name}, and it rejoins"
    return message + way_out * has_quorum
