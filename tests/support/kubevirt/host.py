"""A real API server, controller manager and scheduler, on which KubeVirt can be installed."""

import asyncio
import json
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tenantry.dev import cluster
from tenantry.dev.embedded.host import start_host
from tenantry.kube import yaml
from tenantry.kube.objects import dig
from tenantry.programs import packages
from tests.support.background import Background
from tests.support.chart import rendered
from tests.support.host import Host
from tests.support.kubevirt.kubelet import RUN, Kubelet
from tests.support.kubevirt.services import Services, write_egress_config
from tests.support.waiting import eventually

VERSION = "kubevirt.io/install-strategy-version"


def conditions(kubevirt):
    return {c["type"]: c for c in dig(kubevirt, "status", "conditions", default=[])}


def version_of(obj):
    return dig(obj, "metadata", "annotations", VERSION)


def virtual_machine(name="vm", **metadata):
    template = {"spec": {"domain": {"devices": {}}}}
    return {
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachine",
        "metadata": {"name": name, "namespace": "default", **metadata},
        "spec": {"runStrategy": "Halted", "template": template},
    }


@contextmanager
def virt_host(path, data, *, nodes=3, namespace="kubevirt", api_server_flags=None):
    host = VirtHost(path, data, namespace, api_server_flags or {})
    with ExitStack() as stack:
        # A socket's path must be short.
        sockets = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="virt-")))
        stack.callback(host.down)
        host.start(stack, sockets, [f"node-{n}" for n in range(nodes)])
        yield host


class VirtHost(Background, Host):
    def __init__(self, path, data, namespace, api_server_flags):
        super().__init__(path)
        self.data = data
        self.namespace = namespace
        self._flags = api_server_flags

    def up(self, *, operator=False):
        """Always with the flag that keeps the API server from calling made-up addresses."""
        asyncio.run(start_host(self.folder, api_server_flags=self._flags))
        return self

    def start(self, stack, sockets, nodes):
        self.folder.path.mkdir(exist_ok=True)
        asyncio.run(cluster.install_programs(lambda step: None))
        self._flags = {**self._flags, "egress-selector-config-file": write_egress_config(sockets)}
        self.up()
        program = packages.kubernetes_server(packages.KUBERNETES_VERSION).bin / "kube-scheduler"
        flags = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        scheduler = stack.enter_context(
            subprocess.Popen([program, *flags], stderr=subprocess.DEVNULL)
        )
        stack.callback(scheduler.kill)
        self._start_players(stack, sockets, nodes)
        for namespace in ("tenantry-system", self.namespace):
            self("create", "namespace", namespace)
        chart = rendered("--set=controllers={kubevirt}")
        self.apply(*(obj for obj in chart if obj["kind"] != "Deployment"))
        eventually(lambda: not any(dig(n, "spec", "taints") for n in self.list("nodes")))

    def _start_players(self, stack, sockets, nodes):
        started = threading.Event()

        async def play():
            self._loop, self._playing = asyncio.get_running_loop(), asyncio.current_task()
            async with self.folder.client() as self.client:
                self.kubelet = Kubelet(self.client, self.data, nodes)
                self.services = Services(self.client, sockets)
                await self.kubelet.register()
                started.set()
                with suppress(asyncio.CancelledError):
                    await asyncio.gather(self.kubelet.run(), self.services.run())

        thread = threading.Thread(target=asyncio.run, args=[play()], daemon=True)
        thread.start()
        assert started.wait(60)
        stack.callback(thread.join)
        stack.callback(self._loop.call_soon_threadsafe, self._playing.cancel)

    def set_fate(self, fate=lambda pod: RUN):
        self.kubelet.fate = fate
        self._loop.call_soon_threadsafe(self.kubelet.look_again)

    def operators_kubeconfig(self):
        """With the rights that the chart gives it, and no more."""
        config = yaml.load(self.kubeconfig.read_bytes(), source="kubeconfig")
        token = self("create", "token", "tenantry", "-n", "tenantry-system", "--duration=6h")
        config["users"][0]["user"] = {"token": token.strip()}
        path = self.folder.path / "operator.kubeconfig"
        path.write_text(json.dumps(config))
        return str(path)

    def launch_operator(self, *flags, env=None, **options):
        env = env or {"KUBECONFIG": self.operators_kubeconfig()}
        flags = flags or ("--controllers=kubevirt", "--install-crds=false")
        return super().launch_operator(*flags, env=env, **options)

    def own(self, kind, name):
        return self.get(kind, name, self.namespace)

    def kubevirt(self):
        return self.own("kubevirt", "kubevirt")

    def change(self, **spec):
        self.patch("kubevirt", "kubevirt", {"spec": spec}, "-n", self.namespace)

    def pod_uids(self):
        pods = self.list("pods", "-n", self.namespace, "-l", "app.kubernetes.io/managed-by")
        return {pod["metadata"]["uid"] for pod in pods}

    def install(self, variant="v1.9.0", **spec):
        kubevirt = self.data.kubevirt(variant, **spec)
        kubevirt["metadata"]["namespace"] = self.namespace
        self.apply(kubevirt)
        return self.wait_deployed()

    def wait_deployed(self):
        def check():
            obj = self.kubevirt()
            status = dig(obj, "status", default={})
            assert status.get("observedGeneration") == obj["metadata"]["generation"], conditions(
                obj
            )
            assert conditions(obj)["Available"]["reason"] == "AllComponentsReady", conditions(obj)
            assert status["phase"] == "Deployed"
            assert status["observedDeploymentID"] == status["targetDeploymentID"]
            return obj

        return eventually(check)

    def wait_says(self, condition_type, *words, name="kubevirt", namespace=None):
        def check():
            found = conditions(self.get("kubevirt", name, namespace or self.namespace))
            assert all(w in dig(found, condition_type, "message", default="") for w in words), found
            return found[condition_type]

        return eventually(check)

    def uninstall(self):
        self("delete", "kubevirt", "kubevirt", "-n", self.namespace, "--wait=false")
        self.wait_gone("kubevirt", "kubevirt", self.namespace)

    def settle(self, operator):
        """Until the operator has no pass to make."""

        def is_idle():
            queue = json.loads(operator.http("/debug/controllers/kubevirt")[1])["queue"]
            has_run = operator.metric("tenantry_reconcile_seconds_count", controller="kubevirt")
            return has_run and not (queue["waiting"] or queue["active"] or queue["failures"])

        eventually(is_idle)

    def leftovers(self):
        """Whatever has upstream's label or ours, pods and what follows them aside."""
        kinds = (
            "crd,clusterroles,clusterrolebindings,roles,rolebindings,sa,secrets,cm,svc,deploy,ds,"
            "pdb,jobs,apiservices,priorityclasses,validatingwebhookconfigurations,"
            "mutatingwebhookconfigurations,validatingadmissionpolicies,"
            "validatingadmissionpolicybindings"
        )
        labels = ("app.kubernetes.io/managed-by=virt-operator", "tenantry.dev/owner-uid")
        return {
            name
            for label in (*labels, "tenantry.dev/inventory")
            for name in self("get", kinds, "-A", "-l", label, "-o", "name").split()
        }
