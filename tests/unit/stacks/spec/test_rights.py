import random

import pytest

from tenantry.api.stackconfiguration import Account, StackConfigurationSpec
from tenantry.kube.problems import NeedsChange
from tenantry.stacks.spec import grants
from tenantry.stacks.spec.plan import Plan
from tenantry.stacks.spec.rights import URLS, Right, as_rules, beyond, is_covered, rights_in


def role(rules, **more):
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "a"}}
    return {**head, "rules": rules, **more}


@pytest.mark.parametrize(
    ("held", "wanted", "expected"),
    [
        (("*", "*", "*"), ("apps", "deployments/scale", "get", "a"), True),
        (("", "*/log", "get"), ("", "pods/log", "get"), True),
        (("", "pods", "get"), ("", "pods/log", "get"), False),
        (("", "pods/*", "get"), ("", "pods/log", "get"), False),
        (("", "pods", "get"), ("", "pods", "*"), False),
        (("", "pods", "get"), ("*", "pods", "get"), False),
        (("", "pods", "get", "a"), ("", "pods", "get"), False),
        (("", "pods", "get", ""), ("", "pods", "get"), False),
        (("", "pods", "get", "*"), ("", "pods", "get", "a"), False),
        (("*", "*", "*"), (URLS, "/metrics", "get"), False),
        ((URLS, "/m*", "get"), (URLS, "/metrics", "get"), True),
        ((URLS, "/metrics", "get"), (URLS, "/m*", "get"), False),
    ],
)
def test_a_right_covers_what_it_does_for_the_server(held, wanted, expected):
    assert is_covered(Right(*wanted), {Right(*held)}) == expected


@pytest.mark.parametrize("seed", range(30))
def test_rules_say_exactly_the_rights(seed):
    draw = random.Random(seed)
    choices = (["", "apps", "*"], ["a", "a/b", "*/b", "*"], ["get", "use", "*"], [None, "x", "y"])
    rights = {Right(*map(draw.choice, choices)) for _ in range(12)}
    rights |= {Right(URLS, draw.choice(["/a", "/a*", "/ab", "/a**"]), "get") for _ in range(3)}
    said = set(rights_in(as_rules(rights)))
    assert said <= rights
    assert beyond(rights, said) == set()


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        (role("all"), "must be a list of maps"),
        (role([{"verbs": "*"}]), "must list strings"),
        (role([{"verbs": [["get"]]}]), "must list strings"),
        (role([], kind="ClusterRole", aggregationRule={}), "rights of other roles"),
        (role([dict.fromkeys(("apiGroups", "resources", "verbs"), ["a"] * 1000)]), "more than"),
    ],
)
def test_an_odd_role_is_refused(obj, message):
    with pytest.raises(NeedsChange, match=message):
        grants.check([obj], [], Account(), "home")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"account": {}, "serviceAccountName": "a"}, "not both"),
        ({"account": {"clusterRoles": ["a"]}}, "need allowClusterScope"),
        ({"account": {"namespaces": ["a"]}}, "need allowClusterScope"),
        ({"account": {"clusterGrants": {"roles": ["Role/a"]}}}, "need allowClusterScope"),
    ],
)
def test_an_account_that_says_two_things_is_refused(fields, message):
    crds = {"A.example.com/v1": {"hooks": {"reconcile": [{"directory": ""}]}}}
    behaviors = {"engine": {"type": "yaml"}, "source": {"files": {}}, "crds": crds}
    with pytest.raises(NeedsChange, match=message):
        Plan.of(StackConfigurationSpec.model_validate({"behaviors": behaviors, **fields}))
