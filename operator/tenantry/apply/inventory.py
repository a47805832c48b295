"""What was applied for an owner. docs/compatibility.md gives the stored format."""

from dataclasses import dataclass, field

from tenantry.apply.changes import Ref
from tenantry.kube.objects import Key, Object, Resource


@dataclass(frozen=True)
class Entry:
    resource: Resource
    key: Key
    part: str
    uid: str = ""
    """Empty from just before the object is created until we have seen that it was."""
    digest: str = ""
    """Of the manifest that was last applied."""
    fields: str = ""
    """Of the fields that we owned after that."""
    generation: int = 0
    """Its generation after that. A status about an earlier one tells nothing."""
    priority: int = 0
    """Higher ones are deleted first."""

    @property
    def ref(self) -> Ref:
        return Ref.to(self.resource, self.key)

    @property
    def is_inherited(self) -> bool:
        """Ours to delete, though we have not applied it yet."""
        return bool(self.uid and not self.digest)

    def to_document(self) -> Object:
        resource, key = self.resource, self.key
        served = [resource.api_version, resource.kind, resource.plural, resource.namespaced]
        return {**vars(self), "resource": served, "key": [key.namespace, key.name]}


@dataclass
class Inventory:
    cluster: str
    entries: dict[Ref, Entry] = field(default_factory=dict)
    revisions: dict[str, str] = field(default_factory=dict)
    """For each part that was applied in full, the caller's name for its inputs."""
    notes: Object = field(default_factory=dict)
    """Whatever else the caller has to remember of this owner."""

    def to_document(self) -> Object:
        return {
            **vars(self),
            "entries": [self.entries[r].to_document() for r in sorted(self.entries)],
        }

    @classmethod
    def from_document(cls, document: Object) -> "Inventory":
        entries = [
            Entry(**{**entry, "resource": Resource(*entry["resource"]), "key": Key(*entry["key"])})
            for entry in document["entries"]
        ]
        return cls(**{**document, "entries": {entry.ref: entry for entry in entries}})
