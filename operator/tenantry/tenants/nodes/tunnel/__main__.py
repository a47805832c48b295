"""The tunnel's server, as it runs beside an API server."""

import argparse
import asyncio
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from tenantry.tenants.nodes.tunnel import process, tls
from tenantry.tenants.nodes.tunnel.api import Api, Watch
from tenantry.tenants.nodes.tunnel.egress import Egress
from tenantry.tenants.nodes.tunnel.routes import Node
from tenantry.tenants.nodes.tunnel.server import Server

_DRAIN_SECONDS = 10


def _flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tenantry-tunnel", description=__doc__)
    parser.add_argument("--socket", required=True, help="for the API server's egress selector")
    parser.add_argument("--port", required=True, type=int, help="for agents")
    parser.add_argument("--bind-address", help="by default all, of both families")
    parser.add_argument("--replicas", default=1, type=int, help="how many servers an agent needs")
    parser.add_argument("--api-server", required=True)
    for name in ("tls-cert", "tls-private-key", "ca", "client-cert", "client-key"):
        parser.add_argument(f"--{name}-file", required=True)
    return parser.parse_args()


async def _run(flags: argparse.Namespace) -> None:
    stopping, loop = process.prepare(), asyncio.get_running_loop()
    context = partial(tls.context, trust=Path(flags.ca_file).read_text())
    serving = context(
        certificate=flags.tls_cert_file, key=flags.tls_private_key_file, is_server=True
    )
    client = context(certificate=flags.client_cert_file, key=flags.client_key_file)
    api = Api(flags.api_server, client, "kubernetes.default.svc")
    server = Server(tls.for_tunnel(serving), flags.replicas)
    agents = await loop.create_server(server.accept, flags.bind_address, flags.port)
    await loop.create_unix_server(lambda: Egress(server.dial), flags.socket, backlog=1024)
    Path(flags.socket).chmod(0o660)

    def on_change(nodes: dict[str, Node]) -> None:
        loop.call_soon_threadsafe(server.set_nodes, nodes)

    nodes = Watch(lambda: api, "/api/v1/nodes", Node.of, on_change, longest_pause=1)
    process.start_thread(nodes.run)

    await stopping.wait()
    agents.close()
    # The API server stops with us, and its last requests may still call a webhook.
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_SECONDS):
            while any(link.streams for link in server.links.values()):
                await asyncio.sleep(0.1)
    for link in server.links.values():
        link.close("the server is stopping")


if __name__ == "__main__":
    try:
        asyncio.run(_run(_flags()))
    except OSError as error:
        sys.exit(f"the tunnel's server cannot start: {error}")
