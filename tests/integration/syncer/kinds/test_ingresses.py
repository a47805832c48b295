"""An Ingress takes the default way down and up, with its Secret and its events."""

import pytest

from tenantry.api.clusterversion import CLUSTER_VERSIONS
from tenantry.controller.events import record_event, reference_to
from tenantry.kube import kinds
from tenantry.kube.objects import Key, dig
from tenantry.kube.problems import ApiError
from tests.support.objects import cluster_version
from tests.support.syncing import until


async def test_an_ingress_is_served_for_as_long_as_ingresses_are_enabled(syncing):
    await syncing.start(ingresses={"enabled": True})
    key, host = syncing.key("web"), f"{syncing.namespace}.example"
    await syncing.create(kinds.SECRETS, kinds.SECRETS.new(key, stringData={"a": "b"}))
    spec = {"rules": [{"host": host}], "tls": [{"hosts": [host], "secretName": "web"}]}
    await syncing.create(kinds.INGRESSES, kinds.INGRESSES.new(key, spec=spec))
    copy = await until(lambda: syncing.copy(kinds.INGRESSES, "web"))
    assert copy["spec"] == spec
    assert (await syncing.copy(kinds.SECRETS, "web"))["type"] == "Opaque"

    status = {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}
    patch = {"status": status}
    await syncing.host.patch(kinds.INGRESSES, Key.of(copy), patch, subresource="status")

    async def has_address():
        return dig(await syncing.get(kinds.INGRESSES, "web"), "status") == status

    await until(has_address)
    about = reference_to(kinds.INGRESSES, Key.of(copy), copy["metadata"]["uid"])
    await record_event(syncing.host, about, "Trouble", "from the host", warning=True)
    assert await until(lambda: syncing.warnings("web")) == ["from the host"]

    syncing.version["spec"]["workloads"]["ingresses"]["enabled"] = False
    syncing.publish()
    await until(lambda: syncing.lacks_copy(kinds.INGRESSES, "web"))
    await until(lambda: syncing.lacks_copy(kinds.SECRETS, "web"))


async def test_no_name_of_an_api_server_can_be_taken(syncing):
    await syncing.start(ingresses={"enabled": True})
    gateway = {"domain": "tenants.api.example", "name": "shared", "namespace": "edge"}
    version = cluster_version("another", expose="Gateway", gateway=gateway)
    version["metadata"] |= {"uid": "another", "resourceVersion": "1"}
    syncing.context.informers.feed(CLUSTER_VERSIONS).observe(None, version)

    def ingress(host):
        return kinds.INGRESSES.new(syncing.key("web"), spec={"rules": [{"host": host}]})

    for host in ("a-123456-b.tenants.api.example", "*.tenants.api.example", "*.api.example"):
        with pytest.raises(ApiError, match="in use outside this tenant"):
            await syncing.create(kinds.INGRESSES, ingress(host))
    await syncing.create(kinds.INGRESSES, ingress("web.api.example"))
    await until(lambda: syncing.copy(kinds.INGRESSES, "web"))
