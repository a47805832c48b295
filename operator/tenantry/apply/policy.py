"""What an object's own annotations, and its autoscaler, ask of the applier."""

from collections.abc import Iterable

from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import NeedsChange

REPLACE = "tenantry.dev/replace"
_KEEP = {"tenantry.dev/prune": "false", "helm.sh/resource-policy": "keep"}
_PRIORITY = "templatestacks.crossplane.io/deletion-priority"


def _annotation(obj: Object, name: str) -> object:
    return dig(obj, "metadata", "annotations", name)


def is_kept(obj: Object) -> bool:
    return any(_annotation(obj, name) == value for name, value in _KEEP.items())


def may_replace(manifest: Object) -> bool:
    return _annotation(manifest, REPLACE) == "true"


def deletion_priority(manifest: Object) -> int:
    try:
        return int(str(_annotation(manifest, _PRIORITY) or 0))
    except ValueError:
        message = f"{manifest['kind']} {Key.of(manifest)}: {_PRIORITY} must be a whole number"
        raise NeedsChange("Invalid", message) from None


def autoscaled(manifests: Iterable[Object]) -> set[tuple[str, Key]]:
    """The kinds and keys of the objects that an autoscaler among `manifests` scales."""
    targets = ((m, dig(m, "spec", "scaleTargetRef")) for m in manifests)
    return {
        (
            str(dig(target, "kind", default="Deployment")),
            Key(Key.of(scaler).namespace, str(dig(target, "name"))),
        )
        for scaler, target in targets
        if target
    }


def leaving_replicas(manifest: Object, live: Object, *, has_autoscaler: bool) -> Object:
    """Without `replicas`, once an autoscaler has set it. Any sooner would reset it to 1."""
    scaled = any(
        entry.get("subresource") == "scale"
        and (has_autoscaler or entry.get("manager") == "kube-controller-manager")
        for entry in dig(live, "metadata", "managedFields", default=[])
    )
    if not scaled or dig(manifest, "spec", "replicas") is None:
        return manifest
    return {**manifest, "spec": {k: v for k, v in manifest["spec"].items() if k != "replicas"}}
