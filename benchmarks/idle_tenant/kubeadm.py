"""A tenant's StatefulSets as kubeadm would set their programs up. kubeadm itself is asked."""

import copy
import subprocess
import tempfile
from pathlib import Path

from tenantry.kube import yaml
from tenantry.kube.objects import Object
from tenantry.programs import packages

_ADDRESS, _NODE = "192.0.2.1", "placeholder"
PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
# Its default is on the pod's read-only root.
_NEEDED_IN_OUR_PODS = ("--flex-volume-plugin-dir",)


def static_pods() -> dict[str, Object]:
    """Each program's container. With a version and an address given, kubeadm asks nobody."""
    kubeadm = packages.kubernetes_server(packages.KUBERNETES_VERSION).bin / "kubeadm"
    start = {"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "InitConfiguration"}
    start["localAPIEndpoint"] = {"advertiseAddress": _ADDRESS}
    start["nodeRegistration"] = {"name": _NODE, "criSocket": "unix:///none"}
    cluster = {"apiVersion": start["apiVersion"], "kind": "ClusterConfiguration"}
    cluster["kubernetesVersion"] = packages.KUBERNETES_VERSION
    cluster["etcd"] = {"local": {"imageTag": f"{packages.ETCD.version}-0"}}
    with tempfile.TemporaryDirectory() as scratch:
        (config := Path(scratch, "config")).write_text(
            "---\n".join(map(yaml.dump, (start, cluster)))
        )
        for phase in (("control-plane", "all"), ("etcd", "local")):
            command = [kubeadm, "init", "phase", *phase, f"--config={config}", "--dry-run"]
            env = {"KUBEADM_INIT_DRYRUN_DIR": scratch}
            subprocess.run(command, env=env, check=True, capture_output=True)
        pods = [yaml.load(f.read_bytes(), source=f.name) for f in Path(scratch).glob("*.yaml")]
    return {pod["metadata"]["name"]: pod["spec"]["containers"][0] for pod in pods}


def as_kubeadm_would(stateful_set: Object, static: dict[str, Object]) -> Object:
    """Its flags, its probes and Go's defaults. Only files and addresses stay the tenant's."""
    stateful_set = copy.deepcopy(stateful_set)
    [container] = stateful_set["spec"]["template"]["spec"]["containers"]
    theirs = static[program := container["command"][0]]
    ours, flags = _by_name(container["args"]), _by_name(theirs["command"][1:])
    local = [name for name, value in flags.items() if _is_file_or_address(value)]
    flags = {name: value for name, value in flags.items() if name not in local}
    flags |= {name: ours[name] for name in (*local, *_NEEDED_IN_OUR_PODS) if name in ours}
    container["args"] = [f"{name}={value}" for name, value in flags.items()]
    container["env"] = [v for v in container["env"] if not v["name"].startswith("GO")]

    target = container["readinessProbe"]["httpGet"]
    probes = {name: theirs[name] for name in PROBES if name in theirs}
    for name in PROBES:
        container.pop(name, None)
    for name, probe in probes.items():
        if program != "etcd":
            container[name] = probe | {"httpGet": target | {"path": probe["httpGet"]["path"]}}
        elif name == "livenessProbe":
            # The node's etcd has only a costlier path than kubeadm's, so it is spared the rest.
            container[name] = probe | {"httpGet": target}
    return stateful_set


def _by_name(arguments: list[str]) -> dict[str, str]:
    return dict(argument.split("=", 1) for argument in arguments)


def _is_file_or_address(value: str) -> bool:
    return any(mark in value for mark in ("/", _ADDRESS, "127.0.0.1", _NODE))
