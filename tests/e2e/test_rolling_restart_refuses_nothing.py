"""Every replica of the operator answers every tenant, also while all of them are replaced."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tenantry.api.lease import share_of
from tenantry.kube.objects import Key
from tenantry.programs.packages import KUBECTL
from tests.support.replicas import table
from tests.support.stacks import HOME
from tests.support.waiting import eventually
from tests.support.workloads import IDLE, container, pod, shell, wait_running

BUSY, DOZY = "streams-busy", "streams-dozy"


@pytest.fixture(scope="module")
def tenants(node):
    host = node.up(operator=True)
    try:
        busy, dozy = host.create_tenant(BUSY), host.create_tenant(DOZY)
        web = container(f"echo started; {IDLE}")
        busy.apply(pod("web", containers=[web], terminationGracePeriodSeconds=1))
        wait_running(busy, "web")
        eventually(lambda: shell(busy, "web", "echo reached"))
        yield busy, dozy
    finally:
        host("delete", "virtualcluster", BUSY, DOZY, "--ignore-not-found")


def replicas(host):
    """Their addresses, by name. Not those that are stopping."""
    pods = host.list("pods", "-n", HOME, "-l", "app.kubernetes.io/name=tenantry")
    staying = (p for p in pods if "deletionTimestamp" not in p["metadata"])
    return {p["metadata"]["name"]: p["status"].get("podIP") for p in staying}


def leads_to_all_replicas(tenant):
    found = tenant.host.get("endpointslice", "asleep", tenant.root)
    named = {e["targetRef"]["name"]: e["addresses"][0] for e in found["endpoints"]}
    return named == replicas(tenant.host)


def wait_asleep(tenant):
    tenant.host.wait_ready("vc", tenant.name, status="False", reason="Asleep")


@contextmanager
def again_and_again(*checks):
    """Each in a thread. The first failure is raised at the end."""
    enough = threading.Event()

    def repeat(check):
        while not enough.is_set():
            check()
        check()

    with ThreadPoolExecutor(len(checks)) as pool:
        running = [pool.submit(repeat, check) for check in checks]
        try:
            yield
        finally:
            enough.set()
    for one in running:
        one.result()


def test_commands_reviews_and_callers_get_through(tenants):
    busy, dozy = tenants
    host, before = busy.host, replicas(busy.host)
    host.patch("vc", DOZY, {"spec": {"sleepAfter": "10s"}})
    wait_asleep(dozy)
    eventually(lambda: leads_to_all_replicas(dozy))
    told = (
        busy.list("nodes")[0]["status"]["addresses"],
        busy.list("validatingwebhookconfigurations"),
    )

    def streams():
        assert shell(busy, "web", "echo reached") == "reached"
        assert busy("logs", "web") == "started\n"

    def review():
        asked = ("run", "astray", "--image=any", "--dry-run=server")
        said = busy.refusal(*asked, '--overrides={"spec": {"nodeName": "unknown"}}')
        assert "no Node of this cluster" in said

    def wake():
        # Without discovery, whose time-out a wake on a busy machine can outlast.
        assert "kube-system" in dozy("get", "--raw", "/api/v1/namespaces")

    with again_and_again(streams, review), ThreadPoolExecutor() as pool:
        host("rollout", "restart", "deployment/tenantry", "-n", HOME)
        eventually(lambda: before.keys() - replicas(host).keys())
        waking = pool.submit(wake)  # Just as the first replica stops.
        host("rollout", "status", "deployment/tenantry", "-n", HOME, "--timeout=5m")
        waking.result()
        eventually(lambda: not any(host.get("pod", name, HOME) for name in before))

    wait_asleep(dozy)
    eventually(lambda: leads_to_all_replicas(dozy))
    wake()
    host.patch("vc", DOZY, {"spec": {"sleepAfter": None}})
    now = busy.list("nodes")[0]["status"]["addresses"], busy.list("validatingwebhookconfigurations")
    assert now == told


def test_a_caller_gets_through_as_soon_as_the_tenant_says_that_it_sleeps(tenants):
    _, dozy = tenants
    dozy.host.patch("vc", DOZY, {"spec": {"sleepAfter": "5s"}})
    for _ in range(3):
        dozy.host("wait", f"vc/{DOZY}", "--for=jsonpath={.status.phase}=Sleeping", "--timeout=5m")
        assert "kube-system" in dozy("get", "--raw", "/api/v1/namespaces")
    dozy.host.patch("vc", DOZY, {"spec": {"sleepAfter": None}})


def test_a_command_through_any_replica_keeps_the_tenant_awake(tenants):
    busy, _ = tenants
    host = busy.host
    script = "echo begun; until [ -e /tmp/go ]; do sleep 1; done"
    kubectl = (*busy.launcher, KUBECTL.bin / "kubectl", f"--kubeconfig={busy.kubeconfig}")
    with subprocess.Popen(
        [*kubectl, "exec", "web", "--", "sh", "-c", script], stdout=subprocess.PIPE, text=True
    ) as command:
        try:
            assert command.stdout.readline() == "begun\n"
            # Whichever carries it is draining after this, and another holds the tenant.
            before = replicas(host)
            host("rollout", "restart", "deployment/tenantry", "-n", HOME)
            host("rollout", "status", "deployment/tenantry", "-n", HOME, "--timeout=5m")
            share = share_of(Key("default", BUSY))
            eventually(lambda: table(host).holder_of(share).identity.split("_")[0] not in before)

            host.patch("vc", BUSY, {"spec": {"sleep": True}})
            conditions = lambda: str(host.get("vc", BUSY)["status"]["conditions"])  # noqa: E731
            eventually(lambda: "kubectl exec in Pod default/web" in conditions())
            host.patch("vc", BUSY, {"spec": {"sleep": None}})
            shell(busy, "web", "touch /tmp/go")
            assert command.wait(60) == 0
        finally:
            command.kill()
    eventually(lambda: not any(host.get("pod", name, HOME) for name in before))


def test_metrics_come_through_any_replica(tenants):
    busy, _ = tenants
    eventually(lambda: "web" in busy("top", "pods"))
    for _ in range(12):  # Each is a new connection, which the Service sends to either.
        assert "web" in busy("top", "pods")
