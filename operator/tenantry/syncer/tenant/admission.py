"""What a kind is told when its tenant's API server asks before it stores an object."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.kube.objects import Object

# In CEL. An object that is there already must stay free to be labelled, and to lose a finalizer.
SPEC_CHANGES = "oldObject == null || object.?spec != oldObject.?spec"
NOT_OURS = f"!object.metadata.?labels[?'{SYNCED_LABEL}'].hasValue()"


@dataclass(frozen=True)
class Hook:
    """Which requests for a kind are sent to the operator."""

    operations: tuple[str, ...] = ("CREATE", "UPDATE")
    when: str = SPEC_CHANGES
    subresources: tuple[str, ...] = ()
    """Beside the object itself."""


@dataclass(frozen=True)
class Review:
    obj: Object
    """For a deletion, the one that is stored."""
    old: Object | None
    operation: str
    subresource: str
    is_dry_run: bool
    options: Object
    warnings: list[str] = field(default_factory=list)
    patch: list[Object] = field(default_factory=list)

    def set(self, path: str, value: object) -> None:
        self.patch.append({"op": "add", "path": path, "value": value})

    def warn_of_ignored(self, what: Iterable[str]) -> None:
        self.warnings.extend(filter(None, [without_effect(what)]))


def without_effect(what: Iterable[str]) -> str:
    ignored = ", ".join(what)
    return ignored and f"not allowed on the host, and so without effect: {ignored}"
