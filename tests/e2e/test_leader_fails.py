import itertools
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from tenantry.api.lease import share_of
from tenantry.kube.objects import Key
from tests.support.host import succeed
from tests.support.objects import virtual_cluster
from tests.support.shared_work import ChartReplicas
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")


def lease(host):
    return host.get("lease", "tenantry", "tenantry-system")["spec"]


def leader_and_other(host):
    pods = {p["metadata"]["name"]: p for p in host.list("pods", "-n", "tenantry-system")}
    assert len(pods) == 2
    name = lease(host)["holderIdentity"].partition("_")[0]
    assert name in pods
    leader = pods.pop(name)
    return leader, next(iter(pods))


@contextmanager
def cut_off(host, pod):
    """Its requests to the API server hang. The rule is in the node's own network."""
    rule = (
        "INPUT",
        "-s",
        pod["status"]["podIP"],
        "-p",
        "tcp",
        "!",
        "--sport",
        "8080",
        "-j",
        "DROP",
    )
    succeed(*host.launcher, "iptables", "-I", *rule)
    try:
        yield
    finally:
        succeed(*host.launcher, "iptables", "-D", *rule)


def process_of(host, pod):
    name = pod["metadata"]["name"]
    (process,) = (p for p in host.operator_processes() if p.environ()["HOSTNAME"] == name)
    return process


def test_the_other_replica_finishes_what_a_killed_leader_began(host):
    table = eventually(ChartReplicas(host).assert_steady)
    names = (f"orphaned{number}" for number in itertools.count())
    its_shares = table.entries[table.leader].shares
    name = next(name for name in names if share_of(Key("default", name)) in its_shares)
    leader, other = eventually(lambda: leader_and_other(host))
    process = process_of(host, leader)
    host.apply(virtual_cluster(name))
    root = host.wait_ready("vc", name, status="False")["status"]["clusterNamespace"]
    process.kill()
    # Or its restarted container could win the Lease back.
    with cut_off(host, leader):
        authority = host.secret("root-ca", root)
        assert host.get("secret", f"{name}-kubeconfig") is None
        assert host.tenant(name)("get", "--raw", "/readyz") == "ok"
        assert lease(host)["holderIdentity"].startswith(other)
    assert host.secret("root-ca", root) == authority


def test_a_leader_that_is_cut_off_stops_before_the_other_starts(host):
    leader, other = eventually(lambda: leader_and_other(host))
    process = process_of(host, leader)
    with cut_off(host, leader):
        eventually(lambda: not process.is_running())
        stopped = datetime.now(UTC)
        eventually(lambda: lease(host)["holderIdentity"].startswith(other))
    assert stopped < datetime.fromisoformat(lease(host)["acquireTime"])
