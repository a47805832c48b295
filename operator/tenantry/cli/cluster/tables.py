"""How `tenantry cluster` prints tenants and stored snapshots."""

from collections import Counter

from tenantry.api import wellknown
from tenantry.api.snapshots import StoredSnapshot, StoredSnapshotStatus
from tenantry.api.virtualcluster import VirtualCluster
from tenantry.apply import handover
from tenantry.cli.terminal.options import Format
from tenantry.cli.terminal.output import print_document, print_note, print_table
from tenantry.kube.cache.store import without_managed_fields
from tenantry.kube.conditions import READY
from tenantry.kube.durations import seconds_since
from tenantry.kube.objects import Object

# What a tenant that is Ready has been asked for, and does not do.
_UNMET = (
    wellknown.NOT_SYNCED,
    wellknown.UPGRADE_FAILED,
    wellknown.BAD_SCHEDULE,
    wellknown.SNAPSHOT_FAILING,
    wellknown.SLEEP_POSTPONED,
    wellknown.CLAIMS_KEPT,
    wellknown.CLAIMS_LOST,
    wellknown.NODES_NOT_READY,
    wellknown.NODES_LACK_CA,
)


def print_tenant(tenant: Object, style: Format) -> None:
    if style in (Format.JSON, Format.YAML):
        print_document(without_managed_fields(tenant), style)
    else:
        print_tenants([tenant], style, with_namespace=False)


def print_tenants(tenants: list[Object], style: Format | None, *, with_namespace: bool) -> None:
    rows = [
        _tenant_row(VirtualCluster.of(t), with_namespace, style == Format.WIDE) for t in tenants
    ]
    _print(tenants, rows, style, "virtualcluster.tenancy.x-k8s.io", "No tenants found.")


def print_snapshots(stored: list[Object], style: Format | None, *, with_namespace: bool) -> None:
    def order(snapshot: Object) -> list[str]:
        status = StoredSnapshot.of(snapshot).status
        return [status.namespace or "", status.taken_at or "", status.unique_name or ""]

    stored = sorted(stored, key=order)
    statuses = [StoredSnapshot.of(snapshot).status for snapshot in stored]
    namesakes = Counter((status.namespace, status.name) for status in statuses)
    hint = "" if with_namespace else " -A shows administrators those of earlier namespaces."
    with_namespace = with_namespace or any(status.needs_handover for status in statuses)
    rows = [
        _snapshot_row(s, namesakes[s.namespace, s.name] == 1, with_namespace, style == Format.WIDE)
        for s in statuses
    ]
    _print(stored, rows, style, "storedsnapshot.tenantry.dev", f"No snapshots found.{hint}")


def _print(
    objects: list[Object], rows: list[dict[str, str]], style: Format | None, kind: str, none: str
) -> None:
    if style in (Format.JSON, Format.YAML):
        items = [without_managed_fields(obj) for obj in objects]
        print_document({"apiVersion": "v1", "kind": "List", "items": items}, style)
    elif style == Format.NAME:
        for obj in objects:
            print(f"{kind}/{obj['metadata']['name']}")
    elif rows:
        print_table(rows)
    else:
        print_note(none)


def _tenant_row(tenant: VirtualCluster, with_namespace: bool, wide: bool) -> dict[str, str]:
    metadata, status = tenant.metadata, tenant.status
    details = {
        "CLUSTERNAMESPACE": status.cluster_namespace or "-",
        "ENDPOINT": status.endpoint or "-",
        "NODES": f"{status.nodes.ready}/{status.nodes.total}" if status.nodes else "-",
    }
    running = status.cluster_version.name if status.cluster_version else ""
    message = "; ".join(filter(None, (status.message, *map(status.message_of, _UNMET))))
    return {
        **({"NAMESPACE": metadata.namespace} if with_namespace else {}),
        "NAME": metadata.name,
        "READY": str(tenant.is_true(READY)),
        "PHASE": "Terminating" if metadata.deletion_timestamp else status.phase or "-",
        "CLUSTERVERSION": running or tenant.spec.cluster_version_name,
        "KUBERNETES": status.kubernetes_version or "-",
        "AGE": _age(seconds_since(metadata.creation_timestamp)),
        "EXPIRES": "protected" if tenant.is_protected else status.expires_at or "-",
        **(details if wide else {}),
        "MESSAGE": " ".join(message.split()),
    }


def _snapshot_row(
    status: StoredSnapshotStatus, is_alone: bool, with_namespace: bool, wide: bool
) -> dict[str, str]:
    row = {
        **({"NAMESPACE": status.namespace} if with_namespace else {}),
        "NAME": status.name if is_alone and not wide else status.unique_name,
        "TENANT": status.tenant,
        "TAKEN": status.taken_at,
        **({"KUBERNETES": status.kubernetes_version} if wide else {}),
        "BYTES": status.size,
        "STATE": status.state,
        "EXPIRES": status.expires_at,
    }
    command = handover.command(status.namespace or "", status.namespace_uid or "")
    needs = f"needs `{command}`" if status.needs_handover else None
    message = "; ".join(filter(None, (status.message, needs)))
    return {column: str(value or "-") for column, value in row.items()} | {"MESSAGE": message}


def _age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{int(seconds // length)}{unit}"
    return f"{max(int(seconds), 0)}s"
