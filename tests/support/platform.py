"""Small templates and charts for stacks with values, outputs and steps."""

import json

from tenantry.programs.packages import HELM
from tests.support.host import succeed
from tests.support.stacks import CHART_YAML
from tests.support.waiting import eventually


def chart_files(folder="", name="{{ .Release.Name }}", extra=""):
    """Its ConfigMap shows the values, the revision, and a word that each render draws anew."""
    template = f"""
apiVersion: v1
kind: ConfigMap
metadata: {{name: "{name}"}}
data:
  values: {{{{ toJson .Values | quote }}}}
  revision: "{{{{ .Release.Revision }}}}"
  drawn: x{{{{ randAlpha 20 }}}}
{extra}"""
    return {f"{folder}Chart.yaml": CHART_YAML, f"{folder}templates/all.yaml": template}


def values_in(cluster, name, namespace):
    found = cluster.get("configmap", name, namespace)
    return found and json.loads(found["data"]["values"])


def history(cluster, name, namespace):
    """As Helm itself reads it."""
    flags = (f"--kubeconfig={cluster.kubeconfig}", f"--namespace={namespace}", "--output=json")
    revisions = json.loads(succeed(HELM.bin / "helm", "history", name, *flags))
    return [(revision["revision"], revision["status"]) for revision in revisions]


def set_status(cluster, kind, name, namespace, **status):
    eventually(lambda: cluster.get(kind, name, namespace))
    cluster.api.patch(kind, name, {"status": status}, namespace)


def uid_in(cluster, kind, name, namespace):
    return cluster.get(kind, name, namespace)["metadata"]["uid"]


def warning(obj, condition_type):
    conditions = obj["status"]["conditions"]
    return next((c["message"] for c in conditions if c["type"] == condition_type), None)
