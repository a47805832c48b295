"""A syncer is stopped with a request on its way, which arrives after the next one has worked."""

from http import HTTPStatus

import pytest

from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig
from tests.support.syncing import until
from tests.support.workloads import pod, service


async def stopped_with(syncing, held):
    await held.caught()
    await syncing.stop()
    return held


async def test_an_update_undoes_nothing(syncing):
    async def change_port(port):
        patch = {"spec": {"ports": [{"port": port}]}}
        await syncing.tenant.patch(kinds.SERVICES, syncing.key("web"), patch)

    async def has_port(port):
        copy = await syncing.copy(kinds.SERVICES, "web")
        return copy and copy["spec"]["ports"][0]["port"] == port

    await syncing.start()
    await syncing.create(kinds.SERVICES, service("web", clusterIP="None"))
    await until(lambda: has_port(80))
    await syncing.settled()
    late = syncing.to_host.hold("PATCH", "services/web")
    await change_port(81)
    await stopped_with(syncing, late)
    await change_port(82)
    await syncing.start()
    await until(lambda: has_port(82))
    assert await late.arrive() == HTTPStatus.CONFLICT


@pytest.mark.long
async def test_a_deletion_spares_a_namespace_that_has_a_new_original(syncing):
    key = Key("", f"{syncing.namespace}-again")
    await syncing.start()
    host_key = Key("", syncing.served.config.host_namespace(key.name))
    first = await syncing.tenant.create(kinds.NAMESPACES, kinds.NAMESPACES.new(key))
    await until(lambda: syncing.host.get(kinds.NAMESPACES, host_key))
    late = syncing.to_host.hold("DELETE", f"namespaces/{host_key.name}")
    await syncing.tenant.delete_object(kinds.NAMESPACES, first)
    await stopped_with(syncing, late)
    second = await syncing.tenant.create(kinds.NAMESPACES, kinds.NAMESPACES.new(key))
    try:
        await syncing.start()
        assert await late.arrive() == HTTPStatus.CONFLICT
    finally:
        await syncing.tenant.delete_object(kinds.NAMESPACES, second)


@pytest.mark.long
async def test_a_pod_that_is_created_after_its_original_has_gone_is_removed(syncing):
    await syncing.start()
    late = syncing.to_host.hold("POST", f"{syncing.host_namespace}/pods")
    made = await syncing.create(kinds.PODS, pod("web"))
    await stopped_with(syncing, late)
    await syncing.tenant.delete_object(kinds.PODS, made)
    await syncing.start()
    assert await late.arrive() == HTTPStatus.CREATED
    await until(lambda: syncing.lacks_copy(kinds.PODS, "web"))


@pytest.mark.long
async def test_a_pod_that_has_ended_does_not_run_again(syncing):
    async def report(phase):
        key, patch = Key(syncing.host_namespace, "web"), {"status": {"phase": phase}}
        await syncing.host.patch(kinds.PODS, key, patch, subresource="status")

    async def has_ended():
        return dig(await syncing.get(kinds.PODS, "web"), "status", "phase") == "Succeeded"

    await syncing.start()
    await syncing.create(kinds.PODS, pod("web", restartPolicy="Never"))
    await syncing.run_pod("web")
    await syncing.settled()
    late = syncing.to_tenant.hold("PATCH", "pods/web/status")
    await report("Pending")
    await stopped_with(syncing, late)
    await report("Succeeded")
    await syncing.start()
    await until(has_ended)
    assert await late.arrive() == HTTPStatus.CONFLICT
