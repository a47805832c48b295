import json

import pytest
from pydantic.alias_generators import to_camel

from tenantry.kube import yaml
from tenantry.manager.registry import enabled_controllers
from tenantry.manager.settings import Settings, flag_name
from tests.support.chart import CHART, rendered, template
from tests.support.host import CHECKOUT
from tests.support.waiting import eventually

HOME = "charted"
OPERATOR = f"--as=system:serviceaccount:{HOME}:tenantry"


@pytest.fixture(scope="module")
def cluster(bare_cluster):
    """The CRDs and policies are only tried, since the host's other users have their own."""
    bare_cluster("create", "namespace", HOME)
    bare_cluster("label", "namespace", HOME, "pod-security.kubernetes.io/enforce=restricted")
    objects = rendered("-n", HOME)
    tried = [o for o in objects if o["apiVersion"].startswith(("apiextensions", "admission"))]
    flags = ("--server-side", "--force-conflicts", "--dry-run=server")
    bare_cluster("apply", *flags, "-f", "-", stdin="\n".join(map(json.dumps, tried)))
    bare_cluster.apply(*(applied := [obj for obj in objects if obj not in tried]))
    yield bare_cluster
    for obj in applied:
        bare_cluster.api.delete(obj["kind"], obj["metadata"]["name"], HOME)


def only(objects, kind, name="tenantry"):
    (found,) = (o for o in objects if (o["kind"], o["metadata"]["name"]) == (kind, name))
    return found


def may(cluster, *question):
    return cluster.attempt("auth", "can-i", *question).stdout.strip() == "yes"


def test_its_copies_of_the_manifests_are_current():
    def contents(folder):
        files = (f for part in ("crds", "policies") for f in (folder / part).iterdir())
        return {file.relative_to(folder): file.read_text() for file in files}

    assert contents(CHART / "files") == contents(CHECKOUT / "manifests"), "run make chart-files"


def test_every_setting_is_a_value_that_reaches_its_flag():
    values = yaml.load((CHART / "values.yaml").read_bytes(), source="values")
    assert {to_camel(name) for name in Settings.model_fields} <= values.keys()
    deployment = only(rendered("--set=crdTimeout=7s", "--set=httpPort=9"), "Deployment")
    flags = dict(
        a.split("=", 1) for a in deployment["spec"]["template"]["spec"]["containers"][0]["args"][1:]
    )
    assert flags.keys() == {f"--{flag_name(name)}" for name in Settings.model_fields}
    assert (flags["--crd-timeout"], flags["--http-port"], flags["--install-crds"]) == (
        "7s",
        "9",
        "false",
    )


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("replica=3", "replica"),
        ("crdTimeout=soon", "crdTimeout"),
        ("leaderElect=false", "needs leaderElect"),
        ("leaderElectLeaseDuration=10000ms", "must exceed leaderElectRenewDeadline"),
        ("leaderElectRetryPeriod=8.5s", "1.2 times leaderElectRetryPeriod"),
    ],
)
def test_a_mistaken_value_is_refused(value, cause):
    assert cause in template("--set", value).stderr


def test_the_service_account_takes_annotations():
    assert "annotations" not in only(rendered(), "ServiceAccount")["metadata"]
    notes = {"eks.amazonaws.com/role-arn": "arn:aws:iam::111122223333:role/a", "b": "true"}
    objects = rendered("--set-json", f"serviceAccount.annotations={json.dumps(notes)}")
    assert only(objects, "ServiceAccount")["metadata"]["annotations"] == notes


def test_its_pods_pass_the_restricted_profile(cluster):
    eventually(lambda: len(cluster.list("pods", "-n", HOME)) == 2)


def test_tenants_are_told_of_a_service_that_leads_to_the_syncers_port():
    objects = rendered("--set=syncerPort=9443")
    template = only(objects, "Deployment")["spec"]["template"]
    [container], spec = (
        template["spec"]["containers"],
        only(objects, "Service", "tenantry-syncer")["spec"],
    )
    assert {"--syncer-service=tenantry-syncer", "--syncer-port=9443"} <= {*container["args"]}
    assert spec["selector"].items() <= template["metadata"]["labels"].items()
    [port] = spec["ports"]
    assert {"name": port["targetPort"], "containerPort": port["port"]} in container["ports"]


def test_the_service_monitor_is_optional_and_selects_the_service():
    assert "ServiceMonitor" not in json.dumps(rendered())
    objects = rendered("--set=serviceMonitor.enabled=true")
    selector = only(objects, "ServiceMonitor")["spec"]["selector"]["matchLabels"]
    assert selector.items() <= only(objects, "Service")["metadata"]["labels"].items()


@pytest.mark.parametrize(
    "choices",
    ["*", "*,-capi", "-virtualcluster, *", "clusterversion", "-capi,capi,*", "capi", "*,kubevirt"],
)
def test_the_operators_rights_follow_its_controllers(choices):
    enabled = enabled_controllers([choice.strip() for choice in choices.split(",")])
    objects = rendered("--set-json", f"controllers={json.dumps(choices)}")
    role = only(objects, "ClusterRole")
    granted = {resource for rule in role["rules"] for resource in rule["resources"]}
    assert ("statefulsets" in granted) == ("virtualcluster" in enabled)
    assert ("clusters" in granted) == ("capi" in enabled)
    assert ("clusterversions/status" in granted) == ("clusterversion" in enabled)
    assert (
        "stackconfigurations" in json.dumps([o for o in objects if o["kind"] == "ClusterRole"])
    ) == ("stacks" in enabled)
    assert ("kubevirt" in json.dumps([o for o in objects if o["kind"] != "Deployment"])) == (
        "kubevirt" in enabled
    )
    assert ("secrets" in granted) == bool({"virtualcluster", "capi"} & enabled.keys())


def test_kubevirts_policies_outlast_the_release():
    objects = rendered("--set=controllers={kubevirt}")
    policies = [o["metadata"] for o in objects if o["kind"].startswith("ValidatingAdmission")]
    assert [p["annotations"]["helm.sh/resource-policy"] for p in policies] == ["keep"] * 4


def test_the_operator_cannot_bind_cluster_roles_or_change_others(cluster):
    assert may(cluster, "create", "statefulsets", "-A", OPERATOR)
    assert not may(cluster, "create", "clusterrolebindings", OPERATOR)
    assert not may(cluster, "update", "clusterroles/admin", OPERATOR)


def test_edit_covers_virtual_clusters_and_nothing_else_of_ours(cluster):
    cluster("create", "clusterrolebinding", "editor", "--clusterrole=edit", "--user=editor")
    eventually(lambda: may(cluster, "create", "virtualclusters", "--as=editor"))
    assert not may(cluster, "update", "virtualclusters", "--subresource=status", "--as=editor")
    assert not may(cluster, "create", "clusterversions", "--as=editor")
    assert not may(cluster, "create", "stackconfigurations", "--as=editor")
    assert not may(cluster, "update", "locks.tenantry.dev", "--as=editor")
