"""What a ClusterVersion lets its tenants' workloads do on the host."""

from typing import Annotated

from pydantic import Field, IPvAnyNetwork

from tenantry.api.markers import NAME, REQUIRED, NonEmpty, Rule, Schema
from tenantry.api.model import Model
from tenantry.kube.objects import Object, dig

_DEFAULT_QUOTA: dict[str, str | int] = {
    "namespaces": 20,
    "pods": 200,
    "count/pods": 1000,
    "requests.cpu": 16,
    "requests.memory": "32Gi",
    "requests.storage": "100Gi",
    "persistentvolumeclaims": 20,
    "services": 100,
    "services.nodeports": 10,
    "services.loadbalancers": 2,
    "endpointslices": 100,
    "ingresses": 50,
    "configmaps": 500,
    "secrets": 500,
    "networkpolicies": 200,
    "poddisruptionbudgets": 100,
}
_COUNTED = [name for name in _DEFAULT_QUOTA if not name.startswith("requests.")]
_QUOTA_NAMES = Rule(
    "self.all(name, name.startsWith('requests.') || name.startsWith('limits.')"
    f" || name in {_COUNTED})",
    f"can limit requests.*, limits.*, {', '.join(_COUNTED[:-1])} and {_COUNTED[-1]}",
)
# As text, since Kubernetes 1.31 takes the comparison of two networks for too costly.
_NETWORK = Rule(
    "isCIDR(self) && string(cidr(self).masked()) == self.lowerAscii()",
    "must be a network in its shortest form, such as 192.0.2.0/24 or 2001:db8::/32",
)
_Limit = Annotated[str | int, Schema(pattern="^[0-9]+([.][0-9]+)?(m|k|[MGTPE]|[KMGTPE]i)?$")]
_Network = Annotated[IPvAnyNetwork, Schema(maxLength=43), _NETWORK]
_DEFAULTED = Rule(
    "self.all(name, name in ['cpu', 'memory', 'ephemeral-storage'])",
    "can name cpu, memory and ephemeral-storage",
)
_Path = Annotated[str, Schema(maxLength=253, pattern="^[-a-zA-Z0-9_]+([.][-a-zA-Z0-9_]+)*$")]
_BY_NAME = Schema(
    maxItems=32, **{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
)


class ImposedOnPods(Model):
    node_selector: dict[str, str] = {}
    """As in a pod's spec."""
    tolerations: list[Object] = []
    """As in a pod's spec."""
    priority_class_name: str | None = None
    """As in a pod's spec."""
    runtime_class_name: str | None = None
    """As in a pod's spec."""


class WorkloadNetwork(Model):
    enabled: bool = True
    """Pods may then reach the tenant's own pods, API and DNS. By default true."""
    internet: bool = True
    """Whether pods may connect to public addresses that are no node's. By default true."""
    ingress: list[Object] = []
    """More rules, as in a NetworkPolicy. An ingress controller or a load balancer needs one."""
    egress: list[Object] = []
    """More rules, as in a NetworkPolicy."""


class Ingresses(Model):
    enabled: bool = False
    """By default false."""
    class_name: str | None = None
    """By default the host's default class."""
    domains: tuple[str, ...] = ()
    """If set, every host must be one of these, or under one."""


class TenantDNS(Model):
    image: str | None = None
    """By default coredns/coredns:v1.12.1 in imageRegistry."""
    host_domain: Annotated[str, Schema(maxLength=200), NAME] = "cluster.local"
    """The host's cluster domain. By default cluster.local."""


class ContainerDefaults(Model):
    requests: Annotated[dict[str, _Limit], Schema(maxProperties=3), _DEFAULTED] = {
        "cpu": "10m",
        "memory": "32Mi",
    }
    """By default 10m of cpu and 32Mi of memory."""
    limits: Annotated[dict[str, _Limit], Schema(maxProperties=3), _DEFAULTED] = {
        "cpu": 2,
        "memory": "4Gi",
    }
    """By default 2 of cpu and 4Gi of memory. A container gets twice its request if that is more."""


class Export(Model):
    kind: Annotated[str, Schema(enum=["Secret", "ConfigMap", "Service"]), REQUIRED] = ""
    """Secret, ConfigMap or Service."""
    field: Annotated[_Path, REQUIRED] = ""
    """The field that has its name, such as status.secretName or metadata.name."""
    suffix: Annotated[str, Schema(maxLength=63, pattern="^[-a-z0-9.]*$")] = ""
    """Added to that name."""


class CustomResource(Model):
    name: Annotated[str, Schema(maxLength=253), NAME, REQUIRED] = ""
    """Of a namespaced kind's CRD on the host, such as httproutes.gateway.networking.k8s.io."""
    version: Annotated[str | None, Schema(maxLength=63), NAME] = None
    """The version to sync. By default the one that the host stores."""
    limit: Annotated[int, Schema(minimum=0)] = 20
    """How many a tenant may have. By default 20."""
    secrets: tuple[_Path, ...] = ()
    """Fields that name a Secret of the tenant, such as spec.tls.secretName. A path leads through
    lists, and ends at a name or at an object with a name."""
    config_maps: tuple[_Path, ...] = ()
    """Fields that name a ConfigMap of the tenant."""
    services: tuple[_Path, ...] = ()
    """Fields that name a Service of the tenant, such as spec.rules.backendRefs."""
    hostnames: tuple[_Path, ...] = ()
    """Fields with host names. There must be one, and each follows the rules for Ingresses."""
    allowed: dict[str, list[Object]] = {}
    """From a path to the objects that it may hold, such as the Gateways that a route may use. A
    value must have all the fields of one of them. Only here may it name a namespace of the host."""
    exports: tuple[Export, ...] = ()
    """What the host makes for an object, and the tenant then gets beside it."""


class Workloads(Model):
    enabled: bool = True
    """If false, tenants' pods are not served, as if no operator ran. By default true."""
    pod_security: Annotated[str, Schema(enum=["restricted", "baseline", "privileged"])] = "baseline"
    """The Pod Security profile that the host namespaces enforce. By default baseline."""
    quota: Annotated[dict[str, _Limit], Schema(maxProperties=64), _QUOTA_NAMES] = {}
    """For a tenant as a whole, named as in a ResourceQuota, over the defaults."""
    container_defaults: ContainerDefaults = Field(default_factory=ContainerDefaults)
    """For a container that leaves a request or a limit out. Each map replaces its default."""
    pods: ImposedOnPods = Field(default_factory=ImposedOnPods)
    """Set on every pod."""
    network_policy: WorkloadNetwork = Field(default_factory=WorkloadNetwork)
    """The NetworkPolicy in each of a tenant's namespaces on the host."""
    service_types: tuple[Annotated[str, Schema(enum=["NodePort", "LoadBalancer"])], ...] = ()
    """The types that Services may have beside ClusterIP and ExternalName. The host chooses ports
    and addresses, so tenants should leave nodePort out."""
    endpoint_ranges: Annotated[tuple[_Network, ...], Schema(maxItems=64)] = ()
    """Networks that hand-written endpoints may name beside the tenant's own pods."""
    ingresses: Ingresses = Field(default_factory=Ingresses)
    """Tenants' Ingresses. A host name belongs to the first on the host to use it."""
    custom_resources: Annotated[tuple[CustomResource, ...], _BY_NAME] = ()
    """Kinds of the host that tenants can use. Their objects are copied to the host, and the status
    comes back."""
    opaque_prefixes: tuple[NonEmpty, ...] = ()
    """More labels and annotations that are kept from the host."""
    allowed_prefixes: tuple[NonEmpty, ...] = ()
    """Labels and annotations that reach the host although it acts on them."""
    dns: TenantDNS = Field(default_factory=TenantDNS)
    """Each tenant's own CoreDNS."""

    @property
    def limits(self) -> dict[str, str | int]:
        custom = {f"count/{kind.name}": kind.limit for kind in self.custom_resources}
        return _DEFAULT_QUOTA | self.quota | custom


def workloads_of(version: Object | None) -> Workloads | None:
    """From the ClusterVersion as it is now, so that a new limit holds at once. None if off."""
    policy = Workloads.model_validate(dig(version, "spec", "workloads", default={}))
    has_own_nodes = dig(version, "spec", "nodes") is not None
    return policy if version and policy.enabled and not has_own_nodes else None
