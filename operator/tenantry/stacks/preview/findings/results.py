"""What `stack tree` and `stack diff` find. All of it is fit to be shown."""

from dataclasses import dataclass, field

from tenantry.apply.diff import Difference
from tenantry.kube.objects import Key


@dataclass
class Node:
    kind: str
    key: Key
    cluster: str
    health: str
    message: str = ""
    children: list["Node"] | None = None
    """None if it has no inventory."""


@dataclass
class Preview:
    title: str
    """Of the instance or the configuration."""
    differences: list[tuple[str, Difference]] = field(default_factory=list)
    """Each with the name of its cluster."""
    hooks: list[tuple[str, str]] = field(default_factory=list)
    """The event and the title of each."""
    notes: list[str] = field(default_factory=list)
    is_whole: bool = True
    """False if a step could not be rendered yet."""


@dataclass
class Answer:
    """The operator's. It has one of these."""

    tree: Node | None = None
    preview: Preview | None = None
    problem: tuple[str, str] | None = None
    """Its reason and its message."""
