"""The VirtualCluster, which stands for one tenant. Upstream's fields keep their names."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from tenantry.api import wellknown
from tenantry.api.markers import (
    NAME,
    REQUIRED,
    SERVER_DEFAULT,
    Int64,
    NonEmpty,
    RequiredStr,
    Rule,
    Schema,
    Time,
)
from tenantry.api.model import AGE, READY, Kind, Model, Status, column
from tenantry.kube.durations import seconds_since
from tenantry.kube.objects import DNS_LABEL, Key, Object, Resource
from tenantry.kube.problems import NeedsChange

VIRTUAL_CLUSTERS = Resource("tenancy.x-k8s.io/v1alpha1", "VirtualCluster", "virtualclusters")
GRANT_LABEL = "tenantry.dev/grant"
"""In a tenant: on the ClusterRole on which one user's kubeconfig depends, with its ID."""
REVOKED = "revoked.tenantry.dev/"
"""With such an ID, an annotation that says when that kubeconfig would have expired."""


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    UPDATING = "Updating"
    SLEEPING = "Sleeping"
    ERROR = "Error"


def _at_least(shortest: str, longest: str = "87600h") -> Rule:
    return Rule(
        "self.matches('^([0-9]{1,6}([.][0-9]+)?[hms])+$')"
        f" && duration(self) >= duration('{shortest}') && duration(self) <= duration('{longest}')",
        f"must be a duration from {shortest} to {longest}, in h, m and s",
    )


def _immutable(field: str, message: str) -> Rule:
    """A rule on the field itself would let it be added and removed."""
    new, old = f"self.{field}", f"oldSelf.{field}"
    rule = f"has({new}) == has({old}) && (!has({new}) || {new} == {old})"
    return Rule(rule, message, fieldPath=f".{field}")


def _unless_stored(rule: str, message: str) -> Rule:
    """Lets a stored value stay, whatever else is written."""
    rule += " || (oldSelf.hasValue() && oldSelf.value() == self)"
    return Rule(rule, message, optionalOldSelf=True)


_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_ANY_CASE_LABEL = _LABEL.replace("a-z", "a-zA-Z")
_DOMAIN = Schema(maxLength=200, pattern=rf"^{_LABEL}(\.{_LABEL})*$")
_IS_ISSUER = Rule("self == oldSelf", "cannot be changed, since tokens name it as their issuer")
_SERVICE_RANGE = Rule(
    "isCIDR(self) && cidr(self).ip().family() == 4"
    " && cidr(self).ip().isGlobalUnicast() && string(cidr(self).masked()) == self.lowerAscii()"
    " && cidr(self).prefixLength() >= 12 && cidr(self).prefixLength() <= 28",
    "must be an IPv4 network from /12 to /28, such as 10.96.0.0/16",
)
_POD_RANGE = Rule(
    "isCIDR(self) && cidr(self).ip().family() == 4"
    " && cidr(self).ip().isGlobalUnicast() && string(cidr(self).masked()) == self.lowerAscii()"
    " && cidr(self).prefixLength() >= 8 && cidr(self).prefixLength() <= 24",
    "must be an IPv4 network from /8 to /24, such as 10.244.0.0/16",
)
_NAME_OR_IP = Rule(
    f"isIP(self) || self.matches('^([*][.])?{_ANY_CASE_LABEL}([.]{_ANY_CASE_LABEL})*$')",
    "must be a DNS name or an IP address, with no scheme or port",
)
_FIVE_FIELDS = _unless_stored(
    r"!self.matches(r'(\S+\s+){5}\S')",
    "must have five fields, such as '0 3 * * *', and none for seconds",
)
_MOST_KEPT = _unless_stored("self <= 366", "must be at most 366")
_Duration = Annotated[str, Schema(maxLength=32)]
SAN = Annotated[str, Schema(maxLength=253), _NAME_OR_IP]
_Namespace = Annotated[str, Schema(maxLength=63, pattern=f"^{DNS_LABEL.pattern}$")]


class SnapshotSchedule(Model):
    schedule: Annotated[NonEmpty, Schema(maxLength=100), _FIVE_FIELDS]
    """The five fields of cron, in UTC."""
    keep: Annotated[int, SERVER_DEFAULT, Schema(minimum=1), _MOST_KEPT] = 7
    """How many good ones to keep, up to 366."""


class JoinSecret(Model):
    lifetime: Annotated[_Duration, _at_least("10m", longest="720h")] = "2h"
    """How long each token works, from 10m to 720h. It is replaced after half of that. By default
    2h."""


class VirtualClusterSpec(Model):
    rules = (
        _immutable("serviceCidr", "cannot be changed, since Services already have their addresses"),
        _immutable("podCidr", "cannot be changed, since nodes already have their ranges"),
        _immutable("restoreFrom", "cannot be changed; restore in place, or into a new tenant"),
    )

    cluster_version_name: Annotated[RequiredStr, Schema(maxLength=253), NAME] = ""
    """The ClusterVersion to build from, for which the tenant waits. Changing it upgrades the
    tenant."""
    cluster_domain: Annotated[str, SERVER_DEFAULT, _DOMAIN, _IS_ISSUER] = "cluster.local"
    """The tenant's DNS domain, which is in its certificate and in the issuer of its tokens. It
    cannot be changed."""
    service_cidr: Annotated[str | None, Schema(maxLength=43), _SERVICE_RANGE] = None
    """The range of the tenant's Service IPs, IPv4 from /12 to /28. By default the host's,
    10.96.0.0/16 with the provisioner local, or 10.112.0.0/16 with own nodes. It cannot be
    changed."""
    pod_cidr: Annotated[str | None, Schema(maxLength=43), _POD_RANGE] = None
    """With own nodes, the range of its pods, of which each node gets a /24. By default
    10.113.0.0/16. It cannot be changed."""
    join_secret: JoinSecret | None = None
    """With own nodes, keeps a token for new machines in the Secret <name>-join. {} is enough."""
    pki_expire_days: Annotated[Int64, SERVER_DEFAULT, Schema(minimum=1, maximum=3650)] = 365
    """The life of every certificate but the CAs. They are renewed after two thirds of it."""
    certificate_lifetime: Annotated[_Duration | None, _at_least("1m")] = None
    """In place of pkiExpireDays, for less than a day."""
    ttl: Annotated[_Duration | None, _at_least("1s")] = None
    """How long after its creation it is deleted."""
    sleep_after: Annotated[_Duration | None, _at_least("5s")] = None
    """It sleeps when no user has made a request for this long."""
    sleep: bool = False
    """Stops it and its workloads once its Jobs have ended, and keeps its data."""
    snapshots: SnapshotSchedule | None = None
    """Snapshots that are taken on a schedule."""
    restore_from: Annotated[str | None, Schema(maxLength=200), NAME] = None
    """A snapshot in this namespace to start from. It cannot be changed."""
    extra_sans: Annotated[tuple[SAN, ...], Schema(maxItems=64)] = Field((), alias="extraSANs")
    """More DNS names and IP addresses for the API server's certificate."""
    transparent_meta_prefixes: tuple[str, ...] = ()
    """Labels and annotations that are copied up from the host's objects."""
    opaque_meta_prefixes: tuple[str, ...] = ()
    """Labels and annotations that are kept from the host's objects."""


class RecordedVersion(Model):
    name: str = ""
    """Its name."""
    recorded_at: Time | None = None
    """When it was copied."""
    adopted_under: str | None = None
    """For a tenant that was taken over as it ran, a hash of the ClusterVersion then."""
    spec: Object = {}
    """Its spec, without workloads and pool."""


class UpgradeStatus(Model):
    from_: str | None = Field(None, alias="from")
    """The Kubernetes version before."""
    started_at: Time | None = None
    """When the first program was replaced."""


class CARotationStatus(Model):
    request: str | None = None
    """The value of the annotation tenantry.dev/rotate-ca that asked for it."""
    overlap_ends_at: Time | None = None
    """When the old CA stops being trusted. With own nodes, it is set once all have the new one."""
    finished_at: Time | None = None
    """When every program had dropped the old CA."""


class SleepStatus(Model):
    reason: str | None = None
    """Requested or Idle."""
    asked: str | None = None
    """A hash of what would wake it if it changed."""
    cron_job: str | None = None
    """The tenant's CronJob that is due first."""
    wake_at: Time | None = None
    """When it wakes for that, if it fell asleep by itself."""


class RestoreStatus(Model):
    request: str | None = None
    """The value of the annotation tenantry.dev/restore that asked for it."""
    refusal: str | None = None
    """Why that request is not carried out."""
    snapshot: str | None = None
    """The snapshot that is restored."""
    snapshot_before: str | None = None
    """The snapshot that was taken first."""
    started_at: Time | None = None
    """When it was told to stop."""
    filled_at: Time | None = None
    """When etcd had the data."""
    finished_at: Time | None = None
    """When it served again."""


class RelayStatus(Model):
    image: str = ""
    """The operator's own."""
    command: tuple[str, ...] = ()
    """What joins connections to the API server."""
    port: int = 0
    """Where that listens, on its pod's loopback."""


class NodeCounts(Model):
    total: int = 0
    """How many Nodes it has."""
    ready: int = 0
    """How many of them are Ready."""


class VirtualClusterStatus(Status):
    phase: str | None = None
    """Pending, Running, Updating, Sleeping or Error. Error is never final."""
    reason: str | None = None
    """Why it is in this phase, in upstream's words where upstream has some."""
    message: str | None = None
    """The same for people."""
    cluster_namespace: _Namespace | None = None
    """The root namespace, by which alone the control plane is known."""
    provisioner: str | None = None
    """The provisioner that built the control plane."""
    cluster_version: RecordedVersion | None = None
    """The ClusterVersion as it was when the tenant was built from it."""
    spare: str | None = None
    """Set if the control plane came from a pool. Its inventory has this name."""
    origin: str | None = None
    """Set if it took back an orphan, to the UID of the VirtualCluster that built that."""
    upgrade: UpgradeStatus | None = None
    """Set while the programs are being replaced."""
    ca_rotation: CARotationStatus | None = None
    """The last replacement of the CA."""
    sleep: SleepStatus | None = None
    """Set while it sleeps."""
    data_id: str | None = None
    """The UID of its namespace kube-system, by which its data is known."""
    restore: RestoreStatus | None = None
    """The last restore in place, or the last loss of data that was accepted."""
    woke_at: Time | None = None
    """When it last woke."""
    last_activity: Time | None = None
    """With sleepAfter, the last request of a user that the operator has seen."""
    expires_at: Time | None = None
    """With ttl, when it is deleted."""
    adopted: bool | None = None
    """Whether upstream's manager built the control plane."""
    endpoint: str | None = None
    """The address of the tenant's API server."""
    inner_endpoint: str | None = None
    """Its address for the host's pods, if that is another. The operator uses it."""
    relay: RelayStatus | None = None
    """The pod through which `tenantry cluster connect` reaches it from outside the host."""
    service_cidr: str | None = None
    """The service range in use."""
    pod_cidr: str | None = None
    """With own nodes, the pod range in use."""
    nodes: NodeCounts | None = None
    """With own nodes, how many have joined."""
    kubernetes_version: str | None = None
    """What the tenant's API server says of itself. Set once it has run."""

    @property
    def has_run(self) -> bool:
        """Once it has had users, its spec, its address and its keys are fixed."""
        return bool(self.kubernetes_version or self.adopted)

    @property
    def is_short_form(self) -> bool:
        """As against bundles, in the ClusterVersion that it was built from."""
        return bool(self.cluster_version and self.cluster_version.spec.get("kubernetesVersion"))

    @property
    def has_own_nodes(self) -> bool:
        return bool(self.cluster_version and "nodes" in self.cluster_version.spec)

    @property
    def is_sleeping(self) -> bool:
        return self.ready_reason in (wellknown.FALLING_ASLEEP, wellknown.ASLEEP)

    @property
    def has_lost_data(self) -> bool:
        return self.ready_reason == wellknown.DATA_LOST

    @property
    def is_restoring(self) -> bool:
        """In place: from when it is stopped until it serves again."""
        return bool(self.restore and self.restore.started_at and not self.restore.finished_at)

    @property
    def is_being_refilled(self) -> bool:
        return bool(self.is_restoring and self.restore and not self.restore.filled_at)

    @property
    def is_overlapping(self) -> bool:
        """Whether an old and a new CA are both to be trusted."""
        ends = self.ca_rotation and self.ca_rotation.overlap_ends_at
        return self.ca_rotation is not None and (not ends or seconds_since(ends) < 0)


class VirtualCluster(Kind):
    """A tenant cluster, with a name of up to 63 characters. Its kubeconfig is in the Secret
    <name>-kubeconfig beside it."""

    resource = VIRTUAL_CLUSTERS
    short_names = ("vc",)
    longest_name = 63
    columns = (
        READY,
        column("Phase", ".status.phase"),
        column("ClusterVersion", ".status.clusterVersion.name"),
        column("Kubernetes", ".status.kubernetesVersion"),
        AGE,
        column("Message", ".status.message"),
        column("Expires", ".status.expiresAt", priority=1),
        column("ClusterNamespace", ".status.clusterNamespace", priority=1),
        column("Endpoint", ".status.endpoint", priority=1),
        column("Nodes", ".status.nodes.total", "integer", priority=1),
        column("Requested", ".spec.clusterVersionName", priority=1),
    )

    spec: Annotated[VirtualClusterSpec, REQUIRED] = Field(default_factory=VirtualClusterSpec)
    """The tenant that is wanted."""
    status: VirtualClusterStatus = Field(default_factory=VirtualClusterStatus)
    """What the operator has found."""

    @property
    def is_protected(self) -> bool:
        """Whoever typed `True` or `yes` meant it too."""
        return self.metadata.annotations.get(wellknown.PROTECT, "false") != "false"

    @property
    def is_leaving(self) -> bool:
        """A deletion that got past the admission policy waits for the protection to go."""
        return self.is_deleting and not self.is_protected

    @property
    def cluster_api_cluster(self) -> Key | None:
        name = self.metadata.annotations.get(wellknown.CLUSTER_API_NAME)
        return Key(self.key.namespace, name) if name else None

    @property
    def follows_cluster_api(self) -> bool:
        """The annotation decides only until a controller has recorded the tenant as its own."""
        if self.status.provisioner:
            return self.status.provisioner == wellknown.CLUSTER_API
        return self.cluster_api_cluster is not None

    @property
    def kubeconfig_secret(self) -> Key:
        if not self.follows_cluster_api:
            return Key(self.key.namespace, f"{self.key.name}-kubeconfig")
        if (cluster := self.cluster_api_cluster) is None:
            message = (
                f"VirtualCluster {self.key} has lost its annotation {wellknown.CLUSTER_API_NAME}"
            )
            raise NeedsChange("NoCluster", message)
        named = self.metadata.annotations.get(wellknown.SECRET_NAME)
        return Key(self.key.namespace, named or f"{cluster.name}-kubeconfig")

    @property
    def version_names(self) -> set[str]:
        """The ClusterVersion that it asks for and, until an upgrade has begun, the one it runs."""
        running = (self.status.cluster_version or RecordedVersion()).name
        names = {self.spec.cluster_version_name, *filter(None, [running])}
        return set() if self.follows_cluster_api else names
