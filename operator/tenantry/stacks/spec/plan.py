"""What a StackConfiguration's spec means for each of its kinds, refused if it cannot be served.

The operator and the commands both plan here, so that they agree. Nothing here does I/O.
"""

import re
from dataclasses import dataclass
from typing import Self

from tenantry.api.stackconfiguration import (
    Behaviors,
    KindBehavior,
    Source,
    StackConfigurationSpec,
    StackConfigurationStatus,
)
from tenantry.kube.objects import Object, digest
from tenantry.kube.problems import NeedsChange, did_you_mean
from tenantry.render.engines.registry import ENGINE_TYPES
from tenantry.stacks.spec.behavior import Behavior, keys_in
from tenantry.stacks.spec.permissions import Permissions
from tenantry.stacks.spec.templates import syntax_errors

_SOURCE_KINDS = ("files", "configMap", "git", "chart", "image")
_KEY = re.compile(r"([A-Z][A-Za-z0-9]*)\.(?:([a-z0-9][-a-z0-9.]*)/)?(v[a-z0-9]+)")
_OUTPUT = re.compile("[A-Za-z_][-A-Za-z0-9_]{0,62}")
_FOR_INSTANCES = {
    *("values", "valuesFrom", "outputs", "secretOutputs"),
    *("health", "rollback", "upgradeCRDs"),
}
_FOR_THE_CRD = {"plural", "versions", "columns"}
_OWN_GROUPS = {"stacks.crossplane.io", "tenancy.x-k8s.io", "tenantry.dev"}


@dataclass(frozen=True, order=True)
class GVK:
    kind: str
    group: str
    version: str

    @classmethod
    def parse(cls, key: str) -> Self:
        if not (match := _KEY.fullmatch(key)):
            raise _invalid(f"the key {key!r} is not of the form Kind.group/version")
        return cls(match[1], match[2] or "", match[3])

    @classmethod
    def of(cls, obj: Object) -> Self:
        group, _, version = obj["apiVersion"].rpartition("/")
        return cls(obj["kind"], group, version)

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}".lstrip("/")

    @property
    def name(self) -> str:
        """Without the version: every version of a kind shows the same objects."""
        return f"{self.kind}.{self.group}".rstrip(".")

    def __str__(self) -> str:
        return f"{self.kind}.{self.api_version}"


@dataclass(frozen=True)
class KindSchema:
    """What a kind's CRD is made from."""

    spec: Object
    plural: str | None = None
    versions: tuple[str, ...] = ()
    """Served besides the key's."""
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    behaviors: dict[GVK, Behavior]
    schemas: dict[GVK, KindSchema]
    sources: dict[str, Source]
    """Those that steps have of their own, by origin."""

    @classmethod
    def of(cls, spec: StackConfigurationSpec) -> Self:
        entries = {GVK.parse(key): entry for key, entry in spec.behaviors.crds.items()}
        if len({gvk.name for gvk in entries}) < len(entries):
            raise _invalid("behaviors.crds names two versions of one kind")
        sources = {origin_of(source): source for source in spec.behaviors.sources[1:]}
        for source in spec.behaviors.sources:
            if len(source.wire().keys() & _SOURCE_KINDS) != 1:
                raise _invalid(f"a source must have exactly one of {', '.join(_SOURCE_KINDS)}")
        behaviors = {gvk: _behavior(gvk, e, spec.behaviors) for gvk, e in entries.items()}
        for step in (step for behavior in behaviors.values() for step in behavior.steps):
            Permissions.of(spec).check(step)
        schemas = {gvk: schema for gvk, e in entries.items() if (schema := _schema(gvk, e))}
        for gvk, entry in entries.items():
            for error in syntax_errors(entry):
                raise _invalid(f"{gvk}: {error}")
        return cls(behaviors, schemas, sources)


def origin_of(source: Source) -> str:
    """A hash of it as the configuration wrote it."""
    return digest(source.wire())


def served_kinds(status: StackConfigurationStatus) -> dict[GVK, str]:
    """Each with its revision, which is empty for a kind that is only being finalized."""
    return {GVK.parse(kind.name): kind.revision or "" for kind in status.kinds}


def _behavior(gvk: GVK, entry: KindBehavior, behaviors: Behaviors) -> Behavior:
    if gvk.group in _OWN_GROUPS:
        raise _invalid(f"{gvk} is one of the operator's own kinds")
    if list(entry.hooks) != ["reconcile"]:
        found = ", ".join(sorted(entry.hooks)) or "none"
        raise _invalid(f"{gvk} must have hooks for the event reconcile alone, but has {found}")
    _check_outputs(gvk, entry)
    _check_target_paths(gvk, entry)
    for rule in entry.health:
        if bool(rule.condition) == bool(rule.field):
            raise _invalid(f"{gvk}: the health of {rule.kind} needs either a condition or a field")
    steps: list[Object] = []
    for hook in entry.hooks["reconcile"]:
        engine = next(
            (e for e in (hook.engine, entry.engine, behaviors.engine) if e and e.type), None
        )
        if engine is None or engine.type not in ENGINE_TYPES:
            found = f"the engine {engine.type!r}" if engine else "no engine"
            raise _invalid(f"{gvk} has {found}; there are: {', '.join(ENGINE_TYPES)}")
        earlier = [step["name"] for step in steps if "name" in step]
        if hook.name in earlier:
            raise _invalid(f"{gvk} has two steps of the name {hook.name}")
        for name in hook.after:
            if name not in earlier:
                alike = did_you_mean(name, earlier)
                raise _invalid(f"{gvk}: after names {name!r}, which is no earlier step{alike}")
        step = {**hook.wire(), "directory": hook.directory, "engine": engine.wire()}
        if hook.source:
            step |= {"source": origin_of(hook.source), **_choice_of_version(hook.source)}
        steps.append({field: value for field, value in step.items() if value != []})
    more = {field: value for field, value in entry.wire().items() if field in _FOR_INSTANCES}
    if (target := entry.target) and (target.namespace or target.namespace_from):
        more["target"] = target.wire()
    more |= _choice_of_version(behaviors.source)
    return Behavior(steps, target.virtual_cluster_from if target else None, more)


def _schema(gvk: GVK, entry: KindBehavior) -> KindSchema | None:
    if entry.schema_ is None:
        for field in sorted(entry.wire().keys() & _FOR_THE_CRD):
            if getattr(entry, field):
                raise _invalid(
                    f"{gvk}: {field} is for the CRD that a schema makes, but it has none"
                )
        return None
    versions = tuple(dict.fromkeys(v for v in entry.versions if v != gvk.version))
    return KindSchema(entry.schema_, entry.plural, versions, tuple(dict.fromkeys(entry.columns)))


def _choice_of_version(source: Source) -> Object:
    return {"choice": source.wire()} if source.chart and source.chart.version_from else {}


def _check_target_paths(gvk: GVK, entry: KindBehavior) -> None:
    """A value that lands beside its place leaves the chart's default password in force."""
    for rendering in (entry, *entry.hooks["reconcile"]):
        for path in filter(None, (found.target_path for found in rendering.values_from or ())):
            keys = keys_in(path)
            if keys[0] == "Values" or not all(re.fullmatch(r"[^\s\[\]{}]+", key) for key in keys):
                rule = "must be keys with dots between them, such as auth.password, and no index"
                raise _invalid(f"{gvk}: the targetPath {path!r} {rule}")


def _check_outputs(gvk: GVK, entry: KindBehavior) -> None:
    for name in (*entry.outputs, *entry.secret_outputs):
        if not _OUTPUT.fullmatch(name):
            raise _invalid(f"{gvk}: an output's name has letters, digits, - and _, unlike {name!r}")
    for name in entry.columns:
        if name not in entry.outputs:
            alike = did_you_mean(name, entry.outputs)
            raise _invalid(f"{gvk}: columns names {name!r}, which is not among its outputs{alike}")


def _invalid(message: str) -> NeedsChange:
    return NeedsChange("InvalidConfiguration", message)
