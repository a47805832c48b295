"""What workloads need beside the control plane: its DNS, and a way to its API on port 443."""

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.api.workloads import Workloads
from tenantry.controlplane.components import control_plane_templates
from tenantry.controlplane.credentials import DNS
from tenantry.controlplane.dns import API_SERVICE, DNS_NAME
from tenantry.kube import kinds
from tenantry.kube.objects import Key, Object, dig, digest
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.client import Client
from tenantry.tenants.provisioners.native.address import api_port
from tenantry.tenants.provisioners.native.manifests import blueprint_of, placed, revision_of
from tenantry.tenants.provisioners.operations import DesiredPlane
from tenantry.tenants.provisioners.protocol import ControlPlane, Layout

_PART = "support"


async def ensure_support(client: Client, build: DesiredPlane, policy: Workloads) -> None:
    plane, layout, secrets, owned = build.plane, build.layout, build.secrets, build.owned
    inputs = [
        policy.dns.model_dump(),
        client.connection.namespace,
        secrets[DNS][DNS].hex(),
        plane.is_asleep,
    ]
    revision = revision_of(plane, inputs)
    if await owned.is_current(_PART, revision):
        return
    api = await _service(client, Key(plane.root, blueprint_of(plane.version).api_service))
    # Running pods have these addresses in their files, so a Service that is lost gets its own back.
    addresses = owned.inventory.notes.addresses
    values = {
        "plane": plane,
        "addresses": addresses,
        "api_selector": api["spec"]["selector"],
        "api_port": api_port(api)["targetPort"],
        "own": {SYNCED_LABEL: plane.root},
        "operator_namespace": client.connection.namespace,
    }
    if len(addresses) < 2:
        await owned.apply(_PART, _render("support-services.yaml.j2", values), prune=False)
        for name in (API_SERVICE, DNS_NAME):
            addresses[name] = (await _service(client, Key(plane.root, name)))["spec"]["clusterIP"]
    config = corefile(plane, layout, policy, addresses[API_SERVICE])
    values |= {
        "image": policy.dns.image or f"{plane.version.image_registry.rstrip('/')}/{DNS_IMAGE}",
        "shares_range": layout.service_cidr == layout.host_service_cidr,
        "corefile": config,
        "digest": digest([config, secrets[DNS][DNS].hex()]),
    }
    manifests = _render("support-services.yaml.j2", values) + _render("dns.yaml.j2", values)
    if plane.version.has_network_policies:
        manifests += _render("support-network.yaml.j2", values)
    await owned.apply(_PART, manifests, revision=revision)


async def _service(client: Client, key: Key) -> Object:
    service = await client.get(kinds.SERVICES, key)
    if service is None or not dig(service, "spec", "selector"):
        raise NotYet("Starting", f"Service {key} is being made again", retry_in=1)
    return service


def _render(name: str, values: Object) -> list[Object]:
    return placed(control_plane_templates().render(name, values), values["plane"].root)


DNS_IMAGE = "coredns/coredns:v1.12.1"


def corefile(plane: ControlPlane, layout: Layout, policy: Workloads, api_address: str) -> str:
    """The root namespace and the domains are DNS names, as the CRDs have checked."""
    own, hosts = f"svc.{plane.cluster_domain}", f"svc.{policy.dns.host_domain}"
    tenant_form, host_form = f"{{1}}.{{2}}.{own}.", f"{{1}}.{plane.root}-{{2}}.{hosts}."
    in_tenant = rf"^(.+)\.([^.]+)\.{_escaped(own)}\.$"
    on_host = rf"^(.+)\.{plane.root}-([^.]+)\.{_escaped(hosts)}\.$"
    if layout.service_cidr == layout.host_service_cidr:
        # `hostname -f` gives a pod's name on the host, which its peers must be able to resolve.
        rewrite = f"name regex {on_host} {tenant_form}\n    answer name {in_tenant} {host_form}"
        zones = f"{plane.cluster_domain} in-addr.arpa ip6.arpa"
        source = (
            f"  kubernetes {zones} {{\n    kubeconfig /etc/dns/{DNS} {plane.root}\n"
            "    pods insecure\n    fallthrough in-addr.arpa ip6.arpa\n  }\n"
        )
    else:
        # The tenant's own addresses do not route, so the host's DNS answers for the copies.
        rewrite = f"name regex {in_tenant} {host_form}\n    answer name {on_host} {tenant_form}"
        source = ""
    return (
        f"kubernetes.default.{own}:1053 {{\n  hosts /dev/null {{\n"
        f"    {api_address} kubernetes.default.{own}\n  }}\n}}\n"
        f".:1053 {{\n  errors\n  ready\n  rewrite stop {{\n    {rewrite}\n  }}\n{source}"
        "  forward . /etc/resolv.conf\n  loadbalance\n}\n"
    )


def _escaped(domain: str) -> str:
    return domain.replace(".", r"\.")
