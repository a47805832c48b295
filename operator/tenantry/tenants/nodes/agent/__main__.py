"""The agent, as it runs on each node. It acts with the kubelet's credentials."""

import argparse
import asyncio
import sys

from tenantry.kube.problems import NeedsChange
from tenantry.tenants.nodes.agent.connector import Connector
from tenantry.tenants.nodes.agent.delivery import Delivery
from tenantry.tenants.nodes.agent.files import KubeletFiles
from tenantry.tenants.nodes.tunnel import process


def _flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tenantry-agent", description=__doc__)
    parser.add_argument("--node", required=True, help="this node's name")
    parser.add_argument("--tunnel", metavar="HOST:PORT", help="without it, no tunnel is opened")
    return parser.parse_args()


async def _run(flags: argparse.Namespace) -> None:
    stopping, files = process.prepare(), KubeletFiles()
    files.api()  # An exit is what shows in the pod's status, where no tunnel brings its log.
    delivery = Delivery(files, flags.node)
    for work in (delivery.watch_config_map, delivery.watch_node, delivery.run):
        process.start_thread(work)
    async with asyncio.TaskGroup() as tasks:
        tunnel = flags.tunnel and tasks.create_task(Connector(flags.tunnel, files.context).run())
        await stopping.wait()
        if tunnel:
            tunnel.cancel()


if __name__ == "__main__":
    try:
        asyncio.run(_run(_flags()))
    except NeedsChange as problem:
        sys.exit(f"the agent cannot start: {problem}")
