"""Keeps a write of our own to a tenant's object from bringing a pass that would find nothing."""

from collections.abc import Awaitable, Callable

from tenantry.kube.objects import Key, Object, Resource, only


class Echoes:
    def __init__(self, enqueue: Callable[[Resource, Key], None]) -> None:
        self._enqueue = enqueue
        self._held_back: dict[tuple[Resource, Key], set[str | None]] = {}
        """The versions that the watch has shown while the write was under way."""
        self._expected: dict[tuple[Resource, Key], str] = {}

    def changed(self, resource: Resource, key: Key, version: str | None) -> None:
        if (resource, key) in self._held_back:
            self._held_back[resource, key].add(version)
        elif self._expected.pop((resource, key), "") != version:
            self._enqueue(resource, key)

    async def own(self, resource: Resource, obj: Object, write: Awaitable[Object]) -> None:
        """`write` has the version of `obj` as a precondition, so it hides no other change."""
        key, ours = Key.of(obj), ""
        seen = self._held_back[resource, key] = set()
        try:
            written = await write
            if _all_but_status(written) == _all_but_status(obj):  # A webhook may have done more.
                ours = written["metadata"]["resourceVersion"]
        finally:
            del self._held_back[resource, key]
            if seen - {ours}:
                self._enqueue(resource, key)
        if ours and not seen:
            self._expected[resource, key] = ours


def _all_but_status(obj: Object) -> object:
    return obj.get("spec"), only(obj["metadata"], "labels", "annotations", "finalizers")
