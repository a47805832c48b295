"""Replicas in the test's process wait for tenants that sleep. The test stands for their passes.

An endpoint may not be on loopback, and a replica here can listen nowhere else. So one test is about
what the slices say, and the others about the ports. The dev node has both together.
"""

import asyncio
from contextlib import AsyncExitStack, closing

import pytest

from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.apply.objects.ownership import OWNER_LABEL
from tenantry.clusters.serving.service import SERVICE_NAME, address_of
from tenantry.controller.tasks import Tasks
from tenantry.kube import kinds
from tenantry.kube.durations import now, timestamp
from tenantry.kube.objects import Key
from tenantry.manager.context import ControllerContext
from tenantry.manager.metrics import Metrics
from tenantry.manager.settings import Settings
from tenantry.programs.ports import LOOPBACK
from tenantry.tenants.runtime.proxy import TLS_HANDSHAKE
from tenantry.tenants.sleep.ports import SleepingTenants
from tenantry.tenants.sleep.slices import SleepSlices, ports_for
from tests.support.objects import namespace_named, virtual_cluster
from tests.support.syncing import until
from tests.support.workloads import service


class Replicas:
    def __init__(self, client, proxy, stack, name):
        self.client, self._proxy, self._stack, self.name = client, proxy, stack, name
        self._stores = []

    async def start(self, address):
        settings = Settings(http_address=address, syncer_service=self.name, syncer_port=1)
        tasks = Tasks()
        context = ControllerContext(
            settings=settings,
            enabled=(),
            connection=self._proxy.connection,
            tasks=tasks,
            metrics=Metrics(),
        )

        async def resign():
            context.stop.set()
            await tasks.cancel()
            await context.client.close()
            assert not tasks.deaths

        self._stack.push_async_callback(context.last_of_all.aclose)
        self._stack.push_async_callback(resign)
        self._stores.append((context, await context.informers.fed(VIRTUAL_CLUSTERS)))
        context.informers_started.set()
        context.resign = resign
        return context

    async def set_status(self, root, *, ready, **status):
        condition = {"type": "Ready", "status": str(ready), "reason": "Any", "message": ""}
        status["conditions"] = [condition | {"lastTransitionTime": timestamp(now())}]
        key, patch = Key(root, "tenant"), {"status": {"clusterNamespace": root, **status}}
        live = await self.client.patch(VIRTUAL_CLUSTERS, key, patch, subresource="status")
        for context, store in self._stores:
            if not context.stop.is_set():
                store.observe(None, live)

    async def put_to_sleep(self, root, port=None):
        """Its VirtualCluster is in its root namespace."""
        await self.client.create(VIRTUAL_CLUSTERS, virtual_cluster("tenant", root))
        await self.set_status(root, ready=False, sleep={"reason": "Idle"})
        return await self.make_slice(root, port)

    async def make_slice(self, root, port=None):
        port = port or ports_for(Key(root, "tenant"))[0]
        await self._slice(Key(root, "asleep"), {OWNER_LABEL: "any"}, ports=[{"port": port}])
        return port

    async def list_as_ready(self, *ready, leaving=()):
        endpoints = [
            {"addresses": [address], "conditions": {"ready": address in ready}, "nodeName": "node"}
            for address in (*ready, *leaving)
        ]
        await self._slice(Key("default", self.name), {SERVICE_NAME: self.name}, endpoints=endpoints)

    async def slice_of(self, root):
        return await self.client.get(kinds.ENDPOINT_SLICES, Key(root, "asleep"))

    async def _slice(self, key, labels, **fields):
        resource, metadata = kinds.ENDPOINT_SLICES, {"labels": labels}
        await self.client.apply(
            resource, resource.new(key, metadata=metadata, addressType="IPv4", **fields)
        )


@pytest.fixture
async def replicas(client, proxy, unique):
    name = unique("syncer-")
    ours = await client.create(kinds.SERVICES, service(name, selector=None))
    async with AsyncExitStack() as stack:
        yield Replicas(client, proxy, stack, name)
    await client.delete_object(kinds.SERVICES, ours)
    if found := await client.get(kinds.ENDPOINT_SLICES, Key.of(ours)):
        await client.delete_object(kinds.ENDPOINT_SLICES, found)


@pytest.fixture
async def api_server():
    """Its URL. It returns the first thing that it is sent."""

    async def echo(reader, writer):
        with closing(writer):
            writer.write(await reader.read(100))

    with closing(await asyncio.start_server(echo, LOOPBACK, 0)) as server:
        yield f"https://{LOOPBACK}:{server.sockets[0].getsockname()[1]}"


async def call(address, port):
    reader, writer = await asyncio.open_connection(address, port)
    with closing(writer):
        writer.write(TLS_HANDSHAKE + address.encode())
        return (await reader.read()).removeprefix(TLS_HANDSHAKE).decode()


async def is_refused(address, port):
    try:
        (await asyncio.open_connection(address, port))[1].close()
    except ConnectionRefusedError:
        return True
    except ConnectionResetError:  # The port closed with this call in its backlog. Ask again.
        pass
    return False


async def test_slices_follow_the_ready_replicas_with_one_patch_each(replicas, proxy, unique):
    a, b, c = (f"10.244.9.{number}" for number in (1, 2, 3))
    *roots, released, foreign = [unique("asleep-") for _ in range(6)]
    for root in (*roots, released, foreign):
        await replicas.client.create(kinds.NAMESPACES, namespace_named(root))
    for root in roots:
        await replicas.put_to_sleep(root)
    await replicas.put_to_sleep(released, port=40000)
    await replicas.make_slice(foreign)

    async def named(root):
        return [*map(address_of, (await replicas.slice_of(root))["endpoints"] or [])]

    async def all_name(*addresses):
        return all([await named(root) == [*addresses] for root in roots])

    def patches():
        return sum(method == "PATCH" for method, _ in proxy.requests)

    await replicas.list_as_ready(a, b)
    contexts = {address: await replicas.start(address) for address in (a, b, c)}
    for context in contexts.values():
        SleepSlices(context, lambda root: None).start()
    await until(lambda: all_name(a, b))
    assert patches() == len(roots)

    # One step of a rolling upgrade. The one that goes does nothing for it, as if it were dead.
    await contexts[a].resign()
    await replicas.list_as_ready(a, b, c)
    await replicas.list_as_ready(b, c, leaving=[a])
    await until(lambda: all_name(b, c))
    assert patches() == 2 * len(roots)
    assert await named(released) == await named(foreign) == []


async def test_callers_are_let_in_by_whichever_replica_they_reach(replicas, namespace, api_server):
    port = await replicas.put_to_sleep(namespace)
    addresses = staying, leaving, holder = "127.0.0.2", "127.0.0.3", "127.0.0.4"
    contexts = {address: await replicas.start(address) for address in addresses}
    for context in contexts.values():
        await context.shared(SleepingTenants).start()
    assert not await is_refused(holder, port)  # As a load balancer's check does.
    assert not contexts[holder].shared(SleepingTenants).was_called(namespace)

    calls = [asyncio.create_task(call(address, port)) for address in (staying, leaving)]
    await until(lambda: contexts[holder].shared(SleepingTenants).was_called(namespace))
    await contexts[leaving].resign()
    draining = asyncio.create_task(contexts[leaving].last_of_all.aclose())
    await replicas.set_status(namespace, ready=False, sleep=None, endpoint=api_server)
    await replicas.client.delete_object(kinds.ENDPOINT_SLICES, await replicas.slice_of(namespace))
    await until(lambda: is_refused(staying, port))
    assert not any(task.done() for task in (*calls, draining))

    await replicas.set_status(namespace, ready=True)
    async with asyncio.timeout(60):
        assert await asyncio.gather(*calls) == [staying, leaving]
        await draining


async def test_callers_are_sent_away_from_one_that_is_told_to_stay_asleep(replicas, namespace):
    context = await replicas.start("127.0.0.2")
    await (sleeping := context.shared(SleepingTenants)).start()
    port = await replicas.put_to_sleep(namespace)

    async def listens():
        return not await is_refused("127.0.0.2", port)

    await until(listens)
    waiting = asyncio.create_task(call("127.0.0.2", port))
    await until(lambda: sleeping.was_called(namespace))
    await replicas.set_status(namespace, ready=False, sleep={"reason": "Requested"})
    assert await asyncio.wait_for(waiting, 60) == ""
