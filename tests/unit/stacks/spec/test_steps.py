import random

import pytest

from tenantry.api.stackconfiguration import HealthRule, StackConfigurationSpec
from tenantry.kube.problems import NeedsChange
from tenantry.stacks.delivery.health import by_rules
from tenantry.stacks.delivery.values import merge
from tenantry.stacks.spec.behavior import Behavior, keys_in
from tenantry.stacks.spec.plan import Plan


def behavior(*entries, **kind):
    hooks = {"reconcile": [{"directory": "", **entry} for entry in entries]}
    behaviors = {
        "source": {"files": {}},
        "engine": {"type": "jinja2"},
        "crds": {"A.b.c/v1": {"hooks": hooks, **kind}},
    }
    [found] = Plan.of(StackConfigurationSpec(behaviors=behaviors)).behaviors.values()
    return found


def test_plain_entries_are_one_step_and_a_step_waits_for_all_behind_those_it_names():
    found = behavior({"name": "a"}, {}, {"name": "b", "after": ["a"]}, {}, {"after": ["b"]})
    steps = [(step.name, len(step.directories), step.after) for step in found.steps]
    assert steps == [("a", 1, ()), ("", 2, ()), ("b", 1, ("a",)), ("#5", 1, ("a", "b"))]
    assert Behavior.from_document(found.to_document()).steps == found.steps


def test_a_step_has_its_kinds_target_and_values_unless_it_has_its_own():
    own = {"target": {"virtualClusterFrom": "spec.b"}, "values": "b: 1"}
    found = behavior({}, own, target={"virtualClusterFrom": "spec.a"}, values="a: 1")
    steps = [(step.target.virtual_cluster_from, step.values) for step in found.steps]
    assert steps == [("spec.a", "a: 1"), ("spec.b", "b: 1")]


@pytest.mark.parametrize(
    ("entries", "kind", "cause"),
    [
        ([{"after": ["b"]}, {"name": "b"}], {}, "no earlier step"),
        ([{"name": "a", "after": ["a"]}], {}, "no earlier step"),
        ([{"name": "server"}, {"after": ["sever"]}], {}, "did you mean server"),
        ([{"name": "a"}, {"name": "a"}], {}, "two steps"),
        ([{"source": {}}], {}, "exactly one of"),
        ([{"engine": {"type": "helm"}}], {}, "values add any object"),
        ([{}], {"outputs": {"a.b": ""}}, "an output's name"),
        ([{}], {"secretOutputs": {"a": ""}, "columns": ["a"]}, "not among its outputs"),
        ([{}], {"secretOutputs": {"a": "{{ 1 | b64dec }}"}}, "No filter named 'b64dec'"),
        *(
            (
                [{"valuesFrom": [{"kind": "Secret", "name": "a", "targetPath": path}]}],
                {},
                "no index",
            )
            for path in (
                ".auth.word",
                "Values.auth",
                "auth..word",
                "auth.",
                "users[0].word",
                "a. b",
            )
        ),
        ([{}], {"health": [{"kind": "A"}]}, "a condition or a field"),
    ],
)
def test_a_bad_step_is_named(entries, kind, cause):
    with pytest.raises(NeedsChange, match=cause):
        behavior(*entries, **kind)


@pytest.mark.parametrize(
    ("rule", "status", "verdict"),
    [
        ({"field": "status.ip"}, {}, False),
        ({"field": "status.ip"}, {"ip": "a"}, None),
        ({"field": "status.ip"}, {"ip": "a", "observedGeneration": 1}, False),
        ({"field": "status.up", "healthy": ["true"]}, {"up": True}, None),
        ({"field": "status.up", "healthy": ["true"]}, {"up": False}, False),
        ({"field": "status.up", "failed": ["3"]}, {"up": 3}, True),
        ({"field": "status.n", "sameAs": "spec.n"}, {"n": 2}, False),
        ({"field": "status.n", "sameAs": "spec.n"}, {"n": 3}, None),
        ({"field": "status.n", "sameAs": "spec.none"}, {}, None),
        ({"condition": "Up"}, {}, False),
        ({"condition": "Up"}, {"conditions": [{"type": "Up", "status": "True"}]}, None),
        (
            {"condition": "Up", "failed": ["Dead"]},
            {"conditions": [{"type": "Up", "status": "False", "reason": "Dead"}]},
            True,
        ),
    ],
)
def test_a_rule_says_healthy_waiting_or_failed(rule, status, verdict):
    live = {"metadata": {"generation": 2}, "spec": {"n": 3}, "status": status}
    found = by_rules([HealthRule.model_validate({"kind": "A", **rule})], live)
    assert (found and found[1]) is verdict


def test_a_key_in_a_target_path_can_hold_a_dot():
    assert keys_in(r"config.grafana\.ini.word") == ["config", "grafana.ini", "word"]


def test_in_a_merge_the_later_value_wins_and_no_other_is_lost():
    def tree(rng, depth=0):
        leaves = [None, 1, "a", [1]]
        keys = rng.sample("abc", rng.randint(1, 3))
        return {
            k: tree(rng, depth + 1) if depth < 2 and rng.random() < 0.5 else rng.choice(leaves)
            for k in keys
        }

    def leaves_of(data, path=()):
        if not isinstance(data, dict):
            return {path: data}
        return {p: v for k, item in data.items() for p, v in leaves_of(item, (*path, k)).items()}

    for seed in range(200):
        rng = random.Random(seed)
        base, over = leaves_of(first := tree(rng)), leaves_of(second := tree(rng))
        untouched = {
            p: v for p, v in base.items() if not any(p[: len(q)] == q[: len(p)] for q in over)
        }
        assert leaves_of(merge(first, second)) == untouched | over, seed
