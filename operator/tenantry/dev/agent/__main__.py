"""Runs inside the node's namespaces: starts the cluster, and keeps it running until killed."""

import asyncio
import os
import sys
from pathlib import Path

from tenantry.api.wellknown import METRICS_API
from tenantry.controlplane.credentials import TRUST_BUNDLE
from tenantry.dev.agent import daemons, sandbox
from tenantry.dev.agent.addons import apply_addon
from tenantry.dev.agent.enforcer import COREDNS, Enforcer
from tenantry.dev.agent.metrics import serve_metrics
from tenantry.dev.agent.volumes import PROVISIONER, provide_volumes
from tenantry.dev.embedded.folder import DevFolder
from tenantry.dev.embedded.host import read_secrets, start_host
from tenantry.dev.embedded.waiting import until
from tenantry.dev.node import layout
from tenantry.dev.node.commands import ip
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.kinds import API_SERVICES, NODES, PODS
from tenantry.kube.objects import Key, dig
from tenantry.kube.problems import Problem
from tenantry.kube.rest.client import Client, Selection
from tenantry.programs.supervisor import Supervisor

_OPERATORS_USER = 65532
# Pods reach the API server through the `kubernetes` Service, which points at the node.
_REACHABLE_BY_PODS = {
    "bind-address": "0.0.0.0",
    "advertise-address": layout.ADDRESS,
    "endpoint-reconciler-type": "lease",
}


async def _run(folder: DevFolder) -> None:
    await sandbox.furnish(folder, layout.NAME)
    await ip(
        f"address add {layout.ADDRESS}/{layout.POD_CIDR.prefixlen} dev {layout.BRIDGE}",
        f"route add {layout.SERVICE_CIDR} dev {layout.BRIDGE}",
    )
    layout.SNAPSHOTS.mkdir(exist_ok=True)
    os.chown(layout.SNAPSHOTS, _OPERATORS_USER, _OPERATORS_USER)
    control_plane = await start_host(folder, api_server_flags=_REACHABLE_BY_PODS)
    front_proxy_ca = read_secrets(folder)[TRUST_BUNDLE]["front-proxy.crt"]
    async with (
        folder.client() as client,
        serve_metrics(client, front_proxy_ca) as metrics,
        Enforcer([COREDNS]) as enforcer,
    ):
        await _forget_readiness(client)
        await apply_addon(client, "storage", {"provisioner": PROVISIONER})
        dns = {"address": layout.ADDRESS, "dns_address": layout.DNS_ADDRESS}
        await apply_addon(client, "dns", dns)
        await apply_addon(client, "metrics", metrics)
        await enforcer.start(layout.DEV_NODE)
        enforcing = asyncio.create_task(enforcer.run(client))
        node = Supervisor(folder.node)
        await node.want(daemons.configure(folder))
        await node.until_ready()
        await until(lambda: _takes_pods(client, node))
        await until(lambda: _serves_metrics(client))
        layout.ready_mark(folder).touch()
        volumes = provide_volumes(client, layout.NAME)
        await asyncio.gather(control_plane.run(), node.run(), volumes, enforcing)


async def _forget_readiness(client: Client) -> None:
    """What was Ready when the node was stopped still says so, and would fool whoever waits."""
    patch = {"status": {"conditions": [{"type": READY, "status": "False"}]}}
    for resource in (NODES, PODS):
        for obj in await client.list(Selection(resource)):
            if is_true(obj, READY):
                await client.patch(
                    resource, Key.of(obj), patch, subresource="status", strategic=True
                )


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
