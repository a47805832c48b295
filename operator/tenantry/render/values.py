"""Reads a template's output as YAML, with its values kept away from the parser.

Each value is parsed as a placeholder, and put into the scalar in which that turns up.
"""

import functools
import os
import re
from collections.abc import Iterator
from typing import Any

from yaml import ScalarEvent

from tenantry.kube import yaml
from tenantry.render.text import Part, Text, Value, Verbatim, data_of, parts_of

# Values are never searched for placeholders. The random part keeps an author's text from matching.
_MARK = f"\ue000{os.urandom(4).hex()}"
_PLACEHOLDER = re.compile(f"{_MARK}([0-9]+)\ue001")
_BEFORE_A_BLOCK = re.compile(" *(- +)*")
LATER_LINES = re.compile(r"\n(?=[^\n])")


def documents_in(text: Text, *, name: str) -> list[Any]:
    output = _Output(name)
    for part in parts_of(text):
        output.add(part)
    return output.load()


def block_of(data: Any, column: int = 0) -> Iterator[Part]:
    """`data` as block YAML that starts in `column`. Every key and scalar in it is a value."""
    if not data or not isinstance(data, dict | list):
        yield Value(_scalar_text(data) if isinstance(data, str) else _line(data), data)
        return
    for index, entry in enumerate(sorted(data) if isinstance(data, dict) else data):
        if index:
            yield Verbatim("\n" + " " * column)
        if isinstance(data, list):
            yield Verbatim("- ")
            yield from block_of(entry, column + 2)
            continue
        item = data[entry]
        inner = column + 2 if isinstance(item, dict) else column
        yield Value(_scalar_text(entry), entry)
        yield Verbatim(":\n" + " " * inner if item and isinstance(item, dict | list) else ": ")
        yield from block_of(item, inner)


def _line(data: Any) -> str:
    return yaml.dump([data])[2:-1]


@functools.lru_cache(maxsize=1024)
def _short_line(text: str) -> str:
    return _line(text)


def _scalar_text(text: str) -> str:
    if not text.isprintable():  # On one line, so that it is right at any indentation.
        return yaml.dump_inline(text)
    return _short_line(text) if len(text) < 100 else _line(text)


class _Output:
    def __init__(self, name: str) -> None:
        self._name = name
        self._written: list[Verbatim] = []
        self._values: list[tuple[Value, int]] = []
        self._column = 0
        self._block_may_start = True

    def add(self, part: Part) -> None:
        if isinstance(part, Verbatim):
            self._write(part)
        elif part.is_block and self._block_may_start:
            # Lined up with its first line, so a forgotten `indent` moves no key to another map.
            for inner in block_of(part.data, self._column):
                self.add(inner)
        else:
            self._values.append((part, self._column))
            self._write(Verbatim(f"{_MARK}{len(self._values) - 1}\ue001"))

    def load(self) -> list[Any]:
        text = "".join(part.text for part in self._written)
        # A map that is merged in may be an instance's, and must not replace what the template says.
        return yaml.load_all(
            text, source=self._name, read_scalar=self._scalar, place=self._place, own_keys_win=True
        )

    def _write(self, part: Verbatim) -> None:
        self._written.append(part)
        _, line_break, line = part.text.rpartition("\n")
        if line_break:
            self._column, self._block_may_start = 0, True
        self._column += len(line)
        self._block_may_start = self._block_may_start and bool(_BEFORE_A_BLOCK.fullmatch(line))

    def _scalar(self, event: ScalarEvent) -> Any:
        if _MARK not in event.value:
            return yaml.scalar(event)
        if event.implicit[0] and (alone := _PLACEHOLDER.fullmatch(event.value)):
            return data_of(self._values[int(alone[1])][0].data)
        event.value = _PLACEHOLDER.sub(lambda match: self._text(match, event.style), event.value)
        return yaml.scalar(event) if event.tag else event.value

    def _text(self, match: re.Match[str], style: str | None) -> str:
        value, column = self._values[int(match[1])]
        if style != "|" or not value.indent:
            return value.text
        # As if the indented lines had been in the block: its own indentation comes off them,
        # and it ends in one line break.
        scalar, start = match.string, match.start()
        of_block = column - (start - scalar.rfind("\n", 0, start) - 1)
        text = LATER_LINES.sub("\n" + " " * (value.indent - of_block), value.text)
        is_last = match.end() == len(scalar) - 1 and scalar.endswith("\n")
        return text.removesuffix("\n") if is_last else text

    def _place(self, line: int) -> str:
        """The template's line that wrote a line of the output."""
        place, reached = self._name, 0
        for part in self._written:
            if reached > line:
                break
            breaks = part.text.count("\n")
            if part.file:
                last = breaks - part.text.endswith("\n")
                place = f"{part.file}, line {part.line + min(line - reached, last)}"
            reached += breaks
        return f"{place}: the output is not valid YAML"
