"""What Helm may see: a made-up history, and objects only where `lookup` has limited rights."""

import asyncio
import json
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING

from tenantry.kube.objects import json_for_go
from tenantry.programs.files import write_private
from tenantry.render.request import Lookup

if TYPE_CHECKING:
    from tenantry.kube.rest.client import Client

_NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR")


def network_environment() -> dict[str, str]:
    """The proxies and authorities with which this machine reaches a chart repository."""
    return {name: value for name, value in os.environ.items() if name.upper() in _NETWORK}


def history(release: str, namespace: str, revision: int, home: Path) -> dict[str, str]:
    """A made-up last revision, in place of the Secrets that a release's user can forge.

    With this driver Helm also neither reads the chart's objects nor asks whether their kinds exist.
    """
    last = {"name": release, "namespace": namespace, "version": revision}
    releases = [last | {"info": {"status": "deployed"}}] if revision else []
    (home / "history.json").write_bytes(json_for_go(releases))
    return {"HELM_DRIVER": "memory", "HELM_MEMORY_DRIVER_DATA": "history.json"}


@asynccontextmanager
async def connected(
    cluster: "Client | None", lookup: Lookup | None, home: Path
) -> AsyncIterator[dict[str, str]]:
    """Never our own kubeconfig: Helm would keep its groups, and run its plugin with no home."""
    file = home / "kubeconfig"
    if lookup:
        kubeconfig = lookup.kubeconfig
        if lookup.host and lookup.impersonate:
            kubeconfig = await lookup.host.kubeconfig_as(lookup.impersonate, lookup.group)
        assert kubeconfig
        write_private(file, kubeconfig)
        yield {"KUBECONFIG": str(file)}
        return
    assert cluster
    async with _stand_in(cluster) as server:
        document = {
            "current-context": "own",
            "contexts": [{"name": "own", "context": {"cluster": "own"}}],
            "clusters": [{"name": "own", "cluster": {"server": server}}],
        }
        write_private(file, json_for_go({"apiVersion": "v1", "kind": "Config", **document}))
        yield {"KUBECONFIG": str(file)}


@asynccontextmanager
async def _stand_in(cluster: "Client") -> AsyncIterator[str]:
    """The address of a server that has the cluster's version and kinds, and no objects.

    Helm takes true capabilities only from a server, and then lets `lookup` read that server too.
    Nothing that Helm asks is passed on. The kinds are read anew, since a CRD may just have come.
    """
    # Here, since `stack render` has no cluster and need not load a client.
    from aiohttp import web

    from tenantry.kube.rest.discovery import AGGREGATED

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
