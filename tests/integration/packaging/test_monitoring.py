"""The chart's alerts and dashboard: by promtool, and against what a real operator serves."""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tenantry.kube import yaml
from tests.support.chart import rendered
from tests.support.host import CHECKOUT, succeed
from tests.support.objects import virtual_cluster
from tests.support.servers import debian_program
from tests.support.stacks import Stack, config_map_template
from tests.support.waiting import eventually

ON = [f"--set={part}.enabled=true" for part in ("prometheusRule", "dashboard", "serviceMonitor")]
RELEASE = 'job="tenantry", namespace="tenantry-system"'
ADDED_BY_PROMETHEUS = {"job", "namespace", "pod"}
MANUAL = CHECKOUT / "docs/reference/metrics.md"


@pytest.fixture(scope="module")
def chart():
    objects = (obj for obj in rendered(*ON) if obj["metadata"]["name"] != "tenantry-syncer")
    return {obj["kind"]: obj for obj in objects}


@pytest.fixture(scope="module")
def alerts(chart):
    [group] = chart["PrometheusRule"]["spec"]["groups"]
    return {rule["alert"]: rule for rule in group["rules"]}


@pytest.fixture(scope="module")
def targets(chart):
    [text] = chart["ConfigMap"]["data"].values()
    return [target for panel in json.loads(text)["panels"] for target in panel["targets"]]


@pytest.fixture
def promtool(tmp_path):
    program = debian_program("promtool", "prometheus")

    def run(*command, **documents):
        for name, document in documents.items():
            (tmp_path / name).write_text(json.dumps(document))
        return succeed(program, *command, cwd=tmp_path)

    return run


def samples_of(host):
    text = host.operator.http("/metrics")[1]
    return [s for family in text_string_to_metric_families(text) for s in family.samples]


def not_ready(host):
    samples = (s for s in samples_of(host) if s.name == "tenantry_not_ready_objects")
    return {(s.labels["kind"], s.labels["reason"]): s.value for s in samples}


@pytest.fixture(scope="module")
def served(host, shared_tenant):
    """With a tenant that runs and one that cannot, so that every metric has a sample."""
    host.apply(virtual_cluster("stuck", clusterVersionName="absent"))
    eventually(lambda: not_ready(host) == {("VirtualCluster", "ClusterVersionNotFound"): 1})
    eventually(lambda: any(s.name == "tenantry_etcd_size_bytes" for s in samples_of(host)))
    samples = samples_of(host)
    host("delete", "vc", "stuck")
    return samples


def test_both_are_off_by_default_and_take_labels(chart):
    assert not {"PrometheusRule", "ConfigMap"} & {obj["kind"] for obj in rendered()}
    assert chart["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"
    flags = ("--set=prometheusRule.labels.release=a", "--set=dashboard.annotations.folder=b")
    metadata = {obj["kind"]: obj["metadata"] for obj in rendered(*ON, *flags)}
    assert metadata["PrometheusRule"]["labels"]["release"] == "a"
    assert metadata["ConfigMap"]["annotations"] == {"folder": "b"}


def test_the_api_server_takes_the_dashboard(host, chart):
    host.apply(chart["ConfigMap"])
    stored = host.get("configmap", "tenantry-dashboard", "tenantry-system")["data"]
    assert json.loads(stored["tenantry-dashboard.json"])["uid"].startswith("tenantry-")
    host.api.delete("configmap", "tenantry-dashboard", "tenantry-system")


def test_promtool_accepts_the_rules_and_the_dashboards_queries(promtool, chart, alerts, targets):
    output = promtool("check", "rules", "--lint-fatal", "f", f=chart["PrometheusRule"]["spec"])
    assert f"{len(alerts)} rules found" in output
    rules = [
        {"record": f"panel_{number}", "expr": target["expr"].replace("$__rate_interval", "5m")}
        for number, target in enumerate(targets)
    ]
    output = promtool("check", "rules", "f", f={"groups": [{"name": "panels", "rules": rules}]})
    assert f"{len(targets)} rules found" in output


def test_each_alert_fires_when_it_should_and_only_then(promtool, chart, alerts):
    text = (CHECKOUT / "tests/support/alerts.yaml").read_text().replace("RELEASE", RELEASE)
    cases = yaml.load(text, source="alerts.yaml")
    assert {name for case in cases for name in case.get("fires", {})} == alerts.keys()

    def expected(name, summary, **labels):
        labels |= alerts[name]["labels"]
        return {"exp_labels": labels, "exp_annotations": {"summary": summary}}

    tests = [
        {
            "name": case["name"],
            "interval": "1m",
            "input_series": [{"series": s, "values": v} for s, v in case["series"].items()],
            "alert_rule_test": [
                {
                    "eval_time": f"{minute}m",
                    "alertname": name,
                    "exp_alerts": [
                        expected(name, **a) for a in case.get("fires", {}).get(name, [])
                    ],
                }
                for minute in case.get("at", [30])
                for name in alerts
            ],
        }
        for case in cases
    ]
    suite = {"rule_files": ["rules"], "tests": tests}
    rules = chart["PrometheusRule"]["spec"]
    assert "SUCCESS" in promtool("test", "rules", "suite", suite=suite, rules=rules)


def test_every_metric_and_label_that_they_use_is_served(served, chart, alerts, targets):
    service = chart["Service"]["metadata"]
    assert f'job="{service["name"]}", namespace="{service["namespace"]}"' == RELEASE
    queries = [(rule["expr"], rule["annotations"]["summary"]) for rule in alerts.values()]
    for query, caption in queries + [(t["expr"], t.get("legendFormat", "")) for t in targets]:
        selectors = re.findall(r"(\w+)\{(.*?)\}", query)
        assert selectors
        assert [name for name, _ in selectors] == re.findall(r"\b(?:tenantry|process)_\w+", query)
        grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
        assert set(re.findall(r"(?:\$labels\.|\{\{)(\w+)", caption)) <= grouped
        for name, matchers in selectors:
            assert matchers.startswith(RELEASE)
            labels = (grouped | set(re.findall(r"(\w+)[=!]", matchers))) - ADDED_BY_PROMETHEUS
            values = set(re.findall(r'(\w+)="(.*?)"', matchers.removeprefix(RELEASE)))
            assert any(
                s.name == name and labels <= s.labels.keys() and values <= s.labels.items()
                for s in served
            ), query
    assert not any(ADDED_BY_PROMETHEUS & sample.labels.keys() for sample in served)


def test_the_manual_names_every_alert_and_every_metric(served, alerts):
    assert set(re.findall(r"^\| `(Tenantry\w+)`", MANUAL.read_text(), re.M)) == alerts.keys()
    names = {re.sub("_(bucket|count|sum)$", "", s.name) for s in served}
    assert set(re.findall(r"^\| `(tenantry_\w+)`", MANUAL.read_text(), re.M)) == {
        name for name in names if name.startswith("tenantry_") and not name.endswith("_created")
    }


def test_instances_are_counted_while_they_are_not_ready(host, served):
    stack = Stack(
        host, "Note", {"a.yaml.j2": config_map_template(text="{{ spec.text }}")}
    ).install()
    stack.put("broken")
    stack.put("paused", annotations={"tenantry.dev/suspend": "true"})
    eventually(lambda: not_ready(host) == {("Note", "RenderFailed"): 1, ("Note", "Suspended"): 1})
    host("delete", "notes", "--all")
    eventually(lambda: not_ready(host) == {})
