"""Finds the operator's replicas: by its Lease, among the chart's pods, and on this machine."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from tenantry.api.lease import SHARES, Table
from tenantry.apply.objects.pods import has_ended, is_ready, why_not_ready
from tenantry.kube.durations import seconds_since
from tenantry.kube.kinds import LEASES, PODS
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.problems import ApiError
from tenantry.kube.rest.client import Client, Selection
from tenantry.programs import presence

_CHARTS_PODS = "app.kubernetes.io/name=tenantry,app.kubernetes.io/instance"
# Longer than the default leader-elect-retry-period.
_RENEWAL_SECONDS = 3


@dataclass(frozen=True)
class Replica:
    name: str
    leads: bool | None
    """None where that would take the Lease to tell."""
    version: str = ""
    controllers: str = ""
    shares: int = 0


@dataclass
class Operators:
    replicas: list[Replica] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What could not be read."""
    table: Table = field(default_factory=Table)
    """Empty unless the Lease is being renewed."""

    @property
    def leaders(self) -> list[Replica]:
        return [replica for replica in self.replicas if replica.leads]

    def add(self, name: str, description: Object, *, leads: bool, shares: int = 0) -> None:
        states = description.get("controllers", {})
        listed = (c if s == presence.RUNNING else f"{c} ({s})" for c, s in states.items())
        version = description.get("version", "")
        self.replicas.append(Replica(name, leads, version, ", ".join(listed), shares))
        self.faults += [f"in {name}, {death}" for death in description.get("deaths", [])]
        if leads and presence.STARTING in states.values():
            self.faults.append(f"{name} has not started all its controllers")


@contextmanager
def noting_refusal(gaps: list[str], what: str, advice: str = "") -> Iterator[None]:
    """So that one thing that cannot be read hides no other."""
    try:
        yield
    except ApiError as error:
        if error.code == HTTPStatus.UNAUTHORIZED:
            raise
        is_forbidden = error.code == HTTPStatus.FORBIDDEN
        gaps.append(
            f"you may not read {what}{advice}" if is_forbidden else f"cannot read {what}: {error}"
        )


async def find_operators(client: Client, namespace: str) -> Operators:
    found, lapse = Operators(), ""
    known: set[str] | None = None
    key = Key(namespace, presence.LEASE_NAME)
    with noting_refusal(found.gaps, f"the Lease {key}, which names the leader"):
        lease, known = await client.get(LEASES, key), set()
        if lease and (claimant := dig(lease, "spec", "holderIdentity")):
            if await _is_renewed(client, lease):
                _add_table(found, await _settled(client, lease))
                known = {found.table.leader, *found.table.entries}
            else:
                lapse = f"{claimant} last renewed the Lease at {lease['spec'].get('renewTime')}"
    with noting_refusal(found.gaps, f"the operator's pods in {namespace}"):
        for pod in await client.list(Selection(PODS, namespace, labels=_CHARTS_PODS)):
            _add_pod(found, pod, known)
    for description in await presence.operators_here(client.connection.server):
        if description is None:
            found.faults.append("an operator on this machine does not answer")
        elif description["identity"] not in (known or ()):
            name = f"process {description['pid']} on this machine"
            found.add(name, description, leads=description["leads"])
    if len(found.leaders) > 1:
        found.faults.append("several operators are at work; run one, or set leader-elect")
    if lapse and not found.leaders:
        found.faults.append(lapse)
    return found


async def _settled(client: Client, lease: Object) -> Table:
    """A share has no holder for a moment whenever it moves."""
    table = Table.of(lease)
    with suppress(TimeoutError):
        async with asyncio.timeout(_RENEWAL_SECONDS):
            while table.free and not table.is_foreign:
                await asyncio.sleep(0.25)
                table = Table.of(await client.get(LEASES, Key.of(lease)))
    return table


def _add_table(found: Operators, table: Table) -> None:
    if table.is_foreign:
        found.table = Table(table.leader)
        found.add(table.leader, {}, leads=True)
        return
    found.table = table
    for name, entry in table.entries.items():
        found.add(name, entry.description, leads=name == table.leader, shares=len(entry.shares))
    if table.free:
        found.faults.append(f"no replica has {len(table.free)} of the {SHARES} shares")


async def _is_renewed(client: Client, lease: Object) -> bool:
    stamp = dig(lease, "spec", "renewTime")
    if stamp and abs(seconds_since(stamp)) < dig(lease, "spec", "leaseDurationSeconds", default=0):
        return True
    # Our clock may differ from the holder's.
    with suppress(TimeoutError):
        async with asyncio.timeout(_RENEWAL_SECONDS):
            while dig(await client.get(LEASES, Key.of(lease)), "spec", "renewTime") == stamp:
                await asyncio.sleep(0.25)
            return True
    return False


def _add_pod(found: Operators, pod: Object, known: set[str] | None) -> None:
    name = pod["metadata"]["name"]
    if is_deleting(pod) or has_ended(pod):
        return
    arguments = pod["spec"]["containers"][0].get("args", [])
    flags = dict(argument.partition("=")[::2] for argument in arguments)
    by_election = None if known is None else False
    if not is_ready(pod):
        found.faults.append(f"pod {name} {why_not_ready(pod, [])[1]}")
    elif not any(identity.startswith(f"{name}_") for identity in known or ()):
        found.replicas.append(
            Replica(
                f"pod {name}",
                leads=flags.get("--leader-elect") == "false" or by_election,
                version=dig(pod, "metadata", "labels", "app.kubernetes.io/version", default=""),
                controllers=f"set to {flags.get('--controllers', '*')}",
            )
        )
