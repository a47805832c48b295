"""Jinja2 templates that yield YAML, in which a value can never become structure.

`sandbox` runs a template, `text` keeps the author's characters apart from the values, and
`values` parses the first and puts in the second.
docs/reference/jinja2.md has the rules for authors.
"""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import resources
from typing import Any

import jinja2

from tenantry.kube.problems import NeedsChange
from tenantry.render.limits import MAX_MANIFESTS
from tenantry.render.sandbox import Sandbox
from tenantry.render.text import Text, Value, data_of, parts_of, printed
from tenantry.render.values import documents_in

OUT_OF_MEMORY = "rendering needs more memory than it may use"


# What these say is about the template or about a limit, whatever the values are.
_WITHOUT_VALUES = (
    jinja2.TemplateSyntaxError,
    MemoryError,
    OverflowError,
    RecursionError,
    TimeoutError,
)


class ExpressionFailed(NeedsChange):
    """Its `cause` may quote a value."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__("RenderFailed", f"{place}: {cause}")
        self.cause = cause


class Templates:
    def __init__(
        self, files: Mapping[str, str], *, directory: str = "", max_output: int = MAX_MANIFESTS
    ) -> None:
        """An include is looked for beside its template, then in `directory`, then at the root."""
        self._files = files
        self._sandbox = Sandbox(files, directory=directory, max_output=max_output)

    @classmethod
    @cache
    def packaged(cls, folder: str) -> "Templates":
        """Our own templates, from a folder of `manifests/`."""
        files = (resources.files("tenantry.manifests") / folder).iterdir()
        return cls({file.name: file.read_text("utf-8") for file in files if file.is_file()})

    def render(self, name: str, values: Mapping[str, Any]) -> list[Any]:
        with self._explaining(name):
            return documents_in(self._text(name, values), name=name)

    def evaluate(self, name: str, values: Mapping[str, Any]) -> Any:
        """Text that is not read as YAML. A value that stands alone keeps its type."""
        with self._explaining(name):
            text = self._text(name, values)
            match [p for p in parts_of(text) if isinstance(p, Value) or p.text.strip()]:
                case [Value() as alone]:
                    return data_of(alone.data)
            return data_of(text)

    def _text(self, name: str, values: Mapping[str, Any]) -> Text:
        return printed(self._sandbox.get_template(name).render(values))

    @contextmanager
    def _explaining(self, name: str) -> Iterator[None]:
        try:
            yield
        except NeedsChange:
            raise
        except Exception as error:  # An expression can raise whatever Python can.
            place = name
            for frame, line in traceback.walk_tb(error.__traceback__):
                if frame.f_code.co_filename in self._files:
                    place = f"{frame.f_code.co_filename}, line {line}"
            if isinstance(error, _WITHOUT_VALUES):
                raise NeedsChange("RenderFailed", f"{place}: {_cause(error)}") from None
            raise ExpressionFailed(place, _cause(error)) from None


def _cause(error: Exception) -> str:
    if isinstance(error, jinja2.TemplateNotFound):
        return f"the source has no file {' or '.join(map(str, error.templates))}"
    if isinstance(error, MemoryError):
        return OUT_OF_MEMORY
    if isinstance(error, RecursionError):
        return "macros, includes or values are nested too deeply"
    message = error.message if isinstance(error, jinja2.TemplateError) else str(error)
    return " ".join((message or type(error).__name__).split())
