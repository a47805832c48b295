import json
import os
import re
import shutil
import socket
import uuid
from contextlib import suppress

import psutil
import pytest

from tenantry.dev.node.checkout import Checkout
from tenantry.kube.problems import Transient
from tests.support.host import BIN, CHECKOUT, Host, NodeHost, processes_under, run
from tests.support.kubectl import ready
from tests.support.machine import is_alive, machine, top_cgroups
from tests.support.waiting import eventually

BUSYBOX = "localhost/busybox:dev"
SERVE = ["httpd", "-f", "-p", "8080", "-h", "/etc"]


def dev(host, verb, *args, **options):
    return run(BIN / "tenantry", "dev", verb, "--dir", host.folder.path, *args, **options)


def up(host, *flags, **options):
    result = dev(host, "up", "--node", *flags, **options)
    assert result.returncode == 0, result.stderr
    return host.attach()


def pod(name, namespace, command, *, image=BUSYBOX, volume=None, **spec):
    """As confined as a control plane's: a user that no image knows, and a read-only root."""
    container = {
        "name": "main",
        "image": image,
        "command": command,
        "securityContext": {"readOnlyRootFilesystem": True},
        "volumeMounts": [{"name": "data", "mountPath": "/tmp"}],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": {"app": name}},
        "spec": {
            "containers": [container],
            "volumes": [{"name": "data", **(volume or {"emptyDir": {}})}],
            "securityContext": {"runAsUser": 4321, "runAsGroup": 4321, "fsGroup": 4321},
            "terminationGracePeriodSeconds": 0,
            **spec,
        },
    }


def wait_running(host, name, namespace):
    eventually(lambda: ready(host.get("pod", name, namespace)).get("status") == "True")


def output_of(host, namespace, image, *command):
    name = f"run-{uuid.uuid4().hex[:8]}"
    host.apply(pod(name, namespace, command, image=image, restartPolicy="Never"))

    def phase():
        return host.get("pod", name, namespace)["status"]["phase"]

    eventually(lambda: phase() in ("Succeeded", "Failed"))
    log = host("logs", name, "-n", namespace)
    assert phase() == "Succeeded", log
    return log


def write_to_a_volume(host, namespace):
    """Returns the volume's name."""
    claim = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data", "namespace": namespace},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }
    host.apply(claim)
    name = eventually(lambda: host.get("pvc", "data", namespace)["spec"].get("volumeName"))
    volume = {"persistentVolumeClaim": {"claimName": "data"}}
    host.apply(pod("writer", namespace, SERVE, volume=volume))
    wait_running(host, "writer", namespace)
    host("exec", "writer", "-n", namespace, "--", "sh", "-c", "echo kept > /tmp/note")
    return name


def everything_in(host):
    found = set()
    for pid in processes_under(host.folder.path):
        with suppress(psutil.NoSuchProcess):
            found |= {root := psutil.Process(pid), *root.children(recursive=True)}
    return found


@pytest.fixture
def namespace(node):
    name = f"node-{uuid.uuid4().hex[:8]}"
    node("create", "namespace", name)
    eventually(lambda: node.get("serviceaccount", "default", name))
    yield name
    node("delete", "namespace", name, "--wait=false")


@pytest.fixture
def fresh(tmp_path):
    host = NodeHost(tmp_path / "my node, né ici")
    yield host
    host.down()


def test_up_twice_down_and_up_again_beside_another_node(node, fresh):
    before = machine()
    up(fresh)
    assert ready(fresh.get("clusterversion", "default"))["status"] == "True"
    write_to_a_volume(fresh, "default")
    assert node.get("pod", "writer") is None

    def state():
        pods = fresh.list("pods", "-A")
        release = fresh.helm("history", "tenantry", "-n", "tenantry-system")
        return [(p["metadata"]["uid"], p["status"]["containerStatuses"]) for p in pods], release

    first = fresh.launcher, state()
    assert (up(fresh).launcher, state()) == first
    assert "was made with --node" in dev(fresh, "up").stderr

    running = everything_in(fresh)
    serving = [
        p for p in psutil.process_iter(["name"]) if p in running and p.info["name"] == "httpd"
    ]
    cgroups = top_cgroups(serving)
    assert cgroups
    assert dev(fresh, "down").returncode == 0
    assert not [process for process in running if is_alive(process)]
    assert not [cgroup for cgroup in cgroups if cgroup.exists()]
    assert machine() == before
    assert "is not running" in dev(fresh, "exec", "--", "true").stderr
    assert node("get", "--raw", "/readyz") == "ok"

    up(fresh)
    fresh("exec", "-n", "tenantry-system", "deployment/tenantry", "--", "true")
    wait_running(fresh, "writer", "default")
    assert fresh("exec", "writer", "--", "cat", "/tmp/note") == "kept\n"


def test_up_says_why_the_operator_fails_and_recovers(node, tmp_path, monkeypatch):
    broken = Checkout(tmp_path / "checkout")
    shutil.copytree(CHECKOUT, broken.path, ignore=shutil.ignore_patterns(".venv", ".git", ".ten*"))
    values = broken.chart / "values.yaml"
    values.write_text(re.sub(r"(?m)^controllers:.*", "controllers: [absent]", values.read_text()))
    with monkeypatch.context() as patch:
        patch.setattr(Checkout, "find", lambda: broken)
        with pytest.raises(Transient, match=r"the operator's pod tenantry-\S+ fails: .*absent"):
            node.up(operator=True)

    assert ready(up(node).get("clusterversion", "default"))["status"] == "True"
    assert "absent" not in node.helm("get", "manifest", "tenantry", "-n", "tenantry-system")


def test_services_and_pod_names_lead_to_the_pod(node, namespace):
    node.apply(
        pod("client", namespace, SERVE),
        pod("web", namespace, SERVE, hostname="web-0", subdomain="members"),
    )
    for name in ("client", "web"):
        wait_running(node, name, namespace)

    def asked_by_a_pod(name):
        request = f"printf 'GET /hostname HTTP/1.0\\r\\n\\r\\n' | nc -w 2 {name} 8080"
        return node.attempt("exec", "client", "-n", namespace, "--", "sh", "-c", request).stdout

    def address_of(name):
        lookup = ("nslookup", "-type=a", f"{name}.{namespace}.svc.cluster.local")
        return node.attempt("exec", "client", "-n", namespace, "--", *lookup).stdout

    assert "NXDOMAIN" in address_of("web-0.members")
    expose = ("expose", "pod", "web", "-n", namespace, "--port=8080")
    node(*expose, "--name=members", "--cluster-ip=None")
    node(*expose, "--type=NodePort")
    address = node.get("pod", "web", namespace)["status"]["podIP"]
    eventually(lambda: address in address_of("web-0.members"))

    service = node.get("service", "web", namespace)["spec"]
    assert service["clusterIP"] in eventually(lambda: address_of("web"))
    eventually(lambda: asked_by_a_pod(service["clusterIP"]).endswith("web-0\n"))
    node_address = node.list("nodes")[0]["status"]["addresses"][0]["address"]
    for target in ((service["clusterIP"], 8080), (node_address, service["ports"][0]["nodePort"])):
        with node.network(), socket.create_connection(target, timeout=30) as connection:
            connection.sendall(b"GET /hostname HTTP/1.0\r\n\r\n")
            assert connection.makefile().read().endswith("web-0\n")


def test_a_volume_is_writable_and_goes_with_its_claim(node, namespace):
    name = write_to_a_volume(node, namespace)
    folder = node.folder.node / "volumes" / name
    assert (folder / "note").read_text() == "kept\n"

    node("delete", "pod/writer", "pvc/data", "-n", namespace)
    node.wait_gone("pv", name)
    assert not folder.exists()


def test_no_route_leads_out(node):
    routes = json.loads(dev(node, "exec", "--", "ip", "-json", "route").stdout)
    # The workers' bridge is there once any test has started one.
    own = {"10.96.0.0/16": "pods", "10.244.0.0/16": "pods"}
    assert {r["dst"]: r["dev"] for r in routes} in (own, own | {"10.250.0.0/24": "workers"})
    assert dev(node, "exec", "--", "ip", "-6", "route", "show", "default").stdout == ""


def test_exec_keeps_the_callers_files_environment_streams_and_status(node, tmp_path):
    (tmp_path / "note").write_text("file ")
    script = 'cat - note; echo "$GREETING" >&2; kubectl get --raw /readyz; exit 7'
    options = {"input": "in ", "cwd": tmp_path, "env": {**os.environ, "GREETING": "hi"}}
    result = dev(node, "exec", "--", "sh", "-c", script, **options)
    assert (result.returncode, result.stdout, result.stderr) == (7, "in file ok", "hi\n")


@pytest.mark.parametrize(
    ("image", "command", "says"),
    [
        ("registry.k8s.io/kube-apiserver:v1.34.3", "kube-apiserver --version", "v1.34.3"),
        ("localhost/kube-controller-manager:v1.34.3", "kube-controller-manager --version", "v1.34"),
        ("registry.k8s.io/etcd:3.6.5-0", "etcd --version", "3.4.16"),
        ("localhost/etcd:3.6.5-0", "/usr/local/bin/etcdctl version", "3.4.16"),
    ],
)
def test_control_plane_images_run_as_any_user(node, namespace, image, command, says):
    assert says in output_of(node, namespace, image, *command.split())


def test_the_operators_image_has_its_tools_and_reaches_the_cluster(node, namespace):
    script = """
        tenantry --version; helm version; git --version
        kubectl auth whoami
        python -c 'import socket; print(socket.gethostbyname("kubernetes.default"))'
    """
    output = output_of(node, namespace, node.image.tags[0], "sh", "-ec", script)
    account = f"system:serviceaccount:{namespace}:default"
    for expected in ("tenantry 0.", "v4.2", "git version", account, "10.96.0.1\n"):
        assert expected in output


def test_the_operators_image_is_not_roots_and_keeps_nothing_of_its_build(node, namespace):
    lent = "/etc/pip.conf /etc/apt/sources.list /etc/apt/apt.conf.d/99proxy"
    script = f"id -u; find {lent} /src /opt/pip -size +0 2>/dev/null; true"
    spec = {"securityContext": {"runAsNonRoot": True}, "restartPolicy": "Never"}
    node.apply(pod("own", namespace, ["sh", "-c", script], image=node.image.tags[0], **spec))
    eventually(lambda: node.get("pod", "own", namespace)["status"]["phase"] == "Succeeded")
    assert node("logs", "own", "-n", namespace) == "65532\n"


def test_up_names_what_the_machine_lacks(fresh, tmp_path):
    for name in ("ctr", "containerd", "iptables", "ip", "mount", "unshare", "nsenter", "buildah"):
        (tmp_path / name).symlink_to(shutil.which(name))
    result = dev(fresh, "up", "--node", env={**os.environ, "PATH": str(tmp_path)})
    assert result.stderr == (
        "error: --node needs runc, nft, conntrack, busybox, debootstrap; "
        "run `apt-get install busybox-static conntrack debootstrap nftables runc`\n"
    )
    assert not fresh.folder.path.exists()


def test_a_folder_without_a_node_does_not_get_one(tmp_path):
    plain = Host(tmp_path)
    try:
        plain.up(operator=False)
        assert "was made without --node" in dev(plain, "up", "--node").stderr
    finally:
        plain.down()
