"""Finds one chart in an index.yaml as it streams by. Loaded whole, a large one takes gigabytes."""

import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from tenantry.kube.problems import NeedsChange, Transient
from tenantry.kube.yaml import MAX_DEPTH, MAX_VALUES

_Events = Iterator[yaml.Event]


@dataclass(frozen=True)
class Release:
    url: str
    digest: str
    """Of the archive. Empty if the index does not tell."""


def read_releases(stream: io.RawIOBase, chart: str, what: str) -> dict[str, Release]:
    """By version. Reading stops at the end of the chart's entry."""
    events: _Events = yaml.parse(io.BufferedReader(stream), yaml.CSafeLoader)
    try:
        next(events), next(events)  # the starts of the stream and of the document
        if not _find(events, "entries"):
            raise yaml.YAMLError
        if not _find(events, chart) or not isinstance(next(events), yaml.SequenceStartEvent):
            return {}
        releases: dict[str, Release] = {}
        events = _bounded(events, f"the entry of {chart} in {what}")
        for start in _children(events):
            match entry := _value(start, events):
                case {"version": str(version), "urls": [str(url), *_]}:
                    digest = str(entry.get("digest") or "").removeprefix("sha256:").lower()
                    if url.startswith("oci://"):  # It may be the manifest's, not the archive's.
                        digest = ""
                    releases.setdefault(version, Release(url, digest and f"sha256:{digest}"))
        return releases
    except (yaml.YAMLError, StopIteration):
        # Often a proxy's or a maintenance page.
        raise Transient("SourceUnavailable", f"{what} is not a chart repository's index") from None


def _bounded(events: _Events, what: str) -> _Events:
    """For the part that is kept in memory."""
    yield from itertools.islice(events, MAX_VALUES)
    raise NeedsChange("SourceTooLarge", f"{what} has more than {MAX_VALUES:,} keys and values")


def _find(events: _Events, key: str) -> bool:
    """Enters the next mapping, and stops before the value of `key`."""
    if not isinstance(next(events), yaml.MappingStartEvent):
        return False
    for start in _children(events):
        if not isinstance(start, yaml.ScalarEvent):
            raise yaml.YAMLError
        if start.value == key:
            return True
        _skip(events)
    return False


def _children(events: _Events) -> _Events:
    for event in events:
        if isinstance(event, yaml.CollectionEndEvent):
            return
        yield event


def _skip(events: _Events) -> None:
    depth = 0
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth == 0:
            return
        if depth > MAX_DEPTH:
            raise yaml.YAMLError


def _value(start: yaml.Event, events: _Events, depth: int = 0) -> Any:
    """Every scalar is text, so that the version 1.10 is not the number 1.1."""
    if isinstance(start, yaml.ScalarEvent):
        return start.value
    if not isinstance(start, yaml.CollectionStartEvent):
        return None
    if depth > MAX_DEPTH:
        raise yaml.YAMLError
    items = [_value(child, events, depth + 1) for child in _children(events)]
    if isinstance(start, yaml.SequenceStartEvent):
        return items
    return {str(key): value for key, value in zip(items[::2], items[1::2], strict=False)}
