"""Whose an object is, and whether our fields in it are still ours.

Whoever changes or removes a field takes it out of our entry in `managedFields`. So a hash of that
entry shows drift from metadata alone, whatever the server has defaulted or others have added.

A replica's late apply changes values under our own name. That shows in the entry's time.
"""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Self

from tenantry.apply.objects.changes import Ref
from tenantry.apply.objects.health import class_awaited, why_unhealthy
from tenantry.apply.objects.policy import is_kept, was_scaled
from tenantry.kube.objects import Key, Object, dig, digest, is_deleting
from tenantry.kube.problems import Transient
from tenantry.kube.rest.client import FIELD_MANAGER

OWNER_LABEL = "tenantry.dev/owner-uid"
OWNER_ANNOTATION = "tenantry.dev/owner"
# Whoever may edit an object can write these, at any length.
_LONGEST_TEXT = 512
_PARTS = 3


@dataclass(frozen=True)
class Owner:
    kind: str
    key: Key
    uid: str
    slot: str = ""
    """Tells apart the records of an owner that has objects in several clusters."""

    @classmethod
    def of(cls, obj: Object) -> Self:
        return cls(obj["kind"], Key.of(obj), obj["metadata"]["uid"])

    @classmethod
    def named(cls, reference: str, uid: str) -> Self | None:
        parts = reference.split("/")
        return cls(parts[0], Key(*parts[1:]), uid) if len(parts) == _PARTS and uid else None

    @classmethod
    def marked_on(cls, obj: Object) -> Self | None:
        """What the object itself says, which whoever can write it can change."""
        reference = dig(obj, "metadata", "annotations", OWNER_ANNOTATION, default="")
        return cls.named(reference, dig(obj, "metadata", "labels", OWNER_LABEL, default=""))

    @property
    def reference(self) -> str:
        return f"{self.kind}/{self.key.namespace}/{self.key.name}"

    def has(self, live: Object, recorded_uid: str) -> bool:
        """By its UID if it lost our label, and by the label if we never recorded its UID."""
        is_labelled = dig(live, "metadata", "labels", OWNER_LABEL) == self.uid
        return bool(is_labelled or live["metadata"]["uid"] == recorded_uid)

    def mark(self, obj: Object) -> Object:
        metadata = obj["metadata"]
        labels = {**dig(metadata, "labels", default={}), OWNER_LABEL: self.uid}
        notes = {**dig(metadata, "annotations", default={}), OWNER_ANNOTATION: self.reference}
        marked = {**obj, "metadata": {**metadata, "labels": labels, "annotations": notes}}
        return self.detach(marked) if is_kept(obj) else marked

    def detach(self, manifest: Object) -> Object:
        """Or `--cascade=foreground` would take it before any pass could tell that it is to stay."""
        references = dig(manifest, "metadata", "ownerReferences")
        if not isinstance(references, list):
            return manifest
        others = [reference for reference in references if dig(reference, "uid") != self.uid]
        return {**manifest, "metadata": {**manifest["metadata"], "ownerReferences": others}}


@dataclass(frozen=True)
class Adoption:
    """Which of other people's objects may be taken over, and whose fields then become ours."""

    test: Callable[[Object], bool]
    managers: Collection[str] = ()
    leaving: Collection[str] = ()
    """Names of fields, at any depth, that stay as they are until we apply them ourselves."""
    confirm: Callable[[Ref, Object], Awaitable[None]] | None = None
    """For what has passed `test`. It refuses by raising."""


async def check_adoptable(ref: Ref, live: Object, adoption: Adoption | None) -> Adoption:
    if not adoption or not adoption.test(live):
        # Not watched, since it lacks our label, so only a retry sees it go.
        raise Transient("NameTaken", f"{ref} already exists and is not ours")
    if adoption.confirm:
        await adoption.confirm(ref, live)
    return adoption


def is_applied(obj: Object) -> bool:
    """For some owner. Controllers copy labels and annotations to what they make, but not this."""
    return any(map(_is_ours, _entries(obj))) and Owner.marked_on(obj) is not None


def summarize(obj: Object) -> Object:
    """All that the applier needs to remember of a live object."""
    metadata = obj["metadata"]
    found, owner = why_unhealthy(obj), dig(metadata, "annotations", OWNER_ANNOTATION)
    ours = [entry for entry in _entries(obj) if _is_ours(entry)]
    label = "fieldsV1", "f:metadata", "f:labels", f"f:{OWNER_LABEL}"
    rare = {
        # Whoever creates it from a saved copy takes all our fields but the empty ones.
        "copied": any(dig(entry, *label) is None for entry in ours),
        "scaled": was_scaled(obj),
        "class": class_awaited(obj),
        "dependent": bool(metadata.get("ownerReferences")) and is_applied(obj),
        "tied": is_kept(obj) and _is_tied_to_owner(obj),
    }
    times = (entry["time"] for entry in ours if entry.get("time"))
    return {
        "uid": metadata["uid"],
        "fields": "@".join([digest([entry.get("fieldsV1") for entry in ours]), *times]),
        "generation": int(metadata.get("generation", 0)),
        "deleting": is_deleting(obj),
        "unhealthy": found and (found[0][:_LONGEST_TEXT], *found[1:]),
        "owner": owner and owner[:_LONGEST_TEXT],
        # Few objects have these, and thousands of summaries are kept.
        **{name: value for name, value in rare.items() if value},
    }


def is_applied_in(summary: Object) -> bool:
    """Whether our own apply has labelled it."""
    return "@" in summary["fields"] and "copied" not in summary


def has_fields(summary: Object, recorded: str) -> bool:
    """Earlier releases recorded no time."""
    return recorded in (summary["fields"], summary["fields"].partition("@")[0])


def _is_tied_to_owner(obj: Object) -> bool:
    """By an owner reference that we have applied."""
    uid = dig(obj, "metadata", "labels", OWNER_LABEL)
    field = "fieldsV1", "f:metadata", "f:ownerReferences", f'k:{{"uid":"{uid}"}}'
    return any(_is_ours(entry) and dig(entry, *field) is not None for entry in _entries(obj))


def managers_beyond_metadata(obj: Object) -> set[str]:
    return {
        entry["manager"]
        for entry in _entries(obj)
        if not entry.get("subresource") and entry.get("fieldsV1", {}).keys() - {"f:metadata"}
    } - {FIELD_MANAGER}


def hand_over(
    obj: Object, managers: Collection[str], leaving: Collection[str] = ()
) -> list[Object] | None:
    """`managedFields` with those managers' fields as ours, or None if they have none.

    Our next apply then removes what they set and we do not want.
    """
    theirs = [e for e in _entries(obj) if e.get("manager") in managers and not e.get("subresource")]
    if not theirs:
        return None
    merged = theirs + [entry for entry in _entries(obj) if _is_ours(entry)]
    fields: Object = {}
    for entry in merged:
        more = _without(entry["fieldsV1"], leaving if entry in theirs else ())
        if obj.get("kind") == "Secret" and (text := more.pop("f:stringData", None)):
            more = _union(more, {"f:data": text}) if more else {"f:data": text}  # as it is stored
        fields = _union(fields, more) if fields else more
    ours = {**theirs[0], "manager": FIELD_MANAGER, "operation": "Apply", "fieldsV1": fields}
    return [ours, *(entry for entry in _entries(obj) if entry not in merged)]


def _entries(obj: Object) -> list[Object]:
    return list(dig(obj, "metadata", "managedFields", default=[]))


def _is_ours(entry: Object) -> bool:
    applied = entry.get("manager") == FIELD_MANAGER and entry.get("operation") == "Apply"
    return applied and not entry.get("subresource")


def _without(fields: Object, names: Collection[str]) -> Object:
    return {n: _without(f, names) for n, f in fields.items() if n.removeprefix("f:") not in names}


def _union(left: Object, right: Object) -> Object:
    if left == right:
        return left
    # An empty node means "this field itself", which beside children is spelled ".".
    left, right = left or {".": {}}, right or {".": {}}
    return {
        **left,
        **right,
        **{name: _union(left[name], right[name]) for name in left.keys() & right},
    }
