"""The objects through which a cluster uses what the agent offers."""

from tenantry.kube import kinds
from tenantry.kube.objects import Object, Resource
from tenantry.kube.rest.client import Client
from tenantry.render.jinja import Templates

_RESOURCES = {
    resource.kind: resource
    for resource in (
        kinds.STORAGE_CLASSES,
        kinds.SERVICES,
        Resource("v1", "Endpoints", "endpoints"),
        kinds.ENDPOINT_SLICES,
        kinds.API_SERVICES,
        kinds.CLUSTER_ROLES,
    )
}


async def apply_addon(
    client: Client, name: str, values: Object, *, owner: Object | None = None
) -> None:
    for obj in Templates.packaged("dev").render(f"{name}.yaml.j2", values):
        obj["metadata"] |= {"ownerReferences": [owner]} if owner else {}
        await client.apply(_RESOURCES[obj["kind"]], obj)
