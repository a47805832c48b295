import pytest

from tenantry.kube.schema import faults_in
from tenantry.stacks.scaffold.names import english_plural, free_field
from tenantry.stacks.scaffold.values_schema import from_json_schema, from_values
from tenantry.stacks.spec.crd import plural_of


def accepts(schema, spec):
    return not faults_in({"spec": spec}, {"properties": {"spec": schema}})


@pytest.mark.parametrize(
    "pair",
    [
        "WebApp:webapps",
        "Gateway:gateways",
        "Policy:policies",
        "Redis:redises",
        "Prometheus:prometheuses",
        "Postgres:postgreses",
        "Ingress:ingresses",
        "ExternalDns:externaldnses",
        "ExternalDNS:externaldnses",
        "KubeStateMetrics:kubestatemetrics",
        "SealedSecrets:sealedsecrets",
        "Jenkins:jenkins",
        "Nginx:nginxes",
        "Elasticsearch:elasticsearches",
        "Analysis:analyses",
        "SearchIndex:searchindices",
        "Alias:aliases",
        "Human:humans",
        "SalesPerson:salespeople",
        "S3:s3s",
    ],
)
def test_plurals(pair):
    kind, plural = pair.split(":")
    assert english_plural(kind) == plural


def test_a_kind_that_names_no_plural_keeps_its_crd():
    assert plural_of("KubeStateMetrics") == "kubestatemetricses"


@pytest.mark.parametrize(
    ("name", "default", "other"),
    [
        ("a", None, {"b": 1}),
        ("a", {}, "{{ template }}"),
        ("a", [], {"b": 1}),
        ("a", "", 1),
        ("a", 1, "50%"),
        ("a", 1, 0.5),
        ("a", "8Gi", 8),
        ("a", "-", True),
        ("a", "auto", False),
        ("a", "b: c\n", {"b": "c"}),
        ("tag", "latest", 1.25),
        ("targetPort", "http", 80),
        ("exec.enabled", False, "true"),
        ("a", {"b": True}, {"c": 1}),
        ("a", {"b": True}, None),
        ("a", ["b"], [{"c": None}, None]),
    ],
)
def test_no_type_is_guessed_that_the_values_do_not_prove(name, default, other):
    schema = from_values({name: default})
    assert accepts(schema, {name: default})
    assert accepts(schema, {name: other})


@pytest.mark.parametrize(
    ("default", "other"), [(True, "false"), ("nginx", {}), ({"b": 1}, 1), (["b"], "b")]
)
def test_a_plain_mistake_is_refused(default, other):
    assert not accepts(from_values({"a": default}), {"a": other})


def test_only_what_no_default_gives_is_required():
    inner = {"type": "object", "required": ["x"], "properties": {"x": {"type": "string"}}}
    properties = {"own": inner, "sub": inner, "given": inner, "unset": {"type": ["string", "null"]}}
    declared = {"required": ["sub", "given", "unset"], "properties": properties}
    schema = from_json_schema(declared, {"given": {"x": "a"}, "unset": None}, {"sub"})
    assert accepts(schema, {})
    assert accepts(schema, {"sub": {}, "given": {}})
    assert not accepts(schema, {"own": {}})


def test_a_field_of_ours_always_finds_a_name():
    assert free_field(("a", "b"), {"a", "b", "bName"}) == "bNameName"
