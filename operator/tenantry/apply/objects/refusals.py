"""Turns the server's refusal of an object into words for a status."""

import re
from http import HTTPStatus

from tenantry.apply.objects.changes import Ref
from tenantry.apply.objects.policy import REPLACE
from tenantry.kube.problems import ApiError, NeedsChange, Problem, Transient

_MALFORMED = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
_IMMUTABLE = re.compile("immutable|Forbidden: updates to|may not change|cannot change roleRef")
_GO_VALUE = re.compile(r"(?<=expected string, got )&value\.\w+\{Value:([^{}]*)\}")
_ABOUT_ACCESS = re.compile(r"cannot \w+ resource|exceeded quota|is being terminated")


def is_malformed(error: ApiError) -> bool:
    """A manifest that does not fit the schema comes back as a 500."""
    return error.code in _MALFORMED or "failed to create typed patch" in error.message


def is_about_immutable_field(error: ApiError) -> bool:
    return error.code in _MALFORMED and bool(_IMMUTABLE.search(error.message))


def irreplaceable(ref: Ref, cause: str) -> Problem:
    message = (
        f"{ref} has a change to an immutable field, but is not replaced, since {cause};"
        " undo the change, or delete the object yourself"
    )
    return NeedsChange("ImmutableField", message, retry_in=30)


def explain(ref: Ref, error: ApiError) -> Problem:
    fields = ", ".join(dict.fromkeys(error.fields))
    if is_about_immutable_field(error):
        message = (
            f"{ref}: {fields} cannot be changed; undo that, or annotate it with {REPLACE}=true"
        )
        return NeedsChange("ImmutableField", message)
    cause = _GO_VALUE.sub(r"\1; put it in quotes", error.message)
    is_about_access = error.code == HTTPStatus.FORBIDDEN and _ABOUT_ACCESS.search(cause)
    if ref.kind == "Secret" and not (is_about_access or error.code == HTTPStatus.NOT_FOUND):
        # The server's words, or a webhook's, may quote a value.
        cause = f"the server refused it ({fields or f'HTTP {error.code}'})"
    if is_malformed(error):
        return NeedsChange("Invalid", f"{ref}: {cause}")
    return Transient(error.reason, f"{ref}: {cause}")
