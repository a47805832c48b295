from hypothesis import given
from hypothesis import strategies as st

from tenantry.kube.objects import Key
from tenantry.stacks.configuration.rollout import InstanceState, Rollout, batch_size

NOBODY = frozenset()


def test_only_instances_on_trial_count_against_a_change():
    def reason(*fields, **more):
        rollout = Rollout({"uid": InstanceState(Key("a", "b"), *fields, **more)})
        return (problem := rollout.outcome("new", None)) and problem.reason

    assert reason("new") is reason("new", "boom", failed=True) is reason("old", "boom") is None
    assert reason("new", "boom", failed=True, on_trial=True) == "InstancesBroken"
    assert reason("new", "boom", failed=True, on_trial=True, movable=False) is None
    assert reason("old") == reason("new", settings="earlier") == "RollingOut"
    assert reason("new", "starting", on_trial=True) == reason("new", on_trial=True) == "RollingOut"
    # A correction has not had its chance yet.
    assert reason("old", "boom", failed=True, on_trial=True) == "RollingOut"


def test_a_new_schema_that_all_are_trying_does_not_let_all_into_the_first_batch():
    states = {name: InstanceState(Key("", name), "old", on_trial=True) for name in "abc"}
    assert Rollout(states).step("new", 1, NOBODY)[0] == {"a"}


def test_whoever_is_suspended_or_gone_loses_its_turn():
    states = {name: InstanceState(Key("", name), "old", movable=name != "a") for name in "abc"}
    assert Rollout(states).step("new", 1, frozenset({"a", "gone"}))[0] == {"b"}
    assert Rollout(states).revisions_in_use() == {"old"}


@given(st.integers(1, 30), st.sampled_from([1, 4, "1%", "25%", "100%"]), st.integers(0, 40))
def test_a_rollout_takes_one_batch_at_a_time_and_stops_in_the_batch_that_fails(count, batch, bad):
    size, uids = batch_size(batch, count), [f"{n:02}" for n in range(count)]
    states = {uid: InstanceState(Key("", uid), "old") for uid in uids}
    admitted = NOBODY
    while admitted := Rollout(states).step("new", batch, admitted)[0]:
        assert len(admitted) <= size
        for uid in sorted(admitted):
            # Nobody is added while one of the batch has yet to move, or has no outcome.
            assert uid in (now := Rollout(states).step("new", batch, admitted)[0])
            states[uid] = InstanceState(Key("", uid), "new", on_trial=True)
            assert Rollout(states).step("new", batch, admitted)[0] < now <= admitted
            broken = uids.index(uid) == bad
            states[uid] = InstanceState(
                Key("", uid), "new", "boom" if broken else None, broken, broken
            )
    reached = sum(state.revision == "new" for state in states.values())
    assert reached == min((bad // size + 1) * size, count)
    problem = Rollout(states).step("new", batch, NOBODY)[1]
    assert (problem and problem.reason) == ("RolloutHalted" if bad < count else None)
    if bad < count:
        assert Rollout(states).step("old", batch, NOBODY)[0] == {uids[bad]}
