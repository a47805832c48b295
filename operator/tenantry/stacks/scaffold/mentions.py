"""What the text of templates shows, though one render may not: kinds, lookups and values."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tenantry.render.engines.helm_files import Files

_KIND = re.compile(r"""^kind: *["']?([A-Z]\w*)["']? *(?:#.*)?\r?$""", re.MULTILINE)
_API_VERSION = re.compile(r"""^apiVersion: *["']?([\w./-]+)""", re.MULTILINE)
_TEST = re.compile(r"helm\.sh/hook\W*:\W*test")
_LOOKUP = re.compile(r'\blookup\s+("[^"]*"|\([^()]*\)|\S+)\s+"(\w+)"\s+("[^"]*")?')
_SERVED = re.compile(r'APIVersions\.Has\s+"([^"]+)"')
_PATH = r"\$?\.Values((?:\.\w+)+)"
_REQUIRED = re.compile(
    rf'\brequired\s+"(?P<first>[^"]*)"\s+\(?{_PATH}|{_PATH}\s*\|\s*required\s+"(?P<last>[^"]*)"'
)
_FIELD = re.compile(r"""(?<![\w.])spec((?:\.[A-Za-z_]\w*(?![\w(]))+)""")
_VALUE = re.compile(r"""(?:\.Values|(?<![\w.])spec)(?:\.|\s+"|\[["'])(\w+)""")


@dataclass(frozen=True)
class Lookup:
    api_version: str
    """Empty unless it is spelled out."""
    kind: str
    namespace: str | None
    """None unless it is spelled out. Empty for all."""


def kinds_in(templates: Files) -> Iterator[tuple[str, str]]:
    """Each after its API version, which is empty unless it is spelled out."""
    for text in _texts(templates):
        for document in re.split("(?m)^---", text):
            version = _API_VERSION.search(document)
            for kind in () if _TEST.search(document) else _KIND.findall(document):
                yield version[1] if version else "", kind


def lookups_in(templates: Files) -> set[Lookup]:
    return {_lookup(match) for text in _texts(templates) for match in _LOOKUP.finditer(text)}


def failing_at(lookup: Lookup, chart: Files) -> Files:
    """A chart that renders only if it does not come to that call."""

    def replaced(match: re.Match[str]) -> str:
        return "fail" + match[0].removeprefix("lookup") if _lookup(match) == lookup else match[0]

    return {
        name: _LOOKUP.sub(replaced, content.decode("latin-1")).encode("latin-1")
        for name, content in chart.items()
    }


def apis_in(templates: Files) -> set[str]:
    """Those that a chart asks the cluster about."""
    return {name for text in _texts(templates) for name in _SERVED.findall(text)}


def required_in(templates: Files) -> Iterator[tuple[str, list[str]]]:
    """The message of each `required`, and the path of its value."""
    for match in (match for text in _texts(templates) for match in _REQUIRED.finditer(text)):
        yield match["first"] or match["last"] or "", (match[2] or match[3]).split(".")[1:]


def fields_in(templates: Files) -> list[list[str]]:
    """The paths that Jinja2 reads in a spec, the longest first."""
    paths = {path for text in _texts(templates) for path in _FIELD.findall(text)}
    return [path.split(".")[1:] for path in sorted(paths, key=lambda path: (-len(path), path))]


def values_in(templates: Files) -> set[str]:
    """The names that are read at the top of the values, or of the spec."""
    return {name for text in _texts(templates) for name in _VALUE.findall(text)}


def _lookup(match: re.Match[str]) -> Lookup:
    api_version = match[1].strip('"') if match[1].startswith('"') else ""
    return Lookup(api_version, match[2], match[3] and match[3].strip('"'))


def _texts(templates: Files) -> Iterator[str]:
    return (content.decode(errors="replace") for content in templates.values())
