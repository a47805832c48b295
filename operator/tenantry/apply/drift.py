"""Watches the metadata of everything that was applied, and tells its owner of any drift."""

from collections.abc import Callable

from tenantry.apply.ownership import OWNER_LABEL, summarize
from tenantry.kube.client import Selection
from tenantry.kube.informer import Informer, InformerFactory
from tenantry.kube.objects import Key, Object, Resource


class DriftWatch:
    def __init__(self, informers: InformerFactory) -> None:
        self._factory = informers
        self._informers: dict[Resource, Informer] = {}
        self._listeners: dict[str, Callable[[Key], None]] = {}

    def subscribe(self, owner_kind: str, listener: Callable[[Key], None]) -> None:
        """`listener` gets the key of an owner of that kind whose object has changed or gone."""
        self._listeners[owner_kind] = listener

    async def last_seen(self, resource: Resource, key: Key) -> Object | None:
        """The object's summary. It may be old, but then an event is on its way."""
        if resource not in self._informers:
            selection = Selection(resource, labels=OWNER_LABEL, metadata_only=True)
            self._informers[resource] = self._factory.informer(selection, trim=summarize)
            self._informers[resource].subscribe(self._notify)
        await self._informers[resource].wait_synced()
        return self._informers[resource].objects.get(key)

    def _notify(self, _: Key, old: Object | None, new: Object | None) -> None:
        for reference in {summary["owner"] or "" for summary in (old, new) if summary}:
            kind, *key = reference.split("/")
            if kind in self._listeners and len(key) == 2:
                self._listeners[kind](Key(*key))
