"""A stream to a tenant's pod outlasts what it can, and otherwise does not look finished."""

import os
import subprocess
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tenantry.programs.packages import KUBECTL
from tests.support.host import succeed
from tests.support.replicas import table
from tests.support.waiting import eventually
from tests.support.workloads import container, pod, shell, wait_running

TICKING = "trap exit TERM; while echo tick; do sleep 1; done"
CUT = "the stream was cut before its end"


@pytest.fixture(scope="module")
def tenant(node):
    host = node.up(operator=True)
    tenant = host.create_tenant("streams")
    tenant.apply(pod("web", containers=[container(TICKING)], terminationGracePeriodSeconds=1))
    wait_running(tenant, "web")
    yield tenant
    host("delete", "virtualcluster", "streams")


@pytest.fixture
def begin(tenant, tmp_path):
    """Starts kubectl, and returns once it has printed something."""
    eventually(lambda: shell(tenant, "web", "echo reached"))

    def begin(*args, websockets=True):
        switches = ("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "KUBECTL_PORT_FORWARD_WEBSOCKETS")
        output = tmp_path / uuid.uuid4().hex
        process = subprocess.Popen(
            [*tenant.launcher, KUBECTL.bin / "kubectl", f"--kubeconfig={tenant.kubeconfig}", *args],
            env={**os.environ, **dict.fromkeys(switches, str(websockets).lower())},
            stdout=stack.enter_context(output.open("w")),
            stderr=subprocess.STDOUT,
        )
        stack.callback(process.kill)
        eventually(output.read_text)
        assert process.poll() is None, output.read_text()
        return lambda: (process.wait(60), output.read_text())

    with ExitStack() as stack:
        yield begin


def replicas(host):
    """Any of them may carry a stream."""
    return eventually(lambda: len(found := host.operator_processes()) == 2 and found)


@contextmanager
def resetting(process):
    """In that replica's own network: its connections to the host's API server are reset."""
    server = process.environ()["KUBERNETES_SERVICE_HOST"]
    rule = f"OUTPUT -d {server} -p tcp -j REJECT --reject-with tcp-reset".split()
    with Path(f"/proc/{process.pid}/ns/net").open() as network:
        iptables = ("nsenter", f"--net=/proc/{os.getpid()}/fd/{network.fileno()}", "iptables")
        succeed(*iptables, "-I", *rule)
        try:
            yield
        finally:
            succeed(*iptables, "-D", *rule)


def endless(begin):
    return [
        begin(*command, websockets=websockets)
        for command in (("exec", "web", "--", "sh", "-c", TICKING), ("attach", "-q", "web"))
        for websockets in (True, False)
    ]


def test_streams_say_so_when_the_hosts_side_breaks(tenant, begin):
    ends, log = endless(begin), begin("logs", "-f", "web")
    with ExitStack() as stack:
        for process in replicas(tenant.host):
            stack.enter_context(resetting(process))
        results, (_, lines) = [end() for end in ends], log()
    for status, output in results:
        assert status == 1
        assert f"{CUT}: the connection to the host's node was lost" in output
    assert f"tick\nerror: {CUT}" in lines


def test_a_command_outlasts_an_edit_of_its_tenant_and_every_replica(tenant, begin):
    host = tenant.host
    script = "echo first; until [ -e /tmp/go ]; do sleep 1; done; seq 50000; exit $0"
    whole = "first\n" + "".join(f"{number}\n" for number in range(1, 50001))
    good = [
        begin("exec", "web", "--", "sh", "-c", script, "0", websockets=w) for w in (True, False)
    ]
    bad = begin("exec", "web", "--", "sh", "-c", script, "7")

    host.patch("vc", tenant.name, {"spec": {"opaqueMetaPrefixes": ["edited.example"]}})
    host.wait_ready("vc", tenant.name)
    old = [process.environ()["HOSTNAME"] for process in replicas(host)]
    host("delete", "pod", *old, "-n", "tenantry-system", "--wait=false")
    eventually(lambda: (new := table(host).leader) and new.split("_")[0] not in old)
    eventually(lambda: shell(tenant, "web", "touch /tmp/go; echo done"))

    assert [end() for end in good] == [(0, whole)] * 2
    assert bad() == (7, f"{whole}command terminated with exit code 7\n")
    eventually(lambda: not any(host.get("pod", name, "tenantry-system") for name in old))


@pytest.mark.smoke
def test_streams_fail_when_their_replica_is_killed(tenant, begin):
    ends = endless(begin)
    ends += [begin("port-forward", "web", ":8080", websockets=w) for w in (True, False)]
    for process in replicas(tenant.host):
        process.kill()
    assert [end()[0] for end in ends] == [1] * len(ends)


def test_streams_that_outlast_the_drain_are_cut_with_the_cause(tenant, begin, node):
    node.install_chart("--set=drainTimeout=1s")
    try:
        eventually(lambda: len(node.list("pods", "-n", "tenantry-system")) == 2)
        eventually(lambda: shell(tenant, "web", "echo reached"))
        ends, log = endless(begin), begin("logs", "-f", "web")
        for process in replicas(node):
            process.terminate()
        for status, output in (end() for end in ends):
            assert status == 1
            assert f"{CUT}: the operator that carried it has stopped" in output
        assert f"tick\nerror: {CUT}" in log()[1]
    finally:
        node.up(operator=True)
