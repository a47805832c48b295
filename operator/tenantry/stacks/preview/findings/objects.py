"""How a preview speaks of objects, some of which no server has seen yet."""

from collections.abc import Iterator
from contextlib import contextmanager

from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange, Problem
from tenantry.stacks.delivery.children import Children

NO_UID = "00000000-0000-0000-0000-000000000000"


@contextmanager
def about(obj: Object) -> Iterator[None]:
    """Says which of many objects a problem is with."""
    try:
        yield
    except Problem as problem:
        raise NeedsChange(problem.reason, f"{title_of(obj)}: {problem.message}") from None


def title_of(obj: Object) -> str:
    namespace, name = obj["metadata"].get("namespace"), obj["metadata"]["name"]
    return f"{obj['kind']} {namespace}/{name}" if namespace else f"{obj['kind']} {name}"


def lacks_live_field(problem: Problem, children: Children | None) -> bool:
    """Whether a template has read children, and then missed a field that seems not misspelt."""
    is_absent = " has no attribute " in problem.message or " has no element " in problem.message
    has_read = bool(children and children.kinds_read)
    return has_read and is_absent and "did you mean" not in problem.message


def lacks_tenant(problem: Problem) -> bool:
    """Whether a template has read `tenant`, and was given none."""
    return "'tenant' is undefined" in problem.message
