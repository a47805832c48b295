"""`metrics.k8s.io` for a tenant: the host's figures for its own pods, under their own names."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from decimal import Decimal
from http import HTTPStatus

from yarl import URL

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.kube.durations import now, timestamp
from tenantry.kube.kinds import NODES, PODS
from tenantry.kube.objects import Key, Object, Resource, dig, only
from tenantry.kube.problems import ApiError, Problem
from tenantry.kube.quantities import format_quantity, parse_quantity
from tenantry.kube.rest.client import Selection
from tenantry.syncer.kinds.metrics import NODE_METRICS, POD_METRICS
from tenantry.syncer.pods.rules import containers_of
from tenantry.syncer.tenant.tenant import Tenant

ROOT = URL(f"/apis/{POD_METRICS.api_version}")
DISCOVERY = {
    "apiVersion": "v1",
    "kind": "APIResourceList",
    "groupVersion": POD_METRICS.api_version,
    "resources": [
        {"name": r.plural, "singularName": "", "namespaced": r.namespaced, "kind": r.kind}
        | {"verbs": ["get", "list"]}
        for r in (NODE_METRICS, POD_METRICS)
    ],
}
_SHOWN = ("name", "namespace", "labels", "creationTimestamp")


async def answer(tenant: Tenant, url: URL) -> tuple[HTTPStatus, str]:
    """The tenant's API server has authorized the request already."""
    status, body = await _answer(tenant, url)
    return status, json.dumps(body)


async def _answer(tenant: Tenant, url: URL) -> tuple[HTTPStatus, Object]:
    match url.parts[len(ROOT.parts) :]:
        case ["namespaces", namespace, "pods", *name] if len(name) < 2:
            resource = POD_METRICS
        case ["pods" | "nodes" as plural, *name] if len(name) < 1 + (plural == "nodes"):
            namespace, resource = "", POD_METRICS if plural == "pods" else NODE_METRICS
        case _:
            return _failure(
                HTTPStatus.NOT_FOUND, "the server could not find the requested resource"
            )
    if url.query.get("watch") in ("true", "1"):
        return _failure(HTTPStatus.METHOD_NOT_ALLOWED, "metrics cannot be watched")
    # The tenant's own server reads the selectors, and says which objects they mean.
    selection = Selection(
        PODS if resource.namespaced else NODES,
        namespace,
        url.query.get("labelSelector", ""),
        f"metadata.name={name[0]}" if name else url.query.get("fieldSelector", ""),
    )
    try:
        async with tenant.lock(POD_METRICS, Key("", "")):
            items = await (_pods if resource.namespaced else _nodes)(tenant, selection)
    except Problem as problem:
        if isinstance(problem, ApiError) and problem.code == HTTPStatus.BAD_REQUEST:
            return _failure(HTTPStatus.BAD_REQUEST, problem.message)
        return _failure(HTTPStatus.SERVICE_UNAVAILABLE, "the host gives no metrics just now")
    if not name:
        kind = {"apiVersion": resource.api_version, "kind": f"{resource.kind}List"}
        return HTTPStatus.OK, kind | {"metadata": {}, "items": items}
    if not items:
        return _failure(HTTPStatus.NOT_FOUND, f'{resource.qualified_name} "{name[0]}" not found')
    return HTTPStatus.OK, items[0]


async def _pods(tenant: Tenant, selection: Selection) -> list[Object]:
    def outline(pod: Object) -> Object:
        names = [container["name"] for container in containers_of(pod["spec"])]
        return {"metadata": only(pod["metadata"], "uid", *_SHOWN), "containers": names}

    pods = await tenant.client.list(selection, trim=outline)
    measured, items = await _measured(tenant, selection.namespace) if pods else {}, []
    for pod in pods:
        copy = tenant.copy_of(PODS, Key.of(pod))
        if copy and copy.source_uid == pod["metadata"]["uid"] and (found := measured.get(copy.key)):
            # The host's webhooks may have added containers.
            own = [c for c in found["containers"] if c["name"] in pod["containers"]]
            items.append(_item(POD_METRICS, pod, found) | {"containers": own})
    return items


async def _nodes(tenant: Tenant, selection: Selection) -> list[Object]:
    """A node's usage is that of the tenant's own pods. The rest is other people's business."""
    nodes = await tenant.client.list(selection, trim=lambda n: only(n, "metadata"))
    used: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    latest: dict[str | None, Object] = {}
    for key, found in (await _measured(tenant, "")).items():
        if copy := tenant.copies.get(PODS, key):
            latest[copy.node] = found
            for container in found["containers"]:
                for name, amount in container["usage"].items():
                    used[copy.node][name] += int(parse_quantity(amount) * 1000)
    idle = {"timestamp": timestamp(now()), "window": "0s"}
    return [
        _item(NODE_METRICS, node, latest.get(name, idle)) | {"usage": _usage(used[name])}
        for node in nodes
        for name in [Key.of(node).name]
    ]


async def _measured(tenant: Tenant, namespace: str) -> dict[Key, Object]:
    on_host = namespace and tenant.config.host_namespace(namespace)
    ours = Selection(POD_METRICS, on_host, f"{SYNCED_LABEL}={tenant.root}")

    def figures(found: Object) -> Object:
        return found | {"metadata": only(found["metadata"], "namespace", "name")}

    return {Key.of(found): found for found in await tenant.host.client.list(ours, trim=figures)}


def _item(resource: Resource, subject: Object, found: Object) -> Object:
    metadata = only(dig(subject, "metadata"), *_SHOWN)
    return resource.new(Key.of(subject), metadata=metadata, **only(found, "timestamp", "window"))


def _usage(thousandths: Mapping[str, int]) -> Object:
    return {
        name: format_quantity(Decimal(thousandths[name]) / 1000, is_bytes=name == "memory")
        for name in ("cpu", "memory")
    }


def _failure(status: HTTPStatus, message: str) -> tuple[HTTPStatus, Object]:
    said = {"message": message, "reason": status.phrase.replace(" ", ""), "code": status.value}
    return status, {"apiVersion": "v1", "kind": "Status", "status": "Failure", **said}
