"""How the instances of one kind are rendered: in which steps, and into which clusters."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from tenantry.api.stackconfiguration import KindBehavior, Source, Target, ValuesReference
from tenantry.kube.objects import Object, dig
from tenantry.render.engines.registry import is_helm


@dataclass(frozen=True)
class Step:
    """What is rendered, applied and judged together."""

    directories: list[Object]
    """Each a `directory` and its `engine`."""
    name: str = ""
    """Empty for the entries that say nothing more, which make one step between them."""
    after: tuple[str, ...] = ()
    """All that it waits for, also by way of others."""
    source: str = ""
    """The origin of a source of its own."""
    choice: Source | None = None
    """Its source as it was written, where an instance may choose the version."""
    target: Target | None = None
    values: str | None = None
    values_from: tuple[ValuesReference, ...] = ()

    @property
    def charts(self) -> list[Object]:
        return [entry for entry in self.directories if is_helm(entry["engine"]["type"])]

    @property
    def version_from(self) -> str | None:
        return self.choice.chart.version_from if self.choice and self.choice.chart else None

    @property
    def is_kustomized(self) -> bool:
        return any(entry["engine"]["type"] == "kustomize" for entry in self.directories)

    @property
    def keeps_names(self) -> bool:
        return any(dig(entry, "engine", "kustomize", "keepNames") for entry in self.directories)

    @property
    def title(self) -> str:
        is_named = self.name and not self.name.startswith("#")
        return f"step {self.name if is_named else self.directories[0]['directory'] or '/'}"


@dataclass(frozen=True)
class Behavior:
    """As a revision stores it."""

    entries: list[Object]
    """Of `hooks.reconcile`, each with its engine, and with its source's origin for that source."""
    tenant_from: str | None = None
    more: Object = field(default_factory=dict)
    """The kind's other fields that bear on instances, and any `choice` of a version."""

    @cached_property
    def options(self) -> KindBehavior:
        return KindBehavior.model_validate(self.more)

    @cached_property
    def steps(self) -> list[Step]:
        steps: dict[str, Step] = {}
        target = Target(virtual_cluster_from=self.tenant_from) if self.tenant_from else None
        for number, entry in enumerate(self.entries, start=1):
            directory = {"directory": entry["directory"], "engine": entry["engine"]}
            name = "" if entry == directory else entry.get("name") or f"#{number}"
            if name in steps:
                steps[name].directories.append(directory)
                continue
            named = entry.get("after", ())
            waited_for = {*named, *(earlier for n in named for earlier in steps[n].after)}
            given = KindBehavior.model_validate({**self.more, **entry})
            choice = (entry if "source" in entry else self.more).get("choice")
            steps[name] = Step(
                [directory],
                name,
                after=tuple(earlier for earlier in steps if earlier in waited_for),
                source=entry.get("source", ""),
                choice=Source.model_validate(choice) if choice else None,
                target=given.target or target,
                values=given.values,
                values_from=tuple(given.values_from or ()),
            )
        return list(steps.values()) or [Step([], target=self.options.target or target)]

    def to_document(self) -> Object:
        """A revision is named by a hash of this, so what is not used stays out."""
        more = {"more": self.more} if self.more else {}
        return {"steps": self.entries, "tenant_from": self.tenant_from, **more}

    @classmethod
    def from_document(cls, document: Object) -> "Behavior":
        return cls(document["steps"], document["tenant_from"], document.get("more", {}))


def keys_in(target_path: str) -> list[str]:
    """As in `helm --set`, a backslash keeps a dot within a key."""
    return [key.replace("\\.", ".") for key in re.split(r"(?<!\\)\.", target_path)]
