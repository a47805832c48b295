from hypothesis import given
from hypothesis import strategies as st

from tenantry.kube.objects import Key
from tenantry.stacks.instance.rollout import InstanceState, Rollout, batch_size


def test_only_instances_on_trial_count_against_a_change():
    rollout, key = Rollout(), Key("a", "b")

    def reason(*fields, **more):
        rollout.states = {key: InstanceState(*fields, **more)}
        return (problem := rollout.outcome("new", None)) and problem.reason

    assert reason("new") is reason("new", "boom", failed=True) is reason("old", "boom") is None
    assert reason("new", "boom", failed=True, on_trial=True) == "InstancesBroken"
    assert reason("new", "boom", failed=True, on_trial=True, movable=False) is None
    assert reason("old") == reason("new", settings="earlier") == "RollingOut"
    assert reason("new", "starting", on_trial=True) == "RollingOut"
    # A correction has not had its chance yet.
    assert reason("old", "boom", failed=True, on_trial=True) == "RollingOut"


def test_a_new_instance_is_not_waited_for():
    rollout, old, new = Rollout(), Key("a", "old"), Key("a", "new")
    assert not rollout.knows({old})
    rollout.states[old] = InstanceState("one")
    assert rollout.knows({old, new})
    assert rollout.hear(old, InstanceState("two"))


def test_there_is_no_news_until_the_last_of_the_first_instances_is_heard_of():
    rollout, (one, two, deleted) = Rollout(), (Key("a", name) for name in "xyz")
    assert not rollout.knows({one, two, deleted})
    assert not rollout.hear(one, InstanceState("one"))
    assert not rollout.hear(two, InstanceState("one"))
    assert rollout.hear(deleted, None)
    assert not rollout.hear(two, InstanceState("one"))
    assert rollout.knows({one, two})


@given(st.integers(1, 30), st.sampled_from([1, 4, "1%", "25%", "100%"]), st.integers(0, 40))
def test_a_rollout_takes_one_batch_at_a_time_and_stops_in_the_batch_that_fails(count, batch, bad):
    rollout, size = Rollout(), batch_size(batch, count)
    keys = [Key("", f"{n:02}") for n in range(count)]
    rollout.states = dict.fromkeys(keys, InstanceState("old"))
    while moved := rollout.step("new", batch)[0]:
        assert len(moved) <= size
        assert rollout.step("new", batch)[0] == []
        for key in moved:
            broken = keys.index(key) == bad
            rollout.states[key] = InstanceState("new", "boom" if broken else None, broken, broken)
    reached = sum(state.revision == "new" for state in rollout.states.values())
    assert reached == min((bad // size + 1) * size, count)
    problem = rollout.step("new", batch)[1]
    assert (problem and problem.reason) == ("RolloutHalted" if bad < count else None)
    if bad < count:
        assert rollout.step("old", batch)[0] == [keys[bad]]
