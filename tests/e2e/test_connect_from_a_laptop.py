"""A user with only `edit` in one namespace, on a machine that reaches only the host's API."""

import hashlib
import os
import subprocess
from contextlib import contextmanager

import pytest

from tenantry.programs.packages import KUBECTL
from tests.support.host import run
from tests.support.kubectl import Kubectl
from tests.support.laptop import laptop_of
from tests.support.objects import cluster_version, config_map, virtual_cluster
from tests.support.stacks import Stack, config_map_template
from tests.support.waiting import eventually
from tests.support.workloads import SERVE, container, pod, thing, wait_running

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")

TEAM = "laptop-team"
SHOP = ("shop", "-n", TEAM)


@pytest.fixture
def ann(host, tmp_path):
    host("create", "namespace", TEAM)
    host("label", "namespace", TEAM, "pod-security.kubernetes.io/enforce=restricted")
    host("create", "rolebinding", "ann", "-n", TEAM, "--clusterrole=edit", "--user=ann")
    hard = "--hard=pods=3,requests.cpu=1,limits.cpu=1,requests.memory=1Gi,limits.memory=1Gi"
    host("create", "quota", "all", "-n", TEAM, hard)
    limits = [{"type": "Container", "min": {"memory": "100Mi"}}]
    host.apply(thing("v1", "LimitRange", "least", TEAM, spec={"limits": limits}))
    with laptop_of(host, tmp_path, "ann") as laptop:
        yield laptop
    host("delete", "namespace", TEAM, "--wait=false")


def relays(host, kind="jobs"):
    found = host.list(kind, "-n", TEAM, "-l", "app.kubernetes.io/name=tenantry-relay")
    return {obj["metadata"]["name"] for obj in found}


@contextmanager
def following(kubectl, *args):
    command = [*kubectl.launcher, "timeout", "2m", KUBECTL.bin / "kubectl"]
    command += [f"--kubeconfig={kubectl.kubeconfig}", f"--cache-dir={kubectl.kubeconfig}-cache"]
    with subprocess.Popen([*command, *args], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout
        finally:
            process.terminate()


def test_a_tenant_is_used_from_outside_the_host(host, ann):
    root = it_is_created_in_a_few_lines(host, ann)
    its_own_kubeconfig_does_not_work_here(ann)

    with ann.connected(*SHOP) as (vanishing, lost):
        (abandoned,) = relays(host)
        vanishing.kill()
    with ann.connected(*SHOP) as (session, shop):
        (own,) = relays(host) - {abandoned}
        assert not lost.kubeconfig.exists()
        assert shop.kubeconfig.stat().st_mode & 0o077 == 0
        assert "system:masters" in shop("auth", "whoami")
        assert "x509" in shop.refusal("--tls-server-name=other.example", "get", "namespaces")
        streams_work(ann, shop)
        a_user_is_let_in_and_shut_out(ann, shop)

        host("delete", "pod", "apiserver-0", "-n", root)
        eventually(lambda: shop.get("configmap", "second"))
        eventually(lambda: abandoned not in relays(host))
        eventually(lambda: host.get("job", own, TEAM)["spec"]["activeDeadlineSeconds"] > 70)
        only_relays = "--pod-selector=app.kubernetes.io/name=tenantry-relay"
        assert own in host("drain", "tenantry-dev", only_relays, "--dry-run=server")
        host("delete", "pods", "--all", "-n", TEAM)
        assert shop.get("configmap", "second")
        print("", file=session.stdin, flush=True)
        assert session.wait(60) == 0
    assert not [*ann.temporary.iterdir()]
    assert not relays(host)

    it_is_woken(ann)
    a_closed_namespace_is_named_as_the_cause(ann)
    a_relay_that_cannot_start_says_why(host, ann)


def it_is_created_in_a_few_lines(host, ann):
    created = ann.cli("cluster", "create", *SHOP)
    print(created.stderr)
    assert created.returncode == 0
    assert created.stdout.splitlines()[-1].strip() == f"tenantry cluster connect shop -n {TEAM}"
    lines = created.stderr.splitlines()
    assert len(set(lines)) == len(lines) <= 6
    root = host.get("vc", "shop", TEAM)["status"]["clusterNamespace"]
    for closed in (root, "tenantry-system"):
        assert "forbidden" in ann.refusal("get", "pods", "-n", closed)
    return root


def its_own_kubeconfig_does_not_work_here(ann):
    printed = ann.cli("cluster", "kubeconfig", *SHOP)
    assert "cannot be reached from this machine" in printed.stderr
    assert f"tenantry cluster connect shop -n {TEAM}" in printed.stderr
    plain = Kubectl(ann.kubeconfig.with_name("plain"), ann.launcher)
    plain.kubeconfig.write_text(printed.stdout)
    assert "unreachable" in plain.refusal("get", "--raw", "/readyz")


def streams_work(ann, shop):
    shop.apply(pod("web", containers=[container(f"echo early; {SERVE}")]), config_map("first"))
    wait_running(shop, "web")
    text = os.urandom(4 * 2**20).hex()
    echoed = shop("exec", "-i", "web", "--", "cat", stdin=text)
    assert hashlib.sha256(echoed.encode()).digest() == hashlib.sha256(text.encode()).digest()
    with following(shop, "logs", "-f", "web") as log:
        assert log.readline() == "early\n"
        shop("exec", "web", "--", "sh", "-c", "echo late >/proc/1/fd/1")
        assert log.readline() == "late\n"
    with following(shop, "get", "configmaps", "--watch", "-o", "name") as names:
        assert "configmap/first\n" in names
        shop.apply(config_map("second"))
        assert "configmap/second\n" in names
    with following(shop, "port-forward", "web", "18080:8080") as said:
        assert "Forwarding" in said.readline()
        get = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:18080').read())"
        assert "web" in run(*ann.launcher, "python3", "-c", get).stdout


def a_user_is_let_in_and_shut_out(ann, shop):
    issued = ann.cli("cluster", "kubeconfig", *SHOP, "--user=bob", "--group=dev")
    assert issued.returncode == 0, issued.stderr
    shop("create", "rolebinding", "dev", "--clusterrole=edit", "--group=dev")
    # His kubeconfig names the tenant's own address, which works for him but not on this laptop.
    bob = Kubectl(ann.kubeconfig.with_name("bob"), ann.launcher)
    bob.kubeconfig.write_text(issued.stdout)
    here = shop("config", "view", "-o", "jsonpath={..server} {..tls-server-name}").split()
    bob("config", "set-cluster", "shop", f"--server={here[0]}", f"--tls-server-name={here[1]}")
    assert bob("exec", "web", "--", "echo", "in") == "in\n"
    revoked = ann.cli("cluster", "revoke", *SHOP, "--user=bob")
    assert revoked.returncode == 0, revoked.stderr
    assert "forbidden" in bob.refusal("get", "--raw", "/api/v1/namespaces/default/pods")


def it_is_woken(ann):
    assert ann.cli("cluster", "sleep", *SHOP, "--force").returncode == 0
    script = "kubectl get configmap second -o name; exit 7"
    woken = ann.cli("cluster", "connect", *SHOP, "--", "sh", "-c", script)
    print(woken.stderr)
    assert (woken.returncode, woken.stdout) == (7, "configmap/second\n")


def a_closed_namespace_is_named_as_the_cause(ann):
    closed = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    ann.apply(thing("networking.k8s.io/v1", "NetworkPolicy", "closed", TEAM, spec=closed))
    refused = ann.cli("cluster", "connect", *SHOP, "--", "true")
    assert refused.returncode == 1 and "NetworkPolicy" in refused.stderr

    relay = {"matchLabels": {"app.kubernetes.io/name": "tenantry-relay"}}
    out = {"podSelector": relay, "policyTypes": ["Egress"], "egress": [{}]}
    ann.apply(thing("networking.k8s.io/v1", "NetworkPolicy", "relay", TEAM, spec=out))
    assert ann.cli("cluster", "connect", *SHOP, "--", "kubectl", "get", "pods").returncode == 0


def a_relay_that_cannot_start_says_why(host, ann):
    host.patch("resourcequota", "all", {"spec": {"hard": {"pods": "0"}}}, "-n", TEAM)
    eventually(lambda: host.get("resourcequota", "all", TEAM)["status"]["hard"]["pods"] == "0")
    refused = ann.cli("cluster", "connect", *SHOP, "--", "true")
    assert refused.returncode == 1
    assert "exceeded quota: all" in refused.stderr.splitlines()[-1]
    assert not relays(host)


def test_a_stack_reaches_a_tenant_whose_balancer_pods_cannot(host, tmp_path):
    host.apply(
        cluster_version("behind", expose="LoadBalancer"),
        virtual_cluster("behind", clusterVersionName="behind"),
    )
    files = {"a.yaml.j2": config_map_template(text="inside")}
    target = {"target": {"virtualClusterFrom": "spec.cluster"}}
    add_on = Stack(host, "Veneer", files, crd=target).install()
    waiting = host.wait_ready("vc", "behind", status="False", reason="WaitingForAddress")
    root = waiting["status"]["clusterNamespace"]
    ingress = {"status": {"loadBalancer": {"ingress": [{"hostname": "balancer.invalid"}]}}}
    host.patch("service", "apiserver-svc", ingress, "--subresource=status", "-n", root)
    assert host.wait_ready("vc", "behind")["status"]["endpoint"] == "https://balancer.invalid:6443"
    add_on.create("veneer", cluster="behind")

    with laptop_of(host, tmp_path, "root", "system:masters") as laptop:
        tree = laptop.cli("stack", "tree", "veneer/veneer")
    assert tree.returncode == 0, tree.stderr
    (row,) = (line.split() for line in tree.stdout.splitlines() if "ConfigMap/veneer" in line)
    assert row[2:4] == ["default/behind", "Healthy"]
    add_on.delete("--all")
    host("delete", "stackconfiguration", add_on.name, "-n", "tenantry-system")
