"""The Lease, with real processes. What features do with their shares is tested beside them."""

import signal

import pytest

from tests.support.objects import cluster_version
from tests.support.released import FIRST_RELEASE, released_operator
from tests.support.replicas import elect, entry_of, table, wait_balanced
from tests.support.waiting import eventually

LIGHT = "--controllers=clusterversion"


@pytest.fixture
def start(bare, namespace):
    def start(*flags, timing=None, **options):
        flags = (*(timing or elect()), LIGHT, f"--namespace={namespace}", *flags)
        return bare.start_operator(*flags, **options)

    return start


def shares_of(host, operator, namespace):
    return set(entry_of(host, operator, namespace).shares)


def test_only_a_newcomers_or_a_leavers_shares_move(bare, start, namespace):
    first, second = start(timing=elect("1h", "30m")), start(timing=elect("1h", "30m"))
    wait_balanced(first, second)
    before = shares_of(bare, second, namespace)
    third = start(timing=elect("1h", "30m"))
    wait_balanced(first, second, third)
    assert (during := shares_of(bare, second, namespace)) < before

    first.process.terminate()
    wait_balanced(second, third)
    assert shares_of(bare, second, namespace) > during
    eventually(lambda: second.metric("tenantry_leader"))
    assert not third.metric("tenantry_leader")

    for operator in (second, third):
        operator.process.terminate()
    assert [operator.process.wait(60) for operator in (first, second, third)] == [0, 0, 0]
    assert (table(bare, namespace).leader, table(bare, namespace).entries) == ("", {})


@pytest.mark.long
def test_one_that_is_paused_loses_its_shares_and_exits_when_it_wakes(bare, start):
    leader, paused = start(), start(timing=elect("8s", "7s"))
    wait_balanced(leader, paused)
    paused.process.send_signal(signal.SIGSTOP)
    wait_balanced(leader)
    paused.process.send_signal(signal.SIGCONT)
    assert paused.process.wait(60) == 1
    assert "lost the Lease" in paused.log.splitlines()[-1]
    assert leader.metric("tenantry_shares") == 120


@pytest.mark.long
def test_a_deleted_lease_comes_back_with_everybodys_shares(bare, start, namespace):
    wait_balanced(*(both := (start(), start())))
    before = table(bare, namespace).layout
    bare("delete", "lease", "tenantry", "-n", namespace, "--wait=false")
    eventually(lambda: table(bare, namespace).layout == before)
    seen = {name: entry.heartbeat for name, entry in table(bare, namespace).entries.items()}
    entries = lambda: table(bare, namespace).entries  # noqa: E731
    eventually(lambda: all(entries()[name].heartbeat > beat + 1 for name, beat in seen.items()))
    wait_balanced(*both)


@pytest.mark.long
def test_replicas_with_other_settings_never_work_side_by_side(bare, start, namespace):
    old = start()
    wait_balanced(old)
    new = start("--stack-namespaces=elsewhere")
    beat = eventually(lambda: (e := entry_of(bare, new, namespace)) and e.profile and e).heartbeat
    eventually(lambda: entry_of(bare, new, namespace).heartbeat > beat + 2)
    assert (old.metric("tenantry_shares"), new.metric("tenantry_shares")) == (120, 0)
    old.process.terminate()
    wait_balanced(new)


@pytest.mark.long
def test_the_released_operator_never_works_beside_a_new_one(bare, start, namespace, tmp_path):
    released = released_operator(FIRST_RELEASE, tmp_path)
    old_leader = start(**released)
    eventually(lambda: old_leader.metric("tenantry_leader"))
    first, second = start(timing=elect("8s", "7s")), start()
    bare.apply(cluster_version(namespace))
    bare.wait_ready("cv", namespace)
    assert [(new.writes(), new.metric("tenantry_shares")) for new in (first, second)] == [
        (0, 0)
    ] * 2

    old_leader.process.terminate()
    wait_balanced(first, second)
    third, old_standby = start(), start(**released)
    wait_balanced(first, second, third)
    first.kill()
    wait_balanced(second, third)
    second.process.terminate()
    wait_balanced(third)
    assert (old_standby.metric("tenantry_leader"), old_standby.writes()) == (0, 0)

    third.process.terminate()
    eventually(lambda: old_standby.metric("tenantry_leader"))
    bare("delete", "cv", namespace)
