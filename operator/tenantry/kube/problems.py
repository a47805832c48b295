"""The three ways in which work can stop short. Each reads well in a status or on a terminal."""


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


class ApiError(Transient):
    """An API server's refusal. `fields` are the paths that it objects to."""

    def __init__(self, code: int, reason: str, message: str, fields: tuple[str, ...] = ()) -> None:
        super().__init__(reason or "ApiError", message)
        self.code = code
        self.fields = fields
