"""The cache of the objects that one tenant has on the host: what they use, and refer to."""

import json
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tenantry.clusters.copies.marks import HostCopy, outline_of
from tenantry.kube.kinds import PODS
from tenantry.kube.objects import Key, Object, Resource
from tenantry.syncer.tenant.quota import Quota, QuotaTracker, Usage

DIGEST = "tenantry.dev/digest"
_LARGEST_KEPT, _LARGEST_PACKED = 32 * 2**10, 2 * 2**10

# A ConfigMap or a Secret on the host.
Reference = tuple[Resource, Key]


@dataclass(frozen=True, slots=True, kw_only=True)
class Copy(HostCopy):
    usage: Usage
    references: tuple[Reference, ...]
    is_passed_up: bool
    version: str = ""
    is_edited: bool = False
    """Whether somebody on the host has written what only we should."""
    node: str | None = None
    is_daemon: bool = False
    addresses: tuple[str, ...] = ()
    """Of a pod, for as long as they are its own."""
    cut_from: int | None = None
    """If `obj` is only an outline, a checksum of the whole, so that changes still show."""

    def packed(self) -> "Copy":
        """As it is kept between passes, in a size that its tenant cannot choose."""
        if isinstance(self._obj, bytes):
            return self
        if not self.is_passed_up:
            return replace(self, _obj=zlib.compress(_encoded(outline_of(self._obj))))
        text = _encoded(self._obj)
        if len(text) <= _LARGEST_KEPT and len(packed := zlib.compress(text)) <= _LARGEST_PACKED:
            return replace(self, _obj=packed)
        outline = zlib.compress(_encoded(outline_of(self._obj)))
        return replace(self, _obj=outline, cut_from=zlib.crc32(text))

    def is_hastened_by(self, grace: int | None) -> bool:
        """Whether a deletion with this grace period, or with its own, would change anything."""
        granted = self.obj["metadata"].get("deletionGracePeriodSeconds", 0)
        return not self.is_deleting or (grace is not None and grace < granted)


def _encoded(obj: Object) -> bytes:
    return json.dumps(obj, separators=(",", ":")).encode()


class Copies:
    def __init__(self, on_room: Callable[[], None], on_unused: Callable[[Copy], None]) -> None:
        self._objects: defaultdict[Resource, dict[Key, Copy]] = defaultdict(dict)
        self.tracker = QuotaTracker()
        self._reserved: dict[tuple[Resource, Key], Usage] = {}
        self._checked: dict[tuple[Resource, Key], str] = {}
        self._users: Counter[Reference] = Counter()
        self._recently_gone: deque[str] = deque(maxlen=64)
        self._on_room = on_room
        self._on_unused = on_unused

    def __iter__(self) -> Iterator[Copy]:
        return (copy for copies in self._objects.values() for copy in copies.values())

    def get(self, resource: Resource, key: Key) -> Copy | None:
        return self._objects[resource].get(key)

    def of(self, resource: Resource) -> Collection[Copy]:
        return self._objects[resource].values()

    def __len__(self) -> int:
        return sum(map(len, self._objects.values()))

    def addresses(self) -> set[str]:
        """Of the pods."""
        return {address for copy in self.of(PODS) for address in copy.addresses}

    def users(self, reference: Reference) -> int:
        return self._users[reference]

    def observe(self, resource: Resource, key: Key, new: Copy | None) -> None:
        old = self._objects[resource].pop(key, None)
        if new:
            self._objects[resource][key] = new.packed()
            self._users.update(new.references)
        elif old:
            self._recently_gone.append(old.uid)
            self._checked.pop((resource, key), None)
        self._count(resource, key)
        self._release(old.references if old else ())

    def note_created(self, copy: Copy) -> None:
        """Unless the watch was quicker, and has seen its start or even its end."""
        if not self.get(copy.resource, copy.key) and copy.uid not in self._recently_gone:
            self.observe(copy.resource, copy.key, copy)

    def note_checked(self, copy: Copy) -> None:
        """That version is as we want it."""
        if self.get(copy.resource, copy.key):
            self._checked[copy.resource, copy.key] = copy.version

    def is_checked(self, copy: Copy) -> bool:
        return self._checked.get((copy.resource, copy.key)) == copy.version

    def forget(self, copy: Copy) -> None:
        if (known := self.get(copy.resource, copy.key)) and known.uid == copy.uid:
            self.observe(copy.resource, copy.key, None)

    @contextmanager
    def reserving(self, wanted: Copy, quota: Quota) -> Iterator[None]:
        """Room in the quota, from before it is written until it has been."""
        user = wanted.resource, wanted.key
        self.tracker.check(user, wanted.usage, quota)
        self._reserved[user] = wanted.usage
        self._count(*user)
        try:
            with self.referring(wanted.references):
                yield
        finally:
            self._reserved.pop(user, None)
            self._count(*user)

    @contextmanager
    def referring(self, references: Collection[Reference]) -> Iterator[None]:
        self._users.update(references)
        try:
            yield
        finally:
            self._release(references)

    def _count(self, resource: Resource, key: Key) -> None:
        copy = self.get(resource, key)
        usage = self._reserved.get((resource, key)) or (copy.usage if copy else {})
        if self.tracker.enter((resource, key), usage):
            self._on_room()

    def _release(self, references: Collection[Reference]) -> None:
        self._users.subtract(references)
        for reference in references:
            if not self._users[reference]:
                del self._users[reference]
                if copy := self.get(*reference):
                    self._on_unused(copy)
