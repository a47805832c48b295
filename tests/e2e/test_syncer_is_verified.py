"""A tenant's API server takes logs and commands only from the syncer, whichever replica that is."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tenantry.apply.objects.pods import is_ready
from tenantry.clusters.callback import OwnIdentity
from tenantry.dev.node import namespaces
from tenantry.pki.certificates import KeyPair
from tests.support.host import succeed
from tests.support.stacks import HOME
from tests.support.waiting import eventually
from tests.support.workloads import IDLE, container, pod, shell, wait_running


@pytest.fixture(scope="module")
def tenant(node):
    host = node.up(operator=True)
    tenant = host.create_tenant("verified")
    tenant.apply(pod("web", containers=[container(f"echo genuine; {IDLE}")]))
    wait_running(tenant, "web")
    yield tenant
    host("delete", "virtualcluster", "verified")


class Forging(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"forged\n")


def api_server(tenant):
    return tenant.host.get("pod", "apiserver-0", tenant.root)


def logs(tenant):
    return tenant("logs", "web")


@contextmanager
def answering_for_the_syncer(tenant, authority):
    """Behind the syncer's own address and port, with a certificate for that address."""
    with ExitStack() as stack:
        for process in tenant.host.operator_processes():
            stack.enter_context(answering_for(process, tenant, authority))
        yield


@contextmanager
def answering_for(replica, tenant, authority):
    [node] = tenant.list("nodes")
    called = node["status"]["addresses"][0]["address"]
    port = node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]
    address = tenant.host.get("pod", replica.environ()["HOSTNAME"], HOME)["status"]["podIP"]
    with ExitStack() as stack:
        network = stack.enter_context(Path(f"/proc/{replica.pid}/ns/net").open())

        def listen():
            namespaces._enter(network.fileno())
            return ThreadingHTTPServer((address, 0), Forging)

        with ThreadPoolExecutor(1) as own_thread:
            server = stack.enter_context(own_thread.submit(listen).result())
        tls = OwnIdentity(called, authority).server_context()
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        nat = ("nsenter", f"--net=/proc/{os.getpid()}/fd/{network.fileno()}", "iptables", "-tnat")
        caller = api_server(tenant)["status"]["podIP"]
        rule = f"PREROUTING -s {caller} -p tcp --dport {port} -j DNAT".split()
        rule += ["--to-destination", f"{address}:{server.server_port}"]
        succeed(*nat, "-I", *rule)
        stack.callback(succeed, *nat, "-D", *rule)
        yield


def test_an_impostor_at_the_syncers_address_is_refused(tenant):
    host = tenant.host
    eventually(lambda: logs(tenant) == "genuine\n")
    # With the right CA it is believed, so nothing but its certificate stops it below.
    with answering_for_the_syncer(tenant, KeyPair.from_data(host.secret("syncer-ca", HOME))):
        assert logs(tenant) == "forged\n"

    node = tenant.list("nodes")[0]["metadata"]["name"]
    commands = (
        ("logs", "web"),
        ("exec", "web", "--", "true"),
        ("port-forward", "web", ":8080"),
        ("get", "--raw", f"/api/v1/nodes/{node}/proxy/containerLogs/default/web/main"),
    )
    # A tenant's administrator can have certificates signed by the second.
    for authority in (None, KeyPair.from_data(host.secret("root-ca", tenant.root))):
        with answering_for_the_syncer(tenant, authority):
            for command in commands:
                assert "certificate signed by unknown authority" in tenant.refusal(*command)
    assert logs(tenant) == "genuine\n"


def test_logs_and_commands_work_after_every_replica_is_replaced(tenant):
    host = tenant.host
    eventually(lambda: logs(tenant) == "genuine\n")
    # Another test may just have restarted it, and it answers before its probe has seen that.
    before = eventually(lambda: is_ready(found := api_server(tenant)) and found)

    host("delete", "pods", "--all", "-n", HOME)

    eventually(lambda: logs(tenant) == "genuine\n")
    assert shell(tenant, "web", "echo reached").strip() == "reached"
    after = api_server(tenant)
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert after["status"]["containerStatuses"] == before["status"]["containerStatuses"]


def test_they_come_back_by_themselves_after_the_ca_is_lost(tenant):
    before = api_server(tenant)["metadata"]["uid"]

    tenant.host("delete", "secret", "syncer-ca", "-n", HOME)

    eventually(lambda: (now := api_server(tenant)) and now["metadata"]["uid"] != before)
    eventually(lambda: logs(tenant) == "genuine\n")
