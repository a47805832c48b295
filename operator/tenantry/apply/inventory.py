"""What was applied for an owner. docs/compatibility.md gives the stored format."""

from dataclasses import dataclass, field
from typing import Literal

from tenantry.apply.changes import Ref
from tenantry.kube.objects import Key, Object, Resource

# An autoscaler among the owner's manifests, one that was found in the cluster, or neither.
Scaler = Literal["manifests", "cluster", "nobody"]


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
    kept: bool | None = None
    """Whether its manifest marks it to stay."""
    scaler: Scaler | None = None
    """To whom `replicas` was left, if anybody else had set it by the last apply."""
    run: str | None = None
    """For a Job that removes itself: a hash of the manifest that it runs, or has run."""
    ttl: int | None = None
    """Its `ttlSecondsAfterFinished`, which is held back until its outcome has been stored."""
    outcome: str | None = None
    """Once it has ended: how it failed, or empty."""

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
        fields = {name: value for name, value in vars(self).items() if value is not None}
        return {**fields, "resource": served, "key": [key.namespace, key.name]}

    @classmethod
    def from_document(cls, document: Object) -> "Entry":
        names = {"resource": Resource(*document["resource"]), "key": Key(*document["key"])}
        return cls(**{**document, **names})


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
        entries = map(Entry.from_document, document["entries"])
        return cls(**{**document, "entries": {entry.ref: entry for entry in entries}})
