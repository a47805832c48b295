"""The Secrets that Cluster API reads, made from the tenant's own kubeconfig."""

import base64

from tenantry.api.controlplane import CONTROL_PLANES, Endpoint, TenantryControlPlane
from tenantry.api.virtualcluster import VirtualCluster
from tenantry.api.wellknown import KUBECONFIG_KEY
from tenantry.apply.objects.ownership import OWNER_LABEL
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, dig, encode_data, secret_data
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.connection import current_entries
from tenantry.pki.certificates import KeyPair
from tenantry.pki.kubeconfig import build_kubeconfig, client_of

PART = "secrets"
CLUSTER_LABEL = "cluster.x-k8s.io/cluster-name"
# The kubeadm bootstrap provider refuses an empty key, though a worker's join uses none.
_NO_KEY = b"The key of this CA stays with the control plane.\n"


async def kubeconfig_of(client: Client, tenant: VirtualCluster) -> bytes:
    """Not whatever else has that Secret's name."""
    secret = await client.get(SECRETS, tenant.kubeconfig_secret) or {}
    is_its_own = dig(secret, "metadata", "labels", OWNER_LABEL) == tenant.metadata.uid
    if not is_its_own or not (kubeconfig := secret_data(secret).get(KUBECONFIG_KEY)):
        message = f"waiting for the tenant's kubeconfig in Secret {tenant.kubeconfig_secret}"
        raise NotYet("NoKubeconfig", message)
    return kubeconfig


def manifests(
    plane: TenantryControlPlane, cluster: Key, kubeconfig: bytes, endpoint: Endpoint
) -> list[Object]:
    """During a rotation both hold both CAs, as the tenant's kubeconfig does."""
    server, _ = current_entries(kubeconfig, source="the tenant's kubeconfig")
    trust = base64.b64decode(server["certificate-authority-data"])
    rewritten = build_kubeconfig(
        name=cluster.name,
        user="admin",
        server=f"https://{endpoint}",
        trust=trust,
        client=client_of(kubeconfig),
    )
    owner = {
        "apiVersion": CONTROL_PLANES.api_version,
        "kind": CONTROL_PLANES.kind,
        "name": plane.key.name,
        "uid": plane.metadata.uid,
        "controller": True,
    }
    contents = {"kubeconfig": {KUBECONFIG_KEY: rewritten}, "ca": KeyPair(trust, _NO_KEY).to_data()}
    return [
        SECRETS.new(
            Key(cluster.namespace, f"{cluster.name}-{purpose}"),
            metadata={"labels": {CLUSTER_LABEL: cluster.name}, "ownerReferences": [owner]},
            type="cluster.x-k8s.io/secret",
            data=encode_data(data),
        )
        for purpose, data in contents.items()
    ]
