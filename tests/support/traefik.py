"""A real Traefik as a host's ingress controller and Gateway, and the kinds that it watches."""

import asyncio
import subprocess
from contextlib import contextmanager

from tenantry.programs import packages
from tenantry.programs.ports import LOOPBACK
from tests.support.objects import crd

GROUP = "gateway.networking.k8s.io"
_KINDS = {
    "GatewayClass": "gatewayclasses",
    "Gateway": "gateways",
    "HTTPRoute": "httproutes",
    "GRPCRoute": "grpcroutes",
    "TLSRoute": "tlsroutes",
    "ReferenceGrant": "referencegrants",
    "BackendTLSPolicy": "backendtlspolicies",
}


def gateway_crd(kind):
    """With no schema, and so with no defaults."""
    plural, made = _KINDS[kind], crd(kind, GROUP)
    approval = {"api-approved.kubernetes.io": "unapproved, for tests"}
    made["metadata"] = {"name": f"{plural}.{GROUP}", "annotations": approval}
    made["spec"]["names"]["plural"] = plural
    made["spec"]["scope"] = "Cluster" if kind == "GatewayClass" else "Namespaced"
    [version] = made["spec"]["versions"]
    version["name"] = "v1beta1" if kind == "ReferenceGrant" else "v1"
    version["subresources"] = {"status": {}}
    return made


def gateway_objects(port, domain):
    metadata = {"name": "shared", "namespace": "default"}
    ours = {"matchLabels": {"tenantry.dev/control-plane": "true"}}
    listener = {
        "name": "tenants",
        "protocol": "TLS",
        "port": port,
        "hostname": f"*.{domain}",
        "tls": {"mode": "Passthrough"},
        "allowedRoutes": {"namespaces": {"from": "Selector", "selector": ours}},
    }
    specs = {
        "GatewayClass": {"controllerName": "traefik.io/gateway-controller"},
        "Gateway": {"gatewayClassName": "shared", "listeners": [listener]},
    }
    return [
        {"apiVersion": f"{GROUP}/v1", "kind": kind, "metadata": metadata, "spec": spec}
        for kind, spec in specs.items()
    ]


def install_gateway_api(host):
    host.apply(*map(gateway_crd, _KINDS))
    host("wait", "--for=condition=Established", *(f"crd/{p}.{GROUP}" for p in _KINDS.values()))


def remove_gateway_api(host):
    host("delete", "--wait=false", *(f"crd/{plural}.{GROUP}" for plural in _KINDS.values()))


@contextmanager
def traefik(host, port, folder):
    """On the loopback address of the host's network. It serves the IngressClass `shared`."""
    asyncio.run(packages.install(packages.TRAEFIK))
    host.apply(
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "IngressClass",
            "metadata": {"name": "shared"},
            "spec": {"controller": "k8s.io/ingress-nginx"},
        }
    )
    flags = (
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        f"--entrypoints.tls.address={LOOPBACK}:{port}",
        "--providers.kubernetesgateway",
        "--providers.kubernetesingressnginx",
    )
    command = [*host.launcher, packages.TRAEFIK.bin / "traefik", *flags]
    env = {"KUBECONFIG": str(host.kubeconfig), "PATH": "/usr/bin:/bin"}
    with (
        (folder / "traefik.log").open("w") as log,
        subprocess.Popen(command, env=env, cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            yield
        finally:
            process.kill()
            print((folder / "traefik.log").read_text()[-4000:])
