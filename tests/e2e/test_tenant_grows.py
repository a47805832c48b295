"""One upgrade gives a tenant three replicas, larger volumes and another address."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tenantry.apply.objects.pods import is_ready
from tenantry.kube.objects import dig
from tests.support.care import cli, with_token
from tests.support.kubectl import ready
from tests.support.objects import cluster_version, config_map
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")


def version(name, size, **spec):
    return cluster_version(name, storage={"size": size}, workloads={"enabled": False}, **spec)


def assert_is_refused(host, name, says, runs):
    result = host.cli("cluster", "upgrade", "grows", "--cluster-version", name)
    assert result.returncode == 1
    assert says in result.stderr
    row = host("get", "vc", "grows", "--no-headers")
    assert row.split()[1:4] == ["True", "Running", runs]
    assert f"still runs ClusterVersion {runs}" in row


def kill_the_operator_when(host, says):
    def has_come():
        obj = host.get("vc", "grows")
        if "large was not" in str(obj["status"]) or "does not start" in str(obj["status"]):
            pytest.fail(str(obj["status"]))
        return any(words in ready(obj)["message"] for words in says)

    eventually(has_come)
    for process in host.operator_processes():
        process.kill()


def test_it_grows_under_writes_although_the_operator_is_killed(host):
    host.apply(
        version("small", "1Gi"),
        version("tiny", "512Mi"),
        version("large", "2Gi", replicas=3, expose="NodePort"),
    )
    tenant = host.create_tenant("grows", clusterVersionName="small")
    tenant("create", "secret", "generic", "note", "--from-literal=text=kept")
    robot = with_token(tenant, tenant("create", "token", "default", "--duration=2h"))
    assert_is_refused(host, "tiny", "cannot shrink", runs="small")
    acknowledged, enough = [], Event()

    def write():
        for name in map("write-{}".format, itertools.count()):
            if enough.wait(0.5):
                return
            if tenant.attempt("create", "configmap", name, "--request-timeout=5s").returncode == 0:
                acknowledged.append(name)

    with ThreadPoolExecutor() as pool:
        pool.submit(write)
        try:
            host.patch("vc", "grows", {"spec": {"clusterVersionName": "large"}})
            kill_the_operator_when(host, ("is joining", "its next member"))
            assert "runs" in cli(host, "upgrade", "grows", "--timeout=3m")
        finally:
            enough.set()

    # The credentials from before, at the address from before.
    assert "serviceaccount:default:default" in robot("auth", "whoami")
    assert tenant.secret("note") == {"text": b"kept"}
    grown = host.tenant("grows")
    node_port = host.get("service", "apiserver-svc", tenant.root)["spec"]["ports"][0]["nodePort"]
    assert grown.status["endpoint"].endswith(f":{node_port}")
    assert grown.status["dataId"] == tenant.status["dataId"]
    assert [c["type"] for c in grown.status["conditions"]] == ["Ready"]
    pods = host.list("pods", "-n", tenant.root, "-l", "component-name")
    assert [is_ready(pod) for pod in pods] == [True] * 9
    claims = host.list("pvc", "-n", tenant.root)
    assert [dig(c, "status", "capacity", "storage") for c in claims] == ["2Gi"] * 3

    # The new members hold everything, and have a quorum without the first.
    node = host.list("nodes")[0]["metadata"]["name"]
    host("cordon", node)
    try:
        host("delete", "pod", "etcd-0", "-n", tenant.root, "--grace-period=1")
        eventually(lambda: grown.apply(config_map("without-the-first")) is None)
        assert acknowledged
        assert set(acknowledged) <= {c["metadata"]["name"] for c in grown.list("configmaps")}
    finally:
        host("uncordon", node)
    assert_is_refused(host, "small", "cannot go from 3 to 1", runs="large")
