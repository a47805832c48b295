"""What `stack init` prints, under an operator with the chart's rights, and a user with `edit`."""

import json

import pytest

from tests.support.charted import RBAC, binding, charted_operator, may, signed_in, user_with
from tests.support.init import Made, write_folder
from tests.support.objects import namespace_named
from tests.support.stacks import CHART_YAML, HOME, data_of
from tests.support.waiting import eventually

ACCOUNTS = ("-l", "tenantry.dev/account-of")
SITE = {
    "Chart.yaml": CHART_YAML,
    "values.yaml": "text: hello\nextraObjects: []\n"
    "rules: [{apiGroups: [''], resources: [configmaps], verbs: [get, list]}]\n",
    "templates/all.yaml": """
{apiVersion: v1, kind: ServiceAccount, metadata: {name: {{ .Release.Name }}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ .Release.Name }}}
rules: {{ toJson .Values.rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ .Release.Name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data:
  text: {{ tpl .Values.text . | quote }}
  seen: {{ lookup "v1" "Secret" .Release.Namespace "given" | dig "type" "none" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-farewell, annotations: {helm.sh/hook: post-delete}}
{{- range .Values.extraObjects }}
---
{{ toJson . }}
{{- end }}
""",
}
# As metrics-server and cert-manager: it reaches into kube-system, and binds roles that are there.
AGENT = {
    "Chart.yaml": CHART_YAML,
    "values.yaml": "elsewhere: kube-system\n",
    "crds/probe.yaml": """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: probeings.agent.example.com}
spec:
  group: agent.example.com
  scope: Namespaced
  names: {kind: Probe, plural: probeings}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
""",
    "templates/all.yaml": """
{{- $subjects := list (dict "kind" "ServiceAccount" "name" "a" "namespace" .Release.Namespace) }}
{apiVersion: agent.example.com/v1, kind: Probe, metadata: {name: {{ .Release.Name }}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ .Release.Name }}, namespace: {{ .Values.elsewhere }}}
roleRef: {kind: Role, name: extension-apiserver-authentication-reader}
subjects: {{ toJson $subjects }}
{{- range list "system:auth-delegator" "view" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "{{ $.Release.Name }}:{{ . }}"}
roleRef: {kind: ClusterRole, name: {{ quote . }}}
subjects: {{ toJson $subjects }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ .Release.Name }}-binding, annotations: {helm.sh/hook: pre-install}}
roleRef: {kind: ClusterRole, name: {{ .Release.Name }}-role}
subjects: {{ toJson $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .Release.Name }}-role, annotations: {helm.sh/hook: pre-install}}
rules:
  - {apiGroups: [""], resources: [nodes], resourceNames: [{{ .Release.Name }}], verbs: [get]}
  - {nonResourceURLs: [/metrics], verbs: [get]}
""",
}
OWN = {"kind": "ServiceAccount", "name": "a"}
TO_BIND = {"apiGroups": [RBAC], "resources": ["rolebindings"], "verbs": ["create"]}
TO_READ = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}


def role(name, *rules, kind="Role", **metadata):
    metadata = {"name": name, **metadata}
    return {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": metadata, "rules": list(rules)}


def hook(obj, event="pre-install"):
    return {**obj, "metadata": {**obj["metadata"], "annotations": {"helm.sh/hook": event}}}


def config_map(name, **metadata):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **metadata}}


def secret(name, namespace):
    return {**config_map(name, namespace=namespace), "kind": "Secret", "stringData": {"a": "b"}}


@pytest.fixture(scope="module")
def start(bare_cluster):
    with charted_operator(bare_cluster) as start:
        start()
        yield start


@pytest.fixture(scope="module")
def cluster(bare_cluster, start):
    return bare_cluster


@pytest.fixture(scope="module")
def site(cluster, tmp_path_factory):
    return Made(write_folder(tmp_path_factory.mktemp("site"), SITE), "--kind=Site").install(cluster)


@pytest.fixture
def editor(cluster, site, namespace):
    editor = user_with(cluster, "edit", namespace)
    eventually(lambda: may(editor, "create", site.resource, namespace))
    return editor


@pytest.fixture
def install(cluster, tmp_path, unique):
    def install(files, *flags):
        kind = unique("Thing")
        return Made(write_folder(tmp_path / kind, files), "--kind", kind, *flags).install(cluster)

    return install


def accounts_in(cluster, namespace):
    return cluster.list("rolebindings", "-n", namespace, *ACCOUNTS)


def created(user, stack, name, namespace, /, **spec):
    user.apply(stack.instance(name, namespace, **spec))
    return user.wait_ready(stack.kind, name, namespace)


def test_an_editor_gets_a_release_with_no_account_made_by_hand(cluster, site, editor, namespace):
    editor.api.create(secret("given", namespace))
    created(editor, site, "a", namespace)
    assert data_of(editor, "a", namespace) == {"text": "hello", "seen": "Opaque"}
    assert may(signed_in(cluster, "a", namespace), "list", "configmaps", namespace)
    viewer = user_with(cluster, "view", namespace)
    eventually(lambda: may(viewer, "list", site.resource, namespace))
    assert not may(viewer, "create", site.resource, namespace)

    [account] = accounts_in(cluster, namespace)
    assert account["subjects"][0]["namespace"] == HOME
    assert cluster.list("clusterrolebindings", *ACCOUNTS) == []
    created(editor, site, "b", namespace)
    editor("delete", "site", "a", "-n", namespace, "--cascade=foreground")
    assert cluster.get("configmap", "a-farewell", namespace)
    assert cluster.get("role", "a", namespace) is None
    [other] = accounts_in(cluster, namespace)
    assert other["subjects"] != account["subjects"]
    created(editor, site, "b", namespace, text="still")
    editor("delete", "site", "b", "-n", namespace)
    assert accounts_in(cluster, namespace) == []


def test_the_binding_is_repaired(cluster, site, editor, namespace):
    created(editor, site, "a", namespace)
    [first] = accounts_in(cluster, namespace)
    name = first["metadata"]["name"]

    def is_whole():
        found = accounts_in(cluster, namespace)
        return [(b["roleRef"], b["subjects"]) for b in found] == [
            (first["roleRef"], first["subjects"])
        ]

    for patch in ({"subjects": [*first["subjects"], OWN]}, {"metadata": {"labels": None}}):
        cluster.patch("rolebinding", name, patch, "-n", namespace)
        eventually(is_whole)
    cluster.api.delete("rolebinding", name, namespace)
    eventually(is_whole)


def test_the_binding_goes_with_an_instance_that_lost_its_finalizer(
    cluster, site, editor, namespace
):
    created(editor, site, "a", namespace)
    process = cluster.operators[-1].handle
    process.suspend()
    try:
        editor.api.delete("site", "a", namespace)
        editor.patch("site", "a", {"metadata": {"finalizers": None}}, "-n", namespace)
    finally:
        process.resume()
    eventually(lambda: accounts_in(cluster, namespace) == [])


@pytest.mark.long
def test_a_restart_keeps_the_binding_and_a_namespace_can_be_deleted(cluster, start, site, unique):
    cluster.api.create(namespace_named(namespace := unique("going-")))
    created(cluster, site, "a", namespace)
    before = accounts_in(cluster, namespace)
    cluster.kill_operators()
    operator = start()
    passes = "tenantry_reconcile_seconds_count"
    eventually(lambda: operator.metric(passes, controller="stacks/Site.example.com"))
    assert operator.metric("tenantry_api_requests_total", method="DELETE") == 0
    assert accounts_in(cluster, namespace) == before
    cluster("delete", "namespace", namespace, "--timeout=2m")


@pytest.mark.long
def test_the_binding_keeps_no_namespace_from_being_pruned(cluster, site, install, namespace):
    space = "{apiVersion: v1, kind: Namespace, metadata: {name: {{ metadata.name }}}}"
    outer, inner = install({"a.yaml.j2": space}), f"{namespace}-inner"
    created(cluster, outer, inner, namespace)
    stale = binding("tenantry-account-1-a", "ClusterRole/view", OWN, namespace=inner)
    stale["metadata"]["labels"] = {"tenantry.dev/account-of": "1"}
    cluster.api.create(stale)
    cluster.api.delete(outer.kind, inner, namespace)
    eventually(lambda: cluster.get("namespace", inner)["metadata"].get("deletionTimestamp"))


WAYS = {
    "more rules": ({"rules": [TO_BIND]}, "NotGranted", "would allow `create rolebindings"),
    "another role": ([role("x", TO_BIND)], "NotGranted", "would allow `create rolebindings"),
    "a wildcard": ([role("x", TO_READ | {"verbs": ["*"]})], "NotGranted", "`* configmaps`"),
    "a role as a hook": ([hook(role("x", TO_BIND))], "NotGranted", "would allow"),
    "a role at deletion": ([hook(role("x", TO_BIND), "pre-delete")], "NotGranted", "would allow"),
    "a role in a list": (
        [{"apiVersion": "v1", "kind": "List", "items": [role("x", TO_BIND)]}],
        "NotGranted",
        "would allow",
    ),
    "a user": (
        [binding("x", "Role/a", {"kind": "User", "name": "me"})],
        "NotGranted",
        "would give rights to User/me",
    ),
    "a group": (
        [binding("x", "Role/a", {"kind": "Group", "name": "system:authenticated"})],
        "NotGranted",
        "would give rights to Group/system:authenticated",
    ),
    "an account elsewhere": (
        [binding("x", "Role/a", OWN | {"namespace": "default"})],
        "NotGranted",
        "ServiceAccount/default/a",
    ),
    "admin": ([binding("x", "ClusterRole/admin", OWN)], "NotGranted", "bind ClusterRole/admin"),
    "admin as a hook": ([hook(binding("x", "ClusterRole/admin", OWN))], "NotGranted", "would bind"),
    "the account's own role": (
        [binding("x", "ClusterRole/stack:sites.example.com:account", OWN)],
        "NotGranted",
        "would bind",
    ),
    "a role that is there": ([binding("x", "Role/strong", OWN)], "NotGranted", "bind Role/strong"),
    "that role, posing as a hook that never runs": (
        [hook(role("strong", TO_READ), "post-rollback"), binding("x", "Role/strong", OWN)],
        "NotGranted",
        "exists already, and allows `create rolebindings",
    ),
    "that role, bound by a hook before it is applied": (
        [role("strong", TO_READ), hook(binding("x", "Role/strong", OWN))],
        "NotGranted",
        "exists already",
    ),
    "that role, posing as a child": (
        [role("strong", TO_READ), binding("x", "Role/strong", OWN)],
        "NameTaken",
        "strong already exists",
    ),
    "the name of an account's binding": (
        [binding("tenantry-account-x", "Role/a", OWN)],
        "NotGranted",
        "kept for the operator",
    ),
    "another namespace": ([config_map("x", namespace="default")], "OutOfScope", "default/x"),
    "another namespace as a hook": (
        [hook(config_map("x", namespace="default"))],
        "OutOfScope",
        "default/x",
    ),
    "a cluster role": ([role("x", TO_READ, kind="ClusterRole")], "NotGranted", "clusterGrants"),
    "a cluster-scoped object": ([config_map("x") | {"kind": "Namespace"}], "OutOfScope", " x "),
    "a kind that the chart lacks": (
        [config_map("x") | {"kind": "ResourceQuota"}],
        "Forbidden",
        "resourcequotas",
    ),
    "a lookup elsewhere": (
        {"text": '{{ lookup "v1" "Secret" "tenantry-system" "" | toJson }}'},
        "LookupFailed",
        "forbidden",
    ),
    "a lookup everywhere": (
        {"text": '{{ lookup "v1" "ConfigMap" "" "" | toJson }}'},
        "LookupFailed",
        "forbidden",
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_values_give_an_editor_no_more_rights(cluster, site, editor, namespace, way):
    values, reason, says = WAYS[way]
    cluster.api.create(role("strong", TO_BIND, namespace=namespace))
    values = values if isinstance(values, dict) else {"extraObjects": values}
    editor.apply(site.instance("a", namespace, {"tenantry.dev/adopt": "true"}, **values))
    editor.wait_ready("site", "a", namespace, status="False", reason=reason, says=says)

    for kind in ("role", "rolebinding", "resourcequota", "namespace", "clusterrole"):
        assert cluster.get(kind, "x", namespace) is None
    assert cluster.get("configmap", "x") is None
    assert cluster.get("role", "strong", namespace)["rules"] == [TO_BIND]


def test_a_hook_deletes_nothing_that_the_account_may_not_write(cluster, site, editor, namespace):
    marks = {"meta.helm.sh/release-name": "a", "meta.helm.sh/release-namespace": namespace}
    quota = config_map("x", namespace=namespace, annotations=marks) | {"kind": "ResourceQuota"}
    uid = cluster.api.create(quota)["metadata"]["uid"]
    adopting = {"tenantry.dev/adopt": "true"}
    editor.apply(site.instance("a", namespace, adopting, extraObjects=[hook(quota)]))
    editor.wait_ready("site", "a", namespace, status="False", reason="Forbidden")
    editor("delete", "site", "a", "-n", namespace)
    assert cluster.get("resourcequota", "x", namespace)["metadata"]["uid"] == uid


def test_an_upgrade_gives_an_editor_no_more_rights(cluster, site, editor, namespace):
    created(editor, site, "a", namespace, extraObjects=[role("less", TO_READ)])
    editor.apply(site.instance("a", namespace, rules=[TO_BIND]))
    editor.wait_ready("site", "a", namespace, status="False", reason="NotGranted")
    assert not may(signed_in(cluster, "a", namespace), "create", f"rolebindings.{RBAC}", namespace)


def test_an_editor_cannot_borrow_the_account(cluster, site, editor, namespace):
    created(editor, site, "a", namespace)
    [bound] = accounts_in(cluster, namespace)
    name = bound["subjects"][0]["name"]

    def refusal(*args):
        return editor.refusal(*args).lower()

    as_it = f"--as=system:serviceaccount:{HOME}:{name}"
    assert "cannot impersonate" in refusal("get", "roles", "-n", namespace, as_it)
    assert "forbidden" in refusal("create", "token", name, "-n", HOME)
    pod = json.dumps({"spec": {"serviceAccountName": name}})
    assert "forbidden" in refusal("run", "a", "--image=a", "-n", HOME, "--overrides", pod)
    assert not may(editor, "create", "serviceaccounts", HOME)
    for verb in ("update", "patch", "delete"):
        assert not may(editor, verb, f"rolebindings.{RBAC}", namespace)
        assert not may(editor, verb, site.resource, namespace, subresource="status")

    editor("create", "serviceaccount", name, "-n", namespace)
    assert not may(signed_in(cluster, name, namespace), "get", "secrets", namespace)


def test_no_choice_of_names_gives_two_instances_one_account(cluster, site, unique):
    stem = unique("test-")
    for name, namespace in (("b-c", stem), ("b.c", stem), ("c", f"{stem}-b")):
        if not cluster.get("namespace", namespace):
            cluster.api.create(namespace_named(namespace))
        uid = created(cluster, site, name, namespace)["metadata"]["uid"]
        [bound] = cluster.list("rolebindings", "-A", "-l", f"tenantry.dev/account-of={uid}")
        assert bound["subjects"][0]["name"].endswith(f".{uid}")


def test_the_account_lacks_what_the_operators_namespace_is_given(cluster, site, editor, namespace):
    group = {"kind": "Group", "name": f"system:serviceaccounts:{HOME}"}
    cluster.api.create(binding("neighbours", "ClusterRole/admin", group, namespace=namespace))
    operator = signed_in(cluster, "tenantry", HOME)
    eventually(lambda: may(operator, "create", "pods", namespace, subresource="attach"))
    for name, values in (
        ("a", {"text": '{{ lookup "v1" "Pod" .Release.Namespace "" | toJson }}'}),
        ("b", {"extraObjects": [config_map("x") | {"kind": "PersistentVolumeClaim"}]}),
    ):
        editor.apply(site.instance(name, namespace, **values))
        editor.wait_ready("site", name, namespace, status="False", says="forbidden")


def test_a_chart_whose_account_would_beat_edit_is_not_for_editors(
    cluster, editor, install, namespace
):
    strong = install(SITE | {"values.yaml": json.dumps({"text": "", "rules": [TO_BIND]})})
    assert "grants more than edit has (`create rolebindings" in strong.notes
    assert not strong.is_aggregated
    assert not may(editor, "create", strong.resource, namespace)
    created(cluster, strong, "a", namespace)


def test_a_chart_reaches_as_far_as_its_render_did(cluster, editor, install, namespace):
    agent = install(AGENT)
    assert "needs cluster-wide rights" in agent.notes
    assert not may(editor, "create", agent.resource, namespace)
    created(cluster, agent, namespace, namespace)
    assert cluster.get("rolebinding", namespace, "kube-system")

    cluster.apply(agent.instance(namespace, namespace, elsewhere="kube-public"))
    says = "not in account.namespaces"
    cluster.wait_ready(agent.kind, namespace, namespace, status="False", says=says)
    cluster("delete", agent.resource, namespace, "-n", namespace)
    assert cluster.get("rolebinding", namespace, "kube-system") is None
    assert cluster.get("clusterrolebinding", f"{namespace}:view") is None
    assert cluster.list("clusterrolebindings", *ACCOUNTS) == []


@pytest.mark.long
def test_a_missing_role_is_named_and_holds_up_no_deletion(cluster, install, namespace):
    stack = install(SITE)
    created(cluster, stack, "a", namespace)
    name = stack.roles["account"]["metadata"]["name"]
    cluster.api.delete("clusterrole", name)
    cluster.wait_ready(stack.kind, "a", namespace, status="False", reason="NoRole", says=name)
    cluster("delete", stack.resource, "a", "-n", namespace, "--timeout=2m")
    assert accounts_in(cluster, namespace) == []


@pytest.mark.long
def test_a_role_that_the_operator_lacks_is_named(cluster, tmp_path, namespace):
    template = "{apiVersion: v1, kind: PodTemplate, metadata: {name: a}}"
    stack = Made(write_folder(tmp_path, {"a.yaml": template}), "--kind=Unlabelled")
    stack.text = stack.text.replace("aggregate-to-operator", "other")
    cluster.apply(stack.install(cluster).instance("a", namespace))
    says = "labelled tenantry.dev/aggregate-to-operator"
    cluster.wait_ready(stack.kind, "a", namespace, status="False", reason="Forbidden", says=says)


LEASE = "apiVersion: coordination.k8s.io/v1\nkind: Lease\nmetadata: {name: held}\n"
CLASS = "apiVersion: scheduling.k8s.io/v1\nkind: PriorityClass\nmetadata: {name: held}\nvalue: 1\n"


@pytest.mark.long
@pytest.mark.parametrize(
    ("files", "kind", "name"),
    [
        ({"a.yaml": CLASS}, "priorityclass", "held"),
        ({"a.yaml": LEASE, "kustomization.yaml": "resources: [a.yaml]"}, "lease", "a-held"),
        ({"a.yaml.j2": "{% if spec.size > 1 %}\n" + LEASE + "{% endif %}"}, "lease", "held"),
    ],
)
def test_other_engines_get_their_rights_too(cluster, install, namespace, files, kind, name):
    stack = install(files)
    created(cluster, stack, "a", namespace, size=2)
    cluster.api.delete(kind, name, namespace)
    eventually(lambda: cluster.get(kind, name, namespace))
    cluster("delete", stack.resource, "a", "-n", namespace)
    assert cluster.get(kind, name, namespace) is None
