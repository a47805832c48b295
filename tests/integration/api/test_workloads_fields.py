"""What the API server accepts under a ClusterVersion's `workloads`."""

import pytest

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.api.workloads import workloads_of
from tenantry.kube.problems import ApiError
from tests.support.objects import cluster_version


async def as_stored(client, **workloads):
    path, body = CLUSTER_VERSIONS.collection_path(""), cluster_version("tried", workloads=workloads)
    return workloads_of(await client.request("POST", path, params={"dryRun": "All"}, body=body))


async def test_a_range_must_be_a_network(client):
    policy = await as_stored(client, endpointRanges=["192.0.2.0/24", "2001:DB8::/32"])
    assert [*map(str, policy.endpoint_ranges)] == ["192.0.2.0/24", "2001:db8::/32"]
    for wrong in ("192.0.2.1/24", "192.0.2.0", "2001:db8::1/32"):
        with pytest.raises(ApiError, match="must be a network"):
            await as_stored(client, endpointRanges=[wrong])


async def test_the_quota_takes_only_what_is_counted(client):
    policy = await as_stored(client, quota={"secrets": 1, "networkpolicies": 2})
    assert (policy.limits["secrets"], policy.limits["networkpolicies"]) == (1, 2)
    with pytest.raises(ApiError, match="can limit"):
        await as_stored(client, quota={"jobs": 1})
