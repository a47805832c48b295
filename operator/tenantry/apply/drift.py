"""Watches everything that was applied, and tells its owner of drift and of changes in health."""

from collections import deque
from collections.abc import Callable, Container

from tenantry.apply.health import has_health
from tenantry.apply.ownership import OWNER_LABEL, summarize
from tenantry.kube.client import Selection
from tenantry.kube.informer import Informer, InformerFactory
from tenantry.kube.objects import Key, Object, Resource

# From an owner's kind to who wants the keys of such owners.
Listeners = dict[str, Callable[[Key], None]]


class DriftWatch:
    def __init__(self, informers: InformerFactory, listeners: Listeners | None = None) -> None:
        self.listeners = {} if listeners is None else listeners
        self._factory = informers
        self._informers: dict[Resource, Informer] = {}
        # An object's whole life can pass in the watch before the reply to its creation is read.
        self._recently_gone: deque[str] = deque(maxlen=256)

    def subscribe(self, owner_kind: str, listener: Callable[[Key], None]) -> None:
        """`listener` gets the key of an owner of that kind whose object has changed or gone."""
        self.listeners[owner_kind] = listener

    async def last_seen(self, resource: Resource, key: Key) -> Object | None:
        """The object's summary. It may be old, but then an event is on its way."""
        if resource not in self._informers:
            selection = Selection(
                resource, labels=OWNER_LABEL, metadata_only=not has_health(resource)
            )
            self._informers[resource] = self._factory.informer(selection, trim=summarize)
            self._informers[resource].subscribe(self._notify)
        informer = self._informers[resource]
        await informer.wait_synced()
        return informer.objects.get(key)

    def keep_to(self, served: Container[Resource]) -> None:
        """Stop watching the kinds that have gone, and with them their objects."""
        for resource in [resource for resource in self._informers if resource not in served]:
            informer = self._informers.pop(resource)
            self._factory.stop(informer)
            for key in list(informer.objects):
                informer.forget(key)

    def note_own_write(self, resource: Resource, live: Object) -> Object:
        """Its summary. A new object is entered at once, so that its event is no news."""
        summary = summarize(live)
        if resource in self._informers and summary["uid"] not in self._recently_gone:
            self._informers[resource].objects.setdefault(Key.of(live), summary)
        return summary

    def _notify(self, _: Key, old: Object | None, new: Object | None) -> None:
        if old and not new:
            self._recently_gone.append(old["uid"])
        for reference in {summary["owner"] or "" for summary in (old, new) if summary}:
            kind, *key = reference.split("/")
            if kind in self.listeners and len(key) == 2:
                self.listeners[kind](Key(*key))
