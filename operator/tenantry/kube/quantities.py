"""Amounts as Kubernetes writes them: `100m`, `2Gi`, `1e3`."""

import re
from decimal import Decimal

_SUFFIXES = {
    **{name: Decimal(1000) ** n for n, name in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{name}i": Decimal(1024) ** n for n, name in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)([a-zA-Z]{0,2})")


def parse_quantity(text: str | int) -> Decimal:
    parts = _QUANTITY.fullmatch(str(text))
    if not parts or parts[2] not in _SUFFIXES:
        raise ValueError(f"{text!r} is not a quantity such as 500m or 2Gi")
    return Decimal(parts[1]) * _SUFFIXES[parts[2]]


def format_quantity(amount: Decimal, *, is_bytes: bool = False) -> str:
    """Of an amount that is not negative, in the largest unit that loses nothing above 1m."""
    units = ("Ti", "Gi", "Mi", "Ki") if is_bytes and amount else ()
    unit = next((name for name in (*units, "") if not amount % _SUFFIXES[name]), "m")
    return f"{int(amount / _SUFFIXES[unit])}{unit}"
