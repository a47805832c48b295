"""A stack of three steps, and how to read what the commands print about it."""

import base64
import json

from tests.support.stacks import CHART_YAML, Stack

PASSWORD = "correct-horse"
DATABASE = """
apiVersion: v1
kind: Service
metadata: {name: {{ .Release.Name }}-db}
spec: {ports: [{port: {{ .Values.port }}}]}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}-db}
stringData: {drawn: x{{ randAlpha 20 }}, password: {{ required "a password" .Values.password }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-db}
data:
  revision: "{{ .Release.Revision }}"
  shouted: {{ .Values.password | upper }}
  {{- if eq (int .Values.port) 13 }}{{ fail (printf "unlucky with %s" .Values.password) }}{{ end }}
"""
APP = """
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ metadata.name }}-app}
data:
  greeting: {{ spec.greeting }}
  host: {{ children.Service[metadata.name ~ "-db"].spec.clusterIP }}
  port: "{{ children.Service[metadata.name ~ "-db"].spec.ports[0].port }}"
  hint: {{ children.Secret[metadata.name ~ "-db"].data.password[:12] }}
"""
LAST = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ metadata.name }}-last}\n"
SCHEMA = {
    "type": "object",
    "properties": {
        "port": {"type": "integer", "default": 5432},
        "greeting": {"type": "string", "default": "hello", "maxLength": 20},
    },
}
JINJA2 = {"type": "jinja2"}


def three_steps(host, kind, **spec):
    database = {
        "name": "db",
        "directory": "db",
        "values": "port: {{ spec.port }}",
        "valuesFrom": [
            {"kind": "Secret", "name": "login", "valuesKey": "password", "targetPath": "password"}
        ],
    }
    app = {"name": "app", "directory": "", "engine": JINJA2, "after": ["db"]}
    steps = [
        database,
        {**app, "source": {"files": {"app.yaml.j2": APP}}},
        {"name": "last", "directory": "last", "engine": JINJA2, "after": ["app"]},
    ]
    files = {"db/Chart.yaml": CHART_YAML, "db/templates/a.yaml": DATABASE, "last/a.yaml.j2": LAST}
    entry = {"schema": SCHEMA, "versions": ["v1beta1"], "hooks": {"reconcile": steps}}
    return Stack(host, kind, files, engine="helm", crd=entry, **(spec or {"trustInstances": True}))


def login(namespace, password=PASSWORD):
    metadata = {"name": "login", "namespace": namespace}
    data = {"password": base64.b64encode(password.encode()).decode()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}


def file_of(folder, *objects):
    (path := folder / "given.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    return path


def changes(result):
    assert result.returncode == 1, result.stdout + result.stderr
    lines = result.stdout.splitlines()
    return [" ".join(line.split()) for line in lines if line.startswith(("+ ", "- "))]


def headings(result):
    assert result.returncode == 1, result.stdout + result.stderr
    return [line.partition(": ")[2] for line in result.stdout.splitlines() if line[:1] == "#"]


def assert_hides(result, *passwords):
    shown = (result.stdout + result.stderr).lower()
    for password in passwords or (PASSWORD,):
        assert password not in shown
        assert base64.b64encode(password.encode()).decode()[:12].lower() not in shown
