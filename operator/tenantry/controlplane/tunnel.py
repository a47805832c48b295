"""What joins an API server to the tunnel's server, which runs beside it in the same pod."""

from typing import Any

from tenantry.controlplane.components import API_SERVER, COMPONENTS
from tenantry.kube import yaml

PORT = 8132
FOLDER = "/run/tunnel"
USER = "system:tenantry:tunnel"
CLIENT, EGRESS_SELECTOR = "tunnel-client", "egress-selector"
"""Secrets."""
_SOCKET = f"{FOLDER}/egress.sock"


def egress_selector() -> bytes:
    connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": _SOCKET}}}
    config = {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    }
    return yaml.dump(config).encode()


def api_server_flags(pki: str) -> dict[str, Any]:
    return {"egress-selector-config-file": f"{pki}/{EGRESS_SELECTOR}/config.yaml"}


def server_flags(pki: str, replicas: int) -> dict[str, Any]:
    return {
        "socket": _SOCKET,
        "port": PORT,
        "replicas": replicas,
        "tls-cert-file": f"{pki}/apiserver-ca/tls.crt",
        "tls-private-key-file": f"{pki}/apiserver-ca/tls.key",
        "ca-file": f"{pki}/trust-bundle/cluster.crt",
        "api-server": f"https://127.0.0.1:{COMPONENTS[API_SERVER].port}",
        "client-cert-file": f"{pki}/{CLIENT}/tls.crt",
        "client-key-file": f"{pki}/{CLIENT}/tls.key",
    }
