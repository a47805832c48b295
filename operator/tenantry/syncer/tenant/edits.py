"""Notices that a copy was edited on the host, and makes what was added to it ours to remove."""

from collections.abc import Iterable

from tenantry.apply.objects.ownership import hand_over
from tenantry.kube import clock
from tenantry.kube.objects import Key, Object, Resource, dig
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.client import FIELD_MANAGER

_SECONDS_BETWEEN_REPAIRS = 2


class RepairLimiter:
    """A controller on the host may change a copy back each time."""

    def __init__(self) -> None:
        self._next: dict[tuple[Resource, Key], float] = {}

    def begin(self, resource: Resource, key: Key) -> None:
        now = clock.monotonic()
        self._next = {copy: due for copy, due in self._next.items() if due > now}
        if due := self._next.get((resource, key)):
            raise NotYet("Behind", f"{resource.kind} {key} was just repaired", retry_in=due - now)
        self._next[resource, key] = now + _SECONDS_BETWEEN_REPAIRS


def covers(live: object, wanted: object) -> bool:
    """Whether it has all that is wanted. The server adds defaults, and drops what is empty."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(covers(live.get(name), value) for name, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return len(live) == len(wanted) and all(map(covers, live, wanted))
    return live == wanted or (live is None and not wanted)


def editors_of(live: Object, exclusive: Iterable[str]) -> list[Object]:
    """The entries of others in `managedFields` that hold anything under these paths."""
    paths = [_steps(path) for path in exclusive]
    return [
        entry
        for entry in dig(live, "metadata", "managedFields", default=[])
        if entry.get("manager") != FIELD_MANAGER and not entry.get("subresource")
        if any(dig(entry, "fieldsV1", *path) is not None for path in paths)
    ]


def taken_back(live: Object, exclusive: Iterable[str]) -> list[Object] | None:
    """`managedFields` with all under these paths as ours, so that the next apply decides it."""
    if not (editors := editors_of(live, exclusive)):
        return None
    entries, taken = [], "tenantry-taken"
    for entry in live["metadata"]["managedFields"]:
        for path in map(_steps, exclusive if entry in editors else ()):
            part, rest = _split(entry["fieldsV1"], path)
            entries += [entry | {"manager": taken, "fieldsV1": part}] * bool(part)
            entry = entry | {"fieldsV1": rest}
        entries += [entry] * bool(entry["fieldsV1"])
    return hand_over({"metadata": {"managedFields": entries}}, [taken])


def _steps(path: str) -> list[str]:
    return [f"f:{step}" for step in path.split(".")]


def _split(fields: Object, path: list[str]) -> tuple[Object, Object]:
    """What is under the path, and the rest."""
    step, rest = path[0], dict(fields)
    if (found := rest.pop(step, None)) is None:
        return {}, fields
    if len(path) == 1:
        return {step: found}, rest
    part, left = _split(found, path[1:])
    return ({step: part}, rest | ({step: left} if left else {})) if part else ({}, fields)
