"""Conditions that are there only while they are True, and that do not keep a tenant from Ready."""

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.controller.status import Warnings
from tenantry.kube.objects import Object, dig
from tenantry.tenants.provisioners.protocol import ControlPlane, Layout

_LASTING_VOLUMES = {"persistentVolumeClaim", "hostPath", "nfs", "iscsi"}


def version_warnings(version: ClusterVersionSpec) -> Warnings:
    if version.kubernetes_version:
        return {}
    warnings = {
        "SharedAuthority": "with bundles one CA signs everything, so any certificate of the tenant"
        " opens its etcd"
    }
    if not _has_data_volume(dig(version.etcd, "statefulset", "spec", default={})):
        warnings["EphemeralData"] = (
            "etcd has no data volume: if its container ends, all data is lost"
        )
    return warnings


def layout_warnings(plane: ControlPlane, layout: Layout) -> Warnings:
    warnings = dict(layout.warnings)
    if plane.service_cidr not in (None, layout.service_cidr):
        warnings["ServiceCIDRIgnored"] = f"the bundle sets the range {layout.service_cidr} itself"
    if layout.host_service_cidr and not layout.shares_range:
        warnings["ServiceIPsNotRouted"] = (
            f"the range {layout.service_cidr} is not the host's ({layout.host_service_cidr}),"
            " so only Services' DNS names will route"
        )
    return warnings


def _has_data_volume(stateful_set: Object) -> bool:
    volumes = dig(stateful_set, "template", "spec", "volumes", default=[])
    lasting = isinstance(volumes, list) and any(
        dig(v, k) for v in volumes for k in _LASTING_VOLUMES
    )
    return bool(lasting or dig(stateful_set, "volumeClaimTemplates"))
