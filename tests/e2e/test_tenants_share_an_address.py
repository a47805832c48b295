"""Two tenants behind one port of a real Traefik, and a user who signs in through it."""

import json

import pytest
from yarl import URL

from tenantry.programs.ports import LOOPBACK
from tests.support import traefik
from tests.support.care import cli, client_with, with_token
from tests.support.issuer import issuer
from tests.support.objects import cluster_version, config_map, virtual_cluster
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")
DOMAIN, PORT = "tenants.test", 8443
NO_WORKLOADS = {"workloads": {"enabled": False}}


@pytest.fixture
def shared_address(host, tmp_path):
    traefik.install_gateway_api(host)
    try:
        host.apply(*traefik.gateway_objects(PORT, DOMAIN))
        with traefik.traefik(host, PORT, tmp_path):
            yield
    finally:
        host("delete", "--wait=false", "--ignore-not-found", "cv/gateway", "ingressclass/shared")
        traefik.remove_gateway_api(host)


@pytest.fixture
def real_issuer(host, tmp_path):
    address = host.list("nodes")[0]["status"]["addresses"][0]["address"]
    with issuer(tmp_path, address, host.network) as running:
        yield running


def through_traefik(tenant, name=None):
    """Its own kubeconfig, with what a wildcard in DNS would do."""
    config = json.loads(tenant("config", "view", "--raw", "-o", "json"))
    cluster = config["clusters"][0]["cluster"]
    assert cluster["server"] == f"https://{tenant.root}.{DOMAIN}:{PORT}"
    cluster["tls-server-name"] = name or URL(cluster["server"]).host
    cluster["server"] = f"https://{LOOPBACK}:{PORT}"
    return client_with(tenant, f"shared-{name}", json.dumps(config))


def test_each_is_reached_by_its_name_and_wakes_when_called(host, shared_address, real_issuer):
    route = {"domain": DOMAIN, "port": PORT}
    host.apply(
        cluster_version("inside", **NO_WORKLOADS),
        cluster_version(
            "ingress", expose="Ingress", ingress=route | {"className": "shared"}, **NO_WORKLOADS
        ),
        cluster_version(
            "gateway",
            expose="Gateway",
            gateway=route | {"name": "shared", "namespace": "default"},
            oidc=real_issuer.settings(clientID="{tenant}"),
            **NO_WORKLOADS,
        ),
        virtual_cluster("two", clusterVersionName="gateway"),
    )
    host.create_tenant("one", clusterVersionName="inside").apply(config_map("who", name_is="one"))
    cli(host, "upgrade", "one", "--cluster-version=ingress")
    one, two = host.tenant("one"), host.tenant("two")
    clients = {"one": through_traefik(one), "two": through_traefik(two)}
    eventually(lambda: clients["two"].apply(config_map("who", name_is="two")) is None)
    eventually(lambda: clients["one"].get("configmap", "who"))

    mistaken = through_traefik(one, f"{two.root}.{DOMAIN}")
    assert "unknown authority" in mistaken.refusal("get", "--raw", "/api")
    ann = with_token(clients["two"], real_issuer.token("ann", "default.two"))
    assert "oidc:ann" in eventually(lambda: ann("auth", "whoami"), 30)

    for name in clients:
        host.patch("vc", name, {"spec": {"sleepAfter": "10s"}})
    for name in clients:
        host.wait_ready("vc", name, status="False", reason="Asleep")
    endpoints = host.get("endpointslice", "asleep", one.root)["endpoints"]
    assert endpoints
    for endpoint in endpoints:
        reference = endpoint["targetRef"]
        replica = host.get("pod", reference["name"], reference["namespace"])
        assert endpoint["addresses"] == [replica["status"]["podIP"]]
    for name, client in clients.items():
        # Traefik takes up to two seconds to learn of an endpoint, and refuses calls until then.
        who = eventually(lambda client=client: client.get("configmap", "who"))
        assert who["data"] == {"name_is": name}
