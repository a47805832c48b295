"""The specs of the two kinds. The CRDs do the validating and defaulting."""

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from tenantry.kube.objects import Object


class _Spec(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)


class ClusterVersionSpec(_Spec):
    kubernetes_version: str | None = None
    etcd: Object | None = None
    api_server: Object | None = None
    controller_manager: Object | None = None


class VirtualClusterSpec(_Spec):
    cluster_version_name: str
    cluster_domain: str
    pki_expire_days: int
    service_cidr: str | None = None
    extra_sans: tuple[str, ...] = Field((), alias="extraSANs")
