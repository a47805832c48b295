"""Prints tables and objects the way kubectl would."""

import json
import re
import sys

from tenantry.cli.terminal.options import Format
from tenantry.kube.objects import Object

# A block has no escapes, and these would not read back from one as they were.
_NEEDS_ESCAPE = re.compile("[\r\x85\u2028\u2029]")
_WORD = re.compile(r"[\w./*-]*", re.ASCII)


def print_document(document: Object, style: Format | None) -> None:
    from tenantry.kube import yaml

    print(json.dumps(document, indent=2) if style == Format.JSON else yaml.dump(document).rstrip())


def print_table(rows: list[dict[str, str]]) -> None:
    """Never wrapped or cut to the terminal's width, so that `grep` and `awk` work on it."""
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("   ".join(map(str.ljust, line, widths)).rstrip())


def as_yaml(document: Object, *, words_inline: bool = False) -> str:
    """With text of several lines as blocks, which people can read and compare line by line."""
    from yaml import (
        CSafeDumper,
        CSafeLoader,
        ScalarEvent,
        SequenceEndEvent,
        SequenceStartEvent,
        emit,
        parse,
    )

    from tenantry.kube import yaml

    events = list(parse(yaml.dump(document), CSafeLoader))
    words_to_the_end = False
    for event in reversed(events):
        if isinstance(event, ScalarEvent):
            words_to_the_end = words_to_the_end and bool(_WORD.fullmatch(event.value))
            if _fits_a_block(event.value):
                event.style = "|"
            continue
        if isinstance(event, SequenceStartEvent) and words_to_the_end:
            event.flow_style = True
        words_to_the_end = words_inline and isinstance(event, SequenceEndEvent)
    return str(emit(events, Dumper=CSafeDumper, allow_unicode=True, width=2**30))


def _fits_a_block(text: str) -> bool:
    return "\n" in text and not _NEEDS_ESCAPE.search(text)


def print_note(message: str) -> None:
    """One line, on standard error, where it does not end up in a pipe."""
    print(*message.split(), file=sys.stderr)
