"""What an unquoted YAML scalar means to Kubernetes' Go libraries, as a value and as a key."""

import json
import math
import re
import struct
from decimal import Decimal
from typing import Any

_TRUE = "y|Y|yes|Yes|YES|true|True|TRUE|on|On|ON"
_FALSE = "n|N|no|No|NO|false|False|FALSE|off|Off|OFF"
# Go drops the underscores of a number wherever they are.
_SIGN, _DIGITS = "([-+]_*)?", "[0-9][0-9_]*"
_PREFIXED = "0_*([bB][01_]+|[oO][0-7_]+|[xX][0-9a-fA-F_]+)"
_FRACTION = rf"\._*{_DIGITS}|{_DIGITS}(\.[0-9_]*)?"
# A kind, all of its text, and what that can begin with.
PATTERNS = [
    ("bool", f"{_TRUE}|{_FALSE}", "yYnNtTfFoO"),
    ("int", f"{_SIGN}({_PREFIXED}|{_DIGITS})|0_*b_*[-+][01_]+", "-+0123456789"),
    ("float", f"{_SIGN}({_FRACTION})([eE]_*{_SIGN}{_DIGITS})?", "-+.0123456789"),
    ("null", "~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("merge", "<<", "<"),
    ("infinite", r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)", "-+."),
]
_KIND = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern, _ in PATTERNS))
_LONGEST_NUMBER = 400  # Beyond a float's range, where Go reads a string.
_STRAY_UNDERSCORE = re.compile("(?<![0-9])_|_(?![0-9])")
_NOT_OCTAL = re.compile("[-+]?0[0-7]*[89][0-9]*")
_FLOAT32 = struct.Struct("f")


def value_of(text: str) -> Any:
    """Raises OverflowError for infinity and NaN."""
    match = _KIND.fullmatch(text) if len(text) <= _LONGEST_NUMBER else None
    if match is None or match.lastgroup == "merge":
        return text
    if match.lastgroup == "infinite":
        raise OverflowError
    if match.lastgroup == "null":
        return None
    if match.lastgroup == "bool":
        return text in _TRUE.split("|")
    digits = text.replace("_", "")
    if match.lastgroup == "int" and (number := _integer(digits)) is not None:
        return number
    if text.startswith(".") and _STRAY_UNDERSCORE.search(text):
        return text
    try:
        if not math.isfinite(float(digits)):
            return text
    except ValueError:  # Such as `0x_`.
        return text
    return int(digits) if match.lastgroup == "int" else float(digits)


def _integer(digits: str) -> int | None:
    """If it has at most 64 bits. Go tries any other as a decimal fraction."""
    try:
        if digits.startswith(("0b-", "0b+")):
            number = int(digits[2:], 2)
        else:
            number = int(digits, 8 if re.fullmatch("[-+]?0[0-9]+", digits) else 0)
    except ValueError:
        return None
    return number if -(2**63) <= number < 2 ** (63 if "+" in digits else 64) else None


def as_key(value: float | None, text: str) -> str:
    """JSON has only string keys. Go prints a float as one of 32 bits."""
    is_float = isinstance(value, float) or _NOT_OCTAL.fullmatch(text.replace("_", ""))
    if value is None or not (is_float or not -(2**63) <= value < 2**63):
        return json.dumps(value)
    if math.isinf(single := _single(value)):
        return "-.inf" if single < 0 else ".inf"
    forms = (f"{single:.{places}e}" for places in range(9))
    shortest = next(form for form in forms if _single(float(form)) == single)
    is_moderate = -4 <= int(shortest.partition("e")[2]) < 6
    return f"{Decimal(shortest):f}" if is_moderate else shortest


def _single(value: float) -> float:
    try:
        return float(_FLOAT32.unpack(_FLOAT32.pack(value))[0])
    except (OverflowError, struct.error):
        return -math.inf if value < 0 else math.inf
