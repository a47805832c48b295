"""A real API server behind the egress selector, with the tunnel's server as its own program."""

import asyncio
import base64
import json
import tempfile
from pathlib import Path

import pytest

from tenantry.pki.certificates import SERVER, KeyPair
from tenantry.tenants.nodes.agent.connector import Connector
from tests.support.agent import agent_objects, register, tunnel_server
from tests.support.objects import cluster_version
from tests.support.servers import http_server
from tests.support.tunnel import LOOPBACK, Authority
from tests.support.waiting import eventually, soon
from tests.support.workloads import pod, thing

pytestmark = pytest.mark.long
DRY_RUN = "--dry-run=server"


@pytest.fixture(scope="module")
def socket():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "egress.sock"


@pytest.fixture(scope="module")
def tenant(host, socket):
    connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": str(socket)}}}
    config = {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    }
    (file := socket.with_name("egress.json")).write_text(json.dumps(config))
    flags = {"apiServer": {"egress-selector-config-file": str(file)}}
    host.apply(cluster_version("tunnelled", extraFlags=flags))
    tenant = host.create_tenant("tunnelled", clusterVersionName="tunnelled")
    tenant.apply(*agent_objects())
    return tenant


def answer(request):
    """Logs, and a webhook that refuses everything."""
    if request.command == "GET":
        return 200, {}, b"a line of the log\n" * 100_000
    review = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
    verdict = {"uid": review["request"]["uid"], "allowed": False, "status": {"message": "says no"}}
    body = json.dumps({**review, "request": None, "response": verdict}).encode()
    return 200, {"Content-Type": "application/json"}, body


def logs_need_an_agent(tenant):
    assert "node one has no tunnel to this API server" in tenant.refusal("logs", "web")


def logs_arrive(tenant):
    assert tenant("logs", "web").count("a line of the log\n") == 100_000


def a_webhook_is_called_by_a_name_of_the_node(tenant, ca, port):
    addresses = [
        {"type": "InternalIP", "address": LOOPBACK},
        {"type": "Hostname", "address": "localhost"},
    ]
    tenant.patch("node", "one", {"status": {"addresses": addresses}}, "--subresource=status")
    spec = {"type": "ExternalName", "externalName": "localhost"}
    hook = {
        "name": "hook.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["*"],
                "resources": ["secrets"],
            }
        ],
        "clientConfig": {
            "service": {"name": "hook", "namespace": "default", "port": port},
            "caBundle": base64.b64encode(ca.pem.encode()).decode(),
        },
    }
    version, kind = "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"
    tenant.apply(thing("v1", "Service", "hook", spec=spec))
    tenant.apply(thing(version, kind, "hook", webhooks=[hook]))
    eventually(lambda: "says no" in tenant.refusal("create", "secret", "generic", "s", DRY_RUN))


def a_claim_to_its_address_takes_nothing(tenant):
    register(tenant, "two")
    # An API server keeps its connection, so this takes one that it does not have yet.
    endpoint = {"daemonEndpoints": {"kubeletEndpoint": {"Port": 1}}}
    tenant.patch("node", "one", {"status": endpoint}, "--subresource=status")
    eventually(lambda: "the nodes one and two both claim" in tenant.refusal("logs", "web"))
    tenant.api.delete("node", "two")
    eventually(lambda: "node one: connection refused" in tenant.refusal("logs", "web"))


async def test_logs_and_a_webhook_go_through_the_node(tenant, socket, tmp_path):
    ca = Authority(tmp_path, KeyPair.from_data(tenant.host.secret("root-ca", tenant.root)))
    serving = ca.issue("target", usage=SERVER, hosts=(LOOPBACK, "hook.default.svc"))
    kubelet = ca.kubelet("one")

    with http_server(answer, certificate=[serving]) as url:
        register(tenant, "one", port=(port := int(url.rpartition(":")[2])))
        tenant.apply(pod("web", nodeName="one"))
        with tunnel_server(tenant, ca, socket) as server:
            eventually(socket.exists)
            logs_need_an_agent(tenant)
            agent = Connector(f"{LOOPBACK}:{server.port}", lambda: ca.context(kubelet))
            running = asyncio.create_task(agent.run())
            await soon(lambda: agent.links)
            await asyncio.to_thread(logs_arrive, tenant)
        await soon(lambda: not agent.links)

        with tunnel_server(tenant, ca, socket, server.port) as server:
            await soon(lambda: agent.links)
            await asyncio.to_thread(logs_arrive, tenant)
            await asyncio.to_thread(a_webhook_is_called_by_a_name_of_the_node, tenant, ca, port)
            await asyncio.to_thread(a_claim_to_its_address_takes_nothing, tenant)
            server.terminate()
            assert await asyncio.to_thread(server.wait, 60) == 0
    running.cancel()
