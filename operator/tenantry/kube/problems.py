"""The three ways in which work can stop short. Each reads well in a status or on a terminal."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from http import HTTPStatus
from typing import TypeVar

_T = TypeVar("_T")
_CONFLICTS = 5


class Problem(Exception):
    """`reason` is a CamelCase word for programs; `message` names the object and the cause."""

    def __init__(self, reason: str, message: str, *, retry_in: float | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.retry_in = retry_in


class NotYet(Problem):
    """Nothing is wrong. A watch event, or `retry_in` seconds, brings the next pass."""


class Transient(Problem):
    """Something failed that may work next time. The pass is retried with backoff."""


class NeedsChange(Problem):
    """Somebody has to change something. There is no retry unless `retry_in` asks for one."""


class Unreachable(Transient):
    def __init__(self, message: str) -> None:
        super().__init__("Unreachable", message)


class TooLarge(Transient):
    def __init__(self, message: str) -> None:
        super().__init__("TooLarge", message)


class BadReply(Unreachable):
    def __init__(self) -> None:
        super().__init__("the reply is not one that a Kubernetes API server gives")


class ApiError(Transient):
    """An API server's refusal. `fields` are the paths that it objects to."""

    def __init__(self, code: int, reason: str, message: str, fields: tuple[str, ...] = ()) -> None:
        super().__init__(reason or "ApiError", message)
        self.code = code
        self.fields = fields


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of a message about a word that may be misspelt."""
    return "".join(f" (did you mean {alike}?)" for alike in get_close_matches(word, [*known], 1))


@contextmanager
def ignoring(*codes: HTTPStatus) -> Iterator[None]:
    """Like `suppress`, for the API server's answers."""
    try:
        yield
    except ApiError as error:
        if error.code not in codes:
            raise


async def despite_conflicts(read_and_write: Callable[[], Awaitable[_T]]) -> _T:
    """For a write that names the version that was read, which others may change meanwhile."""
    for _ in range(_CONFLICTS):
        with ignoring(HTTPStatus.CONFLICT):
            return await read_and_write()
    return await read_and_write()
