"""Answers a tenant's API server as a kubelet would, by asking the host's API server."""

import asyncio
import re
from dataclasses import dataclass
from email.message import Message

from yarl import URL

from tenantry.kube import kinds
from tenantry.kube.connection import Connection
from tenantry.kube.objects import Key
from tenantry.tenants.streams import copy_until_one_ends
from tenantry.tenants.syncer.tenant import Tenant

_STREAMS = {"input": "stdin", "output": "stdout", "error": "stderr", "tty": "tty"}
_LOG_OPTIONS = ("follow", "previous", "timestamps", "sinceSeconds", "sinceTime", "tailLines")
# From the kubelet's route to the pod's subresource, and likewise for their parameters.
_ROUTES = {
    "containerLogs": ("log", {name: name for name in (*_LOG_OPTIONS, "limitBytes", "stream")}),
    "exec": ("exec", {**_STREAMS, "command": "command"}),
    "attach": ("attach", _STREAMS),
    "portForward": ("portforward", {"port": "ports"}),
}
_PASSED_HEADERS = re.compile("upgrade|x-stream-protocol-version|sec-websocket-[-a-z]+")
_CONNECT_SECONDS = 30


@dataclass(frozen=True)
class Request:
    method: str
    url: URL
    headers: Message


def host_target(tenant: Tenant, url: URL) -> str | None:
    """The path and query on the host. None unless it is about a pod of this very tenant."""
    _, route, namespace, name, container, *_ = (*url.parts, "", "", "", "")
    copy = tenant.copy_of(kinds.PODS, Key(namespace, name))
    if route not in _ROUTES or copy is None:
        return None
    subresource, parameters = _ROUTES[route]
    query = [(parameters[name], value) for name, value in url.query.items() if name in parameters]
    query += [("container", container)] if container and route != "portForward" else []
    return str(URL(f"{kinds.PODS.path(copy.key)}/{subresource}", encoded=True).with_query(query))


async def tunnel(
    host: Connection,
    request: Request,
    target: str,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    server = URL(host.server)
    async with asyncio.timeout(_CONNECT_SECONDS):
        head = await _head(host, request, target)
        name = (host.server_name or server.host) if server.scheme == "https" else None
        from_host, to_host = await asyncio.open_connection(
            server.host, server.port, ssl=host.tls if name else None, server_hostname=name
        )
    try:
        to_host.write(head)
        writer.write(status := await from_host.readline())
        # The connection has our rights, so nothing more is sent unless it has stopped being HTTP.
        is_upgraded = status.split()[1:2] == [b"101"]
        await copy_until_one_ends((from_host, writer), (reader, to_host if is_upgraded else None))
    finally:
        to_host.close()


async def _head(host: Connection, request: Request, target: str) -> bytes:
    server = URL(host.server)
    headers = [
        (name, value)
        for name, value in request.headers.items()
        if _PASSED_HEADERS.fullmatch(name.lower()) and value.isprintable()
    ]
    headers += [("Host", server.raw_authority), ("Content-Length", "0")]
    headers += [("Connection", "Upgrade" if request.headers["Upgrade"] else "close")]
    headers += await host.identity_headers()
    method = "POST" if request.method == "POST" else "GET"
    start = f"{method} {server.raw_path.rstrip('/')}{target} HTTP/1.1"
    return "\r\n".join([start, *(f"{name}: {value}" for name, value in headers), "", ""]).encode()
