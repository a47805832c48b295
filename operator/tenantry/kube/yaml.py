"""YAML as Kubernetes' Go libraries read it, so that a file means here what it means to kubectl.

PyYAML differs: it makes dates, base-60 numbers and a special value of `=`, and it takes `y` and
`1e3` for strings. Its own loader also overflows the C stack on deep nesting, so documents are
built here from the parser's events. Whatever loads is JSON data, of bounded depth and size.
"""

import base64
import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from tenantry.kube.problems import NeedsChange

MAX_DEPTH = 200
MAX_ALIASED = 4 * 2**20
"""How many characters of JSON the aliases of one text may stand for."""

_TAG = "tag:yaml.org,2002:"
_TRUE = "y|Y|yes|Yes|YES|true|True|TRUE|on|On|ON"
_FALSE = "n|N|no|No|NO|false|False|FALSE|off|Off|OFF"
_DIGITS = "[0-9][0-9_]*"
_GO_SCALARS = [
    ("bool", f"{_TRUE}|{_FALSE}", "yYnNtTfFoO"),
    ("int", f"[-+]?(0[bB][01_]+|0[oO][0-7_]+|0[xX][0-9a-fA-F_]+|{_DIGITS})", "-+0123456789"),
    ("float", rf"[-+]?(\.{_DIGITS}|{_DIGITS}(\.[0-9_]*)?)([eE][-+]?[0-9]+)?", "-+.0123456789"),
    ("null", "~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("merge", "<<", "<"),
    ("infinite", r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", "-+."),
]
_KIND = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern, _ in _GO_SCALARS))
_LONGEST_NUMBER = 400  # Beyond a float's range, where Go reads a string.


class _Dumper(yaml.CSafeDumper):
    """Quotes whatever either Go or PyYAML would take for something other than a string."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _kind, _pattern, _first in _GO_SCALARS:
    _Dumper.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), list(_first))


class _Refused(Exception):
    """Well-formed YAML that is not JSON data, or is too much of it."""


def scalar(event: yaml.ScalarEvent) -> Any:
    """The value of one scalar."""
    text = event.value
    if event.tag is None or event.tag == "!":
        return _plain(text) if event.implicit[0] else text
    kind = event.tag.removeprefix(_TAG)
    if kind in ("str", "timestamp"):
        return text
    if kind == "binary":
        try:
            return base64.b64decode("".join(text.split()), validate=True).decode(errors="replace")
        except ValueError:
            raise _Refused("a !!binary value is not base64") from None
    value = _plain(text)
    if (kind, type(value)) in (("int", int), ("bool", bool), ("null", type(None))):
        return value
    if kind == "float" and type(value) in (int, float):
        return value
    raise _Refused("a tag is unknown, or does not fit its value")


def _plain(text: str) -> Any:
    match = _KIND.fullmatch(text) if len(text) <= _LONGEST_NUMBER else None
    if match is None or match.lastgroup == "merge":
        return text
    if match.lastgroup == "infinite":
        raise _Refused("JSON has no infinity or NaN; quote it if it is text")
    if match.lastgroup == "null":
        return None
    if match.lastgroup == "bool":
        return text in _TRUE.split("|")
    digits = text.replace("_", "")
    if match.lastgroup == "float":
        return float(digits) if math.isfinite(float(digits)) else text
    if re.fullmatch("[-+]?0[0-7]+", digits):
        return int(digits, 8)
    try:
        return int(digits) if digits.lstrip("+-").isdigit() else int(digits, 0)
    except ValueError:  # Such as `0x_`.
        return text


class _Reader:
    def __init__(self, read_scalar: Callable[[yaml.ScalarEvent], Any]) -> None:
        self._scalar = read_scalar
        self._anchors: dict[str, Any] = {}
        self._aliased = 0
        self.event: Any = None

    def documents(self, text: str | bytes) -> Iterator[Any]:
        self._next: Callable[[], Any] = yaml.CSafeLoader(text).get_event
        while event := self._next():
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                yield self._node(self._next(), 0)

    def _node(self, event: Any, depth: int) -> Any:
        self.event = event
        if type(event) is yaml.AliasEvent:
            # An anchor is known only once its node has ended, so there can be no cycle.
            if event.anchor not in self._anchors:
                raise _Refused("an alias has no complete anchor before it")
            return self._copy(self._anchors[event.anchor], depth)
        _check(depth)
        if type(event) is yaml.ScalarEvent:
            value = self._scalar(event)
        elif type(event) is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._node(item, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        pairs: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._node(event, depth)
            if isinstance(key, dict | list):
                raise _Refused("a key is a list or a map")
            value = self._node(self._next(), depth)
            if key == "<<" and getattr(event, "value", "") == "<<" and event.implicit[0]:
                for merged in value if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise _Refused("only maps can be merged with <<")
                    for name, item in merged.items():
                        pairs.setdefault(name, item)
            else:  # JSON has only string keys.
                pairs[key if isinstance(key, str) else json.dumps(key)] = value
        return pairs

    def _copy(self, value: Any, depth: int) -> Any:
        """An alias is paid for here, and not by whoever serialises or changes the result."""
        _check(depth)
        self._aliased += 16 + (len(value) if isinstance(value, str) else 0)
        if self._aliased > MAX_ALIASED:
            raise _Refused(f"aliases expand to more than {MAX_ALIASED >> 20} MiB")
        if isinstance(value, dict):
            return {self._copy(k, depth): self._copy(v, depth + 1) for k, v in value.items()}
        if isinstance(value, list):
            return [self._copy(item, depth + 1) for item in value]
        return value


def _check(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise _Refused(f"nested more than {MAX_DEPTH} levels deep")


def load_all(
    text: str | bytes,
    *,
    source: str,
    read_scalar: Callable[[yaml.ScalarEvent], Any] = scalar,
    place: Callable[[int], str] | None = None,
) -> list[Any]:
    """The documents that are not empty. An error names `source` and the line, never the text.

    For generated text, `place` says where a line (counted from 0) came from.
    """
    reader = _Reader(read_scalar)
    try:
        return [document for document in reader.documents(text) if document is not None]
    except _Refused as error:
        line, problem = reader.event.start_mark.line, str(error)
    except yaml.MarkedYAMLError as error:
        # A key without a colon, or an open quote, is noticed only further on.
        noticed_late = isinstance(error, yaml.scanner.ScannerError) and error.context_mark
        mark = error.context_mark if noticed_late else error.problem_mark
        line, problem = mark.line if mark else 0, str(error.problem)
    except (yaml.YAMLError, ValueError):
        raise NeedsChange("InvalidYAML", f"{source} is not YAML text") from None
    where = place(line) if place else f"{source}, line {line + 1}"
    raise NeedsChange("InvalidYAML", f"{where}: {problem}")


def load(text: str | bytes, *, source: str) -> Any:
    documents = load_all(text, source=source)
    if len(documents) != 1:
        raise NeedsChange("InvalidYAML", f"{source} has {len(documents)} documents, not one")
    return documents[0]


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, width=2**30)


def dump_inline(value: Any) -> str:
    """One line that reads back as `value` wherever YAML expects a node."""
    line = yaml.dump(
        [value], Dumper=_Dumper, default_flow_style=True, default_style='"', width=2**30
    )
    return line.strip()[1:-1]
