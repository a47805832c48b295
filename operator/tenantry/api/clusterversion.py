"""The ClusterVersion, from which tenants' control planes are built.

Its defaults are not in the CRD, where they would be added to bundles too. Tenants record the spec
as it was written, so a default that changed would reach those that already run.
"""

from typing import Annotated

from pydantic import Field

from tenantry.api.markers import NAME, REQUIRED, NonEmpty, Rule, Schema, Shape
from tenantry.api.model import AGE, MESSAGE, READY, Kind, Model, Status, column
from tenantry.api.workloads import Workloads
from tenantry.kube.objects import DNS_LABEL, Object, Resource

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
_EXPOSURES = Schema(enum=["ClusterIP", "NodePort", "LoadBalancer", "Ingress", "Gateway"])
_PROGRAMS = {
    "etcd": "For etcd.",
    "apiServer": "For the API server.",
    "controllerManager": "For the controller manager.",
    "scheduler": "For the scheduler, which runs only with nodes.",
}
_IMAGES = _PROGRAMS | {
    "kubeProxy": "For kube-proxy on a tenant's own nodes.",
    "coreDNS": "For CoreDNS on those nodes.",
    "agent": "For our agent on those nodes. By default the operator's own image.",
}


TENANT_PLACEHOLDER = "{tenant}"
_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
# With a root namespace before it, a DNS name has up to 253 characters.
_Domain = Annotated[str, Schema(maxLength=189, pattern=rf"^{_LABEL}(\.{_LABEL})*$")]
_Name = Annotated[str, Schema(maxLength=253), NAME]
_ISSUER = Schema(
    maxLength=512,
    pattern=r"^https://([a-zA-Z0-9][-a-zA-Z0-9.]*|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[^?#\s]*)?$",
)
# With one colon, at its end, no claim can make `system:` of it.
_PREFIX = Rule(
    "self.matches('^[-a-zA-Z0-9._/]+:$') && self != 'system:'",
    "must be a word and a colon, such as oidc:, and not system:",
)
_Prefix = Annotated[str, Schema(maxLength=64), _PREFIX]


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
    """NetworkPolicy peers that serve DNS, beside kube-system and the host's own resolver."""
    api_server_egress: list[Object] = []
    """NetworkPolicy egress rules for where else the API server may connect."""


class _Route(Model):
    domain: _Domain
    """Each tenant is <its root namespace>.<domain>, so *.<domain> must lead to the shared
    address."""
    port: Annotated[int, Schema(minimum=1, maximum=65535)] = 443
    """The port of that address. By default 443."""


class IngressRoute(_Route):
    class_name: _Name | None = None
    """By default the host's default class."""
    annotations: dict[str, str] = {}
    """For a controller that is told to pass TLS through in other words than ingress-nginx."""


class GatewayRoute(_Route):
    name: _Name
    """The Gateway, which needs a TLS listener in the mode Passthrough."""
    namespace: Annotated[str, Schema(maxLength=63, pattern=f"^{DNS_LABEL.pattern}$")]
    """The Gateway's namespace."""
    section_name: _Name | None = None
    """That listener. By default every one that fits."""


class OIDC(Model):
    issuer_url: Annotated[str, _ISSUER] = Field(alias="issuerURL")
    """As in the claim iss of its tokens, with https."""
    client_id: Annotated[NonEmpty, Schema(maxLength=256)] = Field(alias="clientID")
    """The audience that a token must have. {tenant} stands for <namespace>.<name>, so that a token
    for one tenant is none for another."""
    username_claim: NonEmpty = "sub"
    """By default sub."""
    username_prefix: _Prefix = "oidc:"
    """Put before each user's name. By default oidc:."""
    groups_claim: NonEmpty = "groups"
    """By default groups."""
    groups_prefix: _Prefix = "oidc:"
    """Put before each group's name. By default oidc:."""
    certificate_authority: Annotated[str | None, Schema(maxLength=65536)] = None
    """The issuer's CAs, as PEM. By default the public ones."""
    egress: list[Object] | None = None
    """NetworkPolicy egress rules to the issuer, in place of those that are made for it."""


class PullSecret(Model):
    name: Annotated[str, Schema(maxLength=200), NAME]
    """A Secret of the type kubernetes.io/dockerconfigjson in the operator's namespace."""


class PoolSpec(Model):
    size: Annotated[int, Schema(minimum=0, maximum=100)] = 0
    """How many unused control planes to keep running for new tenants."""


class Nodes(Model):
    tunnel: bool = True
    """Whether the API server reaches nodes and pods through connections that the nodes open.
    Without it, networkPolicy.apiServerEgress has to let it out. By default true."""
    kube_proxy: bool = True
    """Whether kube-proxy is installed. By default true."""
    core_dns: bool = Field(True, alias="coreDNS")
    """Whether CoreDNS is installed. By default true."""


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
            " has(self.extraFlags), has(self.networkPolicy), has(self.oidc),"
            " has(self.imagePullSecrets)].exists(set, set)",
            "bundles are used as they are; the other fields need kubernetesVersion",
        ),
        Rule(
            "has(self.ingress) == (has(self.expose) && self.expose == 'Ingress')",
            "the field ingress and expose: Ingress need each other",
        ),
        Rule(
            "has(self.gateway) == (has(self.expose) && self.expose == 'Gateway')",
            "the field gateway and expose: Gateway need each other",
        ),
        Rule(
            f"!has(self.oidc) || !self.oidc.clientID.contains('{TENANT_PLACEHOLDER}')"
            " || !has(self.pool) || !has(self.pool.size) || self.pool.size == 0",
            f"a pool's control planes have no tenant yet to put for {TENANT_PLACEHOLDER}",
        ),
        Rule(
            "!has(self.nodes) || has(self.kubernetesVersion)",
            "nodes needs kubernetesVersion, since bundles are used as they are",
        ),
        Rule(
            "!has(self.nodes) || !has(self.workloads)",
            "workloads is for pods that run on the host; with nodes, none does",
        ),
        Rule(
            "!has(self.nodes) || !has(self.expose) || !(self.expose in ['Ingress', 'Gateway'])",
            "nodes cannot go with an Ingress or a Gateway: pods call the API server by its IP,"
            " so there is no name to route by; use expose: LoadBalancer or NodePort",
        ),
        Rule(
            "has(self.nodes) == has(oldSelf.nodes)",
            "nodes cannot be added or removed, since pods cannot move between the host and"
            " a tenant's own nodes; make another ClusterVersion",
        ),
    )

    kubernetes_version: Annotated[str | None, Schema(maxLength=16), _WHOLE_VERSION] = None
    """The whole version to run, such as v1.34.3."""
    image_registry: Annotated[str, _REGISTRY] = "registry.k8s.io"
    """Holds Kubernetes' programs, CoreDNS and etcd:3.6.5-0. By default registry.k8s.io."""
    image_pull_secrets: Annotated[list[PullSecret], Schema(maxItems=16)] = []
    """For the control plane, its DNS and restores. They are copied to each root namespace."""
    images: Annotated[dict[str, str], Shape(NonEmpty, under=_IMAGES)] = {}
    """Whole image references, in place of those from imageRegistry."""
    replicas: Annotated[int, Schema(enum=[1, 3])] = 1
    """Of each program. Three are spread over nodes and zones where possible, and get
    PodDisruptionBudgets. By default 1."""
    expose: Annotated[str, _EXPOSURES] = "ClusterIP"
    """The type of the API server's Service, or what passes TLS through to that by name. By default
    ClusterIP."""
    ingress: IngressRoute | None = None
    """For expose: Ingress."""
    gateway: GatewayRoute | None = None
    """For expose: Gateway."""
    service_annotations: dict[str, str] = {}
    """For the Service, such as those that ask for an internal load balancer."""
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
    oidc: OIDC | None = None
    """An issuer whose users can sign in. They have no rights until a tenant gives them some."""
    nodes: Nodes | None = None
    """Gives tenants a scheduler and no syncer, for machines of their own to join. {} is enough. It
    cannot be added or removed later."""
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
    def route(self) -> IngressRoute | GatewayRoute | None:
        return self.ingress or self.gateway

    @property
    def release(self) -> str:
        """Its Kubernetes version, as images are tagged."""
        return f"v{(self.kubernetes_version or '').removeprefix('v')}"

    @property
    def has_tunnel(self) -> bool:
        return self.nodes is not None and self.nodes.tunnel

    def image(self, field: str, usual: str) -> str:
        """`usual` is its name and tag in the registry."""
        return self.images.get(field, f"{self.image_registry.rstrip('/')}/{usual}")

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
