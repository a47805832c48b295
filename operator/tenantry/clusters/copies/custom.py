"""Finds the copies of custom resources in a host namespace, whose kinds it has on record.

A kind may have been withdrawn from the ClusterVersion since, and its objects may stand for data.
"""

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Object, Resource, dig, digest
from tenantry.kube.rest.client import Client, Selection

FINALIZER = "tenantry.dev/host-copy"
"""Holds a tenant's custom resource until its copy has gone."""
_HOLDS = "tenantry.dev/holds-"


def record_of(resource: Resource) -> dict[str, str]:
    """The annotation of a namespace that has held this kind."""
    return {f"{_HOLDS}{digest(resource.qualified_name)}": resource.qualified_name}


def has_held_any(namespace: Object) -> bool:
    return any(note.startswith(_HOLDS) for note in namespace["metadata"].get("annotations", ()))


def served_as(crd: Object, version: str | None = None) -> Resource | None:
    """By default in the version that is stored."""
    spec = crd["spec"]
    served = sorted((v for v in spec["versions"] if v["served"]), key=lambda v: not v["storage"])
    if chosen := next((v["name"] for v in served if version in (None, v["name"])), None):
        names, is_namespaced = spec["names"], spec["scope"] == "Namespaced"
        return Resource(f"{spec['group']}/{chosen}", names["kind"], names["plural"], is_namespaced)
    return None


async def custom_copies_in(host: Client, namespace: Object) -> list[tuple[Resource, Object]]:
    """Of each, only its identity."""
    metadata, found = namespace["metadata"], []
    ours = f"{SYNCED_LABEL}={metadata['labels'][SYNCED_LABEL]}"
    for note, name in dig(metadata, "annotations", default={}).items():
        crd = await host.get(CRDS, Key("", name)) if note.startswith(_HOLDS) else None
        if crd and (resource := served_as(crd)):
            selection = Selection(resource, metadata["name"], ours, identity_only=True)
            found += [(resource, obj) for obj in await host.list(selection)]
    return found
