"""Durations as Go writes them (`90s`, `1h30m`), and timestamps as Kubernetes does."""

import re
from datetime import UTC, datetime

from tenantry.kube import clock

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_TERM = re.compile(rf"({_NUMBER})({'|'.join(_SECONDS)})")


def parse_duration(text: str) -> float:
    """Seconds. A bare number counts as seconds too."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not text or _TERM.sub("", text):
        raise ValueError(f"{text!r} is not a duration as Go writes them, such as 90s, 10m or 48h")
    return sum(float(number) * _SECONDS[unit] for number, unit in _TERM.findall(text))


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    terms = [f"{n:g}{unit}" for n, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if n]
    return "".join(terms) or "0s"


def now() -> datetime:
    return clock.now()


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_since(stamp: str) -> float:
    return (now() - datetime.fromisoformat(stamp)).total_seconds()
