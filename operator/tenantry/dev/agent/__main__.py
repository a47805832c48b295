"""Runs inside the node's namespaces: starts the cluster, and keeps it running until killed."""

import asyncio
import os
import sys
from pathlib import Path

from tenantry.api.wellknown import METRICS_API
from tenantry.controlplane.credentials import TRUST_BUNDLE
from tenantry.dev.agent import daemons, sandbox
from tenantry.dev.agent.enforcer import Enforcer
from tenantry.dev.agent.metrics import serve_metrics
from tenantry.dev.agent.volumes import PROVISIONER, provide_volumes
from tenantry.dev.embedded.folder import DevFolder
from tenantry.dev.embedded.host import read_secrets, start_host
from tenantry.dev.embedded.waiting import until
from tenantry.dev.node import cgroups, layout
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.kinds import (
    API_SERVICES,
    CLUSTER_ROLES,
    ENDPOINT_SLICES,
    NODES,
    PODS,
    SERVICES,
    STORAGE_CLASSES,
)
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.problems import Problem
from tenantry.kube.rest.client import Client, Selection
from tenantry.programs.supervisor import Supervisor
from tenantry.render.jinja import Templates

_OPERATORS_USER = 65532
_ADDONS = (STORAGE_CLASSES, SERVICES, ENDPOINT_SLICES, API_SERVICES, CLUSTER_ROLES)
# Pods reach the API server through the `kubernetes` Service, which points at the node.
_REACHABLE_BY_PODS = {
    "bind-address": "0.0.0.0",
    "advertise-address": layout.ADDRESS,
    "endpoint-reconciler-type": "lease",
}


async def _run(folder: DevFolder) -> None:
    await sandbox.furnish(folder)
    cgroups.create(folder)
    layout.SNAPSHOTS.mkdir(exist_ok=True)
    os.chown(layout.SNAPSHOTS, _OPERATORS_USER, _OPERATORS_USER)
    control_plane = await start_host(folder, api_server_flags=_REACHABLE_BY_PODS)
    front_proxy_ca = read_secrets(folder)[TRUST_BUNDLE]["front-proxy.crt"]
    async with folder.client() as client, serve_metrics(client, front_proxy_ca) as metrics:
        await _forget_readiness(client)
        await _apply_addons(client, metrics)
        enforcer = Enforcer(client)
        await enforcer.start()
        enforcing = asyncio.create_task(enforcer.run())
        node = Supervisor(folder.node)
        await node.want(daemons.configure(folder))
        await node.until_ready()
        await until(lambda: _takes_pods(client, node))
        await until(lambda: _serves_metrics(client))
        layout.ready_mark(folder).touch()
        await asyncio.gather(control_plane.run(), node.run(), provide_volumes(client), enforcing)


async def _forget_readiness(client: Client) -> None:
    """What was Ready when the node was stopped still says so, and would fool whoever waits."""
    patch = {"status": {"conditions": [{"type": READY, "status": "False"}]}}
    for resource in (NODES, PODS):
        for obj in await client.list(Selection(resource)):
            if is_true(obj, READY):
                await client.patch(
                    resource, Key.of(obj), patch, subresource="status", strategic=True
                )


async def _apply_addons(client: Client, metrics: Object) -> None:
    values = {
        "address": layout.ADDRESS,
        "dns_address": layout.DNS_ADDRESS,
        "provisioner": PROVISIONER,
        "metrics": metrics,
    }
    resources = {resource.kind: resource for resource in _ADDONS}
    for obj in Templates.packaged("dev").render("addons.yaml.j2", values):
        await client.apply(resources[obj["kind"]], obj)


async def _takes_pods(client: Client, programs: Supervisor) -> bool:
    # The kubelet answers its probe before it knows whether it can run on this machine.
    await programs.step()
    await programs.until_ready()
    node = await client.get(NODES, Key("", layout.NAME)) or {}
    taints = {taint["key"] for taint in dig(node, "spec", "taints", default=[])}
    return is_true(node, READY) and "node.kubernetes.io/not-ready" not in taints


async def _serves_metrics(client: Client) -> bool:
    """Until then, kubectl complains at every call, and no namespace can be deleted."""
    service = await client.get(API_SERVICES, METRICS_API)
    return is_true(service or {}, "Available")


if __name__ == "__main__":
    try:
        asyncio.run(_run(DevFolder(Path(sys.argv[1]))))
    except (Problem, OSError) as error:
        sys.exit(str(error))
