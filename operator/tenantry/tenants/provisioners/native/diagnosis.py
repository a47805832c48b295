"""Whether a control plane's pods are up, and if not, why."""

from collections.abc import Iterator

from tenantry.kube.conditions import READY, find_condition
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.problems import NotYet
from tenantry.programs.processes import without_time
from tenantry.tenants.names import BUNDLE_NAMES

_STARTING = "Starting"
_IMAGE_FAULTS = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"}
_VOLUME_EVENTS = {"FailedMount", "FailedAttachVolume"}
# Every program fails its first few probes.
_PATIENCE_WITH_PROBES = 20


def assess(
    stateful_sets: list[Object], pods: list[Object], warnings: list[Object], *, has_run: bool
) -> str | None:
    """Raise NotYet unless it can serve. If it can, but is short of a pod, say which and why."""
    by_name = {stateful_set["metadata"]["name"]: stateful_set for stateful_set in stateful_sets}
    blocking: list[NotYet] = []
    tolerable: list[NotYet] = []
    # In the order in which they depend on each other, so that a cause comes before its effects.
    for name in filter(by_name.__contains__, BUNDLE_NAMES.values()):
        stateful_set, replicas = by_name[name], by_name[name]["spec"]["replicas"]
        faults = list(_faults(stateful_set, pods, warnings))
        spare = 0 if not has_run else (replicas - 1) // 2 if name == "etcd" else replicas - 1
        if not faults and _is_rolling(stateful_set):
            faults = [NotYet(_STARTING, f"StatefulSet {Key.of(stateful_set)} is being updated")]
        (blocking if len(faults) > max(spare, 0) else tolerable).extend(faults)
    if blocking:
        raise next((fault for fault in blocking if fault.reason != _STARTING), blocking[0])
    return tolerable[0].message if tolerable else None


def pod_summary(pod: Object) -> Object:
    """What may change the verdict."""
    status = dig(pod, "status", default={})
    containers = [(c["name"], c.get("state"), c.get("ready")) for c in _containers(pod)]
    return {
        "ready": _is_ready(pod),
        "scheduled": find_condition(pod, "PodScheduled"),
        "containers": containers,
        "phase": status.get("phase"),
    }


def _faults(stateful_set: Object, pods: list[Object], warnings: list[Object]) -> Iterator[NotYet]:
    by_key, key = {Key.of(pod): pod for pod in pods}, Key.of(stateful_set)
    for ordinal in range(stateful_set["spec"]["replicas"]):
        pod_key = Key(key.namespace, f"{key.name}-{ordinal}")
        if (pod := by_key.get(pod_key)) and _is_ready(pod):
            continue
        if pod:
            reason, cause = _why_not_ready(pod, warnings)
        elif refusal := _latest(warnings, uid=stateful_set["metadata"]["uid"]):
            reason, cause = "PodRefused", f"cannot be created: {refusal['message']}"
        else:
            reason, cause = _STARTING, "is starting"
        yield NotYet(reason, f"pod {pod_key} {cause}")


def _why_not_ready(pod: Object, warnings: list[Object]) -> tuple[str, str]:
    if is_deleting(pod):
        return _STARTING, "is being replaced"
    scheduled = find_condition(pod, "PodScheduled") or {}
    if scheduled.get("status") == "False":
        for volume in dig(pod, "spec", "volumes", default=[]):
            claim = dig(volume, "persistentVolumeClaim", "claimName")
            if claim and (event := _latest(warnings, kind="PersistentVolumeClaim", name=claim)):
                return (
                    "VolumeUnavailable",
                    f"has no volume for the claim {claim}: {event['message']}",
                )
        return (
            "Unschedulable",
            f"cannot be scheduled: {scheduled.get('message', scheduled.get('reason'))}",
        )
    for container in _containers(pod):
        if not container.get("ready") and (fault := _container_fault(container)):
            return fault
    event = _latest(warnings, uid=pod["metadata"]["uid"]) or {}
    if (
        dig(pod, "status", "phase") == "Pending"
        and event.get("reason", "FailedScheduling") != "FailedScheduling"
    ):
        reason = "VolumeUnavailable" if event["reason"] in _VOLUME_EVENTS else "PodCannotStart"
        return reason, f"cannot start: {event['message']}"
    if event.get("reason") == "Unhealthy" and event.get("count", 1) >= _PATIENCE_WITH_PROBES:
        return "ProbeFailing", f"is not ready: {event['message']}"
    return _STARTING, "is starting"


def _container_fault(container: Object) -> tuple[str, str] | None:
    waiting = dig(container, "state", "waiting", default={})
    reason, message = waiting.get("reason", ""), waiting.get("message", "")
    if reason in _IMAGE_FAULTS:
        return "ImageUnavailable", f"cannot get the image {container['image']}: {message}"
    ended = dig(container, "state", "terminated") or dig(container, "lastState", "terminated")
    if ended:
        last_words = ended.get("message", "").strip().rpartition("\n")[2] or ended.get("reason")
        return (
            "ProgramExited",
            f"exited with status {ended['exitCode']}: {without_time(last_words or '')}",
        )
    if reason.endswith("Error"):
        return "PodCannotStart", f"cannot start: {message}"
    return None


def _containers(pod: Object) -> list[Object]:
    status = dig(pod, "status", default={})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def _is_ready(pod: Object) -> bool:
    return not is_deleting(pod) and dig(find_condition(pod, READY), "status") == "True"


def _is_rolling(stateful_set: Object) -> bool:
    if dig(stateful_set, "spec", "updateStrategy", "type") == "OnDelete":
        return False
    status = dig(stateful_set, "status", default={})
    seen = status.get("observedGeneration") == stateful_set["metadata"]["generation"]
    return not seen or status.get("updatedReplicas", 0) < stateful_set["spec"]["replicas"]


def _latest(warnings: list[Object], **subject: str) -> Object | None:
    about = [event for event in warnings if subject.items() <= event["involvedObject"].items()]
    return max(
        about, key=lambda e: e.get("lastTimestamp") or e.get("eventTime") or "", default=None
    )
