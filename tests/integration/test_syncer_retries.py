"""Whatever write of the syncer's fails, another pass finishes the job."""

from tenantry.kube import kinds
from tests.support.syncing import until
from tests.support.workloads import pod, service


async def test_a_pod_lives_and_ends_and_a_service_gets_the_hosts_address(syncing):
    await syncing.start()
    web = await syncing.create(kinds.SERVICES, service("web"))
    copy = await until(lambda: syncing.copy(kinds.SERVICES, "web"))
    assert copy["spec"]["clusterIP"] == web["spec"]["clusterIP"]

    await syncing.create(kinds.PODS, pod("web"))
    await syncing.tenant.delete_object(kinds.PODS, await syncing.run_pod("web"))
    await syncing.end_pod("web")
    await until(lambda: syncing.lacks(kinds.PODS, "web"))
