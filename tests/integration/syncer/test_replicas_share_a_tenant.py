"""One replica syncs a tenant, any answers it, and a move changes nothing."""

import asyncio
import json
import signal

import pytest

from tenantry.clusters.copies.removal import FINALIZER
from tenantry.clusters.copies.withdrawal import withdraw_syncer
from tenantry.kube import kinds
from tenantry.kube.objects import Key, Resource, dig, is_deleting
from tenantry.syncer.kinds.metrics import server_name
from tests.support.objects import crd
from tests.support.replicated_syncer import answers
from tests.support.syncing import until
from tests.support.workloads import claim, deployment, pod, service

pytestmark = pytest.mark.long

METRICS = "/apis/metrics.k8s.io/v1beta1"
SMALL = {"size": "small"}


async def assert_is_checked(replicated):
    """Each needs something else: the rules, the host, the tenant's Nodes, its copies, classes."""
    for obj, says in (
        (pod("a", volumes=[{"name": "v", "hostPath": {"path": "/"}}]), "type hostPath"),
        (pod("a", hostNetwork=True), "violates PodSecurity"),
        (pod("a", nodeName="unknown"), "no Node of this cluster"),
    ):
        assert says in ((await replicated.submit(kinds.PODS, obj, dryRun="All")).refusal or "")
    good = await replicated.submit(kinds.PODS, pod("a", nodeName=replicated.node), dryRun="All")
    assert (good.refusal, good.warnings) == (None, "")
    beyond = await replicated.submit(kinds.NAMESPACES, kinds.NAMESPACES.new(Key("", "more")))
    assert "quota of 1 namespaces" in (beyond.refusal or "")
    unknown = claim("a", storageClassName="unknown")
    assert "Pending" in (await replicated.submit(kinds.CLAIMS, unknown, dryRun="All")).warnings
    warned = await replicated.submit(kinds.DEPLOYMENTS, deployment("a", hostPID=True), dryRun="All")
    assert "its pods will be refused" in warned.warnings


async def assert_reaches_only_its_pods(replicated, address):
    ns, get = replicated.namespace, replicated.get_from
    async with replicated.calling() as session:
        # The host has got as far as to ask that pod's node, which has no address.
        _, said = await get(session, address, f"/containerLogs/{ns}/web/main")
        assert "no preferred addresses" in said
        for path in (f"{ns}/hosts/main", f"{ns}/absent/main", "kube-system/web/main"):
            assert (await get(session, address, f"/containerLogs/{path}"))[0] == 404
    for wrong in ({"name": "another"}, {"signer": "front-proxy-signer"}):
        async with replicated.calling(**wrong) as session:
            assert (await get(session, address, f"/containerLogs/{ns}/web/main"))[0] == 401
    name, path = server_name(replicated.root), f"{METRICS}/namespaces/kube-public/pods"
    async with replicated.calling("front-proxy-signer") as session:
        status, text = await get(session, address, path, name)
        assert (status, json.loads(text)["kind"]) == (200, "PodMetricsList")
        assert (await get(session, address, path, server_name("another")))[0] == 401
    async with replicated.calling() as session:
        assert (await get(session, address, path, name))[0] == 401
        as_a_replica = f"/peer/{'0' * 64}/commands/{replicated.root}"
        assert (await get(session, address, as_a_replica))[0] == 401


async def assert_offered_kind_is_checked(replicated, kind):
    async def refusal(size):
        obj = kind.new(Key("", "second"), spec={"items": [{"size": size}]})
        return (await replicated.submit(kind, obj, dryRun="All")).refusal or ""

    assert "can hold only" in await refusal("large")
    assert "exceeded quota" in await refusal("small")


@pytest.fixture
async def offered(replicated):
    definition = crd("Basket", f"{replicated.namespace}.example.com")
    kind = Resource(f"{definition['spec']['group']}/v1", "Basket", "baskets")
    await replicated.host.create(kinds.CRDS, definition)
    yield kind
    await replicated.stop()
    await withdraw_syncer(replicated.tenant)
    for client in (replicated.host, replicated.tenant):
        if live := await client.get(kinds.CRDS, Key.of(definition)):
            await client.delete_object(kinds.CRDS, live)


async def test_any_replica_answers_also_while_the_holder_is_paused_or_dead(replicated, offered):
    rules = {"name": offered.qualified_name, "limit": 1, "allowed": {"spec.items": [SMALL]}}
    workloads = {"quota": {"namespaces": 1}, "customResources": [rules]}
    await replicated.change_version({"spec": {"workloads": workloads}})
    addresses = {await replicated.join(), await replicated.join()}
    holder = await replicated.holder(2)
    [other] = addresses - {holder}
    held, spare = replicated.operators[holder], replicated.operators[other]
    await replicated.send_to(other)
    await replicated.create(kinds.PODS, pod("web"))
    await replicated.run_pod("web")
    await replicated.host.create(kinds.PODS, pod("hosts", replicated.host_namespace))

    async def is_ordered():
        basket = offered.new(Key("", "first"), spec={"items": [SMALL]})
        return await replicated.copy(offered, "first") or not await replicated.submit(
            offered, basket
        )

    await until(is_ordered)

    await until(lambda: not spare.metric("tenantry_syncer_guests"))
    before = answers(spare, "substitute")
    await assert_is_checked(replicated)
    await assert_offered_kind_is_checked(replicated, offered)
    await assert_reaches_only_its_pods(replicated, other)
    made = await replicated.create(kinds.SERVICES, service("web"))
    copy = await replicated.copy(kinds.SERVICES, "web")
    assert made["spec"]["clusterIP"] == copy["spec"]["clusterIP"]
    assert answers(held, "holder") and answers(spare, "substitute") == before
    assert held.metric("tenantry_syncer_copies") and not spare.metric("tenantry_syncer_copies")

    for fault in (signal.SIGSTOP, signal.SIGKILL):
        held.handle.send_signal(fault)
        before = answers(spare, "substitute")
        await until(replicated.is_asked)
        await assert_is_checked(replicated)
        await assert_offered_kind_is_checked(replicated, offered)
        await assert_reaches_only_its_pods(replicated, other)
        assert answers(spare, "substitute") > before
        await replicated.create(kinds.SERVICES, service(fault.name.lower()))
        assert await replicated.lacks_copy(kinds.SERVICES, fault.name.lower())
    assert await replicated.holder(1) == other
    await until(lambda: replicated.copy(kinds.SERVICES, "sigkill"))
    await until(lambda: not spare.metric("tenantry_syncer_guests"))


async def test_a_move_writes_nothing_and_misses_no_deletion(replicated):
    first = await replicated.join()
    await replicated.send_to(first)
    await replicated.create(kinds.PODS, pod("web"))
    await replicated.run_pod("web")
    await replicated.create(kinds.SERVICES, service("web"))
    public = await replicated.publish_class()
    for name in ("kept", "deleted"):
        await replicated.create(kinds.CLAIMS, claim(name, storageClassName=public))
        await until(lambda name=name: replicated.copy(kinds.CLAIMS, name))
    await replicated.quiet()
    before = await replicated.versions()

    # It goes to the one that joins, comes back when that stops, and goes again.
    for _ in range(2):
        joined = await replicated.join()
        assert await replicated.holder(2) == joined
        await until(lambda: not replicated.operators[first].metric("tenantry_syncer_copies"))
        await replicated.quiet()
        assert replicated.operators[joined].metric("tenantry_syncer_copies")
        assert await replicated.versions() == before
        replicated.operators[joined].handle.terminate()
        assert await replicated.holder(1) == first
        await replicated.quiet()
        assert await replicated.versions() == before

    joined = await replicated.join()
    assert await replicated.holder(2) == joined
    await replicated.quiet()
    (leaving := replicated.operators[joined]).handle.suspend()
    doomed = await replicated.get(kinds.CLAIMS, "deleted")
    assert FINALIZER in doomed["metadata"]["finalizers"]
    await replicated.tenant.delete_object(kinds.CLAIMS, doomed)
    leaving.handle.terminate()
    leaving.handle.resume()
    await until(lambda: replicated.lacks(kinds.CLAIMS, "deleted"))
    await until(lambda: replicated.lacks_copy(kinds.CLAIMS, "deleted"))
    assert not is_deleting(await replicated.copy(kinds.CLAIMS, "kept"))
    assert dig(await replicated.get(kinds.PODS, "web"), "status", "phase") == "Running"
    assert await asyncio.to_thread(leaving.process.wait, 60) == 0
    for operator in replicated.operators.values():
        assert "Traceback" not in operator.log and "Unclosed" not in operator.log
