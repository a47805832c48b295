"""Which tenants should be synced now, and all that has to be read of one before it can be."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from tenantry.api.virtualcluster import VirtualCluster
from tenantry.api.wellknown import ADMIN, NATIVE
from tenantry.api.workloads import Workloads, workloads_of
from tenantry.clusters.serving.service import SyncerService
from tenantry.clusters.syncer_ca import SyncerAuthority
from tenantry.controlplane.credentials import SERVING, TRUST_BUNDLE
from tenantry.controlplane.dns import API_SERVICE, DNS_NAME
from tenantry.controlplane.service_range import HostRange
from tenantry.kube.cache.store import Store
from tenantry.kube.kinds import SECRETS, SERVICES
from tenantry.kube.objects import Key, Object, secret_data
from tenantry.kube.problems import NotYet
from tenantry.manager.context import ControllerContext
from tenantry.pki.bundles import read_bundle
from tenantry.pki.certificates import is_for
from tenantry.syncer.custom.offers import Offers
from tenantry.syncer.tenant.config import SyncConfig


@dataclass(frozen=True)
class Access:
    config: SyncConfig
    kubeconfig: bytes
    own_identity: tuple[bytes, str | None]
    """Our CA and our Service's address. The tenant's Nodes, webhooks and metrics API name them."""


class Accesses:
    def __init__(
        self, context: ControllerContext, versions: Store, changed: Callable[[], None]
    ) -> None:
        """`changed` is called when something that all tenants have in common has."""
        self._context = context
        self._client = context.client
        self._versions = versions
        self._offers = Offers(context, changed)
        self._authority = context.shared(SyncerAuthority)
        self._service = context.shared(SyncerService)
        self._authority.subscribe(changed)
        self._service.service.subscribe(lambda *_: changed())

    def policy_of(self, obj: VirtualCluster) -> Workloads | None:
        """None unless it should be synced now."""
        status = obj.status
        # With own nodes, its ClusterVersion may have been made again without them.
        is_ours = status.provisioner == NATIVE and not status.has_own_nodes
        if not (is_ours and status.cluster_namespace and is_running(obj)):
            return None
        return workloads_of(self._versions.objects.get(Key("", version_of(obj))))

    async def to(self, obj: VirtualCluster) -> Access | None:
        status, spec, root = obj.status, obj.spec, obj.status.cluster_namespace
        if not (root and (policy := self.policy_of(obj))):
            return None
        api, dns, admin, trust, serving = await asyncio.gather(
            self._client.get(SERVICES, Key(root, API_SERVICE)),
            self._client.get(SERVICES, Key(root, DNS_NAME)),
            self._client.get(SECRETS, Key(root, ADMIN)),
            self._client.get(SECRETS, Key(root, TRUST_BUNDLE)),
            self._client.get(SECRETS, Key(root, SERVING)),
        )
        if not (api and dns and admin and trust):
            parts = {f"Service {API_SERVICE}": api, f"Service {DNS_NAME}": dns}
            parts |= {f"Secret {ADMIN}": admin, f"Secret {TRUST_BUNDLE}": trust}
            lacking = " and ".join(name for name, found in parts.items() if not found)
            raise NotYet("Starting", f"the namespace {root} lacks the {lacking}", retry_in=2)
        offers, failed_offers = await self._offers.of(policy)
        config = SyncConfig(
            tenant=obj.key,
            uid=obj.metadata.uid,
            root=root,
            policy=policy,
            cluster_domain=spec.cluster_domain,
            shares_range=await self._context.shared(HostRange).is_shared_by(
                status.service_cidr, root
            ),
            is_dual_stack="," in (status.service_cidr or ""),
            api_address=api["spec"]["clusterIP"],
            is_api_address_certified=_names(serving, api["spec"]["clusterIP"]),
            api_selector=api["spec"]["selector"],
            dns_address=dns["spec"]["clusterIP"],
            data_id=status.data_id or "",
            woke_at=status.woke_at or "",
            opaque_prefixes=spec.opaque_meta_prefixes,
            transparent_prefixes=spec.transparent_meta_prefixes,
            offers=offers,
            failed_offers=failed_offers,
        )
        authority = (await self._authority.current()).certificate_pem
        address = await self._service.address() if self._service.is_set else None
        return Access(config, secret_data(admin)[ADMIN], (authority, address))


def _names(serving: Object | None, address: str) -> bool:
    certificates, _ = read_bundle(secret_data(serving or {}).get("tls.crt", b"").decode())
    return any(is_for(certificate, address) for certificate in certificates[:1])


def version_of(tenant: VirtualCluster) -> str:
    return tenant.status.cluster_version.name if tenant.status.cluster_version else ""


def is_running(tenant: VirtualCluster) -> bool:
    status = tenant.status
    has_its_data = status.data_id is not None and not (status.has_lost_data or status.is_restoring)
    return status.has_run and has_its_data and status.sleep is None and not tenant.is_leaving
