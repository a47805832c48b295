"""What follows from a VirtualCluster alone: the control plane that it wants, and who owns that."""

import re
from dataclasses import replace
from datetime import timedelta

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, VirtualCluster, VirtualClusterStatus
from tenantry.api.wellknown import PREFIX
from tenantry.apply.objects.ownership import Owner
from tenantry.controlplane import oidc
from tenantry.controlplane.spec import Rotation
from tenantry.kube.durations import parse_duration
from tenantry.kube.kinds import NAMESPACES
from tenantry.kube.objects import Key, Object
from tenantry.kube.problems import NeedsChange
from tenantry.tenants.provisioners.protocol import ControlPlane

SPARE_KIND = "ControlPlane"
_EXTERNAL_DOMAIN = f"{PREFIX}external-apiserver-domain"


def root_namespace(root: str, tenant: VirtualCluster | None = None) -> Object:
    """A spare's names no tenant."""
    notes = {"vcrootns": "true"}
    if its := tenant and tenant.metadata:
        notes |= {"vcname": its.name, "vcnamespace": its.namespace, "vcuid": its.uid}
    annotations = {PREFIX + name: value for name, value in notes.items()}
    return NAMESPACES.new(Key("", root), metadata={"annotations": annotations})


def spare_owner(spare_id: str, root: str) -> Owner:
    """It stays the owner after a claim, so that none of its objects has to be written again."""
    return Owner(SPARE_KIND, Key("", root), spare_id)


def owner_of(tenant: Key, uid: str, status: VirtualClusterStatus) -> Owner:
    """Whose inventory holds its control plane. That stays whom it was built for."""
    if status.spare:
        return spare_owner(status.spare, status.cluster_namespace or "")
    return Owner(VIRTUAL_CLUSTERS.kind, tenant, status.origin or uid)


def wanted_plane(tenant: VirtualCluster, root: str, version: ClusterVersionSpec) -> ControlPlane:
    """As far as the tenant's spec and labels decide."""
    spec, exact = tenant.spec, tenant.spec.certificate_lifetime
    lifetime = timedelta(seconds=round(parse_duration(exact or "0")))
    # Upstream's way to ask for one more name in the certificate. No schema checks a label.
    domain = tenant.metadata.labels.get(_EXTERNAL_DOMAIN)
    if domain and not re.fullmatch(r"[-a-zA-Z0-9]+(\.[-a-zA-Z0-9]+)*", domain):
        raise NeedsChange("Invalid", f"the label {_EXTERNAL_DOMAIN} is not a DNS name")
    return ControlPlane(
        root=root,
        version=oidc.for_tenant(version, tenant.key),
        cluster_domain=spec.cluster_domain,
        service_cidr=spec.service_cidr,
        pod_cidr=spec.pod_cidr,
        leaf_lifetime=lifetime or timedelta(days=spec.pki_expire_days),
        extra_sans=(*spec.extra_sans, *filter(None, [domain])),
    )


def control_plane_of(tenant: VirtualCluster, root: str, version: Object) -> ControlPlane:
    """With what its status adds."""
    status = tenant.status
    plane = wanted_plane(tenant, root, ClusterVersionSpec.model_validate(version))
    stage = Rotation.OVERLAP if status.is_overlapping else Rotation.FINISH
    return replace(
        plane,
        service_cidr=plane.service_cidr or status.service_cidr,
        pod_cidr=plane.pod_cidr or status.pod_cidr,
        # Upstream's certificate has the tenant's name, which an old kubeconfig may rely on.
        extra_sans=(*plane.extra_sans, *([tenant.key.name] if status.adopted else [])),
        has_run=status.has_run,
        url=status.endpoint,
        is_upgrading=status.upgrade is not None,
        is_asleep=status.sleep is not None or status.is_being_refilled,
        is_restoring=status.is_restoring,
        ca_rotation=stage if status.ca_rotation else None,
    )
