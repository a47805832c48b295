"""A worker behind NAT is reached across restarts, a new CA and more replicas."""

import base64
import json
import random
import subprocess
from contextlib import contextmanager

from tenantry.api.wellknown import ROTATE_CA
from tenantry.kube.conditions import is_true
from tenantry.kube.objects import dig, encode_data
from tenantry.kube.rest.connection import current_entries
from tenantry.pki.bundles import read_bundle
from tenantry.pki.certificates import SERVER, KeyPair, is_signed_by
from tenantry.programs.packages import KUBECTL
from tenantry.tenants.nodes.agent.delivery import TRUST_ANNOTATION
from tenantry.tenants.nodes.agent.files import KubeletFiles
from tests.support.agent import process_in
from tests.support.host import fetch
from tests.support.tunnel import Authority
from tests.support.waiting import eventually
from tests.support.workers import add_worker, own_nodes_tenant
from tests.support.workloads import SERVE, container, pod, service, shell, thing, wait_running

NAME = "tunnel"
FILES = KubeletFiles()
AGGREGATED = """
import http.server, json, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path.startswith("/apis/demo") else 404)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        found = {"kind": "APIResourceList", "groupVersion": "demo.example.com/v1", "resources": []}
        self.wfile.write(json.dumps(found | {"user": self.headers["X-Remote-User"]}).encode())
server = http.server.ThreadingHTTPServer(("", 8080), Handler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/tls/pair.pem")
server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
"""


def agent_pod(tenant):
    (found,) = tenant.list("pods", "-n", "kube-system", "-l", "k8s-app=tenantry-agent")
    return found


def containers_of(found):
    return [status["containerID"] for status in found["status"]["containerStatuses"]]


def api_servers(tenant):
    return tenant.host.list("pods", "-n", tenant.root, "-l", "component-name=apiserver")


def kubelet_of(worker):
    return int(worker.run("pidof", "kubelet"))


def wait_annotated(worker):
    def is_delivered():
        digest = worker.tenant.get("configmap", "tenantry-agent", "kube-system")["data"]["digest"]
        return dig(worker.node(), "metadata", "annotations", TRUST_ANNOTATION) == digest

    eventually(is_delivered)


def wait_reached(tenant, *flags):
    eventually(lambda: tenant("logs", "web", *flags) == "started\n")


@contextmanager
def kubectl_running(tenant, *args):
    command = [*tenant.launcher, KUBECTL.bin / "kubectl", f"--kubeconfig={tenant.kubeconfig}"]
    with subprocess.Popen([*command, *args], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def ports_and_files_pass(tenant, folder):
    assert tenant("get", "--raw", "/api/v1/namespaces/default/pods/web:8080/proxy/") == "web\n"
    with kubectl_running(tenant, "port-forward", "web", ":8080") as forward:
        port = int(forward.stdout.readline().split()[2].rpartition(":")[2])
        with tenant.host.network():
            assert fetch(port, "/") == (200, "web\n")
    (folder / "sent").write_bytes(data := random.Random(1).randbytes(20 * 2**20))
    tenant("cp", folder / "sent", "web:/tmp/file")
    tenant("cp", "web:/tmp/file", folder / "back")
    assert (folder / "back").read_bytes() == data


def a_client_that_stops_reading_holds_up_no_other(tenant):
    with kubectl_running(tenant, "exec", "web", "--", "yes") as stalled:
        assert stalled.stdout.readline() == "y\n"
        for _ in range(3):
            assert shell(tenant, "web", "hostname") == "web"
        assert len(stalled.stdout.read(2**23)) == 2**23


def an_aggregated_api_answers(tenant, folder):
    ca = Authority(folder)
    pair = ca.issue("demo", usage=SERVER, hosts=("demo.default.svc",)).read_bytes()
    server = {
        "name": "main",
        "image": agent_pod(tenant)["spec"]["containers"][0]["image"],
        "command": ["python", "-c", AGGREGATED],
        "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
    }
    labelled = {"labels": {"app.kubernetes.io/name": "demo"}}
    volumes = [{"name": "tls", "secret": {"secretName": "demo"}}]
    spec = {
        "group": "demo.example.com",
        "version": "v1",
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "service": {"name": "demo", "namespace": "default", "port": 80},
        "caBundle": base64.b64encode(ca.pem.encode()).decode(),
    }
    tenant.apply(
        thing("v1", "Secret", "demo", data=encode_data({"pair.pem": pair})),
        pod("demo", metadata=labelled, containers=[server], volumes=volumes),
        service("demo"),
        thing("apiregistration.k8s.io/v1", "APIService", "v1.demo.example.com", spec=spec),
    )
    eventually(lambda: is_true(tenant.get("apiservice", "v1.demo.example.com"), "Available"))
    assert json.loads(tenant("get", "--raw", "/apis/demo.example.com/v1"))["user"] == "admin"
    tenant.api.delete("apiservice", "v1.demo.example.com")


def it_comes_back_after_a_kill_of_either_end(tenant):
    for found, end in ((agent_pod(tenant), "agent"), (api_servers(tenant)[0], "tunnel")):
        with kubectl_running(tenant, "logs", "-f", "web") as following:
            assert following.stdout.readline() == "started\n"
            process_in(found, end).kill()
            following.wait(60)
        wait_reached(tenant)


def a_new_ca_restarts_only_the_kubelet(worker):
    tenant, host = worker.tenant, worker.tenant.host
    old, kubelet = worker.read(FILES.authority), kubelet_of(worker)
    running = [containers_of(found) for found in (agent_pod(tenant), tenant.get("pod", "web"))]
    host.patch("vc", NAME, {"metadata": {"annotations": {ROTATE_CA: "1s@1"}}})
    eventually(lambda: dig(host.get("vc", NAME), "status", "caRotation", "finishedAt"), 400)
    host.tenant(NAME)  # Writes the new kubeconfig.
    new = KeyPair.from_data(host.secret("root-ca", tenant.root)).certificate
    eventually(lambda: read_bundle(worker.read(FILES.authority))[0] == [new])
    wait_annotated(worker)

    assert new not in read_bundle(old)[0]
    cluster, _ = current_entries(worker.read(FILES.kubeconfig).encode(), source="kubelet.conf")
    assert read_bundle(base64.b64decode(cluster["certificate-authority-data"]).decode())[0] == [new]
    for purpose in ("client", "server"):
        assert is_signed_by(
            KeyPair(worker.read(FILES.pair(purpose)).encode(), b"").certificate, new
        )
    assert worker.attempt("test", "-e", FILES.restart_note).returncode == 1
    assert kubelet_of(worker) != kubelet
    wait_reached(tenant)
    worker.wait_ready()
    assert [containers_of(f) for f in (agent_pod(tenant), tenant.get("pod", "web"))] == running


def start_web(worker):
    worker.tenant.apply(pod("web", containers=[container(f"echo started; {SERVE}")]))
    wait_running(worker.tenant, "web")
    wait_annotated(worker)
    wait_reached(worker.tenant)


def test_a_worker_behind_nat_is_reached_through_all_of_it(host, tmp_path):
    with own_nodes_tenant(host, NAME) as tenant:
        worker = add_worker(tenant, "--nat")
        kubelet = kubelet_of(worker)
        start_web(worker)

        ports_and_files_pass(tenant, tmp_path)
        a_client_that_stops_reading_holds_up_no_other(tenant)
        an_aggregated_api_answers(tenant, tmp_path)
        it_comes_back_after_a_kill_of_either_end(tenant)
        assert kubelet_of(worker) == kubelet, "with no rotation, nothing restarts it"
        a_new_ca_restarts_only_the_kubelet(worker)


def test_each_of_three_replicas_reaches_it_also_after_one_is_replaced(host):
    def reached_from_all():
        eventually(lambda: [is_true(found, "Ready") for found in api_servers(tenant)] == [True] * 3)
        for found in api_servers(tenant):
            server = f"--server=https://{found['status']['podIP']}:6443"
            wait_reached(tenant, server, "--tls-server-name=kubernetes")

    with own_nodes_tenant(host, NAME, version={"replicas": 3}) as tenant:
        start_web(add_worker(tenant, "--nat"))
        reached_from_all()
        host("delete", "pod", "apiserver-1", "-n", tenant.root)
        reached_from_all()
