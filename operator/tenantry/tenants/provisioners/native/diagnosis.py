"""Whether a control plane's pods are up, and if not, why."""

from collections.abc import Iterator

from tenantry.apply.objects.pods import STARTING, is_ready, latest_event, why_not_ready
from tenantry.controlplane.components import API_SERVER, COMPONENTS
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NotYet


class ApiServerRuns(NotYet):
    """Nothing is amiss, and it may answer at any moment: well before its pod is ready."""


def assess(
    stateful_sets: list[Object], pods: list[Object], warnings: list[Object], *, has_run: bool
) -> str | None:
    """Raise NotYet unless it can serve. If it can, but is short of a pod, say which and why."""
    by_name = {stateful_set["metadata"]["name"]: stateful_set for stateful_set in stateful_sets}
    blocking: list[NotYet] = []
    tolerable: list[NotYet] = []
    # In the order in which they depend on each other, so that a cause comes before its effects.
    for name in filter(by_name.__contains__, (c.name for c in COMPONENTS.values())):
        stateful_set, replicas = by_name[name], by_name[name]["spec"]["replicas"]
        faults = list(faults_of(stateful_set, pods, warnings))
        spare = 0 if not has_run else (replicas - 1) // 2 if name == "etcd" else replicas - 1
        if not faults and is_rolling(stateful_set):
            faults = [NotYet(STARTING, f"StatefulSet {Key.of(stateful_set)} is being updated")]
        (blocking if len(faults) > max(spare, 0) else tolerable).extend(faults)
    if blocking:
        first = next((fault for fault in blocking if fault.reason != STARTING), blocking[0])
        if first.reason == STARTING and any(map(_runs_api_server, pods)):
            raise ApiServerRuns(first.reason, first.message)
        raise first
    return tolerable[0].message if tolerable else None


def faults_of(stateful_set: Object, pods: list[Object], warnings: list[Object]) -> Iterator[NotYet]:
    by_key, key = {Key.of(pod): pod for pod in pods}, Key.of(stateful_set)
    for ordinal in range(stateful_set["spec"]["replicas"]):
        pod_key = Key(key.namespace, f"{key.name}-{ordinal}")
        if (pod := by_key.get(pod_key)) and is_ready(pod):
            continue
        if pod:
            reason, cause = why_not_ready(pod, warnings)
        elif refusal := latest_event(warnings, uid=stateful_set["metadata"]["uid"]):
            reason, cause = "PodRefused", f"cannot be created: {refusal['message']}"
        else:
            reason, cause = STARTING, "is starting"
        yield NotYet(reason, f"pod {pod_key} {cause}")


def is_rolling(stateful_set: Object) -> bool:
    if dig(stateful_set, "spec", "updateStrategy", "type") == "OnDelete":
        return False
    status = dig(stateful_set, "status", default={})
    seen = status.get("observedGeneration") == stateful_set["metadata"]["generation"]
    return not seen or status.get("updatedReplicas", 0) < stateful_set["spec"]["replicas"]


def _runs_api_server(pod: Object) -> bool:
    containers = dig(pod, "status", "containerStatuses", default=[])
    name = COMPONENTS[API_SERVER].name
    return any(c["name"] == name and dig(c, "state", "running") is not None for c in containers)
