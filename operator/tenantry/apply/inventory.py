"""What was applied for an owner. Pruning and deletion go by this alone, never by a label.

docs/reference/compatibility.md gives the stored format.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from tenantry.api.notes import Notes
from tenantry.apply.objects.changes import Ref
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
    """Of the fields that we owned after that, with the server's time of our last change."""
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


# A part, by its name, or a test for entries in whichever part they are.
Choice = str | Callable[[Entry], bool]


@dataclass
class Inventory:
    cluster: str
    entries: dict[Ref, Entry] = field(default_factory=dict)
    revisions: dict[str, str] = field(default_factory=dict)
    """For each part that was applied in full, the caller's name for its inputs."""
    notes: Notes = field(default_factory=Notes)

    def having(self, choice: Choice) -> list[Entry]:
        if isinstance(choice, str):
            return [entry for entry in self.entries.values() if entry.part == choice]
        return list(filter(choice, self.entries.values()))

    def has_existed(self, resource: Resource, key: Key) -> bool:
        entry = self.entries.get(Ref.to(resource, key))
        return bool(entry and entry.uid)

    def inherit(self, part: str, resource: Resource, live: Object) -> None:
        """Count a predecessor's object as ours, so that it is pruned unless it is applied."""
        entry = Entry(resource, Key.of(live), part, uid=live["metadata"]["uid"])
        self.entries.setdefault(entry.ref, entry)

    def forget(self, choice: Choice) -> None:
        """The objects stay where they are."""
        for entry in self.having(choice):
            del self.entries[entry.ref]
        if isinstance(choice, str):
            self.revisions.pop(choice, None)

    def to_document(self) -> Object:
        entries = [self.entries[ref].to_document() for ref in sorted(self.entries)]
        return {**vars(self), "entries": entries, "notes": self.notes.wire()}

    @classmethod
    def from_document(cls, document: Object) -> "Inventory":
        entries = {entry.ref: entry for entry in map(Entry.from_document, document["entries"])}
        notes = Notes.model_validate(document.get("notes", {}))
        return cls(**{**document, "entries": entries, "notes": notes})
