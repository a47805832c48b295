"""Reads what `valuesFrom` names, and brings the reader's next pass when that changes."""

from collections import defaultdict
from functools import partial

from tenantry.controller.requeue import Request, current_request
from tenantry.kube.cache.informer import Relay
from tenantry.kube.objects import Key, Object, Resource
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext


class _Changes(Relay):
    def observe(self, event_type: str | None, obj: Object) -> None:
        """A deletion is a change too."""
        super().observe("MODIFIED", obj)


class References:
    """Nothing is watched until the first read, and no object is kept."""

    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._watches: dict[Resource, Relay] = {}
        self._readers: defaultdict[tuple[Resource, Key], set[Request]] = defaultdict(set)
        self._read: defaultdict[Request, set[tuple[Resource, Key]]] = defaultdict(set)
        context.shares.on_loss(self._forget_lost)

    async def get(self, resource: Resource, key: Key) -> Object | None:
        client = self._context.client
        if resource not in self._watches:
            self._watches[resource] = watch = _Changes(
                client,
                Selection(resource, metadata_only=True),
                partial(self._changed, resource),
                on_gap=self._wake_all,
            )
            self._context.informers.run(watch)
        await self._watches[resource].wait_synced()
        if reader := current_request.get():
            self._readers[resource, key].add(reader)
            self._read[reader].add((resource, key))
        return await client.get(resource, key)

    def forget(self) -> None:
        """What the last pass over this instance has read."""
        if reader := current_request.get():
            self._forget(reader)

    def _forget(self, reader: Request) -> None:
        for name in self._read.pop(reader, ()):
            self._readers[name].discard(reader)
            if not self._readers[name]:
                del self._readers[name]

    async def _forget_lost(self) -> None:
        for reader in list(self._read):
            if isinstance(reader.key, Key) and not self._context.shares.serves(reader.key):
                self._forget(reader)

    def _changed(self, resource: Resource, obj: Object) -> None:
        for reader in self._readers.get((resource, Key.of(obj)), ()):
            reader.requeue()

    def _wake_all(self) -> None:
        for reader in self._read:
            reader.requeue()
