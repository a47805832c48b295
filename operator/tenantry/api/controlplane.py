"""The TenantryControlPlane and its template, with which Cluster API asks for a tenant.

One schema has the fields of both of Cluster API's contracts, v1beta1 and v1beta2.
"""

from typing import Annotated

from pydantic import Field

from tenantry.api.markers import NAME, REQUIRED, RequiredStr, Rule, Schema
from tenantry.api.model import AGE, MESSAGE, READY, Kind, Model, Status, column
from tenantry.api.virtualcluster import SAN, SnapshotSchedule
from tenantry.kube.objects import Resource

_API = "controlplane.cluster.x-k8s.io/v1alpha1"
CONTROL_PLANES = Resource(_API, "TenantryControlPlane", "tenantrycontrolplanes")
CONTROL_PLANE_TEMPLATES = Resource(
    _API, "TenantryControlPlaneTemplate", "tenantrycontrolplanetemplates"
)
CLUSTER_KIND = ("cluster.x-k8s.io", "Cluster")
"""Cluster API's, with its group. Its version is whichever the host prefers."""

_CRD_LABELS = {
    "cluster.x-k8s.io/v1beta1": "v1alpha1",
    "cluster.x-k8s.io/v1beta2": "v1alpha1",
    # However it was installed: `clusterctl move` sees no other kind, and would go on without it.
    "clusterctl.cluster.x-k8s.io": "",
}
# With a suffix, Cluster API would take what runs for an older version, and add no Machine.
_WHOLE_VERSION = Rule(
    "self.matches('^v?1[.](0|[1-9][0-9]*)[.](0|[1-9][0-9]*)$')",
    "must be a whole version with no suffix, such as v1.34.3",
)


class Endpoint(Model):
    """Other tools' templates leave it empty, which means none."""

    rules = (
        Rule(
            "(has(self.host) && self.host != '') == (has(self.port) && self.port != 0)",
            "give both host and port, or neither",
        ),
    )

    host: Annotated[str, Schema(maxLength=253)] = ""
    """A DNS name or an IP address."""
    port: Annotated[int, Schema(format="int32", minimum=0, maximum=65535)] = 0
    """Its port."""

    @property
    def is_set(self) -> bool:
        return bool(self.host and self.port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class VersionSelector(Model):
    match_labels: Annotated[dict[str, str], Schema(maxProperties=32)] = {}
    """Labels that the ClusterVersion must have."""


class ControlPlaneOptions(Model):
    cluster_version_selector: VersionSelector | None = None
    """Chooses among the ClusterVersions that offer the version."""
    snapshots: SnapshotSchedule | None = None
    """Snapshots that are taken on a schedule."""
    extra_sans: Annotated[tuple[SAN, ...], Schema(maxItems=63)] = Field((), alias="extraSANs")
    """More DNS names and IP addresses for the API server's certificate."""


class ControlPlaneSpec(ControlPlaneOptions):
    version: Annotated[RequiredStr, Schema(maxLength=16), _WHOLE_VERSION] = ""
    """The Kubernetes version, which a ClusterVersion with nodes must offer. Changing it upgrades
    the tenant."""
    cluster_version_name: Annotated[str | None, Schema(maxLength=253), NAME] = None
    """Chooses one of the ClusterVersions that offer the version, by name."""
    control_plane_endpoint: Endpoint = Field(default_factory=Endpoint)
    """Where the API server is reached. Unless it is given, the operator sets it."""


class Initialization(Model):
    control_plane_initialized: bool = False
    """Whether it has served, with the Cluster's Secrets in place. It is never taken back."""


class RunningVersion(Model):
    version: RequiredStr = ""
    """The Kubernetes version."""


class ControlPlaneStatus(Status):
    virtual_cluster_name: str | None = None
    """The VirtualCluster, in this namespace, that runs it."""
    cluster_version_name: str | None = None
    """The ClusterVersion that it runs."""
    version: str | None = None
    """The lowest Kubernetes version that runs."""
    versions: list[RunningVersion] | None = None
    """Every version that runs, the oldest first."""
    initialization: Initialization | None = None
    """For the contract v1beta2."""
    initialized: bool = False
    """The same for the contract v1beta1."""
    is_available: bool = Field(False, alias="ready")
    """For the contract v1beta1, the same as the condition Available."""
    external_managed_control_plane: bool = False
    """Always true. It tells Cluster API that no Machine runs the control plane."""


class TenantryControlPlane(Kind):
    """The control plane of a Cluster of Cluster API. A VirtualCluster beside it runs it."""

    resource = CONTROL_PLANES
    crd_labels = _CRD_LABELS
    categories = ("cluster-api",)
    columns = (
        column("Cluster", r".metadata.labels.cluster\.x-k8s\.io/cluster-name"),
        READY,
        column("Version", ".status.version"),
        column("VirtualCluster", ".status.virtualClusterName"),
        AGE,
        MESSAGE,
    )

    spec: Annotated[ControlPlaneSpec, REQUIRED] = Field(default_factory=ControlPlaneSpec)
    """The control plane that is wanted."""
    status: ControlPlaneStatus = Field(default_factory=ControlPlaneStatus)
    """What the operator has found."""


class TemplateMetadata(Model):
    labels: dict[str, str] = {}
    """As in an object's metadata."""
    annotations: dict[str, str] = {}
    """As in an object's metadata."""


class Template(Model):
    metadata: TemplateMetadata | None = None
    """For each TenantryControlPlane."""
    spec: ControlPlaneOptions | None = None
    """Its spec. The version comes from the Cluster's topology."""


class TemplateSpec(Model):
    template: Annotated[Template, REQUIRED] = Field(default_factory=Template)
    """What each Cluster of the class gets."""


class TenantryControlPlaneTemplate(Kind):
    """What a ClusterClass of Cluster API makes TenantryControlPlanes from."""

    resource = CONTROL_PLANE_TEMPLATES
    crd_labels = _CRD_LABELS
    categories = ("cluster-api",)
    columns = (AGE,)

    spec: Annotated[TemplateSpec, REQUIRED] = Field(default_factory=TemplateSpec)
    """The template."""
