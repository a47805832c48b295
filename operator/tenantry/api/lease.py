"""What the Lease says: who leads, which replicas there are, and which shares each holds.

All of it is in one object, so that one compare-and-swap keeps a share from having two holders. It
is also the Lease that an operator without shares competes for. That one sees it renewed for as long
as any replica lives, and so never works beside them. Nothing here does I/O.
"""

import hashlib
import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from tenantry.kube.objects import Key, Object, dig, digest, json_pointer

SHARES = 120
"""Up to six replicas divide it evenly. Releases that run side by side have to agree on it."""
_REPLICA = "replica.tenantry.dev/"
_PROFILE = "tenantry.dev/profile"


def share_of(key: Key) -> int:
    hashed = hashlib.sha256(f"{key.namespace}/{key.name}".encode()).digest()
    return int.from_bytes(hashed[:8]) % SHARES


def annotation_of(identity: str) -> str:
    return _REPLICA + digest(identity)


def pointer_to(annotation: str) -> str:
    return json_pointer("metadata", "annotations", annotation)


def leaving(lease: Object, identity: str, stamp: str) -> list[Object]:
    """A JSON patch that removes this entry, and that the others' renewals cannot keep out."""
    table = Table.of(lease)
    rest = table.without([identity])
    patch: list[Object] = [
        {"op": "test", "path": "/spec/holderIdentity", "value": table.leader},
        {"op": "remove", "path": pointer_to(annotation_of(identity))},
        {"op": "replace", "path": "/spec", "value": rest.written_on(lease, stamp)["spec"]},
    ]
    if rest.entries:
        # It changes nothing, but fails if whoever is to lead has left.
        leader = pointer_to(annotation_of(rest.leader))
        return [*patch, {"op": "move", "from": leader, "path": leader}]
    version = lease["metadata"]["resourceVersion"]
    return [
        {"op": "test", "path": "/metadata/resourceVersion", "value": version},
        *patch,
        {"op": "add", "path": pointer_to(_PROFILE), "value": rest.profile},
    ]


class Entry(BaseModel):
    """Only its replica changes it. Another may remove it, once it has stood still for `seconds`."""

    model_config = ConfigDict(frozen=True, extra="allow")

    identity: str
    seconds: float
    address: str = ""
    seniority: int = 0
    heartbeat: int = 0
    profile: str = ""
    """A hash of its version and settings. Empty until it can take shares."""
    shares: tuple[int, ...] = ()
    description: Object = {}


@dataclass(frozen=True)
class Table:
    leader: str = ""
    profile: str = ""
    """That of the last leader to run the initializer. Only replicas that have it get shares."""
    entries: dict[str, Entry] = field(default_factory=dict)
    """The most senior first."""

    @classmethod
    def of(cls, lease: Object | None) -> Self:
        annotations, entries = dig(lease, "metadata", "annotations", default={}), []
        for name, text in annotations.items():
            with suppress(ValidationError):  # Its replica finds it missing, and exits.
                entries += [Entry.model_validate_json(text)] if name.startswith(_REPLICA) else []
        entries.sort(key=lambda entry: entry.seniority)
        leader = dig(lease, "spec", "holderIdentity") or ""
        return cls(leader, annotations.get(_PROFILE, ""), {e.identity: e for e in entries})

    def written_on(self, lease: Object, stamp: str) -> Object:
        metadata, spec = lease["metadata"], {**lease.get("spec", {}), "renewTime": stamp}
        others = dig(metadata, "annotations", default={}).items()
        annotations = {name: text for name, text in others if not name.startswith(_REPLICA)}
        annotations |= {annotation_of(i): e.model_dump_json() for i, e in self.entries.items()}
        annotations[_PROFILE] = self.profile
        if self.leader and self.leader != spec.get("holderIdentity"):
            spec |= {"acquireTime": stamp, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        if self.entries:
            spec["leaseDurationSeconds"] = math.ceil(max(e.seconds for e in self.entries.values()))
        spec["holderIdentity"] = self.leader
        return {**lease, "metadata": {**metadata, "annotations": annotations}, "spec": spec}

    @property
    def is_foreign(self) -> bool:
        """Whether the leader is an operator that shares nothing."""
        return bool(self.leader) and self.leader not in self.entries

    @property
    def layout(self) -> object:
        """All but what a renewal changes."""
        return (
            self.leader,
            self.profile,
            [(i, e.profile, e.shares) for i, e in self.entries.items()],
        )

    @property
    def free(self) -> list[int]:
        taken = {share for entry in self.entries.values() for share in entry.shares}
        return [share for share in range(SHARES) if share not in taken]

    def holder_of(self, share: int) -> Entry | None:
        return next((entry for entry in self.entries.values() if share in entry.shares), None)

    def having(self, entry: Entry) -> Self:
        """With this entry changed, or added as the most junior."""
        if entry.identity not in self.entries:
            last = max((other.seniority for other in self.entries.values()), default=0)
            entry = entry.model_copy(update={"seniority": last + 1})
        leader, entries = self.leader or entry.identity, {**self.entries, entry.identity: entry}
        return replace(self, leader=leader, entries=entries)

    def without(self, gone: Collection[str]) -> Self:
        """A successor is named at once, or an operator without shares could take the Lease."""
        entries = {i: entry for i, entry in self.entries.items() if i not in gone}
        leader = self.leader
        if leader in gone:
            # So an upgrade changes over once, when the last replica of the old kind has gone.
            leader = min(entries, key=lambda i: entries[i].profile != self.profile, default="")
        return replace(self, leader=leader, entries=entries, profile=self.profile * bool(entries))

    def quota(self, identity: str) -> int:
        able = [i for i, entry in self.entries.items() if entry.profile == self.profile != ""]
        if identity not in able:
            return 0
        each, left_over = divmod(SHARES, len(able))
        return each + (able.index(identity) < left_over)

    def to_serve(self, identity: str) -> frozenset[int]:
        """Those of its shares that it is not to give up."""
        return frozenset(self.entries[identity].shares[: self.quota(identity)])

    def balanced(self, identity: str, in_use: Collection[int]) -> Self:
        """It gives up what it has too much of and no longer uses, and takes only what is free."""
        entry, quota = self.entries[identity], self.quota(identity)
        kept = self.to_serve(identity) | {share for share in entry.shares if share in in_use}
        shares = tuple(sorted({*kept, *self.free[: max(quota - len(kept), 0)]}))
        return self.having(entry.model_copy(update={"shares": shares}))
