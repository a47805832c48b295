"""Cluster API's two ways to tell a provider to keep its hands off, even from a deletion."""

from tenantry.api.controlplane import TenantryControlPlane
from tenantry.capi.clusters import Cluster
from tenantry.controller.status import Conditions
from tenantry.kube.problems import NotYet

PAUSED = "Paused"
_ANNOTATION = "cluster.x-k8s.io/paused"
_BY_CLUSTER = "ClusterPaused"


class Paused(NotYet):
    @property
    def conditions(self) -> Conditions:
        """All that is written."""
        return {PAUSED: (True, self.reason, self.message)}


def check(plane: TenantryControlPlane, cluster: Cluster | None) -> None:
    if cluster and cluster.is_paused:
        raise Paused(_BY_CLUSTER, f"Cluster {cluster.key} has spec.paused")
    if has_lost_cluster(plane, cluster):
        if not plane.is_deleting:
            raise Paused(_BY_CLUSTER, "its Cluster went away while it was paused")
    elif _ANNOTATION in plane.metadata.annotations:
        raise Paused(PAUSED, f"it has the annotation {_ANNOTATION}")


def has_lost_cluster(plane: TenantryControlPlane, cluster: Cluster | None) -> bool:
    """Cluster API deletes no paused Cluster, so such a one was moved, or removed by force."""
    paused = plane.status.condition(PAUSED)
    return cluster is None and paused is not None and paused.reason == _BY_CLUSTER
