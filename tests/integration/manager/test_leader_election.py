import pytest

from tenantry.programs import processes
from tests.support import replicas
from tests.support.objects import cluster_version
from tests.support.waiting import eventually


def elect(lease="6s", deadline="4s"):
    return replicas.elect(lease, deadline, period="250ms")


def leading(operator):
    eventually(lambda: operator.metric("tenantry_leader") == 1)
    return operator


@pytest.mark.long
def test_another_leaves_the_leaders_work_alone_and_catches_up_when_that_is_killed(bare):
    leader = leading(bare.start_operator(*elect(), "--namespace=failover"))
    standby = bare.start_operator(*elect(), "--namespace=failover")
    eventually(lambda: bare.get("locks.tenantry.dev", "lock"))
    bare.apply(cluster_version("before"))
    bare.wait_ready("cv", "before")
    assert standby.http("/healthz")[0] == 200
    assert standby.metric("tenantry_leader") == 0
    assert not standby.samples("tenantry_applied_objects_total")
    assert not standby.metric("tenantry_reconcile_seconds_count", controller="clusterversion")

    leader.kill()
    bare.apply(cluster_version("between"))
    bare("delete", "cv", "before", "--wait=false")
    bare.wait_ready("cv", "between")
    bare.wait_gone("cv", "before")


def test_sigterm_hands_over_without_waiting_for_the_lease(bare):
    leader = leading(bare.start_operator(*elect("1h", "30s"), "--namespace=handover"))
    standby = bare.start_operator(*elect("1h", "30s"), "--namespace=handover")
    leader.process.terminate()
    assert leader.process.wait(60) == 0
    leading(standby)
    assert bare.get("lease", "tenantry", "handover")["spec"]["leaseTransitions"] == 1


@pytest.mark.long
def test_a_leader_whose_requests_hang_exits(bare):
    leader = leading(bare.start_operator(*elect(), "--namespace=hung"))
    eventually(lambda: "Ready, with controllers" in leader.log)
    server = processes.find_in(bare.folder.host)["kube-apiserver"].handle
    server.suspend()
    try:
        # Sooner than the client's own time-out would end the request.
        assert leader.process.wait(25) == 1
    finally:
        server.resume()
    assert leader.log.endswith("lost the Lease hung/tenantry: it could not be renewed for 4s\n")


def test_a_leader_whose_lease_was_taken_exits(bare):
    leader = leading(bare.start_operator(*elect("1h", "30m"), "--namespace=taken"))
    bare.patch("lease", "tenantry", {"spec": {"holderIdentity": "another"}}, "-n", "taken")
    assert leader.process.wait(60) == 1
    assert leader.log.endswith("another holds it\n")


def test_timings_that_would_allow_two_leaders_are_refused(bare):
    operator = bare.launch_operator(*elect("4s", "4s"))
    assert operator.process.wait(60) == 1
    assert "lease-duration > renew-deadline" in operator.log
