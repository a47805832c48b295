import json

import pytest

from tests.support.charted import RBAC, binding, may, user_with
from tests.support.init import Made, write_folder
from tests.support.stacks import CHART_YAML, Stack, config_map_template, data_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")

POD = """{restartPolicy: %s, terminationGracePeriodSeconds: 0,
      containers: [{name: main, image: "localhost/busybox:dev", command: %s}]}"""
CHART = {
    "Chart.yaml": CHART_YAML,
    "templates/web.yaml": """
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
    seen: {{ ((lookup "v1" "ServiceAccount" .Release.Namespace "deployer").metadata).name }}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web, text: {{ .Values.text }}}}
    spec: """
    + POD % ("Always", '[sleep, "3600"]'),
    "templates/check.yaml": """
apiVersion: batch/v1
kind: Job
metadata: {name: check, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}
spec:
  backoffLimit: 0
  template:
    spec: """
    + POD % ("Never", "[test, {{ .Values.text }}, '!=', bad]"),
}


@pytest.mark.smoke
def test_a_chart_runs_as_an_account_with_real_hooks_and_pods(host):
    host("create", "namespace", "shop")
    host("create", "serviceaccount", "deployer", "-n", "shop")
    host(
        "create",
        "rolebinding",
        "deployer",
        "-n",
        "shop",
        "--clusterrole=edit",
        "--serviceaccount=shop:deployer",
    )
    stack = Stack(host, "Shop", CHART, engine="helm", serviceAccountName="deployer").install()
    stack.create("shop", "shop", text="good")
    web = host.get("deployment", "web", "shop")
    assert (web["status"]["availableReplicas"], web["metadata"]["annotations"]["seen"]) == (
        1,
        "deployer",
    )

    stack.put("shop", "shop", text="bad")
    stack.fails("shop", "HookFailed", "pre-upgrade hook Job shop/check", "shop")
    assert host.get("deployment", "web", "shop")["spec"] == web["spec"]

    host("delete", "namespace", "shop")
    host("delete", "stackconfiguration", "shop", "-n", "tenantry-system")
    assert not host.get("clusterrole", "tenantry-stack-kinds").get("rules")


def test_what_init_prints_is_all_that_an_editor_needs(host, tmp_path):
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}
    account = {"kind": "ServiceAccount", "name": "default"}
    more = {
        "values.yaml": json.dumps({"text": "good", "rules": [rule]}),
        "templates/web.yaml": CHART["templates/web.yaml"].replace("deployer", "user-edit"),
        "templates/binding.yaml": json.dumps(binding("web", "Role/web", account)),
        "templates/role.yaml": f"apiVersion: {RBAC}/v1\nkind: Role\nmetadata: {{name: web}}\n"
        "rules: {{ toJson .Values.rules }}",
        # The operator's own role does not have this kind.
        "templates/held.yaml": "apiVersion: v1\nkind: PodTemplate\nmetadata: {name: held}\n"
        "template:\n  spec: " + POD % ("Always", "[sleep]"),
    }
    made = Made(write_folder(tmp_path, CHART | more), "--kind=Kiosk").install(host)
    host("create", "namespace", "kiosk")
    try:
        editor = user_with(host, "edit", "kiosk")
        eventually(lambda: may(editor, "create", made.resource, "kiosk"))
        editor.apply(made.instance("kiosk", "kiosk"))
        editor.wait_ready("kiosk", "kiosk", "kiosk")
        web = editor.get("deployment", "web", "kiosk")
        assert web["status"]["availableReplicas"] == 1
        assert web["metadata"]["annotations"]["seen"] == "user-edit"
        assert editor.get("job", "check", "kiosk")["status"]["succeeded"] == 1
        host.api.delete("podtemplate", "held", "kiosk")
        eventually(lambda: host.get("podtemplate", "held", "kiosk"))

        rule = {"apiGroups": [RBAC], "resources": ["rolebindings"], "verbs": ["create"]}
        editor.apply(made.instance("kiosk", "kiosk", rules=[rule]))
        editor.wait_ready("kiosk", "kiosk", "kiosk", status="False", reason="NotGranted")
    finally:
        host("delete", "namespace", "kiosk")
        host("delete", "-f", "-", stdin=made.text)
    assert host.list("rolebindings", "-A", "-l", "tenantry.dev/account-of") == []
    eventually(lambda: not host.get("clusterrole", "tenantry-stack-accounts").get("rules"))


def test_an_add_on_reaches_a_tenant_and_a_kind_without_rights_is_named(host):
    files = {"a.yaml.j2": config_map_template(text="inside")}
    add_on = Stack(
        host, "Inlay", files, crd={"target": {"virtualClusterFrom": "spec.cluster"}}
    ).install()
    add_on.put("inlay", cluster="guest")
    tenant = host.create_tenant("guest")
    eventually(lambda: data_of(tenant, "inlay") == {"text": "inside"})

    lease = "apiVersion: coordination.k8s.io/v1\nkind: Lease\nmetadata: {name: held}\n"
    unusual = Stack(host, "Unusual", {"lease.yaml": lease}, engine="yaml").install()
    unusual.put("unusual")
    unusual.fails("unusual", "Forbidden", "cannot watch leases.coordination.k8s.io")
    for stack in (add_on, unusual):
        stack.delete("--all")
        host("delete", "stackconfiguration", stack.name, "-n", "tenantry-system")
