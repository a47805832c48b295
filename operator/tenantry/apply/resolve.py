"""Finds the resource for each manifest, so that a bad one is refused before anything is written."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tenantry.apply.objects.changes import Ref
from tenantry.apply.objects.normalize import normalize
from tenantry.apply.objects.policy import autoscaled
from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Object, Resource, dig
from tenantry.kube.problems import NeedsChange, Transient

if TYPE_CHECKING:
    from tenantry.kube.rest.discovery import Discovery

_REQUIRED = (("apiVersion",), ("kind",), ("metadata", "name"))


@dataclass(frozen=True)
class Wanted:
    resource: Resource
    manifest: Object
    has_autoscaler: bool = False
    may_replace: bool = False
    runs_once: bool = False
    """Whether a Job that removes itself is then left gone."""


@dataclass(frozen=True)
class Scope:
    namespace: str = ""
    """For objects that name none."""
    confined: bool = False
    """Whether everything has to be in that namespace."""


ANYWHERE = Scope()


async def resolve(
    manifests: Iterable[Object], discovery: "Discovery", scope: Scope = ANYWHERE
) -> dict[Ref, Wanted]:
    manifests = list(manifests)
    for manifest in manifests:
        for path in _REQUIRED:
            if not isinstance(value := dig(manifest, *path), str) or not value:
                raise NeedsChange("Invalid", f"an object has no {'.'.join(path)}")
    defined_here = {(r.api_version, r.kind): r for r in _defined_by(manifests)}
    wanted: dict[Ref, Wanted] = {}
    for manifest in manifests:
        kind = manifest["apiVersion"], manifest["kind"]
        resource = defined_here.get(kind) or await discovery.resolve(*kind)
        if resource is None:
            raise Transient("UnknownKind", f"the cluster does not serve {kind[1]} in {kind[0]}")
        manifest = normalize(manifest, namespaced=resource.namespaced)
        if resource.namespaced and not manifest["metadata"].get("namespace"):
            manifest["metadata"]["namespace"] = scope.namespace
        ref = Ref.to(resource, Key.of(manifest))
        if not isinstance(ref.key.namespace, str):
            raise NeedsChange("Invalid", f"the namespace of {ref} is not a string")
        if scope.confined and ref.key.namespace != scope.namespace:
            message = (
                f"{ref} is outside the namespace {scope.namespace}, which needs allowClusterScope"
            )
            raise NeedsChange("OutOfScope", message)
        if resource.namespaced and not ref.key.namespace:
            raise NeedsChange("Invalid", f"{ref} has no namespace")
        resource.path(ref.key)  # Refuses a name that could never be deleted again.
        wanted[ref] = Wanted(resource, manifest)  # Of two, the last counts, as with kubectl.
    scaled = autoscaled(item.manifest for item in wanted.values())
    return {
        ref: replace(item, has_autoscaler=(ref.kind, ref.key) in scaled)
        for ref, item in wanted.items()
    }


def _defined_by(manifests: list[Object]) -> Iterator[Resource]:
    for crd in manifests:
        if (crd["apiVersion"], crd["kind"]) == (CRDS.api_version, CRDS.kind):
            for version in dig(crd, "spec", "versions", default=[]):
                yield Resource(
                    f"{dig(crd, 'spec', 'group')}/{dig(version, 'name')}",
                    dig(crd, "spec", "names", "kind"),
                    dig(crd, "spec", "names", "plural"),
                    dig(crd, "spec", "scope") == "Namespaced",
                )
