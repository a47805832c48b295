"""The syncer's controller in the test's own process, between two real API servers.

The host has no scheduler, kubelet or provisioner, so a test plays their parts. The VirtualCluster
and its ClusterVersion are only in the controller's stores, where no other operator sees them.
"""

import asyncio
import json
import secrets
from contextlib import AsyncExitStack
from copy import deepcopy
from dataclasses import dataclass

import pytest

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster
from tenantry.api.wellknown import ADMIN, SYNCED_LABEL, workload_namespace_name
from tenantry.clusters.conditions import TenantConditions
from tenantry.clusters.identity import read_identity
from tenantry.controller.tasks import Tasks
from tenantry.controlplane.credentials import TRUST_BUNDLE
from tenantry.controlplane.dns import API_SERVICE, DNS_NAME
from tenantry.dev.embedded import host as dev_host
from tenantry.kube import clock, kinds
from tenantry.kube.objects import Key, dig, encode_data
from tenantry.kube.problems import ApiError
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.manager.metrics import Metrics
from tenantry.manager.settings import Settings
from tenantry.syncer import controller
from tenantry.syncer.kinds import CopiedKind, discover
from tenantry.syncer.server import listener
from tenantry.tenants.provisioners.local.loopback import DEFAULT_SERVICE_CIDR
from tests.support.host import Host
from tests.support.launcher import MovableClock
from tests.support.objects import cluster_version, virtual_cluster
from tests.support.proxy import FaultyProxy
from tests.support.stacks import HOME
from tests.support.workloads import service

# What a test may leave in the tenant. The next test's syncer would copy it.
_COPIED = [r for r, kind in discover().items() if isinstance(kind, CopiedKind) and r.namespaced]
_LEFT = sorted(_COPIED, key=lambda resource: resource != kinds.PODS)  # Pods hold their claims.
_LEFT_EVERYWHERE = (
    *(kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS, kinds.RESOURCE_QUOTAS),
    *(kinds.LIMIT_RANGES, kinds.VOLUMES, kinds.NODES, kinds.STORAGE_CLASSES),
)
# What refuses an object in the tenant, where its administrator can take it away.
_ADMISSION = (kinds.VALIDATING_WEBHOOKS, kinds.RESOURCE_QUOTAS)


@pytest.fixture(scope="session")
def tenant_cluster(tmp_path_factory):
    """A control plane with the flags of a `local` tenant, and no operator behind it."""
    cluster = Host(tmp_path_factory.mktemp("tenant"))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(dev_host, "_ALL_DEFAULT_CONTROLLERS", {})
            cluster.up(operator=False)
        yield cluster
    finally:
        cluster.down()


@pytest.fixture
async def syncing(bare_cluster, tenant_cluster, monkeypatch):
    """Not started yet: call `start`."""
    async with AsyncExitStack() as stack:
        host = await stack.enter_async_context(bare_cluster.folder.client())
        tenant = await stack.enter_async_context(tenant_cluster.folder.client())
        to_host = await stack.enter_async_context(FaultyProxy(host.connection))
        to_tenant = await stack.enter_async_context(FaultyProxy(tenant.connection))
        monkeypatch.setattr(controller, "from_inline", lambda *_, **__: to_tenant.connection)
        monkeypatch.setattr(listener, "own_address_towards", lambda _: "127.0.0.1")
        syncing = Syncing(host, tenant, to_host, to_tenant)
        monkeypatch.setattr(clock, "_clock", syncing.clock)
        stack.push_async_callback(syncing.clean_up)
        await syncing.set_up(tenant_cluster)
        yield syncing


async def until(check, timeout=90):
    """The first true result of `check`, which may be a coroutine function."""
    async with asyncio.timeout(timeout):
        while True:
            result = check()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.05)


@dataclass
class Reply:
    refusal: str | None
    warnings: str
    obj: dict


async def _nothing(*_):
    pass


class Syncing:
    def __init__(self, host, tenant, to_host, to_tenant):
        self.host, self.tenant = host, tenant
        """The test's own clients."""
        self.to_host, self.to_tenant = to_host, to_tenant
        """The proxies through which the syncer goes."""
        name = f"s{secrets.token_hex(4)}"
        self.root, self.node = f"{name}-root", f"{name}-node"
        self.namespace = name
        """In the tenant. It exists, and is emptied after the test."""
        self.host_namespace = workload_namespace_name(self.root, self.namespace)
        self.version = cluster_version(name, workloads={})
        self.obj = virtual_cluster(name, clusterDomain="cluster.local", pkiExpireDays=365)
        """The VirtualCluster. After a change to it or to `version`, call `publish`."""
        self.obj["metadata"] |= {"uid": name, "generation": 1}
        self.obj["status"] = {
            "clusterNamespace": self.root,
            "clusterVersion": {"name": name},
            "kubernetesVersion": self.version["spec"]["kubernetesVersion"],
            "provisioner": "native",
            "serviceCidr": DEFAULT_SERVICE_CIDR,
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        self.context = None
        self.clock = MovableClock()
        self._addresses = (f"10.244.{n // 250}.{n % 250 + 1}" for n in range(10_000))

    async def set_up(self, tenant_cluster):
        authority = dev_host.read_secrets(tenant_cluster.folder)[TRUST_BUNDLE]
        await self.host.create(kinds.NAMESPACES, kinds.NAMESPACES.new(Key("", self.root)))
        await self.host.apply(kinds.NAMESPACES, kinds.NAMESPACES.new(Key("", HOME)))
        await self.host.create(kinds.NODES, kinds.NODES.new(Key("", self.node)))
        for name in (API_SERVICE, DNS_NAME):
            await self.host.create(kinds.SERVICES, service(name, self.root))
        for name, data in {ADMIN: {ADMIN: b"unused"}, TRUST_BUNDLE: authority}.items():
            secret = kinds.SECRETS.new(Key(self.root, name), data=encode_data(data))
            await self.host.create(kinds.SECRETS, secret)
        self.obj["status"]["dataId"] = (await read_identity(self.tenant)).uid
        await self.tenant.create(kinds.NAMESPACES, kinds.NAMESPACES.new(Key("", self.namespace)))
        await until(lambda: self.get(kinds.SERVICE_ACCOUNTS, "default"))

    async def start(self, *, has_dns=True, wait=True, admits_all=False, **workloads):
        """As a new operator process would. `workloads` go into the ClusterVersion.

        With `admits_all` the tenant refuses nothing, and so the passes have to.
        """
        self.version["spec"]["workloads"] |= workloads
        self._tasks = Tasks()
        self.context = context = ControllerContext(
            settings=Settings(http_address="127.0.0.1", provisioner="native", drain_timeout=0),
            enabled=("syncer",),
            connection=self.to_host.connection,
            tasks=self._tasks,
            metrics=Metrics(),
        )
        self.publish()
        stores = map(context.informers.feed, (VIRTUAL_CLUSTERS, CLUSTER_VERSIONS))
        self.controller = controller.SyncerController(context, *stores)
        self.syncer = self.controller._syncer
        for resource in _ADMISSION if admits_all else ():
            self.syncer.kinds[resource].reconcile = _nothing
        context.informers.start()
        context.informers_started.set()
        if wait:
            await until(lambda: self.served)
            if has_dns:
                await until(self.controller._dns.synced.is_set)
                self.bring_dns_up()
                await until(lambda: self.served.has_dns)
            await self.settled()
            if not admits_all:
                await until(self.is_asked)
        return self

    async def is_asked(self):
        """The tenant's server takes a moment to go by a new webhook."""
        probe = kinds.RUNTIME_CLASSES.new(Key("", "probe"), handler="probe")
        return (await self.submit(kinds.RUNTIME_CLASSES, probe, dryRun="All")).warnings

    async def stop(self):
        """As `kill -9` would: passes end wherever they are."""
        if context := self.context:
            self.context = None
            await self._tasks.cancel()
            await context.cleanup.aclose()
            await context.client.close()
            await context.last_of_all.aclose()
            assert not self._tasks.deaths

    async def restart(self, **options):
        await self.stop()
        await self.start(**options)

    def publish(self):
        for resource, obj in ((CLUSTER_VERSIONS, self.version), (VIRTUAL_CLUSTERS, self.obj)):
            self.context.informers.feed(resource).observe(None, deepcopy(obj))
        if (queue := self.context.queues.get("syncer")) is not None:
            queue.add(Key.of(self.obj))

    def skip(self, seconds):
        """What is due by then happens now. The date stays, since the servers' does."""
        self.clock.move_to(seconds)
        self.clock.move_to(0)

    async def hurried(self, check):
        """As `until`, with five seconds skipped at each look."""
        return await until(lambda: self.skip(5) or check())

    def reads(self, resource):
        """The names of the single objects that the syncer has asked the tenant for."""
        paths = (url.parts for method, url in self.to_tenant.requests if method == "GET")
        return [parts[-1] for parts in paths if parts[-2] == resource.plural]

    def bring_dns_up(self):
        status = {"availableReplicas": 1}
        dns = kinds.DEPLOYMENTS.new(Key(self.root, DNS_NAME), status=status)
        self.controller._dns.observe(None, dns)

    @property
    def served(self):
        """The syncer's `Tenant`, or None."""
        return self.syncer.tenants.get(self.root)

    @property
    def notices(self):
        """The conditions that the VirtualCluster would get, with their messages."""
        return self.context.shared(TenantConditions).warnings(VirtualCluster.of(self.obj))

    async def settled(self):
        """Until all is listed and no pass runs or waits for its turn. Some may be due later."""
        quiet = 0

        def check():
            nonlocal quiet
            queues = [queue.describe() for queue in self.context.queues.values()]
            is_listed = self.served and all(w.synced.is_set() for w in self.served.watches.values())
            is_idle = is_listed and not any(q["waiting"] or q["active"] for q in queues)
            quiet = quiet + 1 if is_idle else 0
            return quiet > 3

        await until(check)

    async def create(self, resource, obj):
        """In the tenant, in the test's namespace."""
        scope = {"namespace": self.namespace} if resource.namespaced else {}
        return await self.tenant.create(resource, {**obj, "metadata": obj["metadata"] | scope})

    async def submit(self, resource, obj, *, method="POST", subresource="", **params):
        """As a user would, in the test's namespace. A PATCH is strategic. Returns the `Reply`."""
        path = resource.collection_path(self.namespace)
        if method != "POST":
            path = f"{path}/{obj['metadata']['name']}/{subresource}".rstrip("/")
        obj = {**obj, "metadata": {k: v for k, v in obj["metadata"].items() if k != "namespace"}}
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        connection = self.tenant.connection
        headers = {"Content-Type": f"application/{kind}"}
        options = {"data": json.dumps(obj), "headers": headers, "params": params}
        async with (
            connection.open_session() as session,
            session.request(method, connection.server + path, **options) as response,
        ):
            is_json = response.content_type == "application/json"
            body = await response.json() if is_json else {"message": await response.text()}
            warnings = response.headers.getall("Warning", [])
            return Reply(None if response.ok else body["message"], " ".join(warnings), body)

    def key(self, name):
        return Key(self.namespace, name)

    async def get(self, resource, name):
        return await self.tenant.get(resource, self.key(name))

    async def copy(self, resource, name):
        return await self.host.get(resource, Key(self.host_namespace, name))

    async def lacks(self, resource, name):
        return await self.get(resource, name) is None

    async def lacks_copy(self, resource, name):
        return await self.copy(resource, name) is None

    async def warnings(self, name):
        """The messages of the warning events about an object of the tenant."""
        fields = f"type=Warning,involvedObject.name={name}"
        events = await self.tenant.list(Selection(kinds.EVENTS, fields=fields))
        # An earlier test's namespace may still be there, with an object of the same name.
        own = (e for e in events if e["involvedObject"].get("namespace") in (None, self.namespace))
        return [event["message"] for event in own]

    async def run_pod(self, name):
        """Does what a scheduler and a kubelet would, and returns the tenant's running pod."""
        key = Key.of(await until(lambda: self.copy(kinds.PODS, name)))
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": self.node}}
        await self.host.request("POST", f"{kinds.PODS.path(key)}/binding", body=binding)
        address = next(self._addresses)
        status = {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}
        await self.host.patch(kinds.PODS, key, {"status": status}, subresource="status")

        async def running():
            pod = await self.get(kinds.PODS, name)
            return dig(pod, "status", "phase") == "Running" and pod

        return await until(running)

    async def end_pod(self, name):
        """Does what a kubelet would once the copy is being deleted."""

        async def deleting():
            copy = await self.copy(kinds.PODS, name)
            return dig(copy, "metadata", "deletionTimestamp") and copy

        copy = await until(deleting)
        await self.host.delete(kinds.PODS, Key.of(copy), uid=copy["metadata"]["uid"], grace=0)

    async def clean_up(self):
        try:
            await self.stop()
        finally:
            for resource in _LEFT:
                await _remove_all(self.tenant, Selection(resource, self.namespace))
            for resource in _LEFT_EVERYWHERE:
                await _remove_all(self.tenant, Selection(resource))
            ours = f"{SYNCED_LABEL}={self.root}"
            await _remove_all(self.host, Selection(kinds.PODS, labels=ours))
            await _delete_all(self.host, Selection(kinds.NAMESPACES, labels=ours))
            for client, resource, name in (
                (self.host, kinds.NODES, self.node),
                (self.host, kinds.NAMESPACES, self.root),
                (self.tenant, kinds.NAMESPACES, self.namespace),
            ):
                await _delete_all(client, Selection(resource, fields=f"metadata.name={name}"))


async def _delete_all(client, selection):
    for obj in await client.list(selection):
        await client.delete_object(selection.resource, obj)


async def _remove_all(client, selection):
    """At once, whatever would hold them."""
    resource = selection.resource
    for obj in await client.list(selection):
        await client.delete(resource, Key.of(obj), uid=obj["metadata"]["uid"], grace=0)
        if obj["metadata"].get("finalizers"):
            try:
                await client.patch(resource, Key.of(obj), {"metadata": {"finalizers": None}})
            except ApiError as error:
                assert error.code == 404, error
