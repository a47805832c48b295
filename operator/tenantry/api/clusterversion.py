"""The ClusterVersion, from which tenants' control planes are built.

Its defaults are not in the CRD, where they would be added to bundles too. Tenants record the spec
as it was written, so a default that changed would reach those that already run.
"""

from typing import Annotated

from pydantic import Field

from tenantry.api.markers import REQUIRED, NonEmpty, Rule, Schema, Shape
from tenantry.api.model import AGE, MESSAGE, READY, Kind, Model, Status, column
from tenantry.api.workloads import Workloads
from tenantry.kube.objects import Object, Resource

CLUSTER_VERSIONS = Resource("tenancy.x-k8s.io/v1alpha1", "ClusterVersion", "clusterversions", False)

_WHOLE_VERSION = Rule(
    "self.matches('^v?1[.](0|[1-9][0-9]*)[.](0|[1-9][0-9]*)$')",
    "must be a whole version, such as v1.34.3",
)
_SIZE = Rule(
    "isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))", "must be a size, such as 4Gi"
)
_REGISTRY = Schema(
    maxLength=253, pattern="^[a-zA-Z0-9][-a-zA-Z0-9._]*(:[0-9]+)?(/[-a-z0-9._]+)*/?$"
)
_PROGRAMS = {
    "etcd": "For etcd.",
    "apiServer": "For the API server.",
    "controllerManager": "For the controller manager.",
}


class _Resources(Model):
    requests: dict[str, object] = {}
    """As in a container's resources."""
    limits: dict[str, object] = {}
    """As in a container's resources."""


_ProgramResources = Annotated[_Resources, Schema(description="For that program.")]
_FLAGS = Schema(description="From a flag's name to its value.", maxProperties=200)
_ProgramFlags = Annotated[dict[str, object], _FLAGS]


class _Placement(Model):
    node_selector: dict[str, str] = {}
    """As in a pod's spec."""
    tolerations: list[Object] = []
    """As in a pod's spec."""
    affinity: Object = {}
    """As in a pod's spec."""
    topology_spread_constraints: list[Object] = []
    """As in a pod's spec."""
    priority_class_name: str | None = None
    """As in a pod's spec."""


class Storage(Model):
    size: Annotated[str, Schema(maxLength=32), _SIZE] = "4Gi"
    """By default 4Gi."""
    storage_class_name: str | None = None
    """By default the host's default class."""


class NetworkPolicy(Model):
    enabled: bool = True
    """By default true."""
    dns_egress: list[Object] = []
    """NetworkPolicy peers that serve DNS outside kube-system."""
    api_server_egress: list[Object] = []
    """NetworkPolicy egress rules for where else the API server may connect."""


class PoolSpec(Model):
    size: Annotated[int, Schema(minimum=0, maximum=100)] = 0
    """How many unused control planes to keep running for new tenants."""


class ClusterVersionSpec(Model):
    rules = (
        Rule(
            "has(self.kubernetesVersion)"
            " != (has(self.etcd) || has(self.apiServer) || has(self.controllerManager))",
            "set either kubernetesVersion, or the bundles etcd and apiServer",
        ),
        Rule(
            "has(self.kubernetesVersion) || ![has(self.imageRegistry), has(self.images),"
            " has(self.replicas), has(self.expose), has(self.serviceAnnotations),"
            " has(self.storage), has(self.resources), has(self.placement),"
            " has(self.extraFlags), has(self.networkPolicy)].exists(set, set)",
            "bundles are used as they are; the other fields need kubernetesVersion",
        ),
    )

    kubernetes_version: Annotated[str | None, Schema(maxLength=16), _WHOLE_VERSION] = None
    """The whole version to run, such as v1.34.3."""
    image_registry: Annotated[str, _REGISTRY] = "registry.k8s.io"
    """Holds kube-apiserver, kube-controller-manager and etcd:3.6.5-0. Nodes must be able to pull
    from it with no pull Secret. By default registry.k8s.io."""
    images: Annotated[dict[str, str], Shape(NonEmpty, under=_PROGRAMS)] = {}
    """Whole image references, in place of those from imageRegistry."""
    replicas: Annotated[int, Schema(enum=[1, 3])] = 1
    """Of each of the three programs. Three are spread over nodes and zones where possible, and get
    PodDisruptionBudgets. By default 1."""
    expose: Annotated[str, Schema(enum=["ClusterIP", "NodePort", "LoadBalancer"])] = "ClusterIP"
    """The type of the API server's Service. By default ClusterIP."""
    service_annotations: dict[str, str] = {}
    """For that Service, such as those that ask for an internal load balancer."""
    storage: Storage = Field(default_factory=Storage)
    """The volume of each etcd member."""
    resources: Annotated[dict[str, Object], Shape(_ProgramResources, under=_PROGRAMS)] = {}
    """Each program's requests and limits, in place of the default requests."""
    placement: Annotated[Object, Shape(_Placement)] = {}
    """Where the control plane's pods run."""
    extra_flags: Annotated[dict[str, Object], Shape(_ProgramFlags, under=_PROGRAMS)] = {}
    """For each program, flags (without dashes) to add or to override."""
    network_policy: NetworkPolicy = Field(default_factory=NetworkPolicy)
    """The NetworkPolicies around the control plane."""
    pool: PoolSpec | None = None
    """Control planes that are started ahead of time. An edit holds at once."""
    workloads: Workloads = Field(default_factory=Workloads)
    """What tenants' pods may do on the host. Unset means on, with the defaults. An edit holds at
    once for all tenants of this version, except for pods that already run."""
    etcd: Object | None = None
    """Upstream's bundle of a StatefulSet and a Service for etcd."""
    api_server: Object | None = None
    """Upstream's bundle for the API server."""
    controller_manager: Object | None = None
    """Upstream's bundle for the controller manager."""

    @property
    def has_controller_manager(self) -> bool:
        return bool(self.kubernetes_version or self.controller_manager)

    @property
    def has_network_policies(self) -> bool:
        """Where there are none, a first policy would shut out everything that it does not name."""
        return bool(self.kubernetes_version and self.network_policy.enabled)


class PoolStatus(Model):
    ready: int = 0
    """How many control planes can be handed out now."""
    message: str | None = None
    """Why one is not ready."""


class ClusterVersionStatus(Status):
    pool: PoolStatus | None = None
    """Set if the spec has a pool."""
    tenants: int | None = None
    """How many VirtualClusters name it. Its deletion waits for them."""


class ClusterVersion(Kind):
    """What tenants' control planes are built from. Only administrators write it."""

    resource = CLUSTER_VERSIONS
    short_names = ("cv",)
    columns = (
        READY,
        column("Kubernetes", ".spec.kubernetesVersion"),
        column("Tenants", ".status.tenants", "integer"),
        AGE,
        MESSAGE,
    )

    spec: Annotated[ClusterVersionSpec, REQUIRED] = Field(default_factory=ClusterVersionSpec)
    """Either kubernetesVersion and the fields that go with it, or upstream's bundles."""
    status: ClusterVersionStatus = Field(default_factory=ClusterVersionStatus)
    """What the operator has found."""
