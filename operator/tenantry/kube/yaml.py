"""YAML as Kubernetes' Go libraries read it, so that a file means here what it means to kubectl.

PyYAML differs: it makes dates, base-60 numbers and a special value of `=`, and it takes `y` and
`1e3` for strings. Its own loader also overflows the C stack on deep nesting, so documents are
built here from the parser's events. Whatever loads is JSON data, of bounded depth and size.
"""

import base64
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import yaml

from tenantry.kube import scalars
from tenantry.kube.problems import NeedsChange

MAX_DEPTH = 200
MAX_VALUES = 1_000_000
"""Keys, scalars, lists and maps. Each takes far more memory than its text does."""
MAX_ALIASED = 4 * 2**20
"""How many characters of JSON aliases may stand for."""

_TAG = "tag:yaml.org,2002:"
# To YAML these spaces are letters, so pasted text would be read as other keys than it shows.
_ODD_SPACE = "[\xa0\u2000-\u200b\u202f\u3000]"
_MISSPACED = re.compile(rf"([\w./-]+:)?{_ODD_SPACE}")
_ODD_SPACE_FOUND = "it has a no-break or other special space where a plain one belongs"
_JSON_STREAM = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_NOT_SPACE = re.compile(r"\S")


class _Dumper(yaml.CSafeDumper):
    """Quotes whatever either Go or PyYAML would take for something other than a string."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _kind, _pattern, _first in scalars.PATTERNS:
    _Dumper.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), list(_first))
_Dumper.add_implicit_resolver(_TAG + "misspaced", _MISSPACED, None)


class _InlineDumper(_Dumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar(_TAG + "str", data, style='"')


_InlineDumper.add_representer(str, _InlineDumper.represent_str)


class _Refused(Exception):
    """Well-formed YAML that is not JSON data, or is too much of it."""


class Allowance:
    """What has been read. Texts whose documents are kept together share one."""

    def __init__(self) -> None:
        self._values = 0
        self._aliased = 0

    def admit(self, value: Any, *, source: str) -> None:
        """For JSON data that no parser of ours has built."""
        try:
            self._walk(value, 0)
        except _Refused as error:
            raise NeedsChange("LimitExceeded", f"{source}: {error}") from None

    def count(self, depth: int) -> None:
        self._values += 1
        if depth > MAX_DEPTH:
            raise _Refused(f"nested more than {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES:
            raise _Refused(f"more than {MAX_VALUES:,} keys and values in all")

    def copy(self, value: Any, depth: int) -> Any:
        """An alias is paid for here, and not by whoever serialises or changes the result."""
        self.count(depth)
        self._aliased += 16 + (len(value) if isinstance(value, str) else 0)
        if self._aliased > MAX_ALIASED:
            raise _Refused(f"aliases expand to more than {MAX_ALIASED >> 20} MiB")
        if isinstance(value, dict):
            return {self.copy(k, depth): self.copy(v, depth + 1) for k, v in value.items()}
        if isinstance(value, list):
            return [self.copy(item, depth + 1) for item in value]
        return value

    def _walk(self, value: Any, depth: int) -> None:
        self.count(depth)
        if isinstance(value, dict | list):
            for item in (*value, *value.values()) if isinstance(value, dict) else value:
                self._walk(item, depth + 1)


def scalar(event: yaml.ScalarEvent) -> Any:
    """The value of one scalar."""
    text = event.value
    if event.tag is None:
        return _plain(text) if event.implicit[0] else text
    kind = event.tag.removeprefix(_TAG)
    if kind in ("!", "str", "timestamp"):
        return text
    if kind == "binary":
        try:
            data = base64.b64decode("".join(text.split()), validate=True)
        except ValueError:
            raise _Refused("a !!binary value is not base64") from None
        # Go replaces each byte that is not UTF-8, where Python would replace some in one.
        return re.sub("[\udc80-\udcff]", "\ufffd", data.decode(errors="surrogateescape"))
    value = _plain(text)
    if (kind, type(value)) in (("int", int), ("bool", bool), ("null", type(None))):
        return value
    if kind == "float" and type(value) in (int, float):
        return value
    raise _Refused("a tag is unknown, or does not fit its value")


def _plain(text: str) -> Any:
    try:
        return scalars.value_of(text)
    except OverflowError:
        raise _Refused("JSON has no infinity or NaN; quote it if it is text") from None


class _Reader:
    def __init__(
        self,
        read_scalar: Callable[[yaml.ScalarEvent], Any],
        allowance: Allowance,
        own_keys_win: bool,
    ) -> None:
        self._scalar = read_scalar
        self._own_keys_win = own_keys_win
        self._anchors: dict[str, list[Any]] = {}
        self._allowance = allowance
        self.event: Any = None

    def documents(self, text: bytes) -> Iterator[Any]:
        self._next: Callable[[], Any] = yaml.CSafeLoader(text).get_event
        while event := self._next():
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                self._check_spaces(root := self._next())
                yield self._node(root, 0)

    def _node(self, event: Any, depth: int) -> Any:
        self.event = event
        if type(event) is yaml.AliasEvent:
            # An anchor has a value only once its node has ended, so there can be no cycle.
            if not (known := self._anchors.get(event.anchor or "")):
                raise _Refused("an alias has no complete anchor before it")
            return self._allowance.copy(known[0], depth)
        self._allowance.count(depth)
        if event.anchor:
            anchored = self._anchors[event.anchor] = []
        if type(event) is yaml.ScalarEvent:
            value = self._scalar(event)
        elif type(event) is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._node(item, depth + 1))
        if event.anchor:
            anchored.append(value)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        pairs: dict[str, Any] = {}
        has_kind = False
        while type(event := self._next()) is not yaml.MappingEndEvent:
            self._check_spaces(event)
            key = self._node(event, depth)
            if isinstance(key, dict | list):
                raise _Refused("a key is a list or a map, as {{ ... }} is outside a template")
            if depth == 1 and key == "kind":
                # Of a key that is given twice the last counts, which here would drop an object.
                if has_kind and "apiVersion" in pairs:
                    raise _Refused("a second kind in one document: put --- between objects")
                has_kind = True
            if (start := self._next()).start_mark.line > event.start_mark.line:
                self._check_spaces(start)
            value = self._node(start, depth)
            if key == "<<" and getattr(event, "value", "") == "<<" and event.implicit[0]:
                self._merge(pairs, value if isinstance(value, list) else [value])
            elif isinstance(key, str):
                pairs[key] = value
            else:
                pairs[scalars.as_key(key, getattr(event, "value", ""))] = value
        return pairs

    def _merge(self, pairs: dict[str, Any], maps: list[Any]) -> None:
        merged: dict[str, Any] = {}
        for one in maps:
            if not isinstance(one, dict):
                raise _Refused("only maps can be merged with <<")
            for name, item in one.items():
                if not (self._own_keys_win and name in pairs):
                    merged.setdefault(name, item)
        pairs.update(merged)

    def _check_spaces(self, event: Any) -> None:
        """For a scalar that stands where a key could."""
        is_odd = type(event) is yaml.ScalarEvent and not event.value.isascii() and not event.style
        if is_odd and _MISSPACED.match(event.value):
            self.event = event
            raise _Refused(_ODD_SPACE_FOUND)


def load_all(
    text: str | bytes,
    *,
    source: str,
    read_scalar: Callable[[yaml.ScalarEvent], Any] = scalar,
    place: Callable[[int], str] | None = None,
    allowance: Allowance | None = None,
    own_keys_win: bool = False,
) -> list[Any]:
    """The documents that are not empty. An error names `source` and the line, never the text.

    For generated text, `place` says where a line (counted from 0) came from.
    To kubectl, `<<` replaces the keys before it. With `own_keys_win` it does not, as YAML says.
    """
    content = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    # Files that were joined with `cat` have their byte order marks in the middle.
    content = content.replace(b"\n\xef\xbb\xbf", b"\n")
    reader = _Reader(read_scalar, allowance or Allowance(), own_keys_win)
    try:
        return [document for document in reader.documents(content) if document is not None]
    except _Refused as error:
        line, problem = reader.event.start_mark.line, str(error)
    except yaml.MarkedYAMLError as error:
        line, problem = _syntax_error(error, content)
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position)
        problem = f"this is not UTF-8 text ({error.reason}): save it as UTF-8"
    except ValueError:  # Such as a tag whose escapes are not UTF-8.
        raise NeedsChange("InvalidYAML", f"{source} is not YAML text") from None
    where = place(line) if place else f"{source}, line {line + 1}"
    raise NeedsChange("InvalidYAML", f"{where}: {problem}")


def _syntax_error(error: yaml.MarkedYAMLError, content: bytes) -> tuple[int, str]:
    """The parser's words do not help with a character that cannot be seen."""
    noticed = error.problem_mark.line if error.problem_mark else 0
    # A key without a colon, or an open quote, is noticed only further on.
    begun = error.context_mark if isinstance(error, yaml.scanner.ScannerError) else None
    line = begun.line if begun else noticed

    def has(number: int, pattern: str) -> bool:
        text = next(itertools.islice(io.BytesIO(content), number, None), b"")
        return bool(re.search(pattern, text.decode(errors="replace")))

    if has(noticed, r"^[ -]*\t"):
        return noticed, "it is indented with a tab, and YAML takes only spaces"
    if has(noticed, "^ *```"):
        return noticed, "it is a Markdown code fence, which is no part of YAML"
    for number in (noticed, line, max(noticed - 1, 0)):
        if has(number, f"(^[ -]*|:){_ODD_SPACE}"):
            return number, _ODD_SPACE_FOUND
    return line, str(error.problem)


def load_file(content: bytes, *, source: str, allowance: Allowance | None = None) -> list[Any]:
    """Like kubectl, this also reads the JSON that is not YAML, such as several objects in a row."""
    allowance = allowance or Allowance()
    # What is not JSON, or may be too much of it, is left to the parser that can name the line.
    if _JSON_STREAM.match(content) and sum(map(content.count, b",:[{")) <= MAX_VALUES:
        with suppress(ValueError, RecursionError):
            documents = list(_json_documents(content.decode("utf-8-sig")))
            for document in documents:
                allowance.admit(document, source=source)
            return documents
    return load_all(content, source=source, allowance=allowance)


def _json_documents(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, end):
        if start[0] != "{":
            raise ValueError("not an object")
        document, end = decoder.raw_decode(text, start.start())
        # Python lets NaN and halves of surrogate pairs through, which nothing could write again.
        json.dumps(document, ensure_ascii=False, allow_nan=False).encode()
        yield document


def load(text: str | bytes, *, source: str) -> Any:
    documents = load_all(text, source=source)
    if len(documents) != 1:
        raise NeedsChange("InvalidYAML", f"{source} has {len(documents)} documents, not one")
    return documents[0]


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, width=2**30)


def dump_inline(value: Any) -> str:
    """One line that reads back as `value` wherever YAML expects a node."""
    line = yaml.dump([value], Dumper=_InlineDumper, default_flow_style=True, width=2**30)
    return line.strip()[1:-1]
