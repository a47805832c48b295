"""The specs of the two kinds. The CRDs do the validating.

A ClusterVersion's defaults are here, since in the CRD they would be added to bundles too. Tenants
record the spec as it was written, so a default that changed would reach those that already run.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, IPvAnyNetwork
from pydantic.alias_generators import to_camel

from tenantry.kube.objects import Object, dig


class _Spec(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)


class Storage(_Spec):
    size: str = "4Gi"
    storage_class_name: str | None = None


class NetworkPolicy(_Spec):
    enabled: bool = True
    api_server_egress: list[Object] = []
    dns_egress: list[Object] = []


class ImposedOnPods(_Spec):
    node_selector: dict[str, str] = {}
    tolerations: list[Object] = []
    priority_class_name: str | None = None
    runtime_class_name: str | None = None


class WorkloadNetwork(_Spec):
    enabled: bool = True
    internet: bool = True
    ingress: list[Object] = []
    egress: list[Object] = []


class Ingresses(_Spec):
    enabled: bool = False
    class_name: str | None = None
    domains: tuple[str, ...] = ()


class TenantDNS(_Spec):
    image: str | None = None
    host_domain: str = "cluster.local"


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
}


class Workloads(_Spec):
    enabled: bool = True
    pod_security: str = "baseline"
    quota: dict[str, str | int] = {}
    pods: ImposedOnPods = ImposedOnPods()
    network_policy: WorkloadNetwork = WorkloadNetwork()
    service_types: tuple[str, ...] = ()
    endpoint_ranges: tuple[IPvAnyNetwork, ...] = ()
    ingresses: Ingresses = Ingresses()
    opaque_prefixes: tuple[str, ...] = ()
    allowed_prefixes: tuple[str, ...] = ()
    dns: TenantDNS = TenantDNS()

    @property
    def limits(self) -> dict[str, str | int]:
        return _DEFAULT_QUOTA | self.quota


def workloads_of(version: Object | None) -> Workloads | None:
    """From the ClusterVersion as it is now, so that a new limit holds at once. None if off."""
    policy = Workloads.model_validate(dig(version, "spec", "workloads", default={}))
    return policy if version and policy.enabled else None


class ClusterVersionSpec(_Spec):
    kubernetes_version: str | None = None
    image_registry: str = "registry.k8s.io"
    images: dict[str, str] = {}
    replicas: int = 1
    expose: str = "ClusterIP"
    service_annotations: dict[str, str] = {}
    storage: Storage = Storage()
    resources: dict[str, Object] = {}
    placement: Object = {}
    extra_flags: dict[str, dict[str, Any]] = {}
    network_policy: NetworkPolicy = NetworkPolicy()

    etcd: Object | None = None
    api_server: Object | None = None
    controller_manager: Object | None = None

    @property
    def has_controller_manager(self) -> bool:
        return bool(self.kubernetes_version or self.controller_manager)

    @property
    def has_network_policies(self) -> bool:
        """Where there are none, a first policy would shut out everything that it does not name."""
        return bool(self.kubernetes_version and self.network_policy.enabled)


class VirtualClusterSpec(_Spec):
    cluster_domain: str
    pki_expire_days: int
    service_cidr: str | None = None
    extra_sans: tuple[str, ...] = Field((), alias="extraSANs")
    certificate_lifetime: str | None = None
    opaque_meta_prefixes: tuple[str, ...] = ()
    transparent_meta_prefixes: tuple[str, ...] = ()
