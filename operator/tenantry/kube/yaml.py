"""YAML as Kubernetes' Go libraries read it, so that a file means here what it means to kubectl.

PyYAML differs: it makes dates, base-60 numbers and a special value of `=`, and it takes `y` and
`1e3` for strings.
"""

import json
import re
from typing import Any, ClassVar

import yaml

from tenantry.kube.problems import NeedsChange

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
]


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # JSON has only string keys.
        pairs = super().construct_mapping(node, deep).items()
        return {key if isinstance(key, str) else json.dumps(key): value for key, value in pairs}


class _Dumper(yaml.CSafeDumper):
    """Quotes whatever either Go or PyYAML would take for something other than a string."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _integer(_: _Loader, node: yaml.Node) -> int:
    text = node.value.replace("_", "")
    if re.fullmatch("[-+]?0[0-7]+", text):
        return int(text, 8)
    return int(text) if text.lstrip("+-").isdigit() else int(text, 0)


for _name, _pattern, _first in _GO_SCALARS:
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z"), list(_first))
_Loader.add_constructor(_TAG + "bool", lambda _, node: node.value in _TRUE.split("|"))
_Loader.add_constructor(_TAG + "int", _integer)
_Loader.add_constructor(_TAG + "merge", lambda _, node: node.value)


def load_all(text: str | bytes, *, source: str) -> list[Any]:
    """The documents that are not empty. An error names `source` and the line, never the text."""
    try:
        return [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise NeedsChange("InvalidYAML", f"{source}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError):
        raise NeedsChange("InvalidYAML", f"{source} is not YAML text") from None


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
