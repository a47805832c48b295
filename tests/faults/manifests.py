"""What the fault test's users write, and what should come of it."""

import secrets

from tenantry.kube.objects import Key, Resource
from tests.support.objects import config_map
from tests.support.stacks import CHART_YAML, Stack

SHOP = "faults"
HOME = "tenantry-system"
KEEPER = "keeper"
"""The tenant that lives through the whole run."""
SQUATTED = "squatted"
"""A Site of this name wants the name of a stranger's ConfigMap."""
PASSWORD = secrets.token_hex(16)
STACKS = {
    kind: Resource("example.com/v1", kind, f"{kind.lower()}s")
    for kind in ("Site", "Chart", "Addon")
}

_JINJA = """\
{% for part in spec.parts %}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ "PREFIX-" ~ metadata.name ~ "-" ~ part }}
data: {text: {{ spec.text }}, edition: EDITION}
{% endfor %}
"""
_HELM = """\
{{- range .Values.parts }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: PREFIX-{{ $.Release.Name }}-{{ . }}
data: {text: {{ $.Values.text }}, edition: EDITION}
{{- end }}
"""
_SECRET = f"""\
apiVersion: v1
kind: Secret
metadata:
  name: {{{{ "site-" ~ metadata.name }}}}
stringData: {{password: "{PASSWORD}"}}
"""


def configuration(kind, edition):
    template = _HELM if kind == "Chart" else _JINJA
    parts = template.replace("PREFIX", kind.lower()).replace("EDITION", edition)
    if kind == "Chart":
        files = {"Chart.yaml": CHART_YAML, "templates/parts.yaml": parts}
        stack = Stack(None, kind, files, engine="helm", trustInstances=True)
    elif kind == "Addon":
        target = {"target": {"virtualClusterFrom": "spec.cluster"}}
        stack = Stack(None, kind, {"parts.yaml.j2": parts}, crd=target)
    else:
        stack = Stack(None, kind, {"parts.yaml.j2": parts, "secret.yaml.j2": _SECRET})
    manifest = stack.manifest
    manifest["metadata"]["labels"] = {"edition": edition}
    return manifest


def instance(kind, name, parts, text):
    spec = {"parts": parts, "text": text, "cluster": KEEPER}
    return STACKS[kind].new(Key(SHOP, name), spec=spec)


def config_maps_of(obj, edition):
    prefix = f"{obj['kind'].lower()}-{obj['metadata']['name']}"
    data = {"text": obj["spec"]["text"], "edition": edition}
    return {f"{prefix}-{part}": data for part in obj["spec"]["parts"]}


def strangers():
    """Other people's ConfigMaps, where the operator works and under names like its own."""
    return [
        config_map(f"site-{SQUATTED}-a", SHOP, text="not yours"),
        config_map("site-one-z", SHOP, text="not yours"),
        config_map("inventory-of-the-shop", HOME, text="not yours"),
    ]
