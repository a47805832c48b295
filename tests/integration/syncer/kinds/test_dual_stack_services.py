"""On a host with both IP families, a Service has the same addresses on both sides."""

import pytest

from tenantry.kube import kinds
from tenantry.kube.objects import only
from tenantry.tenants.provisioners.local import loopback
from tests.support.host import Host
from tests.support.workloads import service

RANGES = "10.96.0.0/16,fd00:96::/112"


def dual_stack_cluster(folder):
    cluster = Host(folder)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(loopback, "DEFAULT_SERVICE_CIDR", RANGES)
            cluster.up(operator=False)
        yield cluster
    finally:
        cluster.down()


@pytest.fixture
def bare_cluster(tmp_path_factory):
    yield from dual_stack_cluster(tmp_path_factory.mktemp("host"))


@pytest.fixture
def tenant_cluster(tmp_path_factory):
    yield from dual_stack_cluster(tmp_path_factory.mktemp("tenant"))


@pytest.mark.long
async def test_a_service_has_the_families_that_it_asks_for_and_keeps_its_uid(syncing):
    async def families(replied):
        await syncing.settled()
        name = replied["metadata"]["name"]
        ours, theirs = [await get(kinds.SERVICES, name) for get in (syncing.get, syncing.copy)]
        assert ours["metadata"]["uid"] == replied["metadata"]["uid"]
        shown = [only(side["spec"], "clusterIPs", "ipFamilies") for side in (replied, ours, theirs)]
        assert shown == [shown[0]] * 3
        return shown[0]["ipFamilies"]

    async def create(name, **spec):
        return await families(await syncing.create(kinds.SERVICES, service(name, **spec)))

    async def change(name, policy):
        patch = {"spec": {"ipFamilyPolicy": policy}}
        return await families(await syncing.tenant.patch(kinds.SERVICES, syncing.key(name), patch))

    syncing.obj["status"]["serviceCidr"] = RANGES
    await syncing.start()
    assert await create("plain") == ["IPv4"]
    assert await create("six", ipFamilies=["IPv6"]) == ["IPv6"]
    assert await create("both", ipFamilyPolicy="RequireDualStack") == ["IPv4", "IPv6"]
    assert await change("plain", "PreferDualStack") == ["IPv4", "IPv6"]
    assert await change("both", "SingleStack") == ["IPv4"]
