"""`metrics.k8s.io`, as metrics-server serves it. The kubelet is asked only when somebody asks us.

The API server has authorized each request that it passes on, so it alone is let in.
"""

import asyncio
import base64
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler

from tenantry.clusters.callback import OwnIdentity
from tenantry.kube import clock
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.kinds import NODES, PODS
from tenantry.kube.objects import Key, Object, Resource, dig, only
from tenantry.kube.problems import ApiError, Problem
from tenantry.kube.rest.client import Client, Selection
from tenantry.programs.ports import LOOPBACK

_GROUP, _VERSION = "metrics.k8s.io", "v1beta1"
_API = f"{_GROUP}/{_VERSION}"
_KINDS = {NODES: "NodeMetrics", PODS: "PodMetrics"}
_PORT = 10261
_FRESH_SECONDS = 2
# How often the kubelet samples a container.
_WINDOW = "10s"


@asynccontextmanager
async def serve_metrics(
    client: Client, front_proxy_ca: bytes, address: str = LOOPBACK
) -> AsyncIterator[Object]:
    """Gives what the APIService has to say."""
    identity = OwnIdentity("metrics-server.kube-system.svc")
    tls = identity.server_context()
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=front_proxy_ca.decode())
    metrics = _Metrics(client)
    app = web.Application(middlewares=[_as_status])
    routes: dict[str, Handler] = {
        "": _discovery,
        "/nodes": partial(metrics.list, NODES),
        "/nodes/{name}": partial(metrics.get, NODES),
        "/pods": partial(metrics.list, PODS),
        "/namespaces/{namespace}/pods": partial(metrics.list, PODS),
        "/namespaces/{namespace}/pods/{name}": partial(metrics.get, PODS),
    }
    for path, handler in routes.items():
        app.router.add_get(f"/apis/{_API}{path}", handler)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, address, _PORT, ssl_context=tls).start()
        authority = base64.b64encode(identity.authority).decode()
        yield {
            "address": address,
            "on_loopback": address == LOOPBACK,
            "port": _PORT,
            "authority": authority,
        }
    finally:
        await runner.cleanup()


def usage_in(summary: Object) -> dict[str, Object]:
    """By a pod's UID or the node's name. A pod is left out until all of it has been sampled."""
    found = {}
    if usage := _usage(node := summary["node"]):
        found[node["nodeName"]] = {"timestamp": node["cpu"]["time"], "usage": usage}
    for pod in summary.get("pods") or ():
        samples: Sequence[Object] = pod.get("containers") or ()
        containers = [{"name": sample["name"], "usage": _usage(sample)} for sample in samples]
        if containers and all(container["usage"] for container in containers):
            oldest = min(sample["cpu"]["time"] for sample in samples)
            found[pod["podRef"]["uid"]] = {"timestamp": oldest, "containers": containers}
    return found


def _usage(sample: Object) -> Object | None:
    cpu, memory = dig(sample, "cpu", "usageNanoCores"), dig(sample, "memory", "workingSetBytes")
    if cpu is None or not memory:
        return None
    return {"cpu": f"{cpu}n" if cpu else "0", "memory": f"{memory // 1024}Ki"}


class _Metrics:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._asking = asyncio.Lock()
        self._usage: dict[str, Object] = {}
        self._fresh_until = float("-inf")

    async def list(self, resource: Resource, request: web.Request) -> web.Response:
        if request.query.get("watch") in ("true", "1"):
            raise web.HTTPMethodNotAllowed("WATCH", ["GET"])
        # So the API server does the selecting, and refuses a bad selector in its own words.
        selection = Selection(
            resource,
            request.match_info.get("namespace", ""),
            labels=request.query.get("labelSelector", ""),
            fields=request.query.get("fieldSelector", ""),
            metadata_only=True,
        )
        items = await self._measure(resource, await self._client.list(selection))
        kind = f"{_KINDS[resource]}List"
        return web.json_response({"kind": kind, "apiVersion": _API, "metadata": {}, "items": items})

    async def get(self, resource: Resource, request: web.Request) -> web.Response:
        key = Key(request.match_info.get("namespace", ""), request.match_info["name"])
        obj = await self._client.get(resource, key, metadata_only=True)
        for item in await self._measure(resource, [obj] if obj else []):
            return web.json_response({"kind": _KINDS[resource], "apiVersion": _API, **item})
        message = f'{_KINDS[resource].lower()}.{_GROUP} "{key}" not found'
        raise ApiError(HTTPStatus.NOT_FOUND, "NotFound", message)

    async def _ask(self, node: Object) -> dict[str, Object]:
        path, params = (
            f"{NODES.path(Key.of(node))}/proxy/stats/summary",
            {"only_cpu_and_memory": "true"},
        )
        return usage_in(await self._client.request("GET", path, params=params))

    async def _measure(self, resource: Resource, objects: Sequence[Object]) -> Sequence[Object]:
        async with self._asking:
            if objects and clock.monotonic() > self._fresh_until:
                nodes = await self._client.list(Selection(NODES))
                found = await asyncio.gather(*(self._ask(n) for n in nodes if is_true(n, READY)))
                self._usage = {name: usage for each in found for name, usage in each.items()}
                self._fresh_until = clock.monotonic() + _FRESH_SECONDS
        return [
            {
                "metadata": only(obj["metadata"], "name", "namespace", "labels")
                | {"creationTimestamp": usage["timestamp"]},
                "window": _WINDOW,
                **usage,
            }
            for obj in objects
            if (usage := self._usage.get(obj["metadata"]["uid" if resource is PODS else "name"]))
        ]


async def _discovery(_: web.Request) -> web.Response:
    resources = [
        {
            "name": resource.plural,
            "singularName": "",
            "namespaced": resource.namespaced,
            "kind": kind,
            "verbs": ["get", "list"],
        }
        for resource, kind in _KINDS.items()
    ]
    listing = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": _API}
    return web.json_response({**listing, "resources": resources})


@web.middleware
async def _as_status(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException as refusal:
        code, reason, message = refusal.status, refusal.reason.replace(" ", ""), refusal.reason
    except ApiError as error:
        code, reason, message = error.code, error.reason, error.message
    except Problem as error:
        code, reason, message = HTTPStatus.SERVICE_UNAVAILABLE, "ServiceUnavailable", error.message
    status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    details = {"code": code, "reason": reason, "message": message}
    return web.json_response(status | details, status=code)
