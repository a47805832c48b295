"""Takes out of a diff what a Secret or `valuesFrom` may have put into it.

A template can encode a value or cut it up, so searching for it is not enough. Instead the step is
rendered a second time, with decoys for what is secret. Whatever comes out otherwise is hidden.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from tenantry.apply.diff import Difference
from tenantry.kube.objects import Object, dig

_HIDDEN = "***"
_DECOY = "aGlkZGVu"  # Also good base64.
_ABSENT = object()


def decoy(values: Object) -> Object:
    """With text where these have text, so that a template that requires it still renders."""
    return {
        name: decoy(value) if isinstance(value, dict) else _DECOY
        for name, value in values.items()
        if isinstance(value, dict | str)
    }


def with_decoys(child: Object, secret: Collection[str]) -> Object:
    """A child as the second render may read it."""

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: walk(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(walk, value))
        return _DECOY if _text(value) in secret else value

    found = {**walk(child), "kind": child["kind"]}
    found["metadata"]["name"] = child["metadata"]["name"]
    if child["kind"] == "Secret":
        found["data"] = decoy(dig(child, "data", default={}))
        found["metadata"]["annotations"] = decoy(dig(child, "metadata", "annotations", default={}))
    return found


def texts_in(real: Any, but_in: Any = _ABSENT) -> Iterator[str]:
    """Its single values, except for those that the other has in the same place."""
    if isinstance(real, dict):
        for name, item in real.items():
            yield from texts_in(item, _at(but_in, name))
    elif isinstance(real, list):
        for number, item in enumerate(real):
            yield from texts_in(item, _beside(but_in, number, item))
    elif _text(real) != _text(but_in):
        yield _text(real)


@dataclass(frozen=True)
class Mask:
    """For one object."""

    secret: Collection[str]
    harmless: Collection[str] | None
    """No render tells where a value came from that the live object is about to lose. Unless this is
    None, only these are shown."""
    scrub: Callable[[str], str]
    """For names and keys."""

    def over(self, difference: Difference) -> Difference:
        ref, before, after = difference.ref, difference.before, difference.after
        return Difference(
            replace(ref, key=replace(ref.key, name=self.scrub(ref.key.name))),
            difference.action,
            before and self._object(before, after, "before"),
            after and self._object(after, before, "after"),
        )

    def _object(self, obj: Object, other: Object | None, side: str) -> Object:
        hidden = {name: self._value(item, _at(other, name), side) for name, item in obj.items()}
        for name in obj["metadata"].keys() & {"name", "namespace"}:
            hidden["metadata"][name] = self.scrub(obj["metadata"][name])
        # A Secret's data is masked already, in a way that shows which keys change.
        kept = ("apiVersion", "kind", *(("data",) if obj["kind"] == "Secret" else ()))
        return hidden | {name: obj[name] for name in kept if name in obj}

    def _value(self, value: Any, other: Any, side: str) -> Any:
        if isinstance(value, dict):
            return {
                name if name in ("name", "namespace") else self.scrub(name): (
                    self._value(item, _at(other, name), side)
                )
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self._value(v, _beside(other, n, v), side) for n, v in enumerate(value)]
        text = _text(value)
        is_changed = text != _text(other)
        is_doubtful = self.harmless is not None and text not in self.harmless
        if text in self.secret or (side == "before" and is_changed and is_doubtful):
            return f"{_HIDDEN} ({side})" if is_changed and other is not _ABSENT else _HIDDEN
        return value


def _at(obj: Any, name: str) -> Any:
    return obj.get(name, _ABSENT) if isinstance(obj, dict) else _ABSENT


def _beside(items: Any, number: int, item: Any) -> Any:
    """What stands for that item in another list: its equal, its namesake, or what has its place."""
    if not isinstance(items, list):
        return _ABSENT
    if item in items:
        return item
    if (name := _at(item, "name")) is not _ABSENT:
        return next((other for other in items if _at(other, "name") == name), _ABSENT)
    return items[number] if number < len(items) else _ABSENT


def _text(value: Any) -> str:
    """The server may give a number back as text."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
