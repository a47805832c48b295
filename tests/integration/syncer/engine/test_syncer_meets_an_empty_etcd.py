import pytest

from tenantry.clusters.identity import Identity
from tenantry.kube import kinds
from tenantry.kube.objects import Key
from tenantry.syncer.tenant import identity
from tests.support.syncing import until
from tests.support.workloads import service


async def test_nothing_on_the_host_is_touched_for_data_that_is_not_the_tenants(syncing):
    await syncing.start()
    old = await syncing.create(kinds.SERVICES, service("old"))
    await until(lambda: syncing.copy(kinds.SERVICES, "old"))
    await syncing.settled()
    await syncing.stop()
    await syncing.tenant.delete_object(kinds.SERVICES, old)
    await syncing.create(kinds.SERVICES, service("new"))

    own, syncing.obj["status"]["dataId"] = syncing.obj["status"]["dataId"], "of-the-lost-etcd"
    await syncing.start(admits_all=True)  # No webhook is put into such a tenant either.
    assert await syncing.copy(kinds.SERVICES, "old")
    assert await syncing.lacks_copy(kinds.SERVICES, "new")

    syncing.obj["status"]["dataId"] = own
    syncing.publish()
    await until(lambda: syncing.lacks_copy(kinds.SERVICES, "old"))
    await until(lambda: syncing.copy(kinds.SERVICES, "new"))


@pytest.mark.parametrize("found", [None, Identity("another", None)])
async def test_a_missing_original_is_not_believed_on_the_word_of_a_watch(
    syncing, monkeypatch, found
):
    await syncing.start()
    await syncing.create(kinds.SERVICES, service("web"))
    await until(lambda: syncing.copy(kinds.SERVICES, "web"))
    await syncing.settled()
    asked = []

    async def read_identity(client):
        asked.append(client)
        return found

    monkeypatch.setattr(identity, "read_identity", read_identity)
    web = await syncing.get(kinds.SERVICES, "web")
    await syncing.tenant.delete(kinds.SERVICES, Key.of(web), uid=web["metadata"]["uid"])
    await until(lambda: asked)
    await syncing.settled()
    assert await syncing.copy(kinds.SERVICES, "web")
