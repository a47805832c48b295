"""Keeps a store up to date by listing and watching, through whatever the network does."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, aclosing
from http import HTTPStatus

from tenantry.kube import clock
from tenantry.kube.cache.budget import Budget
from tenantry.kube.cache.store import Store, Trim, without_managed_fields
from tenantry.kube.clock import LONGEST_BACKOFF, backoff
from tenantry.kube.conditions import cut
from tenantry.kube.objects import Key, Object, Resource
from tenantry.kube.problems import ApiError, BadReply, TooLarge, Transient
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.replies import IDENTITY_BYTES

log = logging.getLogger(__name__)

Spawn = Callable[[str, Coroutine[None, None, None]], asyncio.Task[None]]
Keeps = Callable[[Object], bool]
_LONGEST_PAUSE = 10
# A watch that is refused says so at once.
_PROVEN_AFTER = 1
_IDENTITY = ("namespace", "name", "uid", "resourceVersion")


class Informer(Store):
    def __init__(
        self,
        client: Client,
        selection: Selection,
        *,
        trim: Trim = without_managed_fields,
        page_size: int = 500,
        watch_seconds: int = 60,
        budget: Budget | None = None,
        keeps: Keeps | None = None,
    ) -> None:
        """With more objects than its `budget` has left, it fails and holds none.

        An object that `keeps` refuses is taken for absent.
        """
        super().__init__(trim)
        self._keeps = keeps
        self._budget = budget
        self._charged = 0
        self.selection = selection
        self.last_error: Transient | None = None
        self._client = client
        self._page_size = page_size
        self._watch_seconds = watch_seconds
        self._version = ""
        self._failures = 0
        self._tried = asyncio.Event()
        self._attempt: asyncio.Timeout | None = None
        self._has_to_start_over = self._is_stopped = False
        self._relisted = asyncio.Event()
        self._relisted.set()

    def start_over(self) -> None:
        """List again, because `keeps` has changed its mind."""
        if not self._is_stopped:
            self._has_to_start_over = True
            self._relisted.clear()
            if self._attempt and not self._attempt.expired():
                self._attempt.reschedule(0)

    async def relisted(self) -> None:
        """If that list has failed, the store is not `synced` until another succeeds."""
        await self._relisted.wait()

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
            self._charge(0)
            self._budget = None

    def give_up(self) -> None:
        self.last_error = Transient("Stopped", "the watch was stopped")
        self._is_stopped = True
        self._tried.set()
        self._relisted.set()

    async def _follow(self) -> None:
        while True:
            if self._has_to_start_over:
                self._has_to_start_over, self._version = False, ""
            try:
                async with asyncio.timeout(None) as self._attempt:
                    await self._try()
            except TimeoutError:
                if not self._has_to_start_over:
                    raise
            finally:
                self._attempt = None

    async def _try(self) -> None:
        try:
            await self._list_and_watch()
            return
        except Transient as error:
            self._note(error)
            longest = LONGEST_BACKOFF if isinstance(error, TooLarge) else _LONGEST_PAUSE
        self._failures += 1
        await clock.sleep(min(backoff(self._failures - 1), longest))

    async def _list_and_watch(self) -> None:
        try:
            if not self._version:
                await self._list()
            await self._watch()
        except Exception as error:
            # A tenant's owner can have any program answer for a kind, and must not end our task.
            if isinstance(error, Transient) or self._client.is_trusted:
                raise
            self._version = ""
            raise BadReply from None

    def _note(self, error: Transient) -> None:
        code = error.code if isinstance(error, ApiError) else None
        # Without the traceback, which holds what was being read.
        noted = Transient(cut(str(error.reason)), cut(str(error.message)))
        # 410: our version is too old. 504: too new, as after a restore of etcd.
        if code in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
            self._version = ""
        elif str(noted) != str(self.last_error):
            log.warning("Watching %s: %s", self.selection.resource.qualified_name, noted)
        self.last_error = noted
        if not self._relisted.is_set():
            self.synced.clear()
        self._has_tried()
        if isinstance(error, TooLarge):
            self._version = ""
            if self._budget:
                self.synced.clear()
                for key in list(self.objects):
                    self.forget(key)

    async def _list(self) -> None:
        unseen = set(self.objects)

        def take(obj: Object) -> None:
            unseen.discard(Key.of(obj))
            self._take(None, obj)

        version = await self._client.scan(self.selection, take, size=self._page_size)
        # Only a complete list can show that something has gone.
        for key in unseen:
            self.forget(key)
        self._listed(version)

    def _listed(self, version: str) -> None:
        if not version:
            raise BadReply
        self._version = version
        self.synced.set()
        self._has_tried()

    def _has_tried(self) -> None:
        self._tried.set()
        if not self._has_to_start_over:
            self._relisted.set()

    async def _watch(self) -> None:
        def proven() -> None:
            self._failures, self.last_error = 0, None

        began = clock.monotonic()
        with ExitStack() as timers:
            watch = self._client.watch(
                self.selection,
                since=self._version,
                seconds=self._watch_seconds,
                on_open=lambda: timers.callback(clock.call_later(_PROVEN_AFTER, proven).cancel),
            )
            async with aclosing(watch) as events:
                async for event_type, obj in events:
                    if event_type != "BOOKMARK":
                        self._take(event_type, obj)
                    self._version = obj["metadata"]["resourceVersion"]
                    del obj  # Or it would be held until the next event.
        if not self._client.is_trusted and clock.monotonic() - began < _PROVEN_AFTER:
            await clock.sleep(_PROVEN_AFTER)  # Or a server that hangs up would keep us busy.
        proven()

    def _take(self, event_type: str | None, obj: Object) -> None:
        if not self._client.is_trusted:
            names = (obj["metadata"].get(f, "") for f in _IDENTITY)
            if len("".join(names)) > IDENTITY_BYTES:
                raise BadReply
        self.observe(event_type if not self._keeps or self._keeps(obj) else "DELETED", obj)

    def _set(self, key: Key, new: Object | None) -> None:
        if self._budget and new is not None and key not in self.objects and not self._budget.left:
            raise TooLarge("the cluster has more objects with our labels than can be followed")
        super()._set(key, new)
        self._charge(len(self.objects))

    def _charge(self, count: int) -> None:
        if self._budget:
            self._budget.add(count - self._charged)
            self._charged = count


class Relay(Informer):
    """Passes on what is added or changed from now on, and keeps nothing."""

    def __init__(
        self,
        client: Client,
        selection: Selection,
        to: Callable[[Object], None],
        on_gap: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_gap` is called at the start, and whenever something may have been missed."""
        super().__init__(client, selection)
        self._to = to
        self._on_gap = on_gap

    def observe(self, event_type: str | None, obj: Object) -> None:
        if event_type in ("ADDED", "MODIFIED"):
            self._to(obj)

    async def _list(self) -> None:
        self._listed(await self._client.scan(self.selection, bool, size=1, is_enough=lambda: True))
        self._on_gap()


class InformerFactory:
    """One watch for each selection, however many controllers ask for it."""

    def __init__(self, client: Client, spawn: Spawn, budget: Budget | None = None) -> None:
        self._budget = budget
        self.client = client
        self._spawn = spawn
        self._informers: dict[tuple[Selection, Trim, Keeps | None], Informer] = {}
        self._fed: dict[Resource, Store] = {}
        self._tasks: dict[Informer, asyncio.Task[None]] = {}
        self._started = False

    def informer(
        self,
        selection: Selection,
        *,
        trim: Trim = without_managed_fields,
        keeps: Keeps | None = None,
    ) -> Informer:
        if (asked := (selection, trim, keeps)) not in self._informers:
            informer = Informer(self.client, selection, trim=trim, budget=self._budget, keeps=keeps)
            self._informers[asked] = informer
            if self._started:
                self.run(informer)
        return self._informers[asked]

    def start(self) -> None:
        self._started = True
        for informer in self._informers.values():
            self.run(informer)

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
            for obj in await self.client.list(Selection(resource)):
                if Key.of(obj) not in store.objects:
                    store.observe(None, obj)
            store.synced.set()
        return store

    async def fetch(self, resource: Resource, key: Key) -> Object | None:
        """From the server. Our list and kopf's are not in step, so a fed store may keep a ghost."""
        store = self._fed.get(resource) or Store()
        cached = store.objects.get(key)
        obj = await self.client.get(resource, key)
        if obj is None and store.objects.get(key) is cached:
            store.forget(key)
        return obj

    def run(self, informer: Informer) -> None:
        """Also one of a class of its own, which is then shared with nobody but ends with us."""
        name = f"informer {informer.selection.resource.qualified_name}"
        self._tasks[informer] = self._spawn(name, informer.run())
