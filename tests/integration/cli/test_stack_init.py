"""`tenantry stack init`: where it starts from, what it works out, and that a server takes it."""

import json
import random

import pytest

from tenantry.kube.objects import encode_data
from tenantry.stacks.scaffold import builtin, values_schema
from tenantry.stacks.spec.rights import beyond, rights_in
from tests.support.init import Made, attempt_init, write_folder
from tests.support.objects import crd
from tests.support.servers import LOGIN, chart_repository, git_server, registry
from tests.support.stacks import CHART_YAML, HOME, data_of

RBAC = "rbac.authorization.k8s.io/v1"
NOTE = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }}}\n"
CHART = {"Chart.yaml": CHART_YAML, "templates/note.yaml": NOTE}


def manifest(kind, api_version="v1", rest="", metadata=""):
    return f"apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: a, {metadata}}}\n{rest}\n"


def only_if(condition, text):
    return "{{ if " + condition + " }}\n" + text + "{{ end }}\n"


def role_with(rule, kind="Role"):
    return manifest(kind, RBAC, f"rules: [{rule}]")


def refusal(*args, status=1):
    result = attempt_init(*args)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    return " ".join(result.stderr.split())


@pytest.fixture
def chart(tmp_path):
    def chart(*templates, **files):
        more = {f"templates/{number}.yaml": text for number, text in enumerate(templates)}
        more |= {name.replace("_", "."): text for name, text in files.items()}
        return write_folder(tmp_path / "chart", CHART | more)

    return chart


def test_a_repositorys_chart_is_pinned_unless_a_range_is_given(tmp_path):
    login = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}}
    (secret := tmp_path / "s.json").write_text(json.dumps(login | {"data": encode_data(LOGIN)}))
    with chart_repository(tmp_path, auth=True) as server:
        for version in ("1.0.0", "1.1.0"):
            server.publish(CHART | {"Chart.yaml": CHART_YAML.replace("1.0.0", version)})
        flags = ("sample", "--repo", server.url, "--secret", secret)
        newest, ranged = Made(*flags), Made(*flags, "--version", "~1.0")
    chart = {"repo": server.url, "name": "sample", "version": "1.1.0"}
    assert newest.spec["behaviors"]["source"] == {"chart": chart, "secretName": "login"}
    assert ranged.spec["behaviors"]["source"]["chart"]["version"] == "~1.0"
    assert (newest.kind, "Secret" in newest.text) == ("Sample", False)


def test_a_chart_in_a_registry_becomes_an_instance(host, tmp_path, namespace):
    with registry(tmp_path) as server:
        repo = server.push_chart("charts", CHART)
        made = Made(f"{repo}/sample:1.0.0", "--insecure", "--kind=Pulled").install(host)
        host.apply(made.instance("a", namespace))
        host.wait_ready("pulled", "a", namespace)


def test_a_folder_in_git_is_pinned_unless_a_ref_is_given(tmp_path):
    with git_server(tmp_path) as server:
        commit = server.commit({f"charts/a/{name}": text for name, text in CHART.items()})
        assert "set --directory" in refusal(server.url)
        made = Made(server.url, "--directory=charts/a")
        following = Made(server.url, "--directory=charts/a", "--ref=main")
    assert made.spec["behaviors"]["source"] == {"git": {"url": server.url, "ref": commit}}
    assert made.entry["hooks"] == {"reconcile": [{"directory": "charts/a"}]}
    assert following.spec["behaviors"]["source"]["git"]["ref"] == "main"


def test_a_mistaken_source_or_flag_is_named(chart):
    assert "needs --repo" in refusal("podinfo", status=2)
    assert "does not go with" in refusal(chart(), "--version=1", status=2)
    assert "--plural must be" in refusal(chart(), "--plural=Things")


@pytest.mark.long
def test_a_large_binary_chart_takes_one_apply(host, chart, namespace):
    def install(seed, size):
        blob = random.Random(seed).randbytes(size)
        reads = NOTE.replace("}}}", "}}-size}") + 'data: {n: "{{ len (.Files.Get "blob") }}"}'
        return Made(chart(reads.replace("{n:", "{size:"), blob=blob), "--kind=Bulky").install(host)

    made = install(1, 400_000)
    assert [obj["kind"] for obj in made.objects].count("ConfigMap") == 3
    host.apply(made.instance("a", namespace))
    host.wait_ready("bulky", "a", namespace)
    assert data_of(host, "a-size", namespace) == {"size": "400000"}
    install(2, 200_000)
    host("wait", "cm/a-size", "-n", namespace, "--for=jsonpath={.data.size}=200000", "--timeout=2m")

    assert "a chart repository" in refusal(chart(blob=random.Random(3).randbytes(1_000_000)))
    named = Made(chart(), "--config-map=box")
    assert named.spec["behaviors"]["source"] == {"configMap": {"name": "box"}}
    assert "ConfigMap" not in [obj["kind"] for obj in named.objects]


@pytest.mark.long
def test_a_large_schema_is_cut_until_it_fits(host, chart):
    leaf = {"type": "string", "description": "<long> " * 20}
    group = {"type": "object", "properties": {f"field{n}": leaf for n in range(100)}}
    schema = {"properties": {f"group{n}": group for n in range(100)}}
    made = Made(chart(values_schema_json=json.dumps(schema)), "--kind=Vast").install(host)
    assert made.entry["schema"]["properties"]["group99"]["type"] == "object"


def test_rights_come_from_hooks_upgrades_lookups_and_roles(chart):
    made = Made(
        chart(
            only_if(".Release.IsUpgrade", manifest("ResourceQuota")),
            manifest("LimitRange", metadata="annotations: {helm.sh/hook: post-delete}"),
            manifest("PodTemplate", metadata="annotations: {helm.sh/hook: test}"),
            '# {{ lookup "v1" "Secret" .Release.Namespace "a" }}',
            only_if(".Values.never", '# {{ lookup "v1" "Node" "" "" }}\n'),
            only_if(".Values.ingress", manifest("Ingress", "networking.k8s.io/v1")),
            role_with('{apiGroups: [""], resources: [pods/log], verbs: [get]}'),
        )
    )
    for resource in ("resourcequotas", "limitranges", "ingresses", "roles"):
        assert {"watch", "create", "patch", "delete"} <= made.verbs("account", resource)
    assert made.verbs("account", "secrets") == {"get", "list"}
    assert made.verbs("account", "pods/log") == {"get"}
    assert made.verbs("account", "podtemplates") == set()
    assert made.is_aggregated
    assert made.roles.keys() == {"account", "view", "edit"}
    assert "kinds that edit may lack: limitranges, resourcequotas" in made.notes
    assert "/status" not in json.dumps(made.roles)


def test_a_lookup_beyond_the_namespace_makes_it_cluster_wide(chart):
    made = Made(chart('# {{ lookup "v1" "Node" "" "" }}'))
    assert (made.verbs("cluster", "nodes"), made.is_aggregated) == ({"get", "list"}, False)
    assert made.spec["allowClusterScope"]
    assert "cluster-wide rights (a lookup of Node)" in made.notes


def test_kinds_that_a_cluster_may_serve_count_unless_they_would_close_the_stack(chart):
    def if_served(kind, api):
        return only_if(f'.Capabilities.APIVersions.Has "{api}"', manifest(kind, api))

    monitor = if_served("ServiceMonitor", "monitoring.coreos.com/v1")
    assert "create" in Made(chart(monitor)).verbs("account", "servicemonitors")

    folder = chart(monitor, if_served("SecurityContextConstraints", "security.openshift.io/v1"))
    plain, told = Made(folder), Made(folder, "--api-versions=security.openshift.io/v1")
    assert plain.is_aggregated
    assert "create" in plain.verbs("account", "servicemonitors")
    assert "--api-versions" in plain.notes
    assert "create" in told.verbs("cluster", "securitycontextconstraints")


def test_values_add_optional_parts_and_take_wide_ones_away(chart, tmp_path):
    folder = chart(
        only_if(".Values.quota", manifest("ResourceQuota")),
        only_if(".Values.wide", manifest("PriorityClass", "scheduling.k8s.io/v1")),
        values_yaml="wide: true",
    )
    (values := tmp_path / "values.yaml").write_text("{quota: true, wide: false}")
    plain, given = Made(folder), Made(folder, "-f", values)
    assert (plain.verbs("account", "resourcequotas"), plain.is_aggregated) == (set(), False)
    assert "create" in given.verbs("account", "resourcequotas")
    assert given.is_aggregated
    assert "Without all the values that you gave" in given.notes


def test_required_values_are_made_up_and_named(chart):
    schema = {"required": ["mode"], "properties": {"mode": {"type": "string", "enum": ["on"]}}}
    quota = manifest("ResourceQuota", rest='# {{ required "say where" .Values.db.host }}')
    made = Made(chart(quota, values_yaml="db: {host: ''}", values_schema_json=json.dumps(schema)))
    assert "An instance has to set mode, db.host." in made.notes
    assert "create" in made.verbs("account", "resourcequotas")


def test_a_chart_that_does_not_render_says_how_to_go_on(chart, tmp_path):
    folder = chart(only_if("not .Values.host", '{{ fail "give a host" }}'))
    notes = Made(folder).notes
    assert "give a host" in notes
    assert "-f VALUES" in notes
    (values := tmp_path / "values.yaml").write_text("port: 1")
    assert "give a host" in refusal(folder, "-f", values)


@pytest.mark.parametrize("verb", ["bind", "escalate", "'*'"])
def test_no_namespaced_right_can_bind_or_escalate(chart, verb):
    rule = f"{{apiGroups: [rbac.authorization.k8s.io], resources: [roles], verbs: [{verb}]}}"
    assert "--into-tenant" in refusal(chart(role_with(rule)))
    assert "the operator becomes one" in Made(chart(role_with(rule, "ClusterRole"))).notes


def test_a_stack_for_tenants_takes_no_field_of_the_chart(chart):
    made = Made(chart("# {{ .Values.namespace }}", values_yaml="cluster: {a: 1}"), "--into-tenant")
    assert made.entry["target"] == {
        "virtualClusterFrom": "spec.virtualCluster",
        "namespace": "sample",
        "namespaceFrom": "spec.targetNamespace",
    }
    assert made.entry["schema"]["required"] == ["virtualCluster"]
    assert (made.spec.keys(), made.roles.keys()) == ({"behaviors"}, {"view", "edit"})


@pytest.mark.long
def test_a_chart_with_a_closed_schema_goes_into_a_tenant(host, shared_tenant, chart, unique):
    closed = json.dumps({"additionalProperties": False, "properties": {"a": {}}})
    wide = role_with("{apiGroups: ['*'], resources: ['*'], verbs: ['*']}", "ClusterRole")
    folder = chart(wide.replace("name: a", "name: inlaid"), values_schema_json=closed)
    made, inside = Made(folder, "--into-tenant", "--kind=Inlaid").install(host), unique("in-")
    host.apply(made.instance("a", "shared", cluster=shared_tenant.name, namespace=inside))
    host.wait_ready("inlaid", "a", "shared")
    assert shared_tenant.get("configmap", "a", inside)
    host("delete", "inlaid", "a", "-n", "shared")


@pytest.mark.parametrize(
    ("resource", "flags", "keeps_names"),
    [
        (manifest("ConfigMap"), (), False),
        (manifest("ConfigMap"), ("--into-tenant",), True),
        (manifest("Service"), (), True),
        (json.dumps(crd("Basket")), (), True),
    ],
)
def test_a_kustomization_is_renamed_only_where_that_is_safe(tmp_path, resource, flags, keeps_names):
    files = {"a.yaml": resource, "kustomization.yaml": "resources: [a.yaml]"}
    engine = Made(write_folder(tmp_path, files), "--kind=A", *flags).spec["behaviors"]["engine"]
    assert engine["kustomize"] == {"keepNames": keeps_names}


OLD_CRD = manifest("ConfigMap", metadata='annotations: {"helm.sh/hook": crd-install}')


@pytest.mark.parametrize(
    ("api_version", "files", "engine"),
    [
        ("v1", {"templates/a.yaml": OLD_CRD}, "helm2"),
        ("v1", {"templates/NOTES.txt": "{{ .Capabilities.TillerVersion }}"}, "helm2"),
        (
            "v1",
            {"README.md": "helm.sh/hook: crd-install needs .Capabilities.TillerVersion"},
            "helm",
        ),
        ("v1", {"templates/a.yaml": "{{/* .Capabilities.TillerVersion */}}"}, "helm"),
        ("v1", {"templates/a.yaml": OLD_CRD, "crds/a.yaml": json.dumps(crd("Basket"))}, "helm"),
        ("v2", {"templates/a.yaml": OLD_CRD}, "helm"),
    ],
)
def test_only_a_chart_that_needs_helm_2_gets_it(tmp_path, api_version, files, engine):
    files = CHART | files | {"Chart.yaml": CHART_YAML.replace("v2", api_version)}
    made = Made(write_folder(tmp_path, files), "--into-tenant")
    assert made.spec["behaviors"]["engine"] == {"type": engine}


def test_what_init_knows_of_kubernetes_is_true(host):
    for resource in builtin.KINDS.values():
        assert host.api.resource(f"{resource.kind}/{resource.api_version}") == resource
    assert beyond(builtin.EDIT, {*rights_in(host.get("clusterrole", "edit")["rules"])}) == set()
    for title, rights in builtin.ROLES.items():
        kind, name = title.split("/")
        assert {*rights_in(host.get(kind, name, "kube-system")["rules"])} == rights


def odd_schema(draw, depth=0):
    """With keywords of the wrong type too."""
    junk = [None, True, -1, 0.5, 1e300, "a", "", [], {}, [1, "a", None], ["a", "b"], [1, 2]]
    if depth > 3 or (depth and draw.random() < 0.1):
        return draw.choice(junk)
    types = ["object", "object", "array", "string", "integer", "number", "boolean", "null", "odd"]
    schema = {"type": draw.choice([draw.choice(types), draw.sample(types, 2), []])}
    for keyword in draw.sample(
        ["enum", "minimum", "maxLength", "description", "required", "additionalProperties"], 3
    ):
        schema[keyword] = draw.choice(junk)
    names = draw.sample(["a", "b", "", "metadata", "kind", "a.b", "properties"], 3)
    schema["properties"] = {name: odd_schema(draw, depth + 1) for name in names}
    schema["items"] = odd_schema(draw, depth + 1)
    if draw.random() < 0.1:
        schema["$ref"] = draw.choice(["#", "#/properties/a", "https://example.com/a", "#/type"])
    return schema


def test_the_server_accepts_whatever_schema_comes_out(host):
    draw, fields = random.Random(15), {}
    for number in range(60):
        given = odd_schema(draw)
        schema = values_schema.from_json_schema(given, draw.choice([{}, given]), {"b"})
        fields[f"declared{number}"] = draw.choice([*values_schema.ever_smaller(schema)])
        fields[f"whole{number}"] = schema
        fields[f"guessed{number}"] = values_schema.from_values(given)
    definition = crd("Oddity")
    root = {"type": "object", "properties": fields}
    definition["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": root}
    assert host.api.create(definition, dryRun="All")


def test_null_and_values_of_no_stated_type_reach_helm(host, chart, namespace):
    schema = {"properties": {"mode": {"type": ["string", "null"], "enum": ["a", None]}}}
    schema["properties"] |= {key: {"properties": {"c": {"type": "string"}}} for key in "ab"}
    count = manifest("ConfigMap", rest='data: {count: "{{ len .Values }}"}')
    folder = chart(count, values_yaml="mode: a", values_schema_json=json.dumps(schema))
    made = Made(folder, "--kind=Metrics").install(host)
    assert host.get("crd", "metrics.example.com")
    host.api.create(made.instance("b", namespace, mode=None, a="text", b={"c": "d", "e": 1}))
    host.wait_ready(made.resource, "b", namespace)
    assert data_of(host, "a", namespace) == {"count": "2"}
    assert host.get("stackconfiguration", "metrics", HOME)
