"""What Helm may see: a home of its own, and a cluster only where `lookup` has limited rights."""

import os
from dataclasses import dataclass
from pathlib import Path

from tenantry.kube.objects import Object, json_for_go
from tenantry.kube.problems import NeedsChange
from tenantry.programs.files import write_private
from tenantry.render.request import Lookup

_POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR")


@dataclass(frozen=True)
class Access:
    env: dict[str, str]
    flags: tuple[str, ...] = ()


def private_environment(home: Path) -> dict[str, str]:
    folders = ("CACHE_HOME", "CONFIG_HOME", "DATA_HOME", "PLUGINS")
    return {
        "HOME": str(home),
        "TMPDIR": str(home),
        "HELM_NO_PLUGINS": "1",
        **{f"HELM_{name}": str(home / name.lower()) for name in folders},
    }


def network_environment() -> dict[str, str]:
    """The proxies and authorities with which this machine reaches a chart repository."""
    return {name: value for name, value in os.environ.items() if name.upper() in _NETWORK}


def connect(lookup: Lookup | None, home: Path) -> Access | None:
    own = home / "kubeconfig"
    if lookup and lookup.kubeconfig:
        write_private(own, lookup.kubeconfig)
        return Access({"KUBECONFIG": str(own)})
    if not lookup or not lookup.impersonate:
        return None
    flags = (f"--kube-as-user={lookup.impersonate}",)
    named = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    paths = [Path(path).expanduser().absolute() for path in named]
    if found := [str(path) for path in paths if path.is_file()]:
        # PATH is for a credential helper that the operator's own kubeconfig names.
        env = {"KUBECONFIG": os.pathsep.join(found), "PATH": os.environ.get("PATH", "")}
        return Access(env, flags)
    write_private(own, json_for_go(_pod_kubeconfig()))
    return Access({"KUBECONFIG": str(own)}, flags)


def _pod_kubeconfig() -> Object:
    """Spelled out, since client-go's own fallback to the pod's account can drop impersonation."""
    if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        raise NeedsChange("NoKubeconfig", "the chart's `lookup` needs a cluster: set KUBECONFIG")
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    cluster = {
        "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        "certificate-authority": str(_POD_ACCOUNT / "ca.crt"),
    }
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "pod",
        "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod"}}],
        "clusters": [{"name": "pod", "cluster": cluster}],
        "users": [{"name": "pod", "user": {"tokenFile": str(_POD_ACCOUNT / "token")}}],
    }
