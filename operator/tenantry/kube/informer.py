"""Keeps a store up to date by listing and watching, through whatever the network does."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from http import HTTPStatus

from tenantry.kube.client import Client, Selection
from tenantry.kube.objects import Key, Object, Resource
from tenantry.kube.problems import ApiError, Transient
from tenantry.kube.queue import backoff
from tenantry.kube.store import Store, Trim, without_managed_fields

log = logging.getLogger(__name__)

Spawn = Callable[[str, Coroutine[None, None, None]], asyncio.Task[None]]
_LONGEST_PAUSE = 10


class Informer(Store):
    def __init__(
        self,
        client: Client,
        selection: Selection,
        *,
        trim: Trim = without_managed_fields,
        page_size: int = 500,
        watch_seconds: int = 60,
    ) -> None:
        super().__init__(trim)
        self.selection = selection
        self.last_error: Transient | None = None
        self._client = client
        self._page_size = page_size
        self._watch_seconds = watch_seconds
        self._version = ""
        self._tried = asyncio.Event()

    async def wait_synced(self) -> None:
        """Return once the store is filled, or raise what keeps it from being filled."""
        await self._tried.wait()
        if not self.synced.is_set() and (error := self.last_error):
            name = self.selection.resource.qualified_name
            raise Transient(error.reason, f"cannot watch {name}: {error.message}")

    async def run(self) -> None:
        try:
            await self._follow()
        finally:
            self.give_up()

    def give_up(self) -> None:
        self.last_error = Transient("Stopped", "the watch was stopped")
        self._tried.set()

    async def _follow(self) -> None:
        failures = 0
        while True:
            try:
                if not self._version:
                    await self._list()
                await self._watch()
                failures, self.last_error = 0, None
            except Transient as error:
                self._note(error)
                await asyncio.sleep(min(backoff(failures), _LONGEST_PAUSE))
                failures += 1

    def _note(self, error: Transient) -> None:
        code = error.code if isinstance(error, ApiError) else None
        # 410: our version is too old. 504: too new, as after a restore of etcd.
        if code in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
            self._version = ""
        elif str(error) != str(self.last_error):
            log.warning("Watching %s: %s", self.selection.resource.qualified_name, error)
        self.last_error = error
        self._tried.set()

    async def _list(self) -> None:
        unseen = set(self.objects)
        async for page in self._client.pages(self.selection, size=self._page_size):
            for obj in page["items"]:
                unseen.discard(Key.of(obj))
                self.observe(None, obj)
        # Only a complete list can show that something has gone.
        for key in unseen:
            self.forget(key)
        self._version = page["metadata"]["resourceVersion"]
        self.synced.set()
        self._tried.set()

    async def _watch(self) -> None:
        watch = self._client.watch(self.selection, since=self._version, seconds=self._watch_seconds)
        async with aclosing(watch) as events:
            async for event_type, obj in events:
                self._version = obj["metadata"]["resourceVersion"]
                if event_type != "BOOKMARK":
                    self.observe(event_type, obj)


class Relay(Informer):
    """Passes on what changes from now on, and keeps nothing."""

    def __init__(self, client: Client, selection: Selection, to: Callable[[Object], None]) -> None:
        super().__init__(client, selection)
        self._to = to

    def observe(self, event_type: str | None, obj: Object) -> None:
        if event_type in ("ADDED", "MODIFIED"):
            self._to(obj)


class InformerFactory:
    """One watch for each selection, however many controllers ask for it."""

    def __init__(self, client: Client, spawn: Spawn) -> None:
        self._client = client
        self._spawn = spawn
        self._informers: dict[tuple[Selection, Trim], Informer] = {}
        self._fed: dict[Resource, Store] = {}
        self._tasks: dict[Informer, asyncio.Task[None]] = {}
        self._started = False

    def informer(self, selection: Selection, *, trim: Trim = without_managed_fields) -> Informer:
        if (selection, trim) not in self._informers:
            informer = Informer(self._client, selection, trim=trim)
            self._informers[selection, trim] = informer
            if self._started:
                self._run(informer)
        return self._informers[selection, trim]

    def start(self) -> None:
        self._started = True
        for informer in self._informers.values():
            self._run(informer)

    def stop(self, informer: Informer) -> None:
        """For its only user. Asking for the selection again gives a new one."""
        self._informers = {key: i for key, i in self._informers.items() if i is not informer}
        informer.give_up()
        if task := self._tasks.pop(informer, None):
            task.cancel()

    def feed(self, resource: Resource) -> Store:
        """The store of a kind that kopf watches, for its event handler to fill."""
        return self._fed.setdefault(resource, Store())

    async def fed(self, resource: Resource) -> Store:
        """The same store, complete. kopf does not say when its own first list has ended."""
        store = self.feed(resource)
        if not store.synced.is_set():
            for obj in await self._client.list(Selection(resource)):
                if Key.of(obj) not in store.objects:
                    store.observe(None, obj)
            store.synced.set()
        return store

    async def fetch(self, resource: Resource, key: Key) -> Object | None:
        """From the server. Our list and kopf's are not in step, so a fed store may keep a ghost."""
        store = self._fed.get(resource) or Store()
        cached = store.objects.get(key)
        obj = await self._client.get(resource, key)
        if obj is None and store.objects.get(key) is cached:
            store.forget(key)
        return obj

    def _run(self, informer: Informer) -> None:
        name = f"informer {informer.selection.resource.qualified_name}"
        self._tasks[informer] = self._spawn(name, informer.run())
