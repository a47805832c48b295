"""What a worker gives its tenant in place of a CNI plugin, a CSI driver and metrics-server."""

import asyncio
import logging
from contextlib import AsyncExitStack
from dataclasses import replace
from ipaddress import IPv4Network

from tenantry.api.wellknown import KUBECONFIG_KEY
from tenantry.dev.agent import daemons, routes
from tenantry.dev.agent.addons import apply_addon
from tenantry.dev.agent.enforcer import Enforcer
from tenantry.dev.agent.metrics import serve_metrics
from tenantry.dev.agent.volumes import PROVISIONER, provide_volumes
from tenantry.dev.node import layout
from tenantry.dev.worker.folder import WorkerFolder
from tenantry.kube.cache.informer import Informer
from tenantry.kube.kinds import CONFIG_MAPS, NODES, SECRETS, STORAGE_CLASSES
from tenantry.kube.objects import Key, Object, dig, only, secret_data
from tenantry.kube.problems import NotYet, Problem
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.connection import from_inline

log = logging.getLogger(__name__)

_HOST = f"https://{layout.SERVICE_CIDR[1]}:443"
_AUTHENTICATION = Key("kube-system", "extension-apiserver-authentication")
_RETRY_SECONDS = 1


async def serve_tenant(folder: WorkerFolder, enforcer: Enforcer) -> None:
    """As the tenant's administrator, whose kubeconfig changes with each renewal and new CA."""
    key, changed = Key(folder.spec.namespace, folder.spec.kubeconfig_secret), asyncio.Event()
    host = from_inline((folder.path / "host.kubeconfig").read_bytes(), source="kubeconfig")
    async with Client(replace(host, server=_HOST)) as client, asyncio.TaskGroup() as tasks:
        selection = Selection(SECRETS, key.namespace, fields=f"metadata.name={key.name}")
        secrets = Informer(client, selection)
        secrets.subscribe(lambda *_: changed.set())
        tasks.create_task(secrets.run())
        serving = None
        while await changed.wait():
            changed.clear()
            if serving:
                serving.cancel()
                await asyncio.wait([serving])
            if admin := secret_data(secrets.objects.get(key, {})).get(KUBECONFIG_KEY):
                serving = tasks.create_task(_keep_serving(folder, enforcer, admin))


async def _keep_serving(folder: WorkerFolder, enforcer: Enforcer, kubeconfig: bytes) -> None:
    async with Client(from_inline(kubeconfig, source="the tenant's kubeconfig")) as client:
        while True:
            try:
                await _serve(folder, enforcer, client)
            except* (Problem, OSError) as errors:
                log.warning("Starting again: %s", errors.exceptions[0])
            await asyncio.sleep(_RETRY_SECONDS)


async def _serve(folder: WorkerFolder, enforcer: Enforcer, client: Client) -> None:
    nodes, changed = Informer(client, Selection(NODES), trim=_trim_node), asyncio.Event()
    nodes.subscribe(lambda key, old, new: changed.set() if old != new else None)
    spec, served = folder.spec, None
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(nodes.run())
        await nodes.synced.wait()
        while await changed.wait():
            changed.clear()
            own = next(filter(spec.registered, nodes.objects.values()), None)
            if own and (cidr := own["spec"].get("podCIDR")):
                if served and served != (own["metadata"], cidr):
                    raise NotYet("Starting", "the Node has been registered anew")
                if not served:
                    served = (own["metadata"], cidr)
                    node = layout.Node(own["metadata"]["name"], spec.address, IPv4Network(cidr))
                    await enforcer.start(node)
                    daemons.configure_pod_network(node)
                    tasks.create_task(enforcer.run(client))
                    tasks.create_task(_provide(client, own, spec.address, spec.has_metrics))
            await routes.keep_routes(each for each in nodes.objects.values() if each is not own)


async def _provide(client: Client, node: Object, address: str, has_metrics: bool) -> None:
    name = node["metadata"]["name"]
    # The tenant's own choice stays.
    if not await client.first(Selection(STORAGE_CLASSES)):
        await apply_addon(client, "storage", {"provisioner": PROVISIONER})
    async with AsyncExitStack() as stack:
        if has_metrics:
            published = await client.get(CONFIG_MAPS, _AUTHENTICATION)
            front_proxy_ca = dig(published, "data", "requestheader-client-ca-file", default="")
            serving = serve_metrics(client, front_proxy_ca.encode(), address)
            values = await stack.enter_async_context(serving)
            # An APIService with no server would keep namespaces from being deleted.
            owner = {"apiVersion": "v1", "kind": "Node", **node["metadata"]}
            await apply_addon(client, "metrics", values | {"node": name}, owner=owner)
        await provide_volumes(client, name)


def _trim_node(node: Object) -> Object:
    return {
        "metadata": only(node["metadata"], "name", "uid"),
        "spec": only(node["spec"], "podCIDR"),
        "status": only(node.get("status", {}), "addresses", "nodeInfo"),
    }
