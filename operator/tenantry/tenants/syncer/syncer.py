"""Serves all tenants from one queue, in turn, with one watch of the host for each kind."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial

from tenantry.kube import kinds
from tenantry.kube.client import Selection
from tenantry.kube.informer import Informer, Relay
from tenantry.kube.objects import Key, Object, Resource, dig
from tenantry.kube.problems import NotYet
from tenantry.kube.queue import WorkQueue
from tenantry.kube.store import Store
from tenantry.manager.context import ControllerContext
from tenantry.tenants.names import SYNCED_LABEL
from tenantry.tenants.retained import POLICY, Record
from tenantry.tenants.syncer import (
    claims,
    data,
    namespaces,
    pods,
    published,
    services,
    volumes,
    webhook,
)
from tenantry.tenants.syncer.copies import RENEW_AT, Copies, Copy
from tenantry.tenants.syncer.identity import check_identity
from tenantry.tenants.syncer.quota import EXCEEDED
from tenantry.tenants.syncer.site import Refused
from tenantry.tenants.syncer.support import DNS_RIGHTS
from tenantry.tenants.syncer.tenant import Host, Tenant
from tenantry.tenants.syncer.tokens import TOKENS, sync_tokens, tokens_key
from tenantry.tenants.syncer.translate import network
from tenantry.tenants.syncer.translate.upward import node_summary

# Given a tenant, a key and its object there, returns the seconds until another pass is due.
Sync = Callable[[Tenant, Key, Object | None], Awaitable[float | None]]

_DATA = (kinds.CONFIG_MAPS, kinds.SECRETS)
_SYNCS: dict[Resource, Sync] = {
    kinds.NAMESPACES: namespaces.sync_namespace,
    kinds.PODS: pods.sync_pod,
    kinds.SERVICES: services.sync_service,
    kinds.ENDPOINT_SLICES: services.sync_endpoints,
    kinds.INGRESSES: services.sync_ingress,
    kinds.CLAIMS: claims.sync_claim,
    kinds.VOLUMES: volumes.sync_volume,
    kinds.NODES: published.sync_node,
    kinds.STORAGE_CLASSES: published.sync_class,
    kinds.MUTATING_WEBHOOKS: webhook.sync_webhook,
    kinds.CLUSTER_ROLE_BINDINGS: published.sync_dns_rights,
    **{resource: partial(data.sync_data, resource) for resource in _DATA},
}
_UNWATCHED = {kinds.CLUSTER_ROLE_BINDINGS}
_ONLY = {
    kinds.ENDPOINT_SLICES: {"labels": f"{network.SLICE_MANAGER}!={network.SELECTED}"},
    kinds.VOLUMES: {"labels": SYNCED_LABEL},
    kinds.MUTATING_WEBHOOKS: {"fields": f"metadata.name={webhook.KEY.name}"},
}
_COPIED = (
    *(kinds.NAMESPACES, kinds.NETWORK_POLICIES, kinds.PODS, kinds.CLAIMS, *_DATA),
    *(kinds.SERVICES, kinds.ENDPOINT_SLICES, kinds.INGRESSES),
)
_PASSES_PER_TENANT = 4
# A pass mostly waits, and one for a tenant that hangs waits long.
_WORKERS = 64
# A pod has several while it starts, which should not compete with its start.
_ROUTINE_EVENT_DELAY = 5
_UNREADY = "Unready"


@dataclass(frozen=True, slots=True)
class Item:
    root: str
    resource: Resource
    key: Key

    def __str__(self) -> str:
        return f"{self.root} {self.resource.kind} {self.key}"


class Syncer:
    def __init__(self, context: ControllerContext) -> None:
        self.tenants: dict[str, Tenant] = {}
        self._context = context
        self._queue: WorkQueue[Item] = WorkQueue(
            lambda item: item.root, _PASSES_PER_TENANT, shared=_WORKERS // 2
        )
        self._copies: dict[str, Copies] = {}
        self._watches: list[Informer] = []
        self._host: Host | None = None
        self._retained = Store()
        self._serving: set[str] = set()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._parked: defaultdict[str, dict[Item, str]] = defaultdict(dict)
        """For each tenant, the items that wait, with the reason."""
        self._wakes: Counter[str] = Counter()
        context.cleanup.push_async_callback(self.close)

    async def host(self) -> Host:
        """Nothing is watched before the first tenant, and no tenant served before all is seen."""
        if self._host is None:
            self._host = self._watch_host()
            self._context.run_queue(
                "syncer/objects",
                self._queue,
                self._sync,
                everything=self._everything,
                workers=_WORKERS,
            )
        for watch in self._watches:
            await watch.wait_synced()
        return self._host

    def copies(self, root: str) -> Copies:
        if root not in self._copies:
            self._copies[root] = Copies(
                on_room=partial(self.wake, root, EXCEEDED),
                on_unused=lambda copy: self._enqueue_source(root, copy),
            )
        return self._copies[root]

    def enqueue(self, root: str, resource: Resource, key: Key) -> None:
        if root in self.tenants:
            self._queue.add(Item(root, resource, key))

    def wake(self, root: str, reason: str) -> None:
        self._wakes[root] += 1
        parked = self._parked.get(root, {})
        for item in [item for item, waits_for in parked.items() if waits_for == reason]:
            del parked[item]
            self._queue.add(item)

    def set_serving(self, root: str, is_serving: bool) -> None:
        """While its API is not Ready, a tenant's work is set aside and takes no worker."""
        (self._serving.add if is_serving else self._serving.discard)(root)
        if is_serving:
            self.wake(root, _UNREADY)

    def start(self, tenant: Tenant) -> None:
        root = tenant.site.root
        self.tenants[root] = tenant
        for resource in _SYNCS.keys() - _UNWATCHED:
            selection = Selection(resource, metadata_only=True, **_ONLY.get(resource, {}))
            watch = tenant.watches[resource] = Informer(tenant.client, selection, trim=_identity)
            watch.subscribe(partial(self._tenant_changed, tenant, resource))
        self._tasks[root] = self._context.spawn(f"syncer of {root}", self._follow(tenant))

    async def stop(self, root: str) -> None:
        """What it has on the host stays."""
        tenant, task = self.tenants.pop(root), self._tasks.pop(root)
        self._serving.discard(root)
        self._parked.pop(root, None)
        self._wakes.pop(root, None)
        task.cancel()
        await asyncio.wait([task])
        await tenant.client.close()

    async def close(self) -> None:
        for root in list(self.tenants):
            await self.stop(root)

    async def _follow(self, tenant: Tenant) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watch in tenant.watches.values():
                tasks.create_task(watch.run())
            for watch in tenant.watches.values():
                await watch.synced.wait()
            self._enqueue_what_the_host_has(tenant)
            self.wake(tenant.site.root, _UNREADY)

    def _everything(self) -> Iterator[Item]:
        for root, tenant in self.tenants.items():
            self._enqueue_what_the_host_has(tenant)
            for resource in tenant.watches.keys() - _DATA:
                yield from (Item(root, resource, key) for key in tenant.watches[resource].objects)

    async def _sync(self, item: Item) -> float | None:
        if (tenant := self.tenants.get(item.root)) is None:
            return None
        # An unreachable tenant is not an empty one.
        is_listed = all(watch.synced.is_set() for watch in tenant.watches.values())
        if not is_listed or item.root not in self._serving:
            self._parked[item.root][item] = _UNREADY
            return None
        if item.resource == TOKENS:
            return await sync_tokens(tenant, item.key)
        if item.resource == kinds.EVENTS:
            await published.sync_event(tenant, item.key)
            return None
        async with tenant.lock(item.resource, item.key):
            obj = await tenant.client.get(item.resource, item.key)
            wakes = self._wakes[item.root]
            try:
                await check_identity(tenant, item.resource, item.key, obj)
                return await _SYNCS[item.resource](tenant, item.key, obj)
            except (Refused, NotYet) as problem:
                if problem.reason in (EXCEEDED, pods.NO_DNS):
                    self._parked[item.root][item] = problem.reason
                    if self._wakes[item.root] != wakes:
                        problem.retry_in = 1  # What it waits for may have come meanwhile.
                if obj and isinstance(problem, Refused):
                    await tenant.warn(item.resource, obj, problem.reason, problem.message)
                return problem.retry_in

    def _watch_host(self) -> Host:
        context, factory = self._context, self._context.informer_factory
        for resource in _COPIED:
            selection = Selection(resource, labels=SYNCED_LABEL, metadata_only=resource in _DATA)
            watch = factory.informer(selection, trim=partial(_as_copy, resource))
            watch.subscribe(partial(self._copy_changed, resource))
            self._watches.append(watch)
        nodes = factory.informer(Selection(kinds.NODES), trim=node_summary)
        nodes.subscribe(self._node_changed)
        classes = factory.informer(Selection(kinds.STORAGE_CLASSES))
        classes.subscribe(lambda key, *_: self._enqueue_for_all(kinds.STORAGE_CLASSES, key))
        recorded = Selection(kinds.VOLUMES, labels=SYNCED_LABEL)
        self._retained = retained = factory.informer(recorded, trim=_as_record)
        retained.subscribe(self._retained_changed)
        self._watches += [nodes, classes, retained]
        events = Relay(context.client, Selection(kinds.EVENTS), self._event_happened)
        context.spawn("events for tenants", events.run())
        return Host(
            client=context.client,
            operator_namespace=context.settings.namespace,
            nodes=nodes,
            storage_classes=classes,
        )

    def _enqueue_what_the_host_has(self, tenant: Tenant) -> None:
        root = tenant.site.root
        self.enqueue(root, kinds.MUTATING_WEBHOOKS, webhook.KEY)
        self.enqueue(root, kinds.CLUSTER_ROLE_BINDINGS, DNS_RIGHTS)
        for key in tenant.host.storage_classes.objects:
            self.enqueue(root, kinds.STORAGE_CLASSES, key)
        for volume in self._retained.objects.values():
            if (record := volume["record"]) and record.root == root:
                self.enqueue(root, kinds.VOLUMES, Key("", record.shown_as))
        for copy in tenant.copies:
            self._enqueue_source(root, copy)
            if copy.resource == kinds.PODS:
                self._enqueue_for_pod(root, None, copy)

    def _tenant_changed(self, tenant: Tenant, resource: Resource, key: Key, *_: object) -> None:
        if resource not in _DATA or data.is_needed(tenant, resource, key):
            self.enqueue(tenant.site.root, resource, key)

    def _copy_changed(
        self, resource: Resource, key: Key, before: Object | None, after: Object | None
    ) -> None:
        old, new = (side["copy"] if side else None for side in (before, after))
        for root, last in {copy.root: copy for copy in (old, new) if copy and copy.root}.items():
            current = new if last is new else None
            self.copies(root).observe(resource, key, current)
            self._enqueue_source(root, last)
            if resource == kinds.PODS:
                self._enqueue_for_pod(root, old, current)
            if root not in self.tenants and not any(self._copies[root]):
                del self._copies[root]

    def _enqueue_source(self, root: str, copy: Copy) -> None:
        if copy.note(RENEW_AT):
            self.enqueue(root, TOKENS, tokens_key(copy))
        elif copy.resource == kinds.NETWORK_POLICIES:
            self.enqueue(root, kinds.NAMESPACES, Key("", copy.source.namespace))
        else:
            self.enqueue(root, copy.resource, copy.source)

    def _enqueue_for_pod(self, root: str, old: Copy | None, new: Copy | None) -> None:
        if old and (not new or new.uid != old.uid):
            self.enqueue(root, TOKENS, tokens_key(old))
        nodes = [copy.obj["spec"].get("nodeName") if copy else None for copy in (old, new)]
        for node in filter(None, nodes if nodes[0] != nodes[1] else ()):
            self.enqueue(root, kinds.NODES, Key("", node))
        # An address that a pod has given up may go to another tenant's.
        if (old.addresses if old else []) != (new.addresses if new else []):
            for endpoints in self.copies(root).of(kinds.ENDPOINT_SLICES):
                self._enqueue_source(root, endpoints)

    def _node_changed(self, key: Key, old: Object | None, new: Object | None) -> None:
        has_moved = (old or {}).get("addresses") != (new or {}).get("addresses")
        for root, tenant in self.tenants.items():
            if tenant.uid_of(kinds.NODES, key):
                self.enqueue(root, kinds.NODES, key)
            for policy in tenant.copies.of(kinds.NETWORK_POLICIES) if has_moved else ():
                self._enqueue_source(root, policy)

    def _retained_changed(self, _: Key, old: Object | None, new: Object | None) -> None:
        for record in {side["record"] for side in (old, new) if side} - {None}:
            self.enqueue(record.root, kinds.VOLUMES, Key("", record.shown_as))
            for root, tenant in self.tenants.items():
                if not new and tenant.site.tenant.namespace == record.tenant.namespace:
                    self.wake(root, EXCEEDED)

    def _enqueue_for_all(self, resource: Resource, key: Key) -> None:
        for root in self.tenants:
            self.enqueue(root, resource, key)

    def _event_happened(self, event: Object) -> None:
        key, namespaces = Key.of(event), self._watches[_COPIED.index(kinds.NAMESPACES)].objects
        namespace = namespaces.get(Key("", key.namespace))
        tenant = namespace and self.tenants.get(namespace["copy"].root)
        if tenant and event["involvedObject"].get("kind") in published.EVENT_SUBJECTS:
            tenant.events[key] = event
            delay = 0 if event.get("type") == "Warning" else _ROUTINE_EVENT_DELAY
            self._queue.add_after(Item(tenant.site.root, kinds.EVENTS, key), delay)


def _identity(obj: Object) -> Object:
    return {"uid": obj["metadata"]["uid"], "version": obj["metadata"]["resourceVersion"]}


def _as_record(volume: Object) -> Object:
    state = volume["spec"][POLICY], dig(volume, "status", "phase")
    return {"record": Record.on(volume), "state": state}


def _as_copy(resource: Resource, live: Object) -> Object:
    return {"copy": Copy.of(resource, live)}
