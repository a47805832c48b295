"""The programs that a control plane consists of. Every provisioner builds from this one table.

One more is a row here and its flags in `manifests/control-plane/`. It then has its certificates,
its process or its pods, its NetworkPolicy, and its turn in an upgrade.
"""

from dataclasses import dataclass

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.render.jinja import Templates

ETCD, API_SERVER, CONTROLLER_MANAGER = "etcd", "kube-apiserver", "kube-controller-manager"
SCHEDULER = "kube-scheduler"
# A full member must stay ready, or no upgrade could raise its quota.
_ETCD_HEALTH = "/health?exclude=NOSPACE"
_API_LIVES = "/livez?exclude=etcd"


@dataclass(frozen=True)
class Component:
    name: str
    """Of its StatefulSet, and the start of its Secrets' names."""
    field: str
    """Its key in a ClusterVersion's `images`, `resources` and `extraFlags`."""
    port: int
    """In a pod. A process takes any that is free."""
    cpu: str
    memory: str
    readiness: str = "/healthz"
    liveness: str = "/healthz"
    """It must not depend on another component: a restart would only add to the load."""
    startup: str = "/healthz"
    """It must pass no sooner than `readiness`, or the pod waits for the next probe."""
    user: str | None = None
    """For a client of the API server. It gets a kubeconfig, and is upgraded after that server."""
    needs_nodes: bool = False


# By program, each after those that it depends on.
COMPONENTS = {
    ETCD: Component("etcd", "etcd", 2379, "20m", "64Mi", _ETCD_HEALTH, "/metrics", _ETCD_HEALTH),
    API_SERVER: Component(
        "apiserver", "apiServer", 6443, "50m", "300Mi", "/readyz", _API_LIVES, _API_LIVES
    ),
    CONTROLLER_MANAGER: Component(
        "controller-manager",
        "controllerManager",
        10257,
        "20m",
        "100Mi",
        user="system:kube-controller-manager",
    ),
    SCHEDULER: Component(
        "scheduler",
        "scheduler",
        10259,
        "10m",
        "50Mi",
        user="system:kube-scheduler",
        needs_nodes=True,
    ),
}


def components_of(version: ClusterVersionSpec) -> dict[str, Component]:
    return {name: c for name, c in COMPONENTS.items() if version.nodes or not c.needs_nodes}


def api_clients(version: ClusterVersionSpec) -> dict[str, Component]:
    return {name: component for name, component in components_of(version).items() if component.user}


def control_plane_templates() -> Templates:
    return Templates.packaged("control-plane")
