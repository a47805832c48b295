"""The chart's replicas on the dev node, what can happen to them, and a user who needs them."""

import itertools
import re
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tenantry.api.lease import SHARES, Table
from tenantry.apply.objects.pods import is_ready
from tenantry.kube import yaml
from tenantry.kube.objects import Key, dig, is_deleting
from tests.support.host import CHECKOUT
from tests.support.kubectl import Kubectl

HOME = "tenantry-system"


def assert_evenly_shared(table):
    held = [len(entry.shares) for entry in table.entries.values()]
    assert sum(held) == SHARES and max(held) - min(held) <= 1, f"the replicas hold {held}"


def pod_name(identity):
    return identity.partition("_")[0]


class ChartReplicas:
    def __init__(self, host):
        self._host = host
        self._rollouts = itertools.count()

    def pods(self):
        return {Key.of(pod).name: pod for pod in self._host.api.list("pods", HOME)}

    def table(self):
        return Table.of(self._host.get("lease", "tenantry", HOME))

    def assert_rolled_out(self):
        deployment, pods = self._host.get("deployment", "tenantry", HOME), self.pods()
        status, wanted = deployment["status"], deployment["spec"]["replicas"]
        assert status["observedGeneration"] == deployment["metadata"]["generation"]
        assert status.get("updatedReplicas") == len(pods) == wanted, "the rollout goes on"
        unready = [name for name, pod in pods.items() if is_deleting(pod) or not is_ready(pod)]
        assert not unready, f"{unready} are starting or stopping"
        return pods

    def assert_steady(self):
        """Returns the Lease's table."""
        pods, table = self.assert_rolled_out(), self.table()
        assert sorted(map(pod_name, table.entries)) == sorted(pods), "the Lease has others"
        assert_evenly_shared(table)
        return table

    def process_of(self, name):
        """By its cgroup, which has its container's ID."""
        [status] = self.pods()[name]["status"]["containerStatuses"]
        container = re.sub(".*/", "", status["containerID"])
        [process] = (
            process
            for process in self._host.operator_processes()
            if container in Path(f"/proc/{process.pid}/cgroup").read_text()
        )
        return process

    def resize(self, replicas):
        self._host.api.patch("deployment", "tenantry", {"spec": {"replicas": replicas}}, HOME)

    def resize_as_charted(self):
        """After `resize`, Helm refuses to set any other number."""
        values = (CHECKOUT / "charts/tenantry/values.yaml").read_bytes()
        self.resize(yaml.load(values, source="values.yaml")["replicas"])

    def restart(self):
        """As `kubectl rollout restart` does."""
        annotations = {"example.com/rollout": str(next(self._rollouts))}
        patch = {"spec": {"template": {"metadata": {"annotations": annotations}}}}
        self._host.api.patch("deployment", "tenantry", patch, HOME)

    def spare_the_backoff(self):
        """The kubelet would wait for minutes before it starts a container that has often ended."""
        for name, pod in self.pods().items():
            for status in dig(pod, "status", "containerStatuses", default=[]):
                if dig(status, "state", "waiting", "reason") == "CrashLoopBackOff":
                    self._host.api.delete("pod", name, HOME)


@contextmanager
def resuming(process):
    try:
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.resume()


class Execs:
    """Runs one new `kubectl exec` after another in these pods, each a tenant and a name."""

    def __init__(self, *pods):
        self.worked, self.failures = 0, []
        self._pods = pods
        self._enough = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._enough.set()
        self._thread.join()

    @staticmethod
    def failure_in(tenant, name, seconds=120):
        """kubectl's own time-out does not end one that has reached a paused replica."""
        impatient = Kubectl(tenant.kubeconfig, (*tenant.launcher, "timeout", str(seconds)))
        result = impatient.attempt("exec", name, "--", "echo", "heard")
        is_heard = (result.returncode, result.stdout) == (0, "heard\n")
        return None if is_heard else f"{tenant.name}: {result.stderr.strip() or result}"

    def _run(self):
        for tenant, name in itertools.cycle(self._pods):
            if failure := self.failure_in(tenant, name):
                self.failures.append(failure)
            self.worked += not failure
            if self._enough.wait(0.3):
                return
