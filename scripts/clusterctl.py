"""Writes the folder that `clusterctl` reads a provider from, with the chart as its components."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

from tenantry.kube import yaml
from tenantry.kube.kinds import NAMESPACES
from tenantry.kube.objects import Key, Object
from tenantry.programs import packages

CHECKOUT = Path(__file__).parent.parent
PROVIDER = "control-plane-tenantry"

_CHART = CHECKOUT / "charts/tenantry"
_NAMESPACE = "tenantry-system"
_IMAGE = "${TENANTRY_IMAGE}"
_HELMS_GUARD = "tenantry-installed-by-helm"


def write(base: Path) -> Path:
    chart = yaml.load((_CHART / "Chart.yaml").read_bytes(), source="Chart.yaml")
    folder = base / PROVIDER / f"v{chart['appVersion']}"
    shutil.copytree(CHECKOUT / "manifests/clusterctl", folder, dirs_exist_ok=True)
    text = "---\n".join(map(yaml.dump, components()))
    (folder / "control-plane-components.yaml").write_text(text)
    return folder


def components() -> list[Object]:
    asyncio.run(packages.install(packages.HELM))
    command = [str(packages.HELM.bin / "helm"), "template", "tenantry", str(_CHART)]
    text = subprocess.check_output([*command, f"--namespace={_NAMESPACE}"])
    rendered = yaml.load_all(text, source="the chart")
    objects = [NAMESPACES.new(Key("", _NAMESPACE))]
    objects += [obj for obj in rendered if obj["metadata"]["name"] != _HELMS_GUARD]
    for obj in objects:
        _relabel(obj["metadata"])
        if obj["kind"] == "Deployment":
            _relabel(obj["spec"]["template"]["metadata"])
            _as_manager(obj["spec"]["template"]["spec"]["containers"][0])
        if "subjects" in obj:
            obj["subjects"] = [*map(_anchored, obj["subjects"])]
    return objects


def _relabel(metadata: Object) -> None:
    labels = metadata.setdefault("labels", {})
    labels.pop("app.kubernetes.io/managed-by", None)
    labels["cluster.x-k8s.io/provider"] = PROVIDER


def _as_manager(container: Object) -> None:
    """`--target-namespace` changes no argument. Settings with no value are left to a Secret."""
    values = {"--namespace": "$(POD_NAMESPACE)", "--helper-image": _IMAGE}
    command, *flags = container["args"]
    given = dict(flag.split("=", 1) for flag in flags) | values
    own_namespace = {"fieldRef": {"fieldPath": "metadata.namespace"}}
    container |= {
        "name": "manager",
        "image": _IMAGE,
        "args": [command, *(f"{flag}={value}" for flag, value in given.items() if value)],
        "env": [{"name": "POD_NAMESPACE", "valueFrom": own_namespace}],
        "envFrom": [{"secretRef": {"name": "tenantry-settings", "optional": True}}],
    }


def _anchored(subject: Object) -> Object:
    """clusterctl moves every ServiceAccount that a binding names into the provider's namespace."""
    if subject["kind"] != "ServiceAccount" or subject["namespace"] == _NAMESPACE:
        return subject
    user = f"system:serviceaccount:{subject['namespace']}:{subject['name']}"
    return {"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": user}


if __name__ == "__main__":
    print(write(Path(sys.argv[1])))
