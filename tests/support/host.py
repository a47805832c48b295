"""A host cluster, from the same code as `tenantry dev up`, and operators that run against it."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tenantry.dev import cluster
from tenantry.dev.embedded.folder import DevFolder
from tenantry.dev.node import chart, namespaces
from tenantry.dev.node.checkout import Checkout
from tenantry.kube.objects import digest
from tenantry.programs import packages, processes
from tenantry.programs.ports import free_port
from tests.support import forks
from tests.support.api import Api
from tests.support.clock import LAUNCHER, HostClock
from tests.support.kubectl import DirectKubectl
from tests.support.objects import crd, virtual_cluster
from tests.support.waiting import eventually

BIN = Path(sys.executable).parent
CHECKOUT = Path(__file__).parents[2]
KOPF_RUN = (BIN / "kopf", "run", "-m", "tenantry.handlers", "-A")


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def processes_under(path):
    """Found by their command line or folder, and so not by the means that the product uses."""
    found = {}
    for process in psutil.process_iter(["cmdline", "cwd", "name"]):
        if f"{path}/" in " ".join([*(process.info["cmdline"] or []), f"{process.info['cwd']}/"]):
            found[process.pid] = process.info["name"]
    return found


def assert_is_a_cluster_of_its_own(tenant, host):
    tenant("create", "namespace", "shop")
    tenant.apply(crd("Basket"))
    tenant("create", "deployment", "till", "-n", "shop", "--image=localhost/busybox:dev")
    eventually(lambda: tenant.list("replicasets", "-n", "shop"))

    assert host.get("namespace", "shop") is None
    assert host.get("crd", "baskets.example.com") is None
    assert not host.list("deployments,replicasets", "-A", "-l", "app=till")


def assert_a_watch_needs_no_list_first(kubectl):
    query = "watch=true&timeoutSeconds=1&fieldSelector=metadata.name=default"
    event = json.loads(kubectl("get", "--raw", f"/api/v1/namespaces?{query}"))
    assert (event["type"], event["object"]["metadata"].get("name")) == ("ADDED", "default"), event


def fetch(port, path, address="127.0.0.1"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{address}:{port}{path}", timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()
    except OSError:
        return None, ""


class Operator:
    address = "127.0.0.1"

    def __init__(self, host, *flags, env=None, command=None, **forking):
        self.port = free_port()
        self.log_path = host.folder.path / f"operator-{self.port}.log"
        settings = {
            "TENANTRY_PROVISIONER": "local",
            "TENANTRY_HTTP_ADDRESS": "127.0.0.1",
            "TENANTRY_HTTP_PORT": str(self.port),
        }
        self.clock_line, theirs = socket.socketpair()
        env = host.folder.environment() | settings | host.clock.environment(theirs) | (env or {})
        with self.log_path.open("w") as log, Path(os.devnull).open() as nothing, theirs:
            if host.forks_operators and not command and forks.can_have(env):
                files = (nothing, log, log, theirs)
                self.process = forks.Fork(["run", *flags], env, files, **forking)
            else:
                command = [*(command or (*LAUNCHER, "run")), *flags]
                streams = {"stdout": log, "stderr": log, "pass_fds": [theirs.fileno()]}
                self.process = subprocess.Popen(command, env=env, **streams)

    @property
    def handle(self):
        return psutil.Process(self.process.pid)

    @property
    def log(self):
        return self.log_path.read_text()

    def http(self, path):
        return fetch(self.port, path, self.address)

    def wait_ready(self):
        eventually(lambda: self.process.poll() is not None or self.http("/readyz")[0] == 200)
        assert self.process.poll() is None, self.log
        return self

    def last_line_of_failure(self):
        assert self.process.wait(60) == 1
        assert "Traceback" not in self.log
        return self.log.splitlines()[-1]

    def samples(self, name):
        families = text_string_to_metric_families(self.http("/metrics")[1])
        return [sample for family in families for sample in family.samples if sample.name == name]

    def metric(self, name, **labels):
        return sum(s.value for s in self.samples(name) if labels.items() <= s.labels.items())

    def writes(self):
        requests = self.samples("tenantry_api_requests_total")
        assert requests
        return sum(sample.value for sample in requests if sample.labels["method"] != "GET")

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.clock_line.close()


class Host(DirectKubectl):
    forks_operators = False
    """Tests turn it on. Benchmarks measure the real thing."""

    def __init__(self, path, launcher=()):
        self.folder = DevFolder.at(path)
        self.operators = []
        self.operator = self._usual = None
        self.clock = HostClock(self.operators)
        api = Api(self.folder.kubeconfig, self.network, keep_alive=True)
        super().__init__(self.folder.kubeconfig, launcher, api)

    def network(self):
        """A context in which this thread's own sockets reach the cluster."""
        return nullcontext()

    def up(self, *, operator):
        asyncio.run(cluster.up(self.folder, operator=operator))
        return self

    def down(self):
        self.kill_operators()
        asyncio.run(cluster.down(self.folder))

    def restart_api_server(self):
        asyncio.run(
            processes.stop([processes.find_in(self.folder.host)["kube-apiserver"]], grace=0)
        )
        self.up(operator=False)

    def launch_operator(self, *flags, **options):
        self.operators.append(Operator(self, *flags, **options))
        return self.operators[-1]

    def start_operator(self, *flags, **options):
        return self.launch_operator(*flags, **options).wait_ready()

    def start_usual_operator(self, *flags):
        """With the settings that `dev up` gives it. It can be trusted to clean up after a test."""
        self._usual = self.start_operator(
            f"--snapshot-url={self.folder.path / 'snapshots'}", *flags
        )
        self.operator = self._usual
        return self.operator

    @property
    def has_usual_operator(self):
        return self._usual is not None and self._usual.process.poll() is None

    def operator_process(self):
        return self.operator.handle

    def operator_queue(self, controller):
        status, text = self.operator.http(f"/debug/controllers/{controller}")
        return json.loads(text)["queue"] if status == 200 else None

    def kill_operators(self):
        while self.operators:
            self.operators.pop().kill()

    def cli(self, *args, **env):
        env = {**os.environ, "KUBECONFIG": str(self.kubeconfig), **self.clock.environment(), **env}
        if self.launcher:
            return run(*self.launcher, BIN / "tenantry", *args, env=env)
        return forks.tenantry(*args, env=env)

    def create_tenant(self, name, namespace="default", **spec):
        self.apply(virtual_cluster(name, namespace, **spec))
        return self.tenant(name, namespace)

    def tenant(self, name, namespace="default"):
        """Waits until it is Ready."""
        return Tenant(self, self.wait_ready("vc", name, namespace))


class NodeHost(Host):
    """With a real node. Its commands, and its tenants', run in the node's network."""

    def up(self, *, operator=False):
        asyncio.run(cluster.up(self.folder, operator=operator, node=True))
        return self.attach()

    def attach(self):
        """To the node that runs now: each start makes a new network."""
        self.launcher = namespaces.launcher(self.folder)
        return self

    def network(self):
        return namespaces.network_of(self.folder)

    def processes(self, *words):
        """Those in this node's containers whose command lines have all these words."""
        group = self.folder.cgroup
        return [
            process
            for process in psutil.process_iter(["cmdline"])
            if all(word in " ".join(process.info["cmdline"] or []) for word in words)
            and group in Path(f"/proc/{process.pid}/cgroup").read_text()
        ]

    def wait_for_dns(self, root):
        """A tenant's Ready is about its API. Its DNS server starts after that."""
        self("rollout", "status", "deployment/dns", "-n", root, "--timeout=2m")

    def operator_processes(self):
        return self.processes("tenantry run ")

    @contextmanager
    def paused(self, *words):
        [process] = self.processes(*words)
        process.suspend()
        try:
            yield
        finally:
            with suppress(psutil.NoSuchProcess):
                process.resume()

    def load_image(self):
        """Builds the operator's image if the source has changed, and returns its name."""
        loading = cluster.load_operator_image(self.folder, Checkout(CHECKOUT), print)
        self.image = asyncio.run(loading)
        return self.image.tags[0]

    def helm(self, *args):
        helm = (packages.HELM.bin / "helm", f"--kubeconfig={self.kubeconfig}")
        return succeed(*self.launcher, *helm, *args)

    def install_chart(self, *flags):
        """Values that are not among `flags` go back to the chart's own."""
        arguments = chart.install_arguments(Checkout(CHECKOUT), self.image)
        return self.helm(*arguments, "--reset-values", *flags)


class Tenant(DirectKubectl):
    def __init__(self, host, obj):
        metadata = obj["metadata"]
        self.host = host
        self.name = metadata["name"]
        self.namespace = metadata["namespace"]
        self.uid = metadata["uid"]
        self.status = obj["status"]
        self.root = self.status["clusterNamespace"]
        self.folder = host.folder.tenants / self.root
        kubeconfig = host.folder.path / f"{self.uid}.kubeconfig"
        super().__init__(kubeconfig, host.launcher, Api(kubeconfig, host.network))
        secret = host.secret(f"{self.name}-kubeconfig", metadata["namespace"])
        self.kubeconfig.write_bytes(secret["value"])

    def program(self, name):
        return eventually(lambda: processes.find_in(self.folder).get(name)).handle

    def recall(self, name):
        """A ConfigMap's data, as soon as the tenant answers."""
        return eventually(lambda: self.get("configmap", name))["data"]


def assert_nothing_is_left(host, obj):
    metadata, root = obj["metadata"], obj["status"]["clusterNamespace"]
    host.wait_gone("vc", metadata["name"], metadata["namespace"])
    assert not processes_under(host.folder.tenants / root)
    assert not (host.folder.tenants / root).exists()
    assert host.get("namespace", root) is None
    assert not host.list("secrets", "-A", "-l", f"tenantry.dev/owner-uid={metadata['uid']}")
    assert host.get("secret", f"inventory-{metadata['uid']}", "tenantry-system") is None
    entry = f"control-plane-{digest(metadata['namespace'])}-{metadata['name']}"
    assert host.get("secret", entry, "tenantry-system") is None
