"""What the store knows about each snapshot, and what follows from that. No I/O.

A snapshot's file never changes. What does is in a record of its own in the same store, so that
every host that has the store knows whose the file is, and whether it may go.
"""

import hashlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from tenantry.apply.handover import UNKNOWN
from tenantry.kube.objects import DNS_LABEL, DNS_NAME, Key, Object
from tenantry.tenants.snapshots.store.archive import (
    DAMAGED,
    HEADER_SIZE,
    NOT_FOUND,
    Unusable,
    check_header,
)
from tenantry.tenants.snapshots.store.backend import File

RECORDS = "_records"
_SUFFIX = ".snapshot"
_PATH = re.compile(f"{DNS_LABEL.pattern}/{DNS_NAME.pattern}{re.escape(_SUFFIX)}")
# With its ID and a namespace, it has to fit an object's name.
_LONGEST_PREFIX = 170
_ID_LENGTH = 10
_READ_AGAIN_AFTER = timedelta(days=7)
# Far enough from the calendar's ends to add a retention to it.
_Time = Annotated[
    AwareDatetime, Field(ge=datetime(1970, 1, 1, tzinfo=UTC), le=datetime(9000, 1, 1, tzinfo=UTC))
]


class Record(BaseModel):
    """Nothing vouches for a stored one, so it is checked for all that the code relies on."""

    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, frozen=True, extra="allow"
    )

    version: Literal[1] = 1
    path: str
    id: str
    tenant: str = ""
    namespace_uids: tuple[str, ...] = Field(default=(UNKNOWN,), min_length=1)
    """Where it was taken, and then where it was handed over to."""
    holders: tuple[str, ...] = ()
    """The UIDs of the ClusterSnapshots that have it, on any host, in the order of their coming."""
    taken_at: str = ""
    kubernetes_version: str = ""
    size: int = 0
    sha256: str = ""
    """Empty until the upload is known to have ended."""
    header: str = Field(default="", pattern=f"^([0-9a-f]{{{2 * HEADER_SIZE}}})?$")
    released_at: _Time | None = None
    """When its ClusterSnapshot went with no deletion of its own."""
    expires_at: _Time | None = None
    checked_at: _Time | None = None
    checked_version: str = ""
    is_damaged: bool = False

    @property
    def namespace(self) -> str:
        return self.path.partition("/")[0]

    @property
    def name(self) -> str:
        return stem_of(self.path).removesuffix(f"-{self.id}")

    @property
    def unique_name(self) -> str:
        return unique_name(self.name, self.id)

    @property
    def holder(self) -> str | None:
        return self.holders[-1] if self.holders and not self.released_at else None

    @property
    def is_of_first_release(self) -> bool:
        return self.id == id_from(self.path)

    def changed(self, **fields: object) -> "Record":
        return self.model_copy(update=fields)

    def expiry(self, retention: float) -> datetime | None:
        """Never before what was promised, since another host may have a shorter retention."""
        if self.released_at is None or self.expires_at is None:
            return None
        return max(self.expires_at, self.released_at + timedelta(seconds=retention))


@dataclass(frozen=True)
class Entry:
    """A path in the store that has a snapshot, a record, or both."""

    record: Record
    file: File | None
    record_file: File | None
    """None if `record` is only what the snapshot says about itself."""
    unreadable: tuple[str, str] | None = None
    """The reason and message, if it has no record and says nothing either."""

    @property
    def is_checked(self) -> bool:
        return self.file is not None and self.file.version == self.record.checked_version

    def is_check_due(self, moment: datetime) -> bool:
        last = self.record.checked_at
        is_fresh = self.is_checked and last is not None and moment - last < _READ_AGAIN_AFTER
        return bool(self.file and self.record.sha256) and not is_fresh

    def fault(self, key: bytes | Unusable, location: str) -> Unusable | None:
        """Why it cannot be restored, as far as that is known without reading it."""
        record = self.record
        if self.file is None:
            return Unusable(NOT_FOUND, f"there is no {location}")
        if self.unreadable:
            return Unusable(*self.unreadable)
        if record.sha256 and self.file.size < record.size:
            return Unusable(DAMAGED, f"{location} is truncated")
        if record.sha256 and (self.file.size > record.size or record.is_damaged):
            return Unusable(DAMAGED, f"{location} does not have the checksum that was recorded")
        if isinstance(key, Unusable):
            return Unusable(key.reason, key.message)
        try:
            if record.header:
                check_header(bytes.fromhex(record.header), key, title=location)
        except Unusable as fault:
            return fault
        return None


def described_by(path: str, manifest: Object) -> Record:
    """The first release wrote no UIDs into a manifest."""
    taker = manifest.get("snapshotUid")
    return Record(
        path=path,
        id=id_from(taker or path),
        tenant=manifest.get("tenant", ""),
        namespace_uids=(manifest.get("namespaceUid", UNKNOWN),),
        holders=(taker,) if taker else (),
        taken_at=manifest.get("takenAt", ""),
        kubernetes_version=manifest.get("kubernetesVersion", ""),
    )


def id_from(origin: str) -> str:
    return hashlib.sha256(origin.encode()).hexdigest()[:_ID_LENGTH]


def unique_name(name: str, snapshot_id: str) -> str:
    """What tells snapshots of one name apart."""
    return f"{name[:_LONGEST_PREFIX].rstrip('.')}-{snapshot_id}"


def may_be_named(path: str, name: str) -> bool:
    """From the path alone: whether `name` can be its name or its unique name."""
    stem = stem_of(path)
    pairs = ((stem, name), (name, stem))
    return stem == name or any(a == unique_name(b, a[-_ID_LENGTH:]) for a, b in pairs)


def path_of(snapshot: Key) -> str:
    return f"{snapshot.namespace}/{snapshot.name}{_SUFFIX}"


def stem_of(path: str) -> str:
    return path.partition("/")[2].removesuffix(_SUFFIX)


def is_snapshot(path: str) -> bool:
    return bool(_PATH.fullmatch(path))


def record_path(path: str) -> str:
    """Apart from the snapshots, under a name that no namespace can have."""
    return f"{RECORDS}/{hashlib.sha256(path.encode()).hexdigest()[:32]}.json"
