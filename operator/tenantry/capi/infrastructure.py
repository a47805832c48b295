"""Gives the Cluster's endpoint to its infrastructure, which may never be provisioned without."""

from tenantry.capi.clusters import Cluster
from tenantry.controller.requeue import requeue_after
from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Resource, dig
from tenantry.manager import ControllerContext

_GROUP = "infrastructure.cluster.x-k8s.io"
_FIELD = "controlPlaneEndpoint"
# It is not watched, since its kind could be any.
_RECHECK_SECONDS = 10


async def pass_endpoint_on(context: ControllerContext, cluster: Cluster) -> None:
    """Only to one that has none, and that Cluster API has given to this very Cluster."""
    named, client = cluster.awaited_infrastructure, context.client
    if not (named and cluster.endpoint.is_set and f".{named.group}".endswith(f".{_GROUP}")):
        return
    resource = next(iter(context.discovery.versions(named.group, named.kind)), None)
    live = await client.get(resource, named.key) if resource and resource.namespaced else None
    owners = {owner["uid"] for owner in dig(live, "metadata", "ownerReferences", default=[])}
    if not resource or not live or cluster.obj["metadata"]["uid"] not in owners:
        requeue_after(_RECHECK_SECONDS)
    elif not dig(live, "spec", _FIELD, "host") and await _has_field(context, resource):
        same = {"resourceVersion": live["metadata"]["resourceVersion"]}
        patch = {"metadata": same, "spec": {_FIELD: cluster.endpoint.wire()}}
        await client.patch(resource, named.key, patch)


async def _has_field(context: ControllerContext, resource: Resource) -> bool:
    crd = await context.client.get(CRDS, Key("", resource.qualified_name))
    path = ("schema", "openAPIV3Schema", "properties", "spec", "properties", _FIELD)
    return any(
        dig(version, *path) is not None
        for version in dig(crd, "spec", "versions", default=[])
        if resource.api_version.endswith(f"/{version['name']}")
    )
