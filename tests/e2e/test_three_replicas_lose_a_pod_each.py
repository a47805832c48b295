import itertools
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.support.objects import cluster_version
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")


def test_no_acknowledged_write_is_lost(host):
    host.apply(cluster_version("triple", replicas=3))
    tenant = host.create_tenant("triple", clusterVersionName="triple")
    acknowledged, enough = [], Event()

    def write():
        for name in map("write-{}".format, itertools.count()):
            if enough.is_set():
                return
            if tenant.attempt("create", "configmap", name, "--request-timeout=5s").returncode == 0:
                acknowledged.append(name)

    def more_writes():
        goal = len(acknowledged) + 10
        eventually(lambda: len(acknowledged) >= goal)

    with ThreadPoolExecutor() as pool:
        pool.submit(write)
        try:
            more_writes()
            # So that they stay lost for as long as the test likes.
            node = host.list("nodes")[0]["metadata"]["name"]
            host("cordon", node)
            try:
                lost = ("etcd-0", "apiserver-0", "controller-manager-0")
                host("delete", "pod", *lost, "-n", tenant.root, "--grace-period=1")
                more_writes()
                eventually(lambda: conditions(host) == {"Ready": "True", "Degraded": "True"})
                tenant("create", "deployment", "web", "--image=localhost/busybox:dev")
                eventually(lambda: tenant.list("replicasets"))
            finally:
                host("uncordon", node)
            eventually(lambda: conditions(host) == {"Ready": "True"})
            more_writes()
        finally:
            enough.set()
    assert set(acknowledged) <= {c["metadata"]["name"] for c in tenant.list("configmaps")}


def conditions(host):
    return {c["type"]: c["status"] for c in host.get("vc", "triple")["status"]["conditions"]}
