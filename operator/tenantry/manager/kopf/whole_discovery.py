"""Keeps kopf from believing a discovery that lacks one of our kinds.

kopf reads discovery once, and again only when a CRD changes. An API server that is starting, or has
not caught up with a new CRD, leaves kinds out, and kopf would then never watch them. It also
refuses to list them, over which kopf would exit. And kopf misses a CRD that another replica
installs between its reading of discovery and the start of its watch of CRDs.
"""

from collections.abc import Collection

import aiohttp

from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Object, Resource, is_deleting
from tenantry.kube.problems import Transient
from tenantry.kube.rest.client import Client, Selection


def insisting_on(kinds: Collection[Resource], client: Client) -> aiohttp.ClientMiddlewareType:
    """Turns a partial answer into a lost connection, after which kopf asks again."""

    absent_at: list[str] = []
    """The versions at which a kind had no CRD, since the last watch of CRDs began."""

    async def should_be_served(kind: Resource) -> bool:
        if kind == CRDS:
            return True
        named = Selection(CRDS, fields=f"metadata.name={kind.qualified_name}", metadata_only=True)
        found: list[Object] = []
        try:
            version = await client.scan(named, found.append)
        except Transient:
            return True
        if found and not is_deleting(found[0]):
            return True
        absent_at.append(version)
        return False

    async def check(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        url, earlier = request.url, []
        if "watch" in url.query and url.path.endswith(CRDS.collection_path("")):
            earlier = [*absent_at]
        if earlier:
            since = min(*earlier, url.query.get("resourceVersion", earlier[0]), key=int)
            request.url = url.update_query(resourceVersion=since)
        response = await send(request)
        del absent_at[: len(earlier) * response.ok]
        for kind in (CRDS, *kinds):
            if await _leaves_out(response, kind) and await should_be_served(kind):
                response.close()
                raise aiohttp.ClientConnectionError(f"discovery lacks {kind.qualified_name} so far")
        return response

    return check


async def _leaves_out(response: aiohttp.ClientResponse, kind: Resource) -> bool:
    if response.url.path.endswith("/apis"):
        field, name = "groups", kind.group
    elif response.url.path.endswith(f"/apis/{kind.api_version}"):
        field, name = "resources", kind.plural
    else:
        return response.status == 404 and response.url.path.endswith(kind.collection_path(""))
    if not response.ok:
        return response.status == 404
    return all(item["name"] != name for item in (await response.json()).get(field) or [])
