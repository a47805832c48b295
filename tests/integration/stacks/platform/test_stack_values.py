import base64
import gzip
import json
import re

import pytest

from tests.support.platform import chart_files, values_in
from tests.support.servers import chart_repository
from tests.support.stacks import Stack, data_of
from tests.support.waiting import eventually

PASSWORD = "correct-horse"


@pytest.fixture
def chart(host, unique):
    def chart(files=None, source=None, **crd):
        options = {"engine": "helm", "trustInstances": True, "crd": crd, "source": source}
        return Stack(host, unique("Valued"), files or chart_files(), **options).install()

    return chart


def put(host, kind, name, namespace, **data):
    field = "stringData" if kind == "Secret" else "data"
    metadata = {"name": name, "namespace": namespace}
    host.apply({"apiVersion": "v1", "kind": kind, "metadata": metadata, field: data})


def test_the_chart_gets_the_template_and_nothing_else_of_the_instance(host, chart, namespace):
    stack = chart(values='replicas: {{ 3 if spec.size == "large" else 1 }}\nnote: {{ spec.note }}')
    note = "a\nimage: evil {{ 1 + 1 }}"
    stack.create("one", namespace, size="small", note=note, image="evil")
    assert values_in(host, "one", namespace) == {"replicas": 1, "note": note}
    drawn = data_of(host, "one", namespace)

    stack.create("one", namespace, size="small", note=note, image="other")
    assert data_of(host, "one", namespace) == drawn
    stack.create("one", namespace, size="large", note=note)
    assert values_in(host, "one", namespace)["replicas"] == 3

    stack.put("one", namespace, note=note)
    stack.fails("one", "RenderFailed", "values, line 1", namespace)
    assert values_in(host, "one", namespace)["replicas"] == 3


def test_values_follow_secrets_and_config_maps_of_the_instances_namespace(host, chart, namespace):
    references = [
        {"kind": "ConfigMap", "name": "defaults", "optional": True},
        {
            "kind": "Secret",
            "name": "{{ spec.login }}",
            "valuesKey": "word",
            "targetPath": "db.word",
        },
    ]
    stack = chart(values="db: {user: fixed}", valuesFrom=references)
    put(host, "Secret", "login", "default", word="of another namespace")
    stack.put("one", namespace, login="login")
    stack.fails("one", "WaitingForValues", f"Secret {namespace}/login does not exist", namespace)

    def wait_for(**db):
        eventually(lambda: values_in(host, "one", namespace) == {"db": {"user": "fixed", **db}})

    put(host, "Secret", "login", namespace, word=PASSWORD)
    wait_for(word=PASSWORD)
    saved_on_windows = "\ufeffdb:\r\n  user: chosen\r\n  port: 5432\r\n"
    put(host, "ConfigMap", "defaults", namespace, **{"values.yaml": saved_on_windows})
    wait_for(word=PASSWORD, port=5432)
    put(host, "Secret", "login", namespace, word="battery: staple")
    wait_for(word="battery: staple", port=5432)
    host.api.delete("configmap", "defaults", namespace)
    wait_for(word="battery: staple")

    host.api.delete("secret", "login", namespace)
    stack.fails("one", "WaitingForValues", namespace=namespace)
    stack.put("one", namespace, login="../default/login")
    stack.fails("one", "InvalidValues", "no valid name", namespace)
    wait_for(word="battery: staple")


def test_a_referenced_value_reaches_no_status_event_or_log(host, chart, namespace):
    extra = """
{{ if eq .Values.fault "template" }}{{ fail .Values.word }}{{ end }}
{{ if eq .Values.fault "server" }}
---
{apiVersion: v1, kind: Service, metadata: {name: odd},
 spec: {type: {{ .Values.word }}, ports: [{port: 1}]}}
{{ end }}
{{ if eq .Values.fault "name" }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Values.word }}}}
{{ end }}"""
    outputs = {
        "all": "{{ children.ConfigMap.one.data['values'] if spec.fault == 'output' else 1 }}"
    }
    references = [{"kind": "Secret", "name": "login"}]
    stack = chart(chart_files(extra=extra), valuesFrom=references, outputs=outputs)
    put(host, "Secret", "login", namespace, **{"values.yaml": f"word: {PASSWORD}"})
    shown = [stack.create("one", namespace, fault="none")["status"]]
    shown.append(stack.create("one", namespace, fault="name")["status"])
    faults = {"template": "RenderFailed", "server": "Invalid", "output": "WaitingForOutput"}
    for fault, reason in faults.items():
        stack.put("one", namespace, fault=fault)
        shown.append(stack.fails("one", reason, namespace=namespace)["status"])
    put(host, "Secret", "login", namespace, **{"values.yaml": f"word: [{PASSWORD}"})
    shown.append(stack.fails("one", "InvalidYAML", "values.yaml in Secret", namespace)["status"])

    events = json.dumps(host.list("events", "-n", namespace))
    assert f"ConfigMap {namespace}/[hidden] created" in events
    told = json.dumps(shown) + events + host.operator.log
    assert re.findall(f".{{0,200}}{PASSWORD}", told) == []


def test_helms_record_shows_no_secret_of_another_namespace(host, unique, namespace):
    distant = f"""
---
{{apiVersion: v1, kind: Secret, metadata: {{name: {namespace}, namespace: default}},
 stringData: {{word: {PASSWORD}}}}}"""
    files = chart_files(extra=distant) | {"templates/NOTES.txt": PASSWORD}
    rights = {"trustInstances": True, "allowClusterScope": True}
    Stack(host, unique("Far"), files, engine="helm", **rights).install().create("one", namespace)
    assert host.secret(namespace) == {"word": PASSWORD.encode()}
    stored = host.secret("sh.helm.release.v1.one.v1", namespace)["release"]
    record = gzip.decompress(base64.b64decode(stored)).decode()
    assert "kind: ConfigMap" in record
    assert PASSWORD not in record and "templates" not in record


def test_an_instance_chooses_its_version_within_the_range(host, chart, namespace, tmp_path):
    with chart_repository(tmp_path) as repository:
        for version in ("1.0.0", "1.1.0", "2.0.0"):
            files = chart_files(extra="  version: {{ .Chart.Version }}")
            repository.publish(
                files | {"Chart.yaml": files["Chart.yaml"].replace("1.0.0", version)}
            )
        found = {"repo": repository.url, "name": "sample", "version": "1.x"}
        stack = chart(source={"chart": {**found, "versionFrom": "spec.version"}})
        stack.create("newest", namespace)
        status = stack.create("old", namespace, version="1.0.0", a=1)["status"]
        assert data_of(host, "newest", namespace)["version"] == "1.1.0"
        assert data_of(host, "old", namespace)["version"] == "1.0.0"
        assert values_in(host, "old", namespace) == {"a": 1}
        assert status["releases"][0]["chart"] == "sample-1.0.0"

        for refused in ("2.0.0", "*", 1.1):
            stack.put("old", namespace, version=refused, a=1)
            stack.fails("old", "VersionNotAllowed", namespace=namespace)
        stack.create("old", namespace, version="1.1.0", a=1)
        assert data_of(host, "old", namespace)["version"] == "1.1.0"
