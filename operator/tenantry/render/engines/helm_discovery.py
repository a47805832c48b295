"""A loopback stand-in for a cluster, which has that cluster's version and kinds, and no objects.

Helm takes true capabilities only from a server, and then lets `lookup` read that server too.
Nothing that Helm asks here is passed on.
"""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import web

from tenantry.kube.rest.client import Client
from tenantry.kube.rest.discovery import AGGREGATED


@asynccontextmanager
async def serving(cluster: Client) -> AsyncIterator[str]:
    """Gives the address. The cluster is read anew each time, since a CRD may just have come."""
    version, core, groups = await asyncio.gather(
        cluster.request("GET", "/version"),
        cluster.request("GET", "/api", accept=AGGREGATED),
        cluster.request("GET", "/apis", accept=AGGREGATED),
    )
    # Other programs on this machine can reach the port.
    root = f"/{secrets.token_hex(16)}"
    listings = {f"{root}/api": core, f"{root}/apis": groups}

    async def answer(request: web.BaseRequest) -> web.Response:
        accept = request.headers.get("Accept", "")
        # Of Go's clients, only the one for discovery sets a time-out.
        if "timeout" not in request.query:
            return web.Response(status=HTTPStatus.NOT_FOUND)
        if request.path == f"{root}/version":
            return web.json_response(version)
        if request.path not in listings:
            # For a group that is not found, `lookup` would fail and not be empty.
            return web.json_response({"apiVersion": "v1", "kind": "APIResourceList"})
        # Before 3.15, Helm knows the same listing by its beta name.
        name = "v2" if "v=v2;" in accept else "v2beta1"
        listing = listings[request.path] | {"apiVersion": f"apidiscovery.k8s.io/{name}"}
        headers = {"Content-Type": AGGREGATED.replace("v=v2", f"v={name}")}
        return web.Response(body=json.dumps(listing).encode(), headers=headers)

    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}{root}"
    finally:
        await runner.cleanup()
