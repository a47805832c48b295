"""What workloads need beside the control plane: its DNS, and a way to its API on port 443."""

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.api.workloads import Workloads
from tenantry.apply.applier import OwnedObjects
from tenantry.controlplane.components import control_plane_templates
from tenantry.controlplane.credentials import DNS
from tenantry.controlplane.dns import API_SERVICE, DNS_IMAGE, DNS_NAME
from tenantry.kube import kinds
from tenantry.kube.objects import Key, Object, dig, digest
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.client import Client
from tenantry.tenants.provisioners.native.address import api_port
from tenantry.tenants.provisioners.native.manifests import blueprint_of, placed, revision_of
from tenantry.tenants.provisioners.native.short_form import pod_values
from tenantry.tenants.provisioners.operations import DesiredPlane
from tenantry.tenants.provisioners.protocol import ControlPlane, Layout

_PART, _NETWORK = "support", "support network"


async def reserve_addresses(client: Client, plane: ControlPlane, owned: OwnedObjects) -> None:
    """Before the certificates are made, since the API server's names one of them."""
    if len(addresses := owned.inventory.notes.addresses) < 2:
        services = _render("support-services.yaml.j2", await _values(client, plane, owned))
        await owned.apply(_PART, services, prune=False)
        for name in (API_SERVICE, DNS_NAME):
            addresses[name] = (await _service(client, Key(plane.root, name)))["spec"]["clusterIP"]


async def ensure_support(
    client: Client, build: DesiredPlane, policy: Workloads, *, syncer_port: int
) -> None:
    plane, layout, secrets, owned = build.plane, build.layout, build.secrets, build.owned
    await reserve_addresses(client, plane, owned)
    await _ensure_policies(client, build, syncer_port)
    inputs = [
        policy.dns.model_dump(),
        client.connection.namespace,
        secrets[DNS][DNS].hex(),
        plane.is_asleep,
    ]
    revision = revision_of(plane, inputs)
    if await owned.is_current(_PART, revision):
        return
    values = await _values(client, plane, owned)
    config = corefile(plane, layout, policy, values["addresses"][API_SERVICE])
    values |= {
        **pod_values(plane, layout),
        "image": policy.dns.image or f"{plane.version.image_registry.rstrip('/')}/{DNS_IMAGE}",
        "shares_range": layout.shares_range,
        "corefile": config,
        "digest": digest([config, secrets[DNS][DNS].hex()]),
    }
    manifests = _render("support-services.yaml.j2", values) + _render("dns.yaml.j2", values)
    await owned.apply(_PART, manifests, revision=revision)


async def _ensure_policies(client: Client, build: DesiredPlane, syncer_port: int) -> None:
    plane, owned, namespace = build.plane, build.owned, client.connection.namespace
    if await owned.is_current(_NETWORK, revision := revision_of(plane, [namespace, syncer_port])):
        return
    values = await _values(client, plane, owned) | {
        "own": {SYNCED_LABEL: plane.root},
        "operator_namespace": namespace,
        "syncer_port": syncer_port,
    }
    has_any = plane.version.has_network_policies
    policies = _render("support-network.yaml.j2", values) if has_any else []
    await owned.apply(_NETWORK, policies, revision=revision)


async def _values(client: Client, plane: ControlPlane, owned: OwnedObjects) -> Object:
    api = await _service(client, Key(plane.root, blueprint_of(plane.version).api_service))
    return {
        "plane": plane,
        # Running pods have these in their files, so a Service that is lost gets its own back.
        "addresses": owned.inventory.notes.addresses,
        "api_selector": api["spec"]["selector"],
        "api_port": api_port(api)["targetPort"],
    }


async def _service(client: Client, key: Key) -> Object:
    service = await client.get(kinds.SERVICES, key)
    if service is None or not dig(service, "spec", "selector"):
        raise NotYet("Starting", f"Service {key} is being made again", retry_in=1)
    return service


def _render(name: str, values: Object) -> list[Object]:
    return placed(control_plane_templates().render(name, values), values["plane"].root)


def corefile(plane: ControlPlane, layout: Layout, policy: Workloads, api_address: str) -> str:
    """The root namespace and the domains are DNS names, as the CRDs have checked."""
    own, hosts = f"svc.{plane.cluster_domain}", f"svc.{policy.dns.host_domain}"
    tenant_form, host_form = f"{{1}}.{{2}}.{own}.", f"{{1}}.{plane.root}-{{2}}.{hosts}."
    in_tenant = rf"^(.+)\.([^.]+)\.{_escaped(own)}\.$"
    on_host = rf"^(.+)\.{plane.root}-([^.]+)\.{_escaped(hosts)}\.$"
    if layout.shares_range:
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
