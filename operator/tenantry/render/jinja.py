"""Jinja2 templates that yield YAML, in which a value can never become structure.

Each `{{ expression }}` is written as one complete YAML node. So it stands alone, without quotes,
and strings are joined inside it: `url: {{ "https://" ~ host }}`.
"""

import traceback
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tenantry.kube import yaml
from tenantry.kube.problems import NeedsChange


class Templates:
    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files
        self._environment = ImmutableSandboxedEnvironment(
            loader=jinja2.FunctionLoader(self._source),
            undefined=jinja2.StrictUndefined,
            finalize=_as_node,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )

    @classmethod
    def packaged(cls, folder: str) -> "Templates":
        """Our own templates, from a folder of `manifests/`."""
        files = (resources.files("tenantry.manifests") / folder).iterdir()
        return cls({file.name: file.read_text("utf-8") for file in files if file.is_file()})

    def render(self, name: str, values: Mapping[str, Any]) -> list[Any]:
        try:
            text = self._environment.get_template(name).render(values)
        except Exception as error:  # An expression can raise whatever Python can.
            frames = traceback.extract_tb(error.__traceback__)
            places = [f"{f.filename}, line {f.lineno}" for f in frames if f.filename in self._files]
            raise NeedsChange("RenderFailed", f"{(places or [name])[-1]}: {error}") from None
        return yaml.load_all(text, source=f"the output of {name}")

    def _source(self, name: str) -> tuple[str, str, None] | None:
        return (self._files[name], name, None) if name in self._files else None


def _as_node(value: Any) -> str:
    if isinstance(value, jinja2.Undefined):
        return str(value)  # Raises, naming what is undefined.
    return yaml.dump_inline(value)
