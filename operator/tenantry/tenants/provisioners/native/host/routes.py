"""Gives an API server a name at an address that it shares, where TLS is passed through by name.

The name is the root namespace's, which no user chooses and no two control planes have.
"""

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.controlplane.components import control_plane_templates
from tenantry.kube.kinds import INGRESSES
from tenantry.kube.objects import Key, Object, Resource, dig
from tenantry.kube.problems import NeedsChange
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.discovery import Discovery
from tenantry.tenants.provisioners.protocol import ControlPlane

_NAME = "apiserver"
_CLASSES = Resource("networking.k8s.io/v1", "IngressClass", "ingressclasses", namespaced=False)


def kind_for(version: ClusterVersionSpec, discovery: Discovery) -> Resource | None:
    if not version.gateway:
        return INGRESSES if version.ingress else None
    if served := discovery.versions("gateway.networking.k8s.io", "TLSRoute"):
        return served[0]
    message = "expose: Gateway needs Gateway API's kind TLSRoute, which the host does not serve"
    raise NeedsChange("UnknownKind", message, retry_in=5)


def host_of(plane: ControlPlane) -> str | None:
    return f"{plane.root}.{route.domain}" if (route := plane.version.route) else None


def url_of(plane: ControlPlane) -> str | None:
    return f"https://{host_of(plane)}:{route.port}" if (route := plane.version.route) else None


def manifests(plane: ControlPlane, kind: Resource) -> list[Object]:
    values = {"version": plane.version, "kind": kind, "name": _NAME, "host": host_of(plane)}
    return control_plane_templates().render("route.yaml.j2", values)


async def fault_of(client: Client, kind: Resource, root: str) -> str | None:
    """Why it may lead nowhere."""
    if (route := await client.get(kind, Key(root, _NAME))) is None:
        return None
    if kind != INGRESSES:
        return _refusal_of(route)
    # Traefik publishes no address for one that passes TLS through, so its lack says nothing.
    name = dig(route, "spec", "ingressClassName")
    is_published = dig(route, "status", "loadBalancer", "ingress")
    if is_published or (name and await client.get(_CLASSES, Key("", name), metadata_only=True)):
        return None
    lack = f"there is no IngressClass {name}" if name else "it has no class"
    return f"no controller has taken up Ingress {Key.of(route)}, and {lack}"


def _refusal_of(route: Object) -> str | None:
    generation = route["metadata"]["generation"]
    conditions = [
        condition
        for parent in dig(route, "status", "parents", default=[])
        for condition in parent.get("conditions", [])
        if condition["type"] == "Accepted"
        and condition.get("observedGeneration", generation) == generation
    ]
    if any(condition["status"] == "True" for condition in conditions):
        return None
    causes = (f": {c.get('message') or c.get('reason')}" for c in conditions)
    return f"the Gateway has not accepted TLSRoute {Key.of(route)}{next(causes, '')}"
