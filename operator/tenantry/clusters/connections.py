"""The operator's one way to a tenant's API.

`connect` and `as_admin` reach a control plane that we run. `reach` follows a VirtualCluster to the
cluster that it stands for now, and asks that who it is, so nothing is applied to the wrong one.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, replace

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.api.wellknown import ADMIN, CLUSTER_API_NAME, SECRET_NAME
from tenantry.apply.drift import DriftWatch
from tenantry.apply.target import Target
from tenantry.clusters import names
from tenantry.clusters.cluster import Cluster
from tenantry.controller.requeue import Request, current_request
from tenantry.kube.cache.budget import Budget
from tenantry.kube.cache.informer import Informer
from tenantry.kube.conditions import READY
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, secret_data
from tenantry.kube.problems import NotYet, Unreachable
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.connection import Connection, from_inline, redirected
from tenantry.manager.context import ControllerContext

_PROBE_TIMEOUT, _APPLY_TIMEOUT = 5, 30
_LARGE_REPLIES = 3
_OBSERVED = "observedGeneration"
# A tenant's users can put our label on any number of objects.
_WATCHED_IN_A_TENANT, _MORE_WATCHED, _MORE_WATCHED_IN_ALL = 1000, 5000, 10_000


@dataclass(frozen=True)
class Reached:
    target: Target
    kubeconfig: bytes
    keeping_open: asyncio.Task[None]


class Clusters:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._large_replies = asyncio.Semaphore(_LARGE_REPLIES)
        self._watched = Budget(_MORE_WATCHED_IN_ALL)
        self._tenants: Informer | None = None
        self._reached: dict[Key, Reached] = {}
        self._waiting: defaultdict[Key, set[Request]] = defaultdict(set)

    def connect(self, server: Connection, *, timeout: float = _PROBE_TIMEOUT) -> Cluster:
        """Impatient and wary, since a tenant can be slow and large. The caller closes it."""
        client = Client(server, timeout=timeout, large_replies=self._large_replies)
        return Cluster(client, Budget(_WATCHED_IN_A_TENANT, _MORE_WATCHED, self._watched))

    async def as_admin(self, root: str) -> Cluster:
        if (admin := await self._context.client.get(SECRETS, Key(root, ADMIN))) is None:
            raise Unreachable(f"there is no Secret {root}/{ADMIN}")
        return self.connect(from_inline(secret_data(admin)[ADMIN], source=ADMIN))

    async def look_up(self, key: Key, waiter: Request | None = None) -> VirtualCluster | None:
        """A VirtualCluster, from the server. Its next change requeues `waiter`, or this pass."""
        if self._tenants is None:
            informers = self._context.informers
            self._tenants = informers.informer(Selection(VIRTUAL_CLUSTERS), trim=_availability)
            self._tenants.subscribe(self._seen)
        await self._tenants.wait_synced()
        if waiter := waiter or current_request.get():
            self._waiting[key].add(waiter)
        return await names.read_tenant(self._context.client, key)

    async def named(self, cluster: str, waiter: Request | None = None) -> Target | None:
        """An inventory's cluster, with the operator's own rights. None if it is no more."""
        if (tenant := names.tenant_in(cluster)) is None:
            return self._context.applier.target
        live = await self.look_up(tenant[0], waiter)
        if live is None or live.is_deleting or not names.may_stand_for(live, cluster):
            return None
        target = (await self.reach(live)).target
        if names.is_named_by_uid(cluster):
            return replace(target, name=cluster)
        return target if target.name == cluster else None

    async def reach(self, tenant: VirtualCluster) -> Reached:
        """After `look_up`. It is asked who it is each time: nothing tells when it is replaced."""
        key = tenant.key
        if not tenant.is_true(READY) or tenant.is_deleting:
            reason = "Deleting" if tenant.is_deleting else tenant.status.ready_reason
            why = f" ({reason})" if reason else ""
            raise NotYet("WaitingForTenant", f"VirtualCluster {key} is not Ready{why}")
        kubeconfig = await names.read_kubeconfig(self._context.client, tenant)
        if inner := tenant.status.inner_endpoint:  # Pods may have no way to a load balancer.
            kubeconfig = redirected(kubeconfig, inner, source=f"the kubeconfig of {key}")
        if (known := self._reached.get(key)) and known.kubeconfig == kubeconfig:
            name = await names.cluster_name(tenant, known.target.client)
        else:
            async with self._connect_to(key, kubeconfig) as cluster:
                name = await names.cluster_name(tenant, cluster.client)
        known = self._reached.get(key)
        if known and (known.target.name, known.kubeconfig) != (name, kubeconfig):
            self._tenant_changed(key)
        if key not in self._reached:
            self._reached[key] = self._open(key, name, kubeconfig)
        return self._reached[key]

    def _connect_to(self, key: Key, kubeconfig: bytes) -> Cluster:
        server = from_inline(kubeconfig, source=f"the kubeconfig of {key}")
        return self.connect(server, timeout=_APPLY_TIMEOUT)

    def _open(self, key: Key, name: str, kubeconfig: bytes) -> Reached:
        cluster = self._connect_to(key, kubeconfig)
        drift = DriftWatch(cluster.informers, self._context.drift.listeners)
        target = Target(name=name, client=cluster.client, discovery=cluster.discovery, drift=drift)
        keeping_open = self._context.spawn(f"watches of {name}", cluster.keep_open())
        return Reached(target, kubeconfig, keeping_open)

    def _seen(self, key: Key, old: Object | None, new: Object | None) -> None:
        if old and new and old | {_OBSERVED: None} == new | {_OBSERVED: None}:
            self._requeue_waiters(key)  # After an edit, it did not count as Ready until now.
        else:
            self._tenant_changed(key)

    def _tenant_changed(self, key: Key) -> None:
        """Its watches go, and whoever still needs them starts new ones."""
        if reached := self._reached.pop(key, None):
            reached.keeping_open.cancel()
        self._requeue_waiters(key)

    def _requeue_waiters(self, key: Key) -> None:
        for waiter in self._waiting.pop(key, ()):
            waiter.requeue()


def _availability(obj: Object) -> Object:
    """A restore takes resource versions back, so no watch may outlast a time of not Ready."""
    tenant = VirtualCluster.of(obj)
    ready = tenant.status.ready
    return {
        "uid": tenant.metadata.uid,
        "deleting": tenant.is_deleting,
        "ready": [ready.status, ready.reason, ready.last_transition_time],
        _OBSERVED: ready.observed_generation,
        "cluster": [tenant.status.data_id, tenant.status.endpoint, tenant.status.inner_endpoint],
        "choice": [tenant.metadata.annotations.get(n) for n in (CLUSTER_API_NAME, SECRET_NAME)],
    }
