import asyncio

import pytest
from aiohttp import web

from tenantry.kube.kinds import CRDS
from tests.support.objects import cluster_version
from tests.support.replicas import elect
from tests.support.waiting import soon

pytestmark = [pytest.mark.own_host, pytest.mark.long]


def is_kopfs(request):
    return request.headers["Accept"] == "*/*" and request.path == CRDS.collection_path("")


async def test_kopf_hears_of_one_that_came_between_its_discovery_and_its_watch(
    bare, proxy, tmp_path
):
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    lease["metadata"] = {"name": "tenantry", "namespace": "default"}
    bare.apply({**lease, "spec": {"holderIdentity": "another", "leaseDurationSeconds": 3600}})
    refused = []

    def refuse_its_list(request):
        if is_kopfs(request):
            refused.append(request)
            return web.json_response({}, status=500)
        return None

    proxy.answer = refuse_its_list
    flags = (*elect(), "--controllers=clusterversion", "--namespace=default")
    env = {"KUBECONFIG": proxy.write_kubeconfig(tmp_path / "kubeconfig")}
    operator = bare.launch_operator(*flags, env=env)
    await soon(lambda: refused)
    assert bare.get("crd", "clusterversions.tenancy.x-k8s.io") is None
    bare.patch("lease", "tenantry", {"spec": {"holderIdentity": ""}}, "-n", "default")
    await soon(lambda: "Ready, with controllers" in operator.log)

    proxy.answer = lambda request: None
    bare.apply(cluster_version("heard"))
    await asyncio.to_thread(bare.wait_ready, "cv", "heard")
