"""A Service has the IP that routes from its start, and keeps it."""

from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig
from tests.support.syncing import until
from tests.support.workloads import service


async def is_as_on_the_host(syncing, created):
    await syncing.settled()
    name = Key.of(created).name
    ours, theirs = [await get(kinds.SERVICES, name) for get in (syncing.get, syncing.copy)]
    assert ours["metadata"]["uid"] == created["metadata"]["uid"]
    return (
        created["spec"]["clusterIP"]
        == ours["spec"]["clusterIP"]
        == dig(theirs, "spec", "clusterIP")
    )


async def test_a_generated_name_and_a_change_of_type_cost_no_new_service(syncing):
    await syncing.start(serviceTypes=["NodePort"])
    generated = service("web", type="NodePort") | {"metadata": {"generateName": "web-"}}
    created = await syncing.create(kinds.SERVICES, generated)
    assert await is_as_on_the_host(syncing, created)
    assert (await syncing.copy(kinds.SERVICES, Key.of(created).name))["spec"]["ports"] == created[
        "spec"
    ]["ports"]

    alias = service("alias", type="ExternalName", externalName="example.com")
    await syncing.create(kinds.SERVICES, alias)
    patch = {"spec": {"type": "ClusterIP", "externalName": None}}
    changed = await syncing.tenant.patch(kinds.SERVICES, syncing.key("alias"), patch)
    assert await is_as_on_the_host(syncing, changed)


async def test_a_copy_that_is_deleted_comes_back_with_its_address(syncing):
    await syncing.start()
    created = await syncing.create(kinds.SERVICES, service("web"))
    await syncing.settled()
    await syncing.host.delete_object(kinds.SERVICES, await syncing.copy(kinds.SERVICES, "web"))
    await until(lambda: syncing.copy(kinds.SERVICES, "web"))
    assert await is_as_on_the_host(syncing, created)


async def test_the_usual_services_lead_to_the_tenants_own_api_and_dns(syncing):
    await syncing.start()
    usual = {Key("default", "kubernetes"): "kubernetes", Key("kube-system", "kube-dns"): "dns"}
    for key, name in usual.items():
        real = await syncing.host.get(kinds.SERVICES, Key(syncing.root, name))

        async def leads_there(key=key, real=real):
            shown = await syncing.tenant.get(kinds.SERVICES, key)
            return dig(shown, "spec", "clusterIP") == real["spec"]["clusterIP"]

        await until(leads_there)
    assert not syncing.served.copies.of(kinds.SERVICES)
