"""Watches everything that was applied, and tells its owner of drift and of changes in health."""

from collections.abc import Awaitable, Callable, Container
from functools import partial

from tenantry.apply.autoscalers import Autoscalers
from tenantry.apply.objects.health import has_health
from tenantry.apply.objects.ownership import OWNER_ANNOTATION, OWNER_LABEL, summarize
from tenantry.kube.cache.informer import Informer, InformerFactory
from tenantry.kube.objects import Key, Object, Resource, dig
from tenantry.kube.rest.client import Selection

# From an owner's kind to who wants the keys of such owners.
Listeners = dict[str, Callable[[Key], None]]
_Change = tuple[Object | None, Object | None]


class DriftWatch:
    def __init__(self, informers: InformerFactory, listeners: Listeners | None = None) -> None:
        self.listeners = {} if listeners is None else listeners
        self.autoscalers = Autoscalers(informers, self._scaler_changed)
        self.readable: set[Resource] = set()
        self._factory = informers
        self._informers: dict[Resource, Informer] = {}
        self._followed: set[tuple[str, str]] = set()
        self._shared: dict[str, Callable[[Key], bool]] = {}
        self._held_back: dict[tuple[Resource, Key], list[_Change]] = {}
        """For each object that we are writing, what the watch has shown of it meanwhile."""
        self._awaited: dict[tuple[Resource, Key], Callable[[Object], None]] = {}

    def subscribe(self, owner_kind: str, listener: Callable[[Key], None]) -> None:
        """`listener` gets the key of an owner of that kind whose object has changed or gone."""
        self.listeners[owner_kind] = listener

    def follow(self, owner_kind: str, kind: str) -> None:
        """From now on, such owners hear of any change to such an object of theirs."""
        self._followed.add((owner_kind, kind))

    def share(self, owner_kind: str, holds: Callable[[Key], bool]) -> None:
        """From now on, such an owner's objects are kept only if this replica `holds` the owner."""
        self._shared[owner_kind] = holds

    def start_over(self) -> None:
        for informer in self._informers.values():
            informer.start_over()

    async def relisted(self) -> None:
        for informer in list(self._informers.values()):
            await informer.relisted()

    async def last_seen(self, resource: Resource, key: Key) -> Object | None:
        """The object's summary. It may be old, but then an event is on its way."""
        if resource not in self._informers:
            selection = Selection(
                resource, labels=OWNER_LABEL, metadata_only=not has_health(resource)
            )
            trim = partial(self._summarize, resource.kind)
            self._informers[resource] = self._factory.informer(
                selection, trim=trim, keeps=self._is_held
            )
            self._informers[resource].subscribe(partial(self._changed, resource))
        informer = self._informers[resource]
        await informer.wait_synced()
        return informer.objects.get(key)

    def kinds_with_dependents(self, namespace: str) -> list[Resource]:
        """Those of which something that was applied there, or anywhere, has an owner reference."""
        return [
            resource
            for resource, informer in self._informers.items()
            if any(
                "dependent" in seen and namespace in ("", key.namespace)
                for key, seen in informer.objects.items()
            )
        ]

    def keep_to(self, served: Container[Resource]) -> None:
        """Stop watching the kinds that have gone, and with them their objects."""
        for resource in [resource for resource in self._informers if resource not in served]:
            informer = self._informers.pop(resource)
            self._factory.stop(informer)
            for key in list(informer.objects):
                informer.forget(key)

    def on_creation(
        self, resource: Resource, key: Key, listener: Callable[[Object], None]
    ) -> Callable[[], object]:
        """Of a kind that is watched. `listener` gets the summary. Returns what undoes this."""
        self._awaited[resource, key] = listener
        return partial(self._awaited.pop, (resource, key), None)

    async def own_write(self, resource: Resource, key: Key, request: Awaitable[Object]) -> Object:
        """Its event is no news to its owner, whether that comes before the reply or after it."""
        if (resource, key) in self._held_back:  # Two owners want one name.
            return await request
        changes = self._held_back[resource, key] = []
        written = None
        try:
            written = summarize(live := await request)
        finally:
            for change in self._held_back.pop((resource, key)):
                if not (change[1] == written and written and _is_no_news(change[0], written)):
                    self._notify(*change)
        informer = None if changes else self._informers.get(resource)
        if informer and _is_no_news(informer.objects.get(key), written):
            informer.objects[key] = written
        return live

    def _is_held(self, obj: Object) -> bool:
        if dig(obj, "metadata", "ownerReferences"):  # For `kinds_with_dependents`.
            return True
        kind, *key = dig(obj, "metadata", "annotations", OWNER_ANNOTATION, default="").split("/")
        return kind not in self._shared or len(key) != 2 or self._shared[kind](Key(*key))

    def _summarize(self, kind: str, obj: Object) -> Object:
        summary = summarize(obj)
        if ((summary["owner"] or "").partition("/")[0], kind) in self._followed:
            summary["version"] = obj["metadata"]["resourceVersion"]
        return summary

    def _changed(
        self, resource: Resource, key: Key, old: Object | None, new: Object | None
    ) -> None:
        if new and not old and (listener := self._awaited.get((resource, key))):
            listener(new)
        if (resource, key) in self._held_back:
            self._held_back[resource, key].append((old, new))
        else:
            self._notify(old, new)

    def _scaler_changed(self, kind: str, key: Key) -> None:
        for resource, informer in self._informers.items():
            if resource.kind == kind:
                self._notify(None, informer.objects.get(key))

    def _notify(self, old: Object | None, new: Object | None) -> None:
        for reference in {summary["owner"] or "" for summary in (old, new) if summary}:
            kind, *key = reference.split("/")
            if kind in self.listeners and len(key) == 2:
                self.listeners[kind](Key(*key))


def _is_no_news(old: Object | None, written: Object) -> bool:
    """A creation, or an update that shows only in our own fields."""
    return old is None or old | {"fields": written["fields"]} == written
