"""`cluster connect` where the tenant's address works. The dev node has the way through a relay."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tenantry.kube import yaml
from tenantry.programs.packages import KUBECTL
from tenantry.programs.ports import free_port
from tests.support.care import cli
from tests.support.host import BIN
from tests.support.kubectl import Kubectl
from tests.support.leftovers import SHARED
from tests.support.objects import virtual_cluster
from tests.support.waiting import eventually

PLAIN = ("plain", "-n", SHARED)
KUBECTL_PATH = str(KUBECTL.bin / "kubectl")
# In short naps: Python sees a signal that comes just before a blocking call only after that call.
AWAITS_CTRL_C = (
    'import time; print(6 * 7, end="nd", flush=True); [time.sleep(0.1) for _ in range(1200)]'
)


@contextmanager
def connected(host, *tenant, script='echo "$KUBECONFIG"; read _'):
    command = [BIN / "tenantry", "cluster", "connect", *tenant, "--", "sh", "-c", script]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=host.folder.environment(), **streams) as process:
        yield process, Kubectl(Path(process.stdout.readline().strip()))


def test_a_command_runs_as_the_administrator_with_its_own_flags(host, shared_tenant):
    ask = (KUBECTL_PATH, "get", "namespace", "kube-system", "-n", "its-own", "-o", "json")
    result = host.cli("-n", SHARED, "cluster", "connect", "plain", "--", *ask)
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(result.stdout)["metadata"]["uid"] == shared_tenant.status["dataId"]


@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        (("--", "sh", "-c", "exit 7"), 7, ""),
        (("--", "sh", "-c", "kill -9 $$"), 137, ""),
        (("--", "no-such-program"), 127, "cannot run no-such-program"),
        (("--", "/etc/passwd"), 126, "cannot run /etc/passwd"),
        (("echo", "hello"), 2, "put -- before the command"),
    ],
)
def test_the_exit_status_is_the_commands(host, shared_tenant, words, status, says):
    result = host.cli("cluster", "connect", *PLAIN, *words)
    assert (result.returncode, result.stdout) == (status, "")
    assert says in result.stderr


def test_the_port_and_the_kubeconfig_are_private_and_go_at_a_signal(host, shared_tenant):
    script = 'trap "exit 5" TERM; echo "$KUBECONFIG"; read _'
    with connected(host, *PLAIN, script=script) as (process, tenant):
        for path in (tenant.kubeconfig, tenant.kubeconfig.parent):
            assert path.stat().st_mode & 0o077 == 0
        sockets = psutil.Process(process.pid).net_connections()
        assert [s.laddr.ip for s in sockets if s.status == "LISTEN"] == ["127.0.0.1"]
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 5
    assert not tenant.kubeconfig.parent.exists()


def test_ctrl_c_in_the_shell_leaves_the_connection_open(host, shared_tenant):
    terminal, theirs = pty.openpty()
    # Tests that run in the background have inherited that the signal is ignored.
    in_terminal = ["setsid", "--ctty", "--wait", "env", "--default-signal=INT"]
    command = [*in_terminal, BIN / "tenantry", "cluster", "connect", *PLAIN]
    env = host.folder.environment() | {"SHELL": "/bin/sh"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)

    def type_until(keys, shown):
        os.write(terminal, keys)
        seen = b""
        while shown not in seen:
            assert select.select([terminal], [], [], 60)[0], seen
            seen += os.read(terminal, 1024)

    with subprocess.Popen(command, env=env, **streams) as process:
        os.close(theirs)
        try:
            # With no job control, the key's signal reaches `tenantry` too.
            # One program, since a shell loses a signal that comes just before its `exec`.
            type_until(f"set +m; {sys.executable} -c '{AWAITS_CTRL_C}'\n".encode(), b"42nd")
            type_until(b"\x03", b"KeyboardInterrupt")
            type_until(b"kubectl get namespace default -o name; exit 3\n", b"namespace/default")
            assert process.wait(60) == 3
        finally:
            os.close(terminal)


@pytest.mark.long
def test_it_wakes_a_tenant_and_outlasts_its_api_server(host, namespace):
    tenant, shop = host.create_tenant("shop", namespace), ("shop", "-n", namespace)
    assert host.cli("cluster", "kubeconfig", *shop).stderr == ""
    cli(host, "sleep", *shop)
    warned = host.cli("cluster", "kubeconfig", *shop)
    assert (
        f"is asleep. From here, use: tenantry cluster connect shop -n {namespace}" in warned.stderr
    )
    assert warned.stdout == tenant.kubeconfig.read_text()
    with connected(host, *shop) as (_, through):
        assert through.get("namespace", "default")
        (server := tenant.program("kube-apiserver")).kill()
        eventually(lambda: not server.is_running())
        eventually(lambda: through.get("namespace", "default"))

    host.patch("vc", "shop", {"spec": {"sleepAfter": "10s"}}, "-n", namespace)
    idle = host.wait_ready("vc", "shop", namespace, status="False", reason="Asleep")
    assert host.cli("cluster", "kubeconfig", *shop).stderr == ""
    assert host.get("vc", "shop", namespace)["status"] == idle["status"]
    assert cli(host, "connect", *shop, "--", KUBECTL_PATH, "get", "--raw", "/readyz") == "ok"


def test_a_cluster_of_cluster_api_is_reached_by_its_own_kubeconfig(bare, namespace):
    """The host stands in for that cluster, and the test for the bridge."""
    bridge = virtual_cluster("bridge", namespace)
    bridge["metadata"]["annotations"] = {"cluster.x-k8s.io/name": "edge"}
    secret = {"apiVersion": "v1", "kind": "Secret"}
    secret["metadata"] = {"name": "edge-kubeconfig", "namespace": namespace}
    bare.apply(bridge, {**secret, "stringData": {"value": bare.kubeconfig.read_text()}})
    ready = {"type": "Ready", "status": "True", "reason": "ClusterRunning", "message": ""}
    status = {"conditions": [{**ready, "lastTransitionTime": "2020-01-01T00:00:00Z"}]}
    bare.patch("vc", "bridge", {"status": status}, "--subresource=status", "-n", namespace)
    connect = ("cluster", "connect", "bridge", "-n", namespace, "--")
    assert bare.cli(*connect, KUBECTL_PATH, "get", "--raw", "/readyz").stdout == "ok"

    silent = re.sub("https://.*", f"https://127.0.0.1:{free_port()}", bare.kubeconfig.read_text())
    bare.apply({**secret, "stringData": {"value": silent}})
    refused = bare.cli(*connect, "true")
    assert refused.returncode == 1 and "connection refused" in refused.stderr

    # Whoever may edit the Secret must not choose a program for a colleague's machine.
    document = yaml.load(bare.kubeconfig.read_bytes(), source="kubeconfig")
    document["users"][0]["user"] = {"exec": {"command": "true"}}
    bare.apply({**secret, "stringData": {"value": yaml.dump(document)}})
    assert "may hold only inline data" in bare.cli(*connect, "true").stderr
    bare("delete", "vc", "bridge", "-n", namespace)
