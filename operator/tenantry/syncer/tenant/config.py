"""All that a translation knows of a tenant, and the rules for its names and metadata."""

import copy
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from tenantry.api.wellknown import SYNCED_LABEL, workload_namespace_name
from tenantry.api.workloads import CustomResource, Workloads
from tenantry.clusters.copies.marks import OF_TENANT, SOURCE_NAME, SOURCE_NAMESPACE, SOURCE_UID
from tenantry.clusters.copies.retained import OWNER_NAME, OWNER_NAMESPACE
from tenantry.kube.objects import Key, Object, Resource, dig, digest
from tenantry.kube.problems import NeedsChange

TRANSPARENT = "transparency.tenancy.x-k8s.io"
FROM_HOST = "tenantry.dev/from-host"
"""A label in a tenant, on what shows something of the host and so has no copy."""
_OURS = ("tenancy.x-k8s.io", "tenantry.dev")
# With these a pod chooses its address, its networks or a cloud identity.
_POWERFUL = (
    *("k8s.v1.cni.cncf.io", "v1.multus-cni.io", "k8s.ovn.org", "cni.projectcalico.org"),
    *("ipam.cilium.io", "iam.amazonaws.com", "vpc.amazonaws.com", "networking.gke.io"),
)
_KUBERNETES = re.compile(r"(?!app\.kubernetes\.io/)([^/]*\.)?(kubernetes|k8s)\.io/")
# The host makes these itself in every namespace.
_HOSTS_OWN = ("kube-root-ca.crt", "openshift-service-ca.crt")


class Refused(NeedsChange):
    """It becomes an event on the tenant's object."""

    def __init__(self, message: str, reason: str = "NotSupported", retry_in: float | None = None):
        super().__init__(reason, message, retry_in=retry_in)


@dataclass(frozen=True)
class Offer:
    """A kind of the host that the tenant can use."""

    rules: CustomResource
    generation: int
    """Of its CRD."""
    has_status: bool
    """Whether that is a subresource."""


@dataclass(frozen=True, kw_only=True)
class SyncConfig:
    tenant: Key
    uid: str
    root: str
    policy: Workloads
    cluster_domain: str
    shares_range: bool
    """Whether a Service can have the same IP in the tenant as on the host."""
    is_dual_stack: bool = False
    api_address: str
    is_api_address_certified: bool = False
    """Whether the API server's certificate names it."""
    api_selector: Mapping[str, str]
    dns_address: str
    data_id: str = ""
    """The UID of its namespace kube-system."""
    woke_at: str = ""
    """When it last woke, if ever. Its pods were stopped before that."""
    opaque_prefixes: tuple[str, ...] = ()
    transparent_prefixes: tuple[str, ...] = ()
    offers: Mapping[Resource, Offer] = field(default_factory=dict)
    failed_offers: tuple[str, ...] = ()
    """Why other kinds that the ClusterVersion names cannot be offered."""

    def host_namespace(self, namespace: str) -> str:
        return workload_namespace_name(self.root, namespace)

    def host_key(self, key: Key) -> Key:
        return Key(self.host_namespace(key.namespace), key.name)

    def is_transparent(self, key: str) -> bool:
        """It is set on the host, and copied up."""
        prefixes = (TRANSPARENT, *self.transparent_prefixes)
        return key.startswith(prefixes) and not key.startswith(_OURS)

    def is_opaque(self, key: str) -> bool:
        """It means something on the host, so a tenant's does not reach it."""
        if key.startswith((*_OURS, *self.opaque_prefixes, *self.policy.opaque_prefixes)):
            return True
        is_powerful = key.startswith(_POWERFUL) or bool(_KUBERNETES.match(key))
        return is_powerful and not key.startswith(self.policy.allowed_prefixes)

    def label(self, key: str) -> str:
        """An opaque label is renamed and not dropped, since selectors have to go on matching."""
        return disguised(key) if self.is_opaque(key) else key

    def labels(self, labels: Mapping[str, str]) -> dict[str, str]:
        return {self.label(key): value for key, value in labels.items()}

    def own_pods(self, selector: Object) -> Object:
        """Selects the copies of those pods, and none that the host has put beside them."""
        rename_keys(renamed := copy.deepcopy(selector), self.label)
        return renamed | {"matchLabels": renamed.get("matchLabels", {}) | {SYNCED_LABEL: self.root}}

    def metadata(self, obj: Object) -> Object:
        """For the host's copy, without its name."""
        given = obj["metadata"]
        labels = {
            k: v for k, v in (given.get("labels") or {}).items() if not self.is_transparent(k)
        }
        annotations = {
            key: value
            for key, value in (given.get("annotations") or {}).items()
            if not self.is_opaque(key) and not self.is_transparent(key)
        }
        marks = self.marks(Key.of(obj), given.get("uid", ""))
        return {
            "labels": self.labels(labels) | marks["labels"],
            "annotations": annotations | marks["annotations"],
        }

    def marks(self, source: Key, uid: str) -> Object:
        owner = {OWNER_NAME: self.tenant.name, OWNER_NAMESPACE: self.tenant.namespace}
        annotations = {
            OF_TENANT: self.root,
            SOURCE_NAMESPACE: source.namespace or source.name,
            SOURCE_NAME: source.name,
            SOURCE_UID: uid,
        }
        return {"labels": {SYNCED_LABEL: self.root, **owner}, "annotations": annotations | owner}

    def copy_of(self, resource: Resource, obj: Object, **fields: object) -> Object:
        return resource.new(self.host_key(Key.of(obj)), metadata=self.metadata(obj), **fields)

    def metadata_up(self, obj: Object, live: Object) -> Object:
        """A patch of `obj`'s metadata with the transparent keys that it lacks, if any."""
        patch = {
            part: {
                key: value
                for key, value in dig(live, "metadata", part, default={}).items()
                if self.is_transparent(key) and dig(obj, "metadata", part, key) != value
            }
            for part in ("labels", "annotations")
        }
        return {part: changes for part, changes in patch.items() if changes}


def disguised(label: str) -> str:
    return f"tenantry.dev/label-{digest(label)}"


def rename_keys(selector: Object | None, rename: Callable[[str], str]) -> None:
    """In place. With `config.label`, the selector then matches the copies on the host."""
    if labels := dig(selector, "matchLabels"):
        renamed = {rename(key): value for key, value in labels.items()}
        labels.clear()
        labels.update(renamed)
    for rule in dig(selector, "matchExpressions", default=[]):
        rule["key"] = rename(rule["key"])


def data_name(name: str) -> str:
    """Of a ConfigMap or a Secret on the host: the same, unless that is the host's or ours."""
    return unreserved(name, _HOSTS_OWN)


def unreserved(name: str, reserved: Collection[str]) -> str:
    is_reserved = name in reserved or name.startswith("tenantry-")
    return f"tenantry-{name[:200].rstrip('.-')}-{digest(name)[:10]}" if is_reserved else name
