"""Creates, reads and deletes the tenants of one namespace, and waits for the operator to act."""

import asyncio
import builtins
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

from tenantry.api.snapshots import SNAPSHOTS, ClusterSnapshot
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, Phase, VirtualCluster
from tenantry.api.wellknown import (
    ASLEEP,
    KUBECONFIG_KEY,
    NODES_LACK_CA,
    SLEEP_POSTPONED,
    VOLUMES_RETAINED,
)
from tenantry.apply.handover import NEEDS_HANDOVER
from tenantry.apply.objects.ownership import OWNER_LABEL
from tenantry.kube.cache.informer import Informer
from tenantry.kube.conditions import READY
from tenantry.kube.durations import format_duration
from tenantry.kube.kinds import EVENTS, SECRETS
from tenantry.kube.objects import Key, Object, Resource, dig, secret_data
from tenantry.kube.problems import ApiError, NeedsChange, NotYet
from tenantry.kube.rest import connection
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.discovery import Discovery
from tenantry.tenants.client.progress import Progress

K = TypeVar("K", VirtualCluster, ClusterSnapshot)
Say = Callable[[str], None]

_UNTOUCHED = "waiting for the operator to pick it up"
_NO_SNAPSHOT = "SnapshotNotFound"
_RESTORE_ELSEWHERE = "; choose another name, or replace its data with --in-place"
_RESTORE_AGAIN = "; to try another snapshot or --cluster-version, delete the tenant first"


@asynccontextmanager
async def open_tenants(
    namespace: str | None, kubeconfig: str | None, context: str | None, say: Say
) -> AsyncIterator["Tenants"]:
    host = await connection.from_environment(kubeconfig, context)
    async with Client(host) as client:
        try:
            yield Tenants(client, namespace or host.namespace, say)
        except ApiError as error:
            if error.code == HTTPStatus.NOT_FOUND and not await _is_installed(client):
                message = f"Tenantry is not installed in the cluster at {host.server}"
                raise NeedsChange("NotInstalled", message) from None
            raise


@dataclass(frozen=True)
class Tenants:
    """With a `patience` of None, a method returns as soon as the request is stored."""

    client: Client
    namespace: str
    say: Say
    """Takes each line of progress, and each warning."""

    async def create(self, name: str, spec: Object, patience: float | None) -> Object:
        key = Key(self.namespace, name)
        source = spec.get("restoreFrom")
        try:
            tenant = await self.client.create(
                VIRTUAL_CLUSTERS, VIRTUAL_CLUSTERS.new(key, spec=spec)
            )
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            if "object is being deleted" in str(error):
                message = f"tenant {key} is being deleted; its name is free once it has gone"
                raise NeedsChange(error.reason, message) from None
            advice = _RESTORE_ELSEWHERE if source else ""
            raise NeedsChange(error.reason, f"tenant {key} already exists{advice}") from None

        def is_ready(tenant: VirtualCluster | None) -> bool:
            if tenant is None or tenant.is_deleting:
                raise NeedsChange("Deleted", f"tenant {key} was deleted before it was Ready")
            if (reason := tenant.status.ready_reason) == _NO_SNAPSHOT:
                raise NeedsChange(_NO_SNAPSHOT, state_of(tenant))
            if tenant.status.phase == Phase.ERROR:
                advice = _RESTORE_AGAIN if source and reason != NEEDS_HANDOVER else ""
                message = f"tenant {key} was created, but: {state_of(tenant)}{advice}"
                raise NeedsChange("Error", message)
            return tenant.is_true(READY)

        if patience is None:
            if source:
                await self._warn_unless_known(Key(key.namespace, source))
            return tenant
        try:
            ready = await self.follow(VirtualCluster, key, is_ready, patience, "Ready")
        except NeedsChange as problem:
            if problem.reason != _NO_SNAPSHOT:
                raise
            # Only the operator sees the store, which may hold what has no ClusterSnapshot.
            await self.delete(VirtualCluster.of(tenant), patience)
            message = f"no snapshot {source} ({problem}), so tenant {key} was not kept"
            message += "; see `tenantry cluster snapshots`"
            raise NeedsChange(_NO_SNAPSHOT, message) from None
        return {**tenant, **(ready or {})}

    async def _warn_unless_known(self, snapshot: Key) -> None:
        with suppress(ApiError):  # Restoring takes no right to read snapshots.
            if await self.client.get(SNAPSHOTS, snapshot, metadata_only=True) is None:
                self.say(
                    f"warning: there is no ClusterSnapshot {snapshot};"
                    " unless the store has it, the tenant will be in Error"
                )

    async def list(self, resource: Resource, all_namespaces: bool) -> builtins.list[Object]:
        return await self.client.list(Selection(resource, "" if all_namespaces else self.namespace))

    async def kubeconfig(self, tenant: VirtualCluster) -> bytes:
        secret = await self.client.get(SECRETS, tenant.kubeconfig_secret)
        # A Secret of that name may be somebody else's, which is then why the tenant is not Ready.
        owner = dig(secret, "metadata", "labels", OWNER_LABEL)
        is_its_own = owner == tenant.metadata.uid or tenant.follows_cluster_api
        if not (content := secret_data(secret or {}).get(KUBECONFIG_KEY)) or not is_its_own:
            raise NotYet(
                "NoKubeconfig", f"tenant {tenant.key} has no kubeconfig: {state_of(tenant)}"
            )
        return content

    async def delete(self, tenant: VirtualCluster, patience: float | None) -> None:
        key, uid = tenant.key, tenant.metadata.uid
        await self.client.delete(VIRTUAL_CLUSTERS, key, uid=uid)
        if (nodes := tenant.status.nodes) and nodes.total:
            self.say(
                "warning: the pods on its own nodes run on until you run `kubeadm reset` there"
            )
        if patience is not None:
            await self.follow(
                VirtualCluster, key, lambda t: not t or t.metadata.uid != uid, patience, "gone"
            )
            retained = f"involvedObject.uid={uid},reason={VOLUMES_RETAINED}"
            with suppress(ApiError):
                events = await self.client.list(Selection(EVENTS, key.namespace, fields=retained))
                for message in {event["message"] for event in events}:
                    self.say(f"warning: {one_line(message)}")

    async def get(self, name: str) -> VirtualCluster:
        key = Key(self.namespace, name)
        if (tenant := await self.client.get(VIRTUAL_CLUSTERS, key)) is None:
            raise ApiError(HTTPStatus.NOT_FOUND, "NotFound", f"there is no tenant {key}")
        return VirtualCluster.of(tenant)

    async def awake(self, name: str) -> VirtualCluster:
        if (tenant := await self.get(name)).spec.sleep:
            raise NeedsChange(ASLEEP, f"tenant {tenant.key} is asleep; wake it first")
        return tenant

    async def follow(
        self,
        kind: type[K],
        key: Key,
        is_done: Callable[[K | None], bool],
        patience: float,
        goal: str,
    ) -> Object | None:
        """Tell of its progress until `is_done`."""
        selection = Selection(kind.resource, key.namespace, fields=f"metadata.name={key.name}")
        informer, changed = Informer(self.client, selection), asyncio.Event()
        informer.subscribe(lambda *_: changed.set())
        watching = asyncio.create_task(informer.run())
        progress = Progress()
        state, title = _UNTOUCHED, f"{'tenant' if kind is VirtualCluster else 'snapshot'} {key}"
        try:
            async with asyncio.timeout(patience):
                await informer.wait_synced()
                self.say(f"Waiting for {title} to be {goal}")
                while not is_done(seen := kind.of(o) if (o := informer.objects.get(key)) else None):
                    if seen:
                        state, reason = state_of(seen), seen.status.ready_reason
                        if line := progress.line_for(reason, state, time.monotonic()):
                            self.say(f"  {line}")
                    changed.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(1):
                            await changed.wait()
                return informer.objects.get(key)
        except TimeoutError:
            message = f"{title} is not {goal} after {format_duration(patience)}"
            raise NotYet("Timeout", f"{message}: {informer.last_error or state}") from None
        finally:
            watching.cancel()
            await asyncio.wait([watching])


def state_of(obj: VirtualCluster | ClusterSnapshot) -> str:
    ready = obj.status.condition(READY)
    if not ready or ready.observed_generation != obj.metadata.generation:
        return _UNTOUCHED
    if isinstance(obj, VirtualCluster) and obj.spec.sleep and obj.is_true(SLEEP_POSTPONED):
        return obj.status.message_of(SLEEP_POSTPONED)
    if isinstance(obj, VirtualCluster) and obj.is_true(NODES_LACK_CA):
        return obj.status.message_of(NODES_LACK_CA)
    return ready.message


def one_line(message: str) -> str:
    return " ".join(message.split())


async def _is_installed(client: Client) -> bool:
    resource = VIRTUAL_CLUSTERS
    return await Discovery(client).resolve(resource.api_version, resource.kind) is not None
