"""What can change in a pod that runs, as patches of its copy."""

import json

from tenantry.kube.objects import Object, dig, digest, only
from tenantry.kube.quantities import parse_quantity
from tenantry.syncer.pods.rules import containers_of
from tenantry.syncer.tenant.copies import DIGEST

# The labels and annotations that are ours to remove again, unlike what the host has added.
KEYS = "tenantry.dev/keys"
_IMAGES = "tenantry.dev/images"
_PARTS = ("labels", "annotations")
_CONTAINERS = ("containers", "initContainers")


def mark(manifest: Object) -> Object:
    """With what tells later whether the pod has changed."""
    metadata, spec = manifest["metadata"], manifest["spec"]
    keys = {part: sorted(metadata[part]) for part in _PARTS}
    sizes = [container["resources"] for container in containers_of(spec)]
    added = [container["name"] for container in spec.get("ephemeralContainers", [])]
    metadata["annotations"] |= {KEYS: json.dumps(keys), _IMAGES: digest(_images(spec))}
    changeable = [_plain(manifest), metadata.get("ownerReferences"), sizes, added]
    metadata["annotations"][DIGEST] = digest(changeable)
    return manifest


def plain_patch(pod: Object, manifest: Object, live: Object, *, is_edited: bool) -> Object:
    """Strategic, for the pod itself."""
    patch = _plain(manifest)
    metadata = patch["metadata"]
    # The host may have pointed an image at its mirror, and putting that back would be a restart.
    is_same = metadata["annotations"][_IMAGES] == dig(live, "metadata", "annotations", _IMAGES)
    if is_edited or not (is_same or pod["metadata"].get("generation") == 1):
        patch["spec"] |= _images(manifest["spec"])
    for part, keys in json.loads(dig(live, "metadata", "annotations", KEYS) or "{}").items():
        metadata[part] = dict.fromkeys(keys) | metadata[part]
    owners = dig(live, "metadata", "ownerReferences", default=[])
    if wanted := manifest["metadata"].get("ownerReferences"):
        metadata["ownerReferences"] = wanted
    elif ours := [owner["uid"] for owner in owners if owner["kind"] == "Namespace"]:
        metadata["ownerReferences"] = [{"uid": uid, "$patch": "delete"} for uid in ours]
    metadata["uid"] = live["metadata"]["uid"]
    return patch


def subresource_patches(pod: Object, manifest: Object, live: Object) -> dict[str, Object]:
    """Strategic too, by the subresource that takes each."""
    has_run = {s["name"] for s in dig(pod, "status", "ephemeralContainerStatuses", default=[])}
    has_run |= {container["name"] for container in live["spec"].get("ephemeralContainers", [])}
    added = [c for c in manifest["spec"].get("ephemeralContainers", []) if c["name"] not in has_run]
    sizes = {c["name"]: c.get("resources", {}) for c in containers_of(live["spec"])}
    # From the tenant's pod, so that a default which has changed since resizes nothing.
    resized = {
        field: changed
        for field, containers in only(pod["spec"], *_CONTAINERS).items()
        if (changed := [only(c, "name", "resources") for c in containers if _differs(c, sizes)])
    }
    specs = {"ephemeralcontainers": added and {"ephemeralContainers": added}, "resize": resized}
    this_one = only(live["metadata"], "uid")
    return {name: {"metadata": this_one, "spec": spec} for name, spec in specs.items() if spec}


def _differs(container: Object, sizes: Object) -> bool:
    return any(
        parse_quantity(amount)
        != parse_quantity(dig(sizes, container["name"], part, name, default=0))
        for part in ("requests", "limits")
        for name, amount in dig(container, "resources", part, default={}).items()
    )


def _images(spec: Object) -> Object:
    return {
        field: [only(container, "name", "image") for container in containers]
        for field, containers in only(spec, *_CONTAINERS).items()
    }


def _plain(manifest: Object) -> Object:
    metadata = {part: dict(manifest["metadata"][part]) for part in _PARTS}
    return {"metadata": metadata, "spec": only(manifest["spec"], "activeDeadlineSeconds")}
