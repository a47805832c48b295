"""Flags are a map until the last moment, so that the same map always gives the same command."""

from collections.abc import Mapping
from typing import Any


def command_line(flags: Mapping[str, Any]) -> list[str]:
    """Each flag is one argument, so no value can pass for another flag."""
    return [f"--{name}={_text(value)}" for name, value in sorted(flags.items())]


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return ",".join(map(_text, value))
    return str(value)
