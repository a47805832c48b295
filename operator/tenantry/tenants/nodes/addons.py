"""What a kubeadm cluster has and an empty API server lacks, applied into the tenant."""

import asyncio
import base64
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address

from yarl import URL

from tenantry.api.clusterversion import Nodes
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.objects.ownership import Adoption, Owner, is_applied
from tenantry.apply.record import Record
from tenantry.apply.target import Target
from tenantry.controlplane.credentials import NEXT_CA, ROOT_CA, TRUST_BUNDLE
from tenantry.controlplane.dns import DNS_IMAGE
from tenantry.kube.kinds import CONFIG_MAPS
from tenantry.kube.objects import Key, Object, dig, digest
from tenantry.kube.problems import NotYet, Problem
from tenantry.pki.certificates import CERT
from tenantry.render.jinja import Templates
from tenantry.tenants.nodes.tokens import host_and_port
from tenantry.tenants.provisioners.operations import DesiredPlane
from tenantry.tenants.runtime.desired import SPARE_KIND, owner_of
from tenantry.tenants.runtime.tenant import Tenant

_PODS_TRUST = Key("kube-system", "kube-root-ca.crt")


def trust_of(build: DesiredPlane) -> dict[str, str]:
    """The CAs that nodes must trust, the one that their certificates must be from, and a hash."""
    trust = build.secrets[TRUST_BUNDLE]["cluster.crt"].decode()
    signer = build.secrets.get(NEXT_CA, build.secrets[ROOT_CA])[CERT].decode()
    return {"trust": trust, "signer": signer, "digest": digest([trust, signer])}


def api_digest(tenant: Tenant) -> str:
    """It changes when kube-proxy and CoreDNS have to start again to keep up with the API server."""
    return digest([tenant.build.layout.url, trust_of(tenant.build)["signer"], _restored(tenant)])


def at_once(nodes: Collection[Object]) -> int:
    """How many of a DaemonSet's pods may be away. Those of nodes that are down count too."""
    down = sum(not node["ready"] for node in nodes)
    return down + max(1, (len(nodes) - down) // 4)


def parts(
    tenant: Tenant, api_addresses: list[IPv4Address] | None, nodes: Collection[Object]
) -> dict[str, Object | None]:
    """From the name of each template to its values, or to None if it is not wanted.

    While the API server's addresses are not known, the endpoints stay as they are.
    """
    plane, layout, trust = tenant.build.plane, tenant.build.layout, trust_of(tenant.build)
    wanted = plane.version.nodes or Nodes()
    authorities = base64.b64encode(trust["trust"].encode()).decode()
    common = {"plane": plane, "layout": layout, "dns_address": str(layout.primary_range[10])}
    cluster = {"server": layout.url, "certificate-authority-data": authorities}
    client, rolling = common | {"api_digest": api_digest(tenant)}, {"at_once": at_once(nodes)}
    # The API server takes no loopback address as an endpoint.
    addresses = [str(address) for address in api_addresses or [] if not address.is_loopback]
    endpoints = {"addresses": addresses, "port": URL(layout.url).port}
    image = plane.version.images.get("agent") or layout.helper_image
    agent = {"image": image, "tunnel": layout.tunnel_address, "restored": _restored(tenant)}
    return {
        "join": common | {"cluster": cluster, "endpoint": host_and_port(layout.url)},
        **({"api-endpoints": endpoints} if addresses else {}),
        "agent": {**trust, **agent, **rolling} if image else None,
        "kube-proxy": client | rolling if wanted.kube_proxy else None,
        "coredns": client | {"dns_image": DNS_IMAGE} if wanted.core_dns else None,
    }


async def apply(tenant: Tenant, target: Target, wanted: dict[str, Object | None]) -> None:
    """Each part has its turn, and then the first failure is raised."""
    owned, failures = await _open(tenant, target), []
    for part, values in wanted.items():
        try:
            await (_apply(tenant, owned, part, values) if values else owned.prune(part))
        except Problem as problem:
            failures.append(problem)
    if failures:
        raise failures[0]


async def forget(tenant: Tenant) -> None:
    """The objects have gone with its etcd."""
    record = Record(tenant.client, tenant.context.settings.namespace, _owner(tenant), "inventory")
    if await record.load():
        await record.delete()


async def _apply(tenant: Tenant, owned: OwnedObjects, part: str, values: Object) -> None:
    plane, layout = tenant.build.plane, tenant.build.layout
    inputs = {name: value for name, value in values.items() if name not in ("plane", "layout")}
    revision = digest([inputs, tenant.version.spec, layout.service_cidr, plane.pod_range])
    if await owned.is_current(part, revision):
        return
    if "api_digest" in values and tenant.status.ca_rotation:
        # Its pods are replaced so that they read the new CA, which has to be there by then.
        published = await owned.target.client.get(CONFIG_MAPS, _PODS_TRUST)
        if trust_of(tenant.build)["signer"] not in dig(published, "data", "ca.crt", default=""):
            raise NotYet("Starting", f"ConfigMap {_PODS_TRUST} lacks the new CA", retry_in=1)
    render = partial(Templates.packaged("nodes").render, f"{part}.yaml.j2", values)
    await owned.apply(part, await asyncio.to_thread(render), revision=revision)


def _restored(tenant: Tenant) -> str:
    """Such a tenant never sleeps, so only a restore wakes it."""
    return tenant.status.woke_at or ""


async def _open(tenant: Tenant, target: Target) -> OwnedObjects:
    applier = replace(tenant.context.applier, target=target)
    return await applier.open(_owner(tenant), adoption=Adoption(_was_applied_for_a_tenant))


def _owner(tenant: Tenant) -> Owner:
    return replace(owner_of(tenant.key, tenant.uid, tenant.status), slot="add-ons")


def _was_applied_for_a_tenant(live: Object) -> bool:
    """It came with a snapshot. What a user or a stack has put under our name stays theirs."""
    owner, ours = Owner.marked_on(live), (SPARE_KIND, VIRTUAL_CLUSTERS.kind)
    return is_applied(live) and owner is not None and owner.kind in ours
