"""The templates that a configuration holds in its own fields, checked for their syntax."""

from collections.abc import Iterator
from functools import lru_cache

from tenantry.api.stackconfiguration import KindBehavior, Rendering


def syntax_errors(entry: KindBehavior) -> Iterator[str]:
    """Each with its field and its line."""
    for field, text in _templates(entry):
        if error := _syntax_error(text):
            yield f"{field}, {error}"


def _templates(entry: KindBehavior) -> Iterator[tuple[str, str]]:
    steps = enumerate(entry.hooks.get("reconcile", ()))
    places: dict[str, Rendering] = {"": entry, **{f"hooks.reconcile[{n}].": s for n, s in steps}}
    for place, rendering in places.items():
        if rendering.values:
            yield f"{place}values", rendering.values
        for number, reference in enumerate(rendering.values_from or ()):
            yield f"{place}valuesFrom[{number}].name", reference.name
    for field, outputs in (("outputs", entry.outputs), ("secretOutputs", entry.secret_outputs)):
        for name, text in outputs.items():
            yield f"{field}.{name}", text


@lru_cache(maxsize=1024)
def _syntax_error(text: str) -> str | None:
    # Here, since `tenantry status` needs a plan's names and no Jinja2.
    from jinja2 import TemplateSyntaxError

    from tenantry.render.sandbox import Sandbox

    try:
        Sandbox({}, directory="", max_output=0).compile(text, raw=True)  # It knows the filters.
    except TemplateSyntaxError as error:
        return f"line {error.lineno}: {error.message}"
    except RecursionError:
        return "line 1: it is nested too deeply"
    return None
