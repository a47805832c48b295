"""Turns the many states that an object passes through into a few lines, none of them twice."""

import re

# What a control plane says while it starts, in that order.
_STAGES = (
    (re.compile(r"(pod \S+/etcd-\d|etcd) "), "etcd is starting"),
    (re.compile(r"(pod \S+/apiserver-\d|kube-apiserver) "), "the API server is starting"),
    (re.compile("the tenant's API server is not ready"), "the API server is starting"),
    (
        re.compile(r"(pod \S+/controller-manager-\d|kube-controller-manager|the tenant's contr)"),
        "the controller manager is starting",
    ),
    (re.compile(r"(pod \S+/scheduler-\d|kube-scheduler) "), "the scheduler is starting"),
)
_LINES = list(dict.fromkeys(line for _, line in _STAGES))
_ROUTINE = ("Starting", "NotServing")
# Any other state is news once it has lasted this long, and a routine one once it seems stuck.
_NEWS_SECONDS, _STUCK_SECONDS = 2, 45


class Progress:
    def __init__(self) -> None:
        self._stage = -1
        self._current: tuple[str, float] = ("", 0)
        self._told: set[str] = set()

    def line_for(self, reason: str, state: str, at: float) -> str | None:
        """To be called at each change, and about every second."""
        # Counters and times in a message do not make it a new one.
        gist = re.sub(r"\d+", "", state)
        if gist != self._current[0]:
            self._current = gist, at
        line = next((line for pattern, line in _STAGES if pattern.match(state)), None)
        is_routine = reason in _ROUTINE and line is not None
        if is_routine and line and _LINES.index(line) > self._stage:
            self._stage = _LINES.index(line)
            return line
        patience = _STUCK_SECONDS if is_routine else _NEWS_SECONDS
        if at - self._current[1] < patience or gist in self._told:
            return None
        self._told.add(gist)
        return state
