"""The objects that one tenant has on the host, as last seen: what they use, and refer to."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from tenantry.apply.pods import has_ended
from tenantry.kube import kinds
from tenantry.kube.objects import Key, Object, Resource, dig, is_deleting
from tenantry.tenants.names import SYNCED_LABEL, workload_namespace_name
from tenantry.tenants.syncer.quota import Ledger, Usage, usage_of
from tenantry.tenants.syncer.site import SOURCE_NAME, SOURCE_NAMESPACE, SOURCE_UID, only
from tenantry.tenants.syncer.translate.pods import mentions

DIGEST = "tenantry.dev/digest"
RENEW_AT = "tenantry.dev/renew-at"
"""Only the Secret with a pod's tokens has it."""
_KEPT_METADATA = (
    *("name", "namespace", "uid", "labels", "annotations"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)

# A ConfigMap or a Secret on the host.
Reference = tuple[Resource, Key]


@dataclass(frozen=True, slots=True)
class Copy:
    resource: Resource
    obj: Object
    """Without what is large and never read again: data, and a pod's spec."""
    usage: Usage
    references: frozenset[Reference]

    @classmethod
    def of(cls, resource: Resource, live: Object) -> "Copy":
        obj = {"metadata": only(live["metadata"], *_KEPT_METADATA), **only(live, "spec", "status")}
        if resource == kinds.PODS:
            obj["spec"] = only(live["spec"], "nodeName")
        is_tokens = dig(live, "metadata", "annotations", RENEW_AT)
        usage = {} if is_tokens else usage_of(resource, live)
        return cls(resource, obj, usage, references_of(resource, live))

    @property
    def key(self) -> Key:
        return Key.of(self.obj)

    @property
    def uid(self) -> str:
        return str(self.obj["metadata"]["uid"])

    @property
    def root(self) -> str | None:
        """Whose it is. Labels that somebody has copied to another namespace give no claim."""
        root: str = dig(self.obj, "metadata", "labels", SYNCED_LABEL, default="")
        expected = workload_namespace_name(root, self.note(SOURCE_NAMESPACE))
        return root if (self.key.namespace or self.key.name) == expected else None

    @property
    def source(self) -> Key:
        namespace = self.note(SOURCE_NAMESPACE) if self.resource.namespaced else ""
        return Key(namespace, self.note(SOURCE_NAME))

    @property
    def source_uid(self) -> str:
        return self.note(SOURCE_UID)

    @property
    def is_deleting(self) -> bool:
        return is_deleting(self.obj)

    @property
    def addresses(self) -> list[str]:
        """Of a pod, for as long as they are its own."""
        held = dig(self.obj, "status", "podIPs", default=[])
        return [] if has_ended(self.obj) else [address["ip"] for address in held]

    def is_hastened_by(self, grace: int | None) -> bool:
        """Whether a deletion with this grace period, or with its own, would change anything."""
        granted = self.obj["metadata"].get("deletionGracePeriodSeconds", 0)
        return not self.is_deleting or (grace is not None and grace < granted)

    def note(self, annotation: str) -> str:
        return str(dig(self.obj, "metadata", "annotations", annotation, default=""))


def references_of(resource: Resource, obj: Object) -> frozenset[Reference]:
    names: list[tuple[Resource, str]] = []
    if resource == kinds.PODS:
        names = [(kind, holder[field]) for kind, holder, field in mentions(obj["spec"])]
    elif resource == kinds.INGRESSES:
        names = [(kinds.SECRETS, entry.get("secretName")) for entry in obj["spec"].get("tls", [])]
    return frozenset((kind, Key(Key.of(obj).namespace, name)) for kind, name in names if name)


class Copies:
    def __init__(self, on_room: Callable[[], None], on_unused: Callable[[Copy], None]) -> None:
        self._objects: defaultdict[Resource, dict[Key, Copy]] = defaultdict(dict)
        self._ledger = Ledger()
        self._reserved: dict[tuple[Resource, Key], Usage] = {}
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

    def is_used(self, reference: Reference) -> bool:
        return reference in self._users

    def observe(self, resource: Resource, key: Key, new: Copy | None) -> None:
        old = self._objects[resource].pop(key, None)
        if new:
            self._objects[resource][key] = new
            self._users.update(new.references)
        elif old:
            self._recently_gone.append(old.uid)
        self._count(resource, key)
        self._release(old.references if old else ())

    def note_created(self, copy: Copy) -> None:
        """Unless the watch was quicker, and has seen its start or even its end."""
        if not self.get(copy.resource, copy.key) and copy.uid not in self._recently_gone:
            self.observe(copy.resource, copy.key, copy)

    def forget(self, copy: Copy) -> None:
        if (known := self.get(copy.resource, copy.key)) and known.uid == copy.uid:
            self.observe(copy.resource, copy.key, None)

    @contextmanager
    def reserving(
        self, resource: Resource, manifest: Object, quota: Mapping[str, str | int]
    ) -> Iterator[None]:
        """Room in the quota, from before it is written until it has been."""
        wanted = Copy.of(resource, manifest)
        self._ledger.check((resource, wanted.key), wanted.usage, quota)
        self._reserved[resource, wanted.key] = wanted.usage
        self._count(resource, wanted.key)
        try:
            with self.referring(wanted.references):
                yield
        finally:
            self._reserved.pop((resource, wanted.key), None)
            self._count(resource, wanted.key)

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
        if self._ledger.enter((resource, key), usage):
            self._on_room()

    def _release(self, references: Collection[Reference]) -> None:
        self._users.subtract(references)
        for reference in references:
            if not self._users[reference]:
                del self._users[reference]
                if copy := self.get(*reference):
                    self._on_unused(copy)
