"""At which address a control plane's Service really answers, and how that address is kept."""

import copy
from collections.abc import Iterable
from ipaddress import ip_address, ip_network

from yarl import URL

from tenantry.apply.objects.pods import has_ended
from tenantry.controlplane import tunnel
from tenantry.controlplane.components import API_SERVER, COMPONENTS
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.objects import Object, dig, only


def pinned(service: Object, url: str | None) -> Object:
    """Ask for the address that users know, so that it survives the Service's deletion."""
    if not url:
        return service
    service, known = copy.deepcopy(service), URL(url)
    kind = service["spec"].get("type", "ClusterIP")
    if kind == "NodePort":
        api_port(service).setdefault("nodePort", known.port)
    elif kind == "ClusterIP":
        service["spec"].setdefault("clusterIP", known.host)
    return service


def could_be_of(url: str, service: Object, service_cidr: str) -> bool:
    """Whether a Service of this type can have had that address, as against one of another type."""
    known, kind = URL(url), service["spec"].get("type", "ClusterIP")
    try:
        host = ip_address(known.raw_host or "")
    except ValueError:
        return False
    if kind == "NodePort":
        return bool(known.port != api_port(service)["port"])
    return any(host in ip_network(network) for network in service_cidr.split(","))


def service_names(service: Object) -> tuple[str, ...]:
    name, namespace = service["metadata"]["name"], service["metadata"]["namespace"]
    return name, f"{name}.{namespace}", f"{name}.{namespace}.svc"


def inner_url(service: Object) -> str:
    """By IP where there is one, which needs no cluster DNS."""
    address = service["spec"]["clusterIP"]
    return _url(
        service_names(service)[-1] if address == "None" else address, api_port(service)["port"]
    )


def outer_url(service: Object, nodes: Iterable[Object], known: str | None) -> str | None:
    """The `known` one for as long as it works. None until there is any."""
    port = api_port(service)
    if service["spec"]["type"] == "LoadBalancer":
        entries = dig(service, "status", "loadBalancer", "ingress", default=[])
        hosts = [entry.get(field) for field in ("hostname", "ip") for entry in entries]
        working = usable = [_url(host, port["port"]) for host in hosts if host]
    elif service["spec"]["type"] == "NodePort":
        # A node that is only rebooting must not cost every user their kubeconfig.
        nodes = sorted(nodes, key=lambda node: node["name"])
        usable = _node_urls(nodes, port["nodePort"])
        working = _node_urls([node for node in nodes if node["ready"]], port["nodePort"])
    else:
        return inner_url(service)
    return known if known in usable else next(iter(working), None)


def tunnel_address(service: Object, url: str | None) -> str:
    """At the same host as the API server. Empty while that has no address."""
    if not url:
        return ""
    port = next(port for port in service["spec"]["ports"] if port["port"] == tunnel.PORT)
    number = port["nodePort" if service["spec"]["type"] == "NodePort" else "port"]
    return _url(str(URL(url).raw_host), number).removeprefix("https://")


def bind_address(setting: str, own: str) -> str:
    """A wildcard may be of the other family, or give each family another free port."""
    return own if setting in ("", "0.0.0.0", "::") else setting


def endpoint_of(own: str, pods: Iterable[Object]) -> Object:
    """What an endpoint says of the pod at that address. Nothing if the operator runs in none."""
    for pod in pods:
        is_there = {"ip": own} in dig(pod, "status", "podIPs", default=[])
        if is_there and not has_ended(pod):
            reference = {"kind": "Pod", **only(pod["metadata"], "namespace", "name", "uid")}
            return {"targetRef": reference, **only(pod["spec"], "nodeName")}
    return {}


def node_summary(node: Object) -> Object:
    addresses = dig(node, "status", "addresses", default=[])
    return {"name": node["metadata"]["name"], "ready": is_true(node, READY), "addresses": addresses}


def _node_urls(nodes: list[Object], port: int) -> list[str]:
    return [
        _url(address["address"], port)
        for kind in ("ExternalIP", "InternalIP")
        for node in nodes
        for address in node["addresses"]
        if address["type"] == kind
    ]


def api_port(service: Object) -> Object:
    ports: list[Object] = service["spec"]["ports"]
    return next(
        (port for port in ports if dig(port, "port") == COMPONENTS[API_SERVER].port), ports[0]
    )


def _url(host: str, port: int) -> str:
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
