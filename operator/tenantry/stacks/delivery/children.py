"""The `children` that templates read: live objects, by kind and name."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Self, TypeVar

from tenantry.apply.inventory import Entry
from tenantry.kube.objects import Object
from tenantry.render.variables import ChildrenNeeded

if TYPE_CHECKING:
    from tenantry.apply.applier import OwnedObjects

T = TypeVar("T")

_BOOKKEEPING = ("managedFields", "resourceVersion")


class Children:
    """A chart can have hundreds, so a kind is read only once a template has asked for it."""

    def __init__(
        self, kinds: Iterable[str], read: Callable[[str], Awaitable[list[Object]]]
    ) -> None:
        self.by_kind: dict[str, Object | None] = dict.fromkeys(sorted(kinds))
        self._read = read

    @classmethod
    def of(cls, parts: Iterable[tuple["OwnedObjects", str]]) -> Self:
        entries = [(owned, e) for owned, part in parts for e in owned.inventory.having(part)]

        async def read(kind: str) -> list[Object]:
            found = (follow(owned, entry) for owned, entry in entries if entry.ref.kind == kind)
            return list(filter(None, await asyncio.gather(*found)))

        return cls({entry.ref.kind for _, entry in entries}, read)

    @property
    def kinds_read(self) -> list[str]:
        return [kind for kind, objects in self.by_kind.items() if objects is not None]

    async def fetch(self, kinds: Iterable[str]) -> None:
        for kind in kinds:
            if self.by_kind.get(kind, {}) is None:
                objects = await self._read(kind)
                self.by_kind[kind] = {obj["metadata"]["name"]: _shown(obj) for obj in objects}

    async def supply(self, render: Callable[[], Awaitable[T]]) -> T:
        """Render until it lacks no kind."""
        while True:
            try:
                return await render()
            except ChildrenNeeded as needed:
                await self.fetch([needed.kind])


async def follow(owned: "OwnedObjects", entry: Entry) -> Object | None:
    """The whole object, if it is the owner's. Any change to it brings another pass."""
    owned.target.drift.follow(owned.owner.kind, entry.ref.kind)
    await owned.target.drift.last_seen(entry.resource, entry.key)
    live = await owned.target.client.get(entry.resource, entry.key)
    return live if live and owned.owner.has(live, entry.uid) else None


def _shown(obj: Object) -> Object:
    metadata = {name: value for name, value in obj["metadata"].items() if name not in _BOOKKEEPING}
    return {**obj, "metadata": metadata}
