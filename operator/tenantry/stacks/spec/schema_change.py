"""What an edit of a kind's schema means for an instance, as far as no server has to be asked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tenantry.kube.objects import Object, dig, digest
from tenantry.kube.schema import PRESERVE, Fault, admit, faults_in

_RULES = "x-kubernetes-validations"
_PROSE = {"description", "title", "example", "externalDocs"}
# With no other keyword, an object is valid if each of its fields is, and none is missing.
_PLAIN = {"type", "properties", "required", "nullable", "default", PRESERVE}


@dataclass(frozen=True)
class Part:
    """A place whose schema has changed, and whose value can be judged by itself."""

    path: tuple[str, ...]
    old: Object | None
    new: Object


class SchemaChange:
    def __init__(self, old: Object, new: Object) -> None:
        """Each is a version's `openAPIV3Schema`."""
        self.old, self.new = _of_spec(old), _of_spec(new)
        self.parts = list(_parts((), self.old, self.new))

    def __bool__(self) -> bool:
        return digest(self.old) != digest(self.new)

    def lost(self, instance: Object) -> list[str]:
        """The fields that the server would prune, but for those that only repeat a default."""
        faults = self._new_faults(instance)
        return [f.field for f in faults if f.is_unknown and not self._is_default(f.path, f.value)]

    def refused_lists(self, instance: Object) -> set[str]:
        """The server looks for all faults in a default but one: the same entry twice."""
        faults = self._new_faults(instance)
        return {f.field for f in faults if isinstance(f.value, list) and not f.is_unknown}

    def values(self, instance: Object) -> Iterator[tuple[Part, Any, Any]]:
        """Each changed part that the instance has, with its value now and under the new schema."""
        before, after = (admit(instance, schema, strict=False) for schema in (self.old, self.new))
        for part in self.parts:
            if (value := dig(after, *part.path)) is not None:
                yield part, dig(before, *part.path), value

    def _new_faults(self, instance: Object) -> list[Fault]:
        known = {(fault.path, fault.is_unknown) for fault in faults_in(instance, self.old)}
        return [f for f in faults_in(instance, self.new) if (f.path, f.is_unknown) not in known]

    def _is_default(self, path: tuple[str | int, ...], value: Any) -> bool:
        """Its owner could not remove it if asked to: the server would fill it in again."""
        schema: Any = self.old
        for step in path:
            others = dig(schema, "items" if isinstance(step, int) else "additionalProperties")
            schema = dig(schema, "properties", str(step), default=others)
        if dig(schema, "default") is None:
            return False
        return digest(admit({}, {"properties": {"it": schema}}, strict=False)) == digest(
            {"it": value}
        )


def _of_spec(root: Object) -> Object:
    spec = dig(root, "properties", "spec", default={PRESERVE: True})
    return _binding({**root, "properties": {"spec": spec}})


def _binding(schema: Object) -> Object:
    """Without what binds no object that exists already."""
    kept = {keyword: value for keyword, value in schema.items() if keyword not in _PROSE}
    if "properties" in kept:
        kept["properties"] = {name: _binding(child) for name, child in kept["properties"].items()}
    for keyword in ("items", "additionalProperties"):
        if isinstance(kept.get(keyword), dict):
            kept[keyword] = _binding(kept[keyword])
    # Such a rule is how an author holds only new objects to something.
    if rules := [rule for rule in kept.pop(_RULES, ()) if not rule.get("optionalOldSelf")]:
        kept[_RULES] = rules
    return kept


def _parts(path: tuple[str, ...], old: Object | None, new: Object) -> Iterator[Part]:
    if digest(old) == digest(new):
        return
    is_plain = new.keys() <= _PLAIN and new.get("type") == dig(old, "type") == "object"
    if is_plain and set(new.get("required", ())) <= set(dig(old, "required", default=())):
        for name, child in new.get("properties", {}).items():
            yield from _parts((*path, name), dig(old, "properties", name), child)
    else:
        yield Part(path, old, new)
