"""Tells a tenant's data from that of an etcd that has started afresh.

An API server that finds no namespace kube-system makes one, and nobody can delete it. So its UID
lasts exactly as long as the data does.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from tenantry.apply.ownership import OWNER_LABEL
from tenantry.kube.client import Client
from tenantry.kube.kinds import NAMESPACES, SECRETS
from tenantry.kube.objects import Key, dig
from tenantry.kube.problems import NeedsChange
from tenantry.kube.subject import Subject
from tenantry.tenants.names import ACCEPT_DATA_LOSS, DATA_LOST, has_lost_data, kubeconfig_secret
from tenantry.tenants.status import has_run

KUBE_SYSTEM = Key("", "kube-system")
# The tenant's API server and the host's read different clocks.
_CLOCK_SKEW = timedelta(seconds=5)
_RECHECK_SECONDS = 10


@dataclass(frozen=True)
class Identity:
    uid: str
    created: datetime


async def read_identity(tenant: Client) -> Identity | None:
    """None if etcd was emptied under an API server that has run on."""
    if (namespace := await tenant.get(NAMESPACES, KUBE_SYSTEM, metadata_only=True)) is None:
        return None
    metadata = namespace["metadata"]
    return Identity(metadata["uid"], datetime.fromisoformat(metadata["creationTimestamp"]))


async def verify(host: Client, tenant: Subject, found: Identity | None) -> None:
    """Records it the first time, and raises DataLost if it is not the one recorded."""
    recorded = tenant.status.get("dataId")
    if found is None or not (found.uid == recorded or await _is_first(host, tenant, found)):
        raise data_lost("its etcd no longer holds the data that it had")
    await tenant.update_status(dataId=found.uid)


def data_lost(cause: str) -> NeedsChange:
    message = (
        f"{cause}, so nothing of it on the host is touched; bring a snapshot back with"
        " `tenantry cluster restore NAME --from SNAPSHOT --in-place`, or start empty with the"
        f" annotation {ACCEPT_DATA_LOSS}=true"
    )
    return NeedsChange(DATA_LOST, message, retry_in=_RECHECK_SECONDS)


async def _is_first(host: Client, tenant: Subject, found: Identity) -> bool:
    """With none recorded, data must be older than whatever shows that there was some."""
    if not has_run(tenant.obj):
        return True
    if "dataId" in tenant.status:
        return False
    restore = tenant.status.get("restore", {})
    if "filledAt" in restore and "finishedAt" not in restore:
        since = restore["startedAt"] if "snapshot" in restore else None
    else:
        # It is published when the tenant is first Ready.
        secret = await host.get(SECRETS, kubeconfig_secret(tenant.obj), metadata_only=True)
        if dig(secret, "metadata", "labels", OWNER_LABEL) != tenant.obj["metadata"]["uid"]:
            return not has_lost_data(tenant.obj)
        since = dig(secret, "metadata", "creationTimestamp")
    return since is None or found.created <= datetime.fromisoformat(since) + _CLOCK_SKEW
