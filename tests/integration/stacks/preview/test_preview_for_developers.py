"""The operator has only the chart's rights here, and the developer only `edit` in one namespace."""

import json
import os
import signal
import subprocess
from functools import partial

import pytest

from tenantry.kube.objects import Key
from tenantry.stacks.preview.request import POLICY, REQUEST, Question, answer_in
from tests.support.chart import rendered
from tests.support.charted import RBAC, binding, charted_operator, may, user_with
from tests.support.host import BIN
from tests.support.objects import config_map, namespace_named
from tests.support.previews import (
    assert_hides,
    changes,
    file_of,
    headings,
    login,
    three_steps,
)
from tests.support.stacks import CHART_YAML, HOME, Stack, config_map_template
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

TEAM = "team"
DEPLOYER = {"kind": "ServiceAccount", "name": "deployer", "namespace": TEAM}


def cluster_role(name, *rules, labels=None):
    metadata = {"name": name, "labels": labels or {}}
    fields = ("apiGroups", "resources", "verbs", "resourceNames")
    rules = [dict(zip(fields, rule, strict=False)) for rule in rules]
    return {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": metadata, "rules": rules}


class Team:
    def __init__(self, cluster, start_operator):
        self.cluster, self.start_operator = cluster, start_operator
        to_edit = {f"{RBAC}/aggregate-to-edit": "true"}
        cluster.apply(
            *(obj for obj in rendered() if obj["metadata"]["name"] == POLICY),
            cluster_role("stacks-edit", (["example.com"], ["*"], ["*"]), labels=to_edit),
            namespace_named(TEAM),
            login(TEAM),
        )
        self.developer = user_with(cluster, "edit", TEAM)
        cluster("create", "serviceaccount", "deployer", "-n", TEAM)
        cluster.apply(binding("deployer", "ClusterRole/edit", DEPLOYER, namespace=TEAM))
        eventually(lambda: may(self.developer, "get", "shops.example.com", TEAM))
        # Until the policy is old enough to be relied on.
        start_operator()
        question = Question("get", "example.com", "absents", Key(TEAM, "a"))
        eventually(lambda: "no StackConfiguration serves" in self.ask(self.developer, question))
        cluster.kill_operators()

    def run(self, *args):
        return self.cluster.cli(
            "stack", *args, "-n", TEAM, KUBECONFIG=str(self.developer.kubeconfig)
        )

    def requests(self):
        return self.cluster.list("secrets", "-n", TEAM, f"--field-selector=type={REQUEST}")

    def ask(self, user, question):
        """As a command that is none of ours could."""
        secret = question.to_secret()
        if (sent := user.attempt("create", "-f-", stdin=json.dumps(secret))).returncode:
            return sent.stderr
        name = secret["metadata"]["name"]
        answer = eventually(lambda: answer_in(self.cluster.get("secret", name, TEAM)))
        self.cluster.api.delete("secret", name, TEAM)
        return answer.problem[1] if answer.problem else answer


@pytest.fixture(scope="module")
def team(bare_cluster):
    with charted_operator(bare_cluster) as start:
        yield Team(bare_cluster, start)


@pytest.fixture
def operator(team, bare):
    return team.start_operator()


def test_a_developer_sees_the_tree_and_the_diff_of_their_own(team, operator, tmp_path):
    cluster = team.cluster
    stack = three_steps(cluster, "Shop", serviceAccountName="deployer").install()
    for forbidden in (("secrets", "-n", HOME), ("stackconfigurations", "-A"), ("crds",)):
        assert "Forbidden" in team.developer.refusal("get", *forbidden)

    def diff(*others, name="a", **spec):
        result = team.run("diff", file_of(tmp_path, stack.instance(name, TEAM, **spec), *others))
        assert_hides(result)
        return result

    def versions():
        found = cluster.list("shops,configmaps,services,secrets", "-A")
        return {obj["metadata"]["uid"]: obj["metadata"]["resourceVersion"] for obj in found}

    stack.create("a", TEAM)
    as_administrator = cluster.cli("stack", "tree", "shop/a", "-n", TEAM).stdout
    eventually(lambda: team.run("tree", "shop/a").stdout == as_administrator)
    before = versions()
    assert (diff().returncode, diff().stdout) == (0, "")
    assert changes(diff(greeting="hi")) == ["- greeting: hello", "+ greeting: hi"]
    assert {"+ - port: 6000", "+ revision: '2'"} <= set(changes(diff(port=6000)))
    assert f"Service {TEAM}/new-db would be created" in headings(diff(name="new"))
    assert "step db: helm: " in diff(port=13).stderr
    assert "spec.greeting" in diff(greeting="o" * 21).stderr
    assert "give only instances" in diff(stack.manifest).stderr
    assert "not Secret team/login as given" in diff(login(TEAM, "other")).stderr
    assert (versions(), team.requests()) == (before, [])

    # The operator holds an instance to the schema itself.
    given = stack.instance("a", TEAM, greeting="o" * 21)
    question = Question("patch", "example.com", "shops", Key(TEAM, "a"), given)
    assert "spec.greeting" in team.ask(team.developer, question)
    stack.delete("a", "-n", TEAM)


def test_a_request_needs_a_right_over_that_very_instance(team, operator):
    cluster = team.cluster
    stack = Stack(cluster, "Desk", {"a.yaml.j2": config_map_template(a="b")}).install()
    for name in ("mine", "theirs"):
        stack.create(name, TEAM)
    group = ["example.com"]
    cluster.apply(
        cluster_role(
            "clerk",
            ([""], ["secrets"], ["*"]),
            (group, ["desks"], ["get"], ["mine", "new"]),
            (group, ["desks"], ["get", "create"], ["theirs-too"]),
        )
    )
    user = user_with(cluster, "clerk", TEAM)

    def ask(verb, name, who=user):
        given = None if verb == "get" else stack.instance(name, TEAM)
        return team.ask(who, Question(verb, "example.com", "desks", Key(TEAM, name), given))

    eventually(lambda: getattr(ask("get", "mine"), "tree", None))
    assert "you may not get that instance" in ask("get", "theirs")
    assert "you may not patch that instance" in ask("patch", "mine")
    assert "you may not create that instance" in ask("create", "new")
    assert "you may not create that instance" in ask("create", "theirs-too")
    assert "just been created or deleted" in ask("create", "theirs", team.developer)
    other = Question("get", "", "configmaps", Key(TEAM, "mine"))
    assert "no StackConfiguration serves configmaps" in team.ask(team.developer, other)

    # Nor can a Secret become a request later on.
    secret = Question("get", "example.com", "desks", Key(TEAM, "theirs")).to_secret()
    del secret["metadata"]["labels"]
    user.apply(secret)
    name = secret["metadata"]["name"]
    assert "you may not get" in user.refusal("label", "secret", name, f"{REQUEST}=get", "-n", TEAM)
    user("delete", "secret", name, "-n", TEAM)

    enforcement = ("validatingadmissionpolicybinding", POLICY)
    cluster.patch(*enforcement, {"spec": {"validationActions": ["Audit"]}})
    try:
        eventually(lambda: "does not enforce it" in ask("get", "theirs"))
    finally:
        cluster.patch(*enforcement, {"spec": {"validationActions": ["Deny"]}})
    eventually(lambda: "you may not get" in ask("get", "theirs"))
    stack.delete("--all", "-n", TEAM)


def test_nothing_of_another_namespace_is_shown(team, operator, tmp_path):
    cluster = team.cluster
    inner = Stack(cluster, "Inner", {"a.yaml.j2": config_map_template("-within", a="b")}).install()
    template = f"""
apiVersion: v1
kind: ConfigMap
metadata: {{name: peek}}
data:
  plain: {{{{ .Values.text }}}}
  seen: {{{{ dig "data" .Values.key "" (lookup "v1" "ConfigMap" "default" "private") | quote }}}}
---
{json.dumps(inner.instance("afar", text="{{ .Values.text }}-afar"))}
---
{json.dumps(inner.instance("near", TEAM))}
"""
    cluster.apply(config_map("private", first="public", second="classified"))
    cluster.apply(binding("deployer", "ClusterRole/edit", DEPLOYER, namespace="default"))
    files = {"Chart.yaml": CHART_YAML, "templates/a.yaml": template}
    rights = {"serviceAccountName": "deployer", "allowClusterScope": True}
    outer = Stack(cluster, "Outer", files, engine="helm", **rights).install()
    outer.create("outer", TEAM, text="one", key="first")

    tree = eventually(lambda: team.run("tree", "outer/outer").stdout)
    assert ("near-within" in tree, "afar-within" in tree) == (True, False)
    given = outer.instance("outer", TEAM, text="two", key="second")
    result = team.run("diff", file_of(tmp_path, given))
    assert changes(result) == [
        "- plain: one",
        "- seen: public",
        "+ plain: two",
        "+ seen: '*** (after)'",
    ]
    assert "Inner default/afar would be configured (outside the namespace" in headings(result)[1]
    outer.delete("outer", "-n", TEAM)


def test_no_request_stays_behind(team, operator):
    cluster = team.cluster
    stack = Stack(cluster, "Lonely", {"a.yaml.j2": config_map_template(a="b")}).install()
    stack.create("a", TEAM)
    operator.kill()

    def waiting_command():
        env = {**os.environ, "KUBECONFIG": str(team.developer.kubeconfig)}
        command = subprocess.Popen(
            [BIN / "tenantry", "stack", "tree", "lonely/a", "-n", TEAM],
            env=env,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        eventually(team.requests)
        return command

    assert "no operator has answered" in waiting_command().communicate(timeout=120)[1]
    assert team.requests() == []
    (interrupted := waiting_command()).send_signal(signal.SIGINT)
    interrupted.communicate(timeout=120)
    assert (interrupted.returncode, team.requests()) == (130, [])

    (killed := waiting_command()).kill()
    killed.communicate()
    team.start_operator()
    eventually(lambda: answer_in(team.requests()[0]))
    cluster.clock.advance(minutes=3)
    eventually(lambda: team.requests() == [])
    stack.delete("a", "-n", TEAM)


def test_a_stack_with_an_account_of_the_operators(team, operator, tmp_path):
    cluster = team.cluster
    labels = {"tenantry.dev/aggregate-to-operator": "true"}
    cluster.apply(
        cluster_role("kept", ([""], ["configmaps"], ["get", "create", "patch"]), labels=labels)
    )
    template = """
apiVersion: v1
kind: {{ .Values.kind }}
metadata:
  name: {{ .Release.Name }}
  annotations:
    text: {{ .Values.text }}
    seen: "{{ len (lookup "v1" "ConfigMap" .Release.Namespace "kube-root-ca.crt") | min 1 }}"
"""
    files = {"Chart.yaml": CHART_YAML, "templates/a.yaml": template}
    stack = Stack(cluster, "Kept", files, engine="helm", account={"roles": ["kept"]}).install()

    def given(**spec):
        spec = {"kind": "ConfigMap", "text": "one", **spec}
        return file_of(tmp_path, stack.instance("kept", TEAM, **spec))

    new = eventually(lambda: (found := team.run("diff", given())).stdout and found)
    assert headings(new) == [f"ConfigMap {TEAM}/kept would be created"]
    assert "its account gets its rights only when the instance is created" in new.stderr

    helms = config_map("kept", TEAM, text="old", seen="0")
    marks = {"meta.helm.sh/release-name": "kept", "meta.helm.sh/release-namespace": TEAM}
    helms["metadata"]["annotations"] = marks
    cluster.apply(helms)
    assert "annotate the instance with tenantry.dev/adopt" in team.run("diff", given()).stderr
    taken = team.run("diff", given(annotations={"tenantry.dev/adopt": "true"}))
    assert headings(taken) == [f"ConfigMap {TEAM}/kept would be adopted"]
    assert "+ text: one" in changes(taken)
    cluster.api.delete("configmap", "kept", TEAM)

    stack.create("kept", TEAM, kind="ConfigMap", text="one")
    for run in (team.run, partial(cluster.cli, "stack")):
        assert changes(run("diff", given(text="two"))) == ["- text: one", "+ text: two"]
        assert "forbidden" in run("diff", given(kind="Secret")).stderr
    stack.delete("kept", "-n", TEAM)
