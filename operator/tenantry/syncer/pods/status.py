"""What a tenant sees of its pods' status on the host, and the readiness gates that it sets."""

from copy import deepcopy

from tenantry.kube.conditions import READY, find_condition, new_condition
from tenantry.kube.objects import Object, dig

_POD_STATUS = ("phase", "reason", "message", "hostIP", "hostIPs", "podIP", "podIPs", "startTime")
_OF_CONTAINERS = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
# Those that the kubelet removes again.
_WHILE_RESIZING = ("PodResizePending", "PodResizeInProgress")
_GONE = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}


def pod_status_patch(pod: Object, copy: Object, *, is_current: bool = False) -> Object:
    """Empty if nothing differs. `qosClass` stays the tenant's, since it cannot be changed.

    `is_current` says that the copy has all of the pod's spec.
    """
    old, theirs, gates = pod.get("status", {}), _in_own_words(pod, copy), _gates(pod)
    new = {field: theirs.get(field) for field in _POD_STATUS}
    for field, containers in (
        ("containerStatuses", "containers"),
        ("initContainerStatuses", "initContainers"),
    ):
        # The host's webhooks may have added some.
        own = {container["name"] for container in pod["spec"].get(containers, [])}
        new[field] = [status for status in theirs.get(field, []) if status["name"] in own] or None
    new["ephemeralContainerStatuses"] = _ephemeral_statuses(old, theirs) or None
    generation = old.get("observedGeneration")
    if is_current and _is_observed(copy):
        generation = pod["metadata"].get("generation")
    new["observedGeneration"] = generation
    dated = {"observedGeneration": generation} if generation else {}
    conditions = {c["type"]: c for c in old.get("conditions", []) if _stays(c, copy)}
    for condition in theirs.get("conditions", []):
        if condition["type"] not in gates:
            is_dated = "observedGeneration" in condition
            conditions[condition["type"]] = _without_generation(condition) | (
                dated if is_dated else {}
            )
    new["conditions"] = list(conditions.values()) or None
    return {field: value for field, value in new.items() if old.get(field) != value}


def _in_own_words(pod: Object, copy: Object) -> Object:
    """The copy's status. The kubelet's messages name a pod by its namespace and UID."""
    status: Object = deepcopy(copy.get("status", {}))
    containers = (container for field in _OF_CONTAINERS for container in status.get(field, []))
    waiting = (dig(container, "state", "waiting", default={}) for container in containers)
    for holder in (status, *status.get("conditions", []), *waiting):
        for field in ("namespace", "uid") if holder.get("message") else ():
            if on_host := dig(copy, "metadata", field):
                holder["message"] = holder["message"].replace(on_host, pod["metadata"][field])
    return status


def _is_observed(copy: Object) -> bool:
    """A host before 1.34 does not say."""
    if (seen := dig(copy, "status", "observedGeneration")) is None:
        return bool(dig(copy, "status", "startTime"))
    return bool(seen == dig(copy, "metadata", "generation"))


def _stays(condition: Object, copy: Object) -> bool:
    return condition["type"] not in _WHILE_RESIZING or bool(find_condition(copy, condition["type"]))


def _ephemeral_statuses(old: Object, theirs: Object) -> list[Object]:
    """Those that ran in an earlier copy, from before a sleep, have ended with it."""
    before, now = (side.get("ephemeralContainerStatuses", []) for side in (old, theirs))
    ended = {
        s["name"]: s if dig(s, "state", "terminated") else s | {"state": _GONE} for s in before
    }
    return list((ended | {status["name"]: status for status in now}).values())


def not_ready(pod: Object) -> Object:
    """Part of a strategic patch of the status of a pod that has failed."""
    unmet = (READY, "ContainersReady")
    return {"conditions": [new_condition(pod, kind, False, "PodFailed", "") for kind in unmet]}


def waiting(pod: Object, cause: str) -> Object:
    """A strategic patch of the status of a pod that cannot start again yet. Empty if it says so."""
    if dig(find_condition(pod, READY), "message") == cause:
        return {}
    state = {"waiting": {"reason": "ContainerCreating", "message": cause}}
    containers = [
        status | {"ready": False, "started": False, "state": state}
        for status in dig(pod, "status", "containerStatuses", default=[])
    ]
    conditions = [
        new_condition(pod, kind, False, "ContainersNotReady", cause)
        for kind in (READY, "ContainersReady")
    ]
    return {"conditions": conditions, "containerStatuses": containers}


def gates_to_pass_down(pod: Object, copy: Object) -> list[Object]:
    """Readiness gates are set in the tenant, and read by the host's kubelet."""
    return [
        _without_generation(condition)
        for gate in sorted(_gates(pod))
        if (condition := find_condition(pod, gate))
        and condition["status"] != dig(find_condition(copy, gate), "status")
    ]


def _gates(pod: Object) -> set[str]:
    return {gate["conditionType"] for gate in pod["spec"].get("readinessGates", [])}


def _without_generation(condition: Object) -> Object:
    return {name: value for name, value in condition.items() if name != "observedGeneration"}
