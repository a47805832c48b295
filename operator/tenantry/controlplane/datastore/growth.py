"""Takes etcd from one member to three, without ever depending on one that may not come.

Nobody is added until both new members have been seen to start. Each then joins as a learner, which
has no vote, and gets one when it has caught up. etcd allows one learner at a time, so for some
seconds there are two voters. Each of those has every write, so either may lose its data.
"""

from collections.abc import Callable, Mapping, Sequence

from tenantry.api.notes import Growth, Stage
from tenantry.clusters.identity import data_lost
from tenantry.controlplane.datastore.gateway import Gateway, Status
from tenantry.controlplane.datastore.membership import (
    EVERYBODY,
    NOBODY,
    Fault,
    Member,
    Step,
    survey,
)
from tenantry.kube.problems import Transient

GROWN = Growth(stage=Stage.GROWN, members=3)
_NO_LOG = (Fault.EMPTY, Fault.ALONE, Fault.MISCOUNTED)


async def next_step(
    members: Sequence[Member],
    growth: Growth,
    admitted: str,
    connect: Callable[[str], Gateway],
    *,
    may_lose: bool,
) -> tuple[Growth, Step]:
    """It goes by etcd's own list of members, so the outcome of a step may be forgotten."""
    async with survey(members, connect) as (gateways, answers):
        leader = next((gateways[name] for name, status in answers.items() if status.leads), None)
        try:
            if leader is None:
                if answers:
                    growth = _with(growth, len(await gateways[min(answers)].peers()))
                return without_leader(members, answers, growth, admitted, may_lose=may_lose)
            if growth.stage is Stage.JOINING:
                return await _join(members, answers, leader, growth, admitted)
        except Transient as refusal:
            message = f"etcd is not ready for its next member: {refusal}"
            return growth, Step(admitted, message=message)
    if absent := _not_seen_to_start(members[1:]):
        return growth, Step(admitted, message=_waiting_for(absent))
    return Growth(stage=Stage.JOINING), Step(admitted, message=_joins(members[1].name))


async def _join(
    members: Sequence[Member],
    answers: Mapping[str, Status],
    leader: Gateway,
    growth: Growth,
    admitted: str,
) -> tuple[Growth, Step]:
    peers = await leader.peers()
    if members[0].peer_url not in peers:  # It has called itself 127.0.0.1.
        [lone] = peers.values()
        await leader.move_member(lone.id, members[0].peer_url)
        peers = await leader.peers()
    growth = _with(growth, len(peers))
    voters = [m for m in members if m.peer_url in peers and not peers[m.peer_url].is_learner]
    if len(voters) == len(members):
        return GROWN, Step(NOBODY, message="etcd has three members")
    if silent := next((m.name for m in voters if m.name not in answers), None):
        return growth, Step(admitted, message=_waiting_for(silent))
    new, *later = (m for m in members if m not in voters)
    learner, message = peers.get(new.peer_url), _joins(new.name)
    if new.fault in (Fault.BLANK, Fault.DAMAGED) and not new.is_running:
        # It has never had a vote, so whatever it holds is a copy of what the leader has.
        if learner:
            await leader.remove_member(learner.id)
        return growth, Step(NOBODY, [new.name], new_volume=new.name, message=message)
    if learner is None:
        await leader.add_member(new.peer_url, is_learner=True)
        growth = _with(growth, len(peers) + 1)
    elif absent := _not_seen_to_start(later):
        message = _waiting_for(absent)
    elif new.name in answers:
        await leader.promote_member(learner.id)
    return growth, Step(new.name, [new.name] * new.is_turned_away, message=message)


def without_leader(
    members: Sequence[Member],
    answers: Mapping[str, Status],
    growth: Growth,
    admitted: str,
    *,
    may_lose: bool,
) -> tuple[Growth, Step]:
    first, second, third = members
    for member in (first, second):
        # With no quorum nobody answers, and the survivor may not know that the third was added.
        if member.name == admitted and member.fault is Fault.MISCOUNTED and not member.is_running:
            growth = _with(growth, 2 if growth.members == len(members) else len(members))
            return growth, Step(admitted, [admitted], message=_joins(admitted))
    has_two_voters = (
        growth.members == len(members)
        or admitted == first.name
        or (second.name in answers and not answers[second.name].is_learner)
    )
    if first.fault is Fault.EMPTY and may_lose and not _not_seen_to_start(members):
        return GROWN, Step(EVERYBODY, [member.name for member in members], message="etcd starts")
    if first.is_turned_away and (second.fault is Fault.EMPTY or growth.members == 1):
        if not may_lose:
            raise data_lost(f"its etcd member {first.name} has lost its data before it had peers")
    elif first.is_turned_away and not has_two_voters:
        raise data_lost(
            f"its etcd member {first.name} has lost its data, and {second.name} cannot go on alone"
            f" (before the annotation, delete the claim data-{second.name} and its pod)"
        )
    # If the third had a vote and ran, there would be a leader.
    elif growth.members > 1 and (third.is_running or third.fault in _NO_LOG):
        for lost, survivor in ((first, second), (second, first)):
            if lost.is_turned_away and survivor.is_running and survivor.fault is not Fault.EMPTY:
                # With no log it cannot stand for election, so the survivor wins.
                return growth, Step(lost.name, [lost.name], message=_joins(lost.name))
    return growth, Step(admitted, message="etcd has no leader yet")


def _with(growth: Growth, members: int) -> Growth:
    return growth.model_copy(update={"members": members})


def _not_seen_to_start(members: Sequence[Member]) -> str | None:
    """One that was turned away has a node, a volume and its image."""
    return next((member.name for member in members if member.fault is not Fault.EMPTY), None)


def _waiting_for(name: str) -> str:
    return f"waiting for the etcd member {name}"


def _joins(name: str) -> str:
    return f"the etcd member {name} is joining"
