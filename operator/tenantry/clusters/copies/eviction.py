"""Whether a pod may be stopped, for its tenant's sleep or to empty a node of the host."""

from tenantry.kube.objects import Object, dig

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def may_be_stopped(pod: Object) -> bool:
    """Of a pod or a template of one."""
    return bool(dig(pod, "metadata", "annotations", SAFE_TO_EVICT) == "true")


def is_unmanaged(pod: Object) -> bool:
    """Whether no controller would replace it."""
    return not any(owner.get("controller") for owner in pod["metadata"].get("ownerReferences", []))


def is_daemon(pod: Object) -> bool:
    owners = pod["metadata"].get("ownerReferences", [])
    return any(owner.get("controller") and owner["kind"] == "DaemonSet" for owner in owners)


def may_be_moved(pod: Object) -> bool:
    """As the cluster autoscaler would judge it, if it could see the pod's controller."""
    if (said := dig(pod, "metadata", "annotations", SAFE_TO_EVICT)) in ("true", "false"):
        return bool(said == "true")
    folders = (v["emptyDir"] for v in pod["spec"].get("volumes", []) if "emptyDir" in v)
    return not is_unmanaged(pod) and all(folder.get("medium") == "Memory" for folder in folders)


def why_it_keeps_awake(pod: Object) -> str | None:
    """As a label's value. Whatever a controller replaces must stand that at any time."""
    metadata, spec = pod["metadata"], pod["spec"]
    if may_be_stopped(pod):
        return None
    if spec.get("restartPolicy", "Always") != "Always":
        return "has-not-finished"
    if dig(metadata, "annotations", SAFE_TO_EVICT) == "false":
        return "is-not-safe-to-evict"
    has_data = any("emptyDir" in volume for volume in spec.get("volumes", []))
    return "would-lose-its-emptyDir" if is_unmanaged(pod) and has_data else None
