"""The line that joins a machine to a tenant, with a token that is made for it."""

import asyncio
from datetime import timedelta

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.api.virtualcluster import VirtualCluster
from tenantry.api.wellknown import NATIVE
from tenantry.kube.durations import now
from tenantry.kube.kinds import CONFIG_MAPS, SECRETS
from tenantry.kube.objects import Key, dig
from tenantry.kube.problems import NeedsChange, NotYet
from tenantry.kube.rest.client import Client
from tenantry.tenants.client.tenants import Tenants
from tenantry.tenants.client.users import as_admin
from tenantry.tenants.nodes.tokens import Discovery, Token

_CLUSTER_INFO = Key("kube-public", "cluster-info")
_LONGEST = 720 * 3600
_SIGNING_SECONDS = 30


async def join_command(tenants: Tenants, name: str, seconds: float = 3600) -> str:
    """The token works for that long, and for any number of machines."""
    if not 1 <= seconds <= _LONGEST:
        raise NeedsChange("Invalid", "--ttl must be from 1s to 720h")
    check_joinable(await tenants.get(name))
    async with as_admin(tenants, name) as (_, admin, client):
        token, expires = Token.new(), now() + timedelta(seconds=seconds)
        await client.create(SECRETS, token.manifest(expires, "join-command"))
        await _until_signed(client, token)
    return Discovery.of(admin).command(token)


def why_only_inside(tenant: VirtualCluster) -> str | None:
    """Why other machines cannot use its address, if that is known."""
    status = tenant.status
    if status.provisioner != NATIVE:
        return f"{status.endpoint} answers only on the operator's own machine"
    spec = status.cluster_version.spec if status.cluster_version else {}
    if ClusterVersionSpec.model_validate(spec).expose == "ClusterIP":
        return (
            f"{status.endpoint} is a ClusterIP, which answers only inside the host; other machines"
            " need a ClusterVersion with expose: LoadBalancer or NodePort"
        )
    return None


def check_joinable(tenant: VirtualCluster) -> None:
    if tenant.follows_cluster_api:
        raise NeedsChange("NotSupported", f"tenant {tenant.key} is run by Cluster API")
    if (version := tenant.status.cluster_version) and not tenant.status.has_own_nodes:
        message = (
            f"tenant {tenant.key} runs its pods on the host, since its ClusterVersion"
            f" {version.name} has no spec.nodes"
        )
        raise NeedsChange("NoOwnNodes", message)
    if not tenant.status.nodes:
        why = tenant.status.ready.message or "the operator has not seen it"
        raise NotYet("NotReady", f"tenant {tenant.key} cannot be joined yet: {why}")


async def _until_signed(client: Client, token: Token) -> None:
    """Or kubeadm, which asks only every five seconds, would begin with a wait."""
    for _ in range(_SIGNING_SECONDS * 20):
        info = await client.get(CONFIG_MAPS, _CLUSTER_INFO)
        if dig(info, "data", f"jws-kubeconfig-{token.id}"):
            return
        if await client.get(SECRETS, token.key, metadata_only=True) is None:
            return  # It was so short-lived.
        await asyncio.sleep(0.05)
    raise NotYet("Timeout", f"the tenant's controller manager has not signed {_CLUSTER_INFO}")
