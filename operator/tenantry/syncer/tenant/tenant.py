"""A tenant that is being served: its API, its copies on the host, and the writes to both."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, ClassVar, Protocol, TypeVar, cast
from weakref import WeakValueDictionary

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.apply.objects import refusals
from tenantry.apply.objects.changes import Ref
from tenantry.apply.target import ONLY_IF_ABSENT
from tenantry.clusters.cluster import Cluster
from tenantry.clusters.copies.marks import OF_TENANT, HostCopy
from tenantry.controller.events import record_event, reference_to
from tenantry.controller.queue import WorkQueue
from tenantry.kube.cache.budget import Budget
from tenantry.kube.cache.informer import Informer
from tenantry.kube.cache.store import Trim, without_managed_fields
from tenantry.kube.kinds import PODS
from tenantry.kube.objects import Key, Object, Resource, dig, digest, only
from tenantry.kube.problems import ApiError, NotYet, TooLarge, Transient
from tenantry.kube.rest.client import FIELD_MANAGER, Selection
from tenantry.manager.context import ControllerContext
from tenantry.syncer.tenant.admission import without_effect
from tenantry.syncer.tenant.backlog import Backlog, Item
from tenantry.syncer.tenant.config import Refused, SyncConfig
from tenantry.syncer.tenant.copies import DIGEST, Copies, Copy
from tenantry.syncer.tenant.echoes import Echoes
from tenantry.syncer.tenant.edits import RepairLimiter, covers, taken_back
from tenantry.syncer.tenant.quota import Quota

_HOSTS_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)
_RETRY_SECONDS = 60
_MOST_REMEMBERED_EVENTS = 10_000
_REVIEW_BYTES, _MORE_REVIEW_BYTES, _MORE_REVIEW_BYTES_FOR_ALL = 2**20, 4 * 2**20, 4 * 2**20
NO_NAMESPACE, NO_DNS = "NamespaceNotSetUp", "WaitingForDNS"
NEEDS_ADMINISTRATOR = "NeedsAdministrator"
"""A refusal with this reason also shows on the VirtualCluster."""

T = TypeVar("T")
HostHandler = Callable[["Tenant", Key, Object | None, Object | None], None]


class Copier(Protocol):
    """What a tenant asks of a `kinds.CopiedKind`, which is built on this module."""

    is_passed_up: ClassVar[bool]
    exclusive: ClassVar[tuple[str, ...]]

    def host_key(self, key: Key, config: SyncConfig) -> Key: ...
    def as_copy(self, live: Object) -> Copy: ...
    def source_of(self, copy: Copy) -> tuple[Resource, Key]: ...
    async def reconcile(self, tenant: "Tenant", key: Key, obj: Object | None, /) -> None: ...


class Host:
    """What all tenants share."""

    def __init__(
        self,
        context: ControllerContext,
        kinds: Mapping[Resource, Any],
        copied: Mapping[Resource, Copier],
    ) -> None:
        """`kinds` are of `kinds.SyncedKind`. Optional ones come and go in both."""
        self.context = context
        self.client = context.client
        self.kinds = kinds
        self.copied = copied
        self.tenants: dict[str, Tenant] = {}
        self.watches: dict[Resource, Informer] = {}
        self.reviews = Budget(_MORE_REVIEW_BYTES_FOR_ALL)

    def watch(self, what: Selection, on: HostHandler, trim: Trim = without_managed_fields) -> None:
        """One watch for all tenants. Each hears of every change."""

        def changed(key: Key, old: Object | None, new: Object | None) -> None:
            for tenant in self.tenants.values():
                on(tenant, key, old, new)

        self.watches[what.resource] = self.context.informers.informer(what, trim=trim)
        self.watches[what.resource].subscribe(changed)

    def objects(self, resource: Resource) -> Mapping[Key, Object]:
        return self.watches[resource].objects


@dataclass(frozen=True)
class Callback:
    """Where a tenant's API server reaches the operator."""

    address: str
    port: int
    authority: bytes
    token: str = field(repr=False)
    service: str | None = None
    """The name in the host's DNS, without its domain, if the address is a Service's."""


def review_budget(host: Host) -> Budget:
    return Budget(_REVIEW_BYTES, _MORE_REVIEW_BYTES, host.reviews)


@dataclass(kw_only=True, eq=False)
class Tenant:
    config: SyncConfig
    cluster: Cluster
    host: Host
    copies: Copies
    quota: Quota
    queue: WorkQueue[Item]
    callback: Callback
    is_held: bool = True
    """By this replica. If not, only its hooks run, and they change nothing on the host."""
    is_listed: bool = False
    """Whether its watches have been filled."""
    is_serving: bool = False
    """While its API is not Ready, its work is set aside and takes no worker."""
    has_called: bool = False
    """Whether its API server is known to reach us."""
    has_dns: bool = False
    dns_fault: str | None = None

    def __post_init__(self) -> None:
        self.root = self.config.root
        self.client = self.cluster.client
        self.backlog = Backlog(self.queue.add, self.copies.tracker, self.quota)
        self.watches: dict[Resource, Informer] = {}
        """They hold only UIDs and versions, and nothing of a kind that is copied on demand."""
        self.reviews = review_budget(self.host)
        """Memory for the requests to its webhook that are being answered."""
        self.unwritten: dict[tuple[Resource, Key], str] = {}
        """Objects with a warning that could not be written, and why."""
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
        self.repairs = RepairLimiter()
        self.echoes = Echoes(self.enqueue)
        self._told: set[str] = set()
        self._states: dict[object, Any] = {}

    def state(self, build: Callable[[], T]) -> T:
        """Something that a kind remembers for as long as this tenant is served."""
        if build not in self._states:
            self._states[build] = build()
        return cast(T, self._states[build])

    def check_is_held(self) -> None:
        if not self.is_held:
            raise NotYet("Behind", "another replica holds the tenant")

    def enqueue(self, resource: Resource, key: Key) -> None:
        self.queue.add(Item(self.root, resource, key))

    def enqueue_after(self, resource: Resource, key: Key, seconds: float) -> None:
        self.queue.add_after(Item(self.root, resource, key), seconds)

    def enqueue_sources(self, copies: Iterable[Copy]) -> None:
        for copy in copies:
            self.enqueue(*self.host.copied[copy.resource].source_of(copy))

    def lock(self, resource: Resource, key: Key) -> asyncio.Lock:
        return self._locks.setdefault((resource, key), asyncio.Lock())

    def host_key(self, resource: Resource, key: Key) -> Key:
        return self.host.copied[resource].host_key(key, self.config)

    def as_copy(self, resource: Resource, live: Object) -> Copy:
        return self.host.copied[resource].as_copy(live)

    def copy_of(self, resource: Resource, key: Key) -> Copy | None:
        is_copied = resource in self.host.copied
        copy = self.copies.get(resource, self.host_key(resource, key)) if is_copied else None
        # Two long names can be shortened to the same.
        return copy if copy and copy.source == key else None

    def is_referenced(self, resource: Resource, key: Key) -> bool:
        return self.copies.users((resource, self.host_key(resource, key))) > 0

    def uid_of(self, resource: Resource, key: Key) -> str | None:
        uid: str | None = dig(self.watches[resource].objects.get(key), "uid")
        return uid

    async def read(self, resource: Resource, key: Key) -> Object | None:
        """None only if the tenant says that this very object is absent, and not its whole kind."""
        try:
            return await self.client.request("GET", resource.path(key))
        except ApiError as error:
            if error.code == HTTPStatus.NOT_FOUND and error.message.endswith('" not found'):
                return None
            raise
        except TooLarge as error:
            raise TooLarge(f"{resource.kind} {key.name} cannot be copied: {error}") from None

    async def whole(self, copy: Copy) -> Copy:
        """From the host, if it was too large to keep."""
        return copy if copy.cut_from is None else self.as_copy(copy.resource, await self.live(copy))

    async def live(self, copy: Copy) -> Object:
        live = await self.host.client.get(copy.resource, copy.key)
        if live is None or live["metadata"]["uid"] != copy.uid:
            raise NotYet("Behind", f"{copy.resource.kind} {copy.key} has just gone", retry_in=1)
        return live

    async def put(self, resource: Resource, manifest: Object, *, over: Copy | None = None) -> Copy:
        """Create or update a copy, within the quota, and never touch anybody else's object.

        With `over`, only that version of it is written to.
        """
        self.check_is_held()
        key, mark, wanted = Key.of(manifest), digest(manifest), self.as_copy(resource, manifest)
        existing = self.copies.get(resource, key)
        if existing and existing.source != wanted.source:
            raise self.name_taken(resource)
        if existing and existing.is_deleting:
            raise NotYet("Terminating", f"{resource.kind} {key} is being deleted", retry_in=5)
        if existing and not self.copies.is_checked(existing):
            existing, is_intact = await self._check(existing, manifest, mark, over)
            if is_intact:
                return existing
            over = existing
        elif existing and existing.note(DIGEST) == mark:
            return await self.whole(existing)
        metadata = manifest["metadata"]
        over = over or existing
        guard = {"uid": over.uid, "resourceVersion": over.version} if over else ONLY_IF_ABSENT
        marked = {**metadata, **guard, "annotations": {**metadata["annotations"], DIGEST: mark}}
        with self.copies.reserving(wanted, self.quota):
            async with self.writing(resource, key):
                live = await self.host.client.apply(resource, {**manifest, "metadata": marked})
            self.copies.note_created(copy := self.as_copy(resource, live))
        self.copies.note_checked(copy)
        return copy

    async def _check(
        self, known: Copy, manifest: Object, mark: str, over: Copy | None
    ) -> tuple[Copy, bool]:
        """For a version that is not of our writing: the latest, and whether it is as wanted."""
        live = await self.live(known)
        copy = self.as_copy(known.resource, live)
        managed = taken_back(live, self.host.copied[known.resource].exclusive)
        if copy.note(DIGEST) == mark:
            if not managed and covers(live, manifest):
                self.copies.note_checked(copy)
                return copy, True
            self.repairs.begin(copy.resource, copy.key)
        if over and over.version != copy.version:
            raise NotYet("Behind", f"{copy.resource.kind} {copy.key} has just changed", retry_in=1)
        if managed:
            patch = {"metadata": {"resourceVersion": copy.version, "managedFields": managed}}
            live = await self.host.client.patch(copy.resource, copy.key, patch)
            copy = self.as_copy(copy.resource, live)
        return copy, False

    @asynccontextmanager
    async def writing(self, resource: Resource, key: Key) -> AsyncIterator[None]:
        """Turns the host's refusals into ones for the tenant."""
        try:
            yield
        except ApiError as error:
            if error.code == HTTPStatus.CONFLICT:
                await self.check_not_foreign(resource, key)
            if error.code not in _HOSTS_REFUSALS:
                raise
            if "serviceaccount" in error.message and "not found" in error.message:
                raise NotYet(NO_NAMESPACE, f"the host says: {error}", retry_in=0.1) from None
            cause = refusals.explain(Ref.to(resource, key), error).message.partition(": ")[2]
            retry_in = None if "violates PodSecurity" in cause else _RETRY_SECONDS
            raise Refused(f"the host refuses it: {cause}", "HostRefused", retry_in) from None

    async def check_not_foreign(self, resource: Resource, key: Key) -> None:
        live = await self.host.client.get(resource, key)
        if live and HostCopy.of(resource, live).root != self.root:
            await self.relabel(resource, live)
            raise self.name_taken(resource)

    async def relabel(self, resource: Resource, live: Object) -> None:
        """Raises if it is a copy of ours that has lost the label by which we watch it."""
        metadata, labels = live["metadata"], {SYNCED_LABEL: self.root}
        copy = HostCopy.of(resource, live | {"metadata": metadata | {"labels": labels}})
        if (
            dig(metadata, "labels", SYNCED_LABEL) != self.root
            and copy.note(OF_TENANT) == copy.root == self.root
            and copy.key
            in (self.config.host_key(copy.source), self.host_key(resource, copy.source))
            and any(e.get("manager") == FIELD_MANAGER for e in metadata.get("managedFields", []))
        ):
            self.check_is_held()
            self.repairs.begin(resource, copy.key)
            patch = {"metadata": {"uid": copy.uid, "labels": labels}}
            await self.host.client.patch(resource, copy.key, patch)
            raise NotYet("Behind", f"{resource.kind} {copy.key} had lost its label", retry_in=1)

    def name_taken(self, resource: Resource) -> Refused:
        message = f"the name of the {resource.kind} is taken on the host; choose another"
        return Refused(message, "NameTaken", _RETRY_SECONDS)

    async def remove(self, copy: Copy | None, *, grace: int | None = None) -> None:
        if copy and copy.is_hastened_by(grace):
            self.check_is_held()
            # Any other copy can come to stand for a new original. A pod changes all the time.
            version = "" if copy.resource == PODS else copy.version
            await self.host.client.delete(
                copy.resource, copy.key, uid=copy.uid, version=version, grace=grace
            )

    async def discard(self, copy: Copy | None) -> None:
        """For kinds that go at once, so that the name is free without waiting for the watch."""
        if copy:
            await self.remove(copy)
            self.copies.forget(copy)

    async def remove_stale(
        self, resource: Resource, key: Key, obj: Object | None, *, grace: int | None = None
    ) -> Copy | None:
        """Returns the copy of `obj`. That of an earlier object of its name has to go first."""
        copy = self.copy_of(resource, key)
        if copy is None or (obj and copy.source_uid in (obj["metadata"]["uid"], "")):
            return copy
        await self.remove(copy, grace=grace)
        if obj and copy.is_deleting:
            message = f"it waits for an earlier {resource.kind} of its name to end on the host"
            await self.warn(resource, obj, "Replacing", message)
        if obj:
            raise NotYet("Replacing", f"{resource.kind} {copy.key} has to go first", retry_in=5)
        return None

    async def annotate(self, copy: Copy, notes: Mapping[str, str | None]) -> None:
        patch = {"metadata": {"uid": copy.uid, "annotations": notes}}
        await self.host.client.patch(copy.resource, copy.key, patch)

    async def pass_up(
        self, resource: Resource, obj: Object, copy: Object, status: Object, *, is_all: bool = False
    ) -> None:
        """A patch of its status, and transparent labels and annotations.

        `is_all` says that a pass which found that status would have nothing more to do.
        """
        key, this_one = Key.of(obj), only(obj["metadata"], "uid")
        if status:
            # Conditions are replaced as a whole, and others in the tenant write some too.
            # And a phase that goes back is acted on before it can be put right.
            is_guarded = "conditions" in status or "phase" in status
            version = only(obj["metadata"], "resourceVersion") if is_guarded else {}
            patch = {"metadata": this_one | version, "status": status}
            write = self.client.patch(resource, key, patch, subresource="status")
            await (self.echoes.own(resource, obj, write) if is_all and version else write)
        if metadata := self.config.metadata_up(obj, copy):
            await self.client.patch(resource, key, {"metadata": metadata | this_one})

    async def keep(self, resource: Resource, wanted: Object, present: Object | None) -> None:
        """An object of ours in the tenant, whatever anybody there has made of it."""
        metadata = wanted["metadata"]
        metadata["labels"] = metadata.get("labels", {}) | {SYNCED_LABEL: self.root}
        metadata["annotations"] = metadata.get("annotations", {}) | {DIGEST: digest(wanted)}
        if present is None:
            await self.client.create(resource, wanted)
        elif not covers(present, wanted):
            metadata |= only(present["metadata"], "resourceVersion", "finalizers")
            await self.client.replace(resource, wanted)

    async def warn(self, resource: Resource, obj: Object, reason: str, message: str) -> None:
        uid = obj["metadata"]["uid"]
        if (mark := digest([uid, message])) not in self._told:
            if len(self._told) >= _MOST_REMEMBERED_EVENTS:
                self._told.clear()
            self._told.add(mark)
            about = reference_to(resource, Key.of(obj), uid)
            error = await record_event(self.client, about, reason, message, warning=True, once=mark)
            if error and may_pass(error):
                self._told.discard(mark)
                self.unwritten[resource, Key.of(obj)] = (
                    f"its warning {reason} is not written: {error}"
                )

    async def warn_of_ignored(self, resource: Resource, obj: Object, what: Iterable[str]) -> None:
        if message := without_effect(what):
            await self.warn(resource, obj, "NotSupported", message)


def may_pass(error: Transient) -> bool:
    """Whether the very same request may work later."""
    code = error.code if isinstance(error, ApiError) else HTTPStatus.BAD_GATEWAY
    return code >= HTTPStatus.INTERNAL_SERVER_ERROR or code == HTTPStatus.TOO_MANY_REQUESTS
