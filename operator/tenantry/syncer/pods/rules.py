"""What a tenant's pod may ask of the host, and what it counts as. Pod Security checks the rest."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from tenantry.api.workloads import Workloads
from tenantry.clusters.copies.eviction import is_daemon
from tenantry.kube.objects import Object, dig
from tenantry.kube.quantities import parse_quantity
from tenantry.syncer.tenant.config import Refused
from tenantry.syncer.tenant.quota import Quota, Usage

_VOLUMES = {
    *("configMap", "secret", "projected", "downwardAPI"),
    *("emptyDir", "image", "persistentVolumeClaim", "ephemeral"),
}
_PROJECTIONS = {"configMap", "secret", "downwardAPI", "serviceAccountToken"}
# The tenant's API server adds these to every pod, and so will the host's.
_USUAL_TOLERATIONS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
DEFAULT_SCHEDULER = "default-scheduler"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def containers_of(spec: Object) -> list[Object]:
    return [*spec.get("initContainers", []), *spec.get("containers", [])]


def every_container(spec: Object) -> list[Object]:
    return [*containers_of(spec), *spec.get("ephemeralContainers", [])]


def refusals(spec: Object, policy: Workloads) -> Iterator[str]:
    """Why it cannot be run."""
    if spec.get("runtimeClassName") not in (None, policy.pods.runtime_class_name):
        yield "spec.runtimeClassName is set by the host's administrators"
    if spec.get("resourceClaims"):
        yield "spec.resourceClaims is not supported"
    for volume in spec.get("volumes", []):
        sources = dig(volume, "projected", "sources", default=[])
        refused = {kind for source in sources for kind in source} - _PROJECTIONS
        if policy.pod_security != "privileged":
            refused |= volume.keys() - {"name", *_VOLUMES}
        if refused:
            yield f"the volume {volume['name']} is of the type {min(refused)}, which is not allowed"
    for container in containers_of(spec):
        probes = [container.get(f"{name}Probe") for name in ("liveness", "readiness", "startup")]
        for handler in (*probes, *container.get("lifecycle", {}).values()):
            # The kubelet would connect from the node, past every NetworkPolicy.
            if dig(handler, "httpGet", "host") or dig(handler, "tcpSocket", "host"):
                yield f"a probe or hook of the container {container['name']} names a host"


def ignored(pod: Object, policy: Workloads) -> Iterator[str]:
    """What it is run without."""
    spec, granted = pod["spec"], policy.pods.tolerations
    if any(
        toleration not in granted
        # A DaemonSet's controller adds one for each state of a node.
        and not (is_daemon(pod) and toleration.get("key", "").startswith("node.kubernetes.io/"))
        and (
            toleration.get("key") not in _USUAL_TOLERATIONS
            or not toleration.get("tolerationSeconds")
        )
        for toleration in spec.get("tolerations", [])
    ):
        yield "spec.tolerations"
    if spec.get("priorityClassName") not in (None, policy.pods.priority_class_name):
        yield "spec.priorityClassName"
    if spec.get("schedulerName") not in (None, DEFAULT_SCHEDULER):
        yield "spec.schedulerName"


def check_limits_are_set(spec: Object, quota: Quota) -> None:
    """Or a pod with no limit would count as one that needs nothing."""
    for name in ("cpu", "memory", "ephemeral-storage"):
        if f"limits.{name}" in quota and not dig(spec, "resources", "limits", name):
            for container in containers_of(spec):
                if not dig(container, "resources", "limits", name):
                    raise Refused(
                        f"the quota needs a {name} limit on {container['name']}", "NoLimit"
                    )


def resources_of(spec: Object, kind: str) -> Usage:
    """As the scheduler counts: sidecars add up, and other init containers run one at a time."""
    steady: defaultdict[str, Decimal] = defaultdict(Decimal)
    peak: defaultdict[str, Decimal] = defaultdict(Decimal)
    inits = len(spec.get("initContainers", []))
    for place, container in enumerate(containers_of(spec)):
        is_init = place < inits and container.get("restartPolicy") != "Always"
        for name, text in dig(container, "resources", kind, default={}).items():
            need = steady[name] + parse_quantity(text)
            peak[name] = max(peak[name], need)
            steady[name] = steady[name] if is_init else need
    of_pod = {n: parse_quantity(q) for n, q in dig(spec, "resources", kind, default={}).items()}
    return {f"{kind}.{name}": amount for name, amount in (peak | of_pod).items()}
