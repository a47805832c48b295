"""The specs of the two kinds. The CRDs do the validating.

A ClusterVersion's defaults are here, since in the CRD they would be added to bundles too. Tenants
record the spec as it was written, so a default that changed would reach those that already run.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from tenantry.kube.objects import Object


class _Spec(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)


class Storage(_Spec):
    size: str = "4Gi"
    storage_class_name: str | None = None


class NetworkPolicy(_Spec):
    enabled: bool = True
    api_server_egress: list[Object] = []
    dns_egress: list[Object] = []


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


class VirtualClusterSpec(_Spec):
    cluster_version_name: str
    cluster_domain: str
    pki_expire_days: int
    service_cidr: str | None = None
    extra_sans: tuple[str, ...] = Field((), alias="extraSANs")
