"""Answers a tenant's API server as a kubelet would, by asking the host's API server."""

import asyncio
import http.client
import io
import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from email.message import Message

from yarl import URL

from tenantry.api.wellknown import workload_namespace_name
from tenantry.clusters.copies.marks import HostCopy
from tenantry.clusters.streams import copy, until_one_ends
from tenantry.kube import kinds
from tenantry.kube.objects import DNS_LABEL, DNS_NAME, Key
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.connection import Connection
from tenantry.syncer.kubelet.relays import relay_for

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
_USUAL_READER_SECONDS, _SLOWEST_READER_SECONDS = 5, 3600


@dataclass(frozen=True)
class Request:
    method: str
    url: URL
    headers: Message


def host_target(root: str, url: URL) -> tuple[Key, str] | None:
    """The tenant's pod that it is about, and the path and query on the host for that one's copy."""
    _, route, namespace, name, container, *_ = (*url.parts, "", "", "", "")
    if not (route in _ROUTES and DNS_LABEL.fullmatch(namespace) and DNS_NAME.fullmatch(name)):
        return None
    subresource, parameters = _ROUTES[route]
    query = [(parameters[name], value) for name, value in url.query.items() if name in parameters]
    query += [("container", container)] if container and route != "portForward" else []
    pod = Key(namespace, name)
    path = URL(f"{kinds.PODS.path(_on_host(root, pod))}/{subresource}", encoded=True)
    return pod, str(path.with_query(query))


async def has_copy(host: Client, root: str, pod: Key) -> bool:
    """Whether what has that name on the host is of this very pod, of this very tenant."""
    live = await host.get(kinds.PODS, _on_host(root, pod))
    copy = HostCopy.of(kinds.PODS, live) if live else None
    return bool(copy and (copy.root, copy.source) == (root, pod))


def _on_host(root: str, pod: Key) -> Key:
    return Key(workload_namespace_name(root, pod.namespace), pod.name)


async def tunnel(
    host: Connection,
    request: Request,
    target: str,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    on_lingering: Callable[[], None] = lambda: None,
) -> None:
    """If it is cancelled, the caller is told that the operator is stopping.

    `on_lingering` is called if the host's side has ended, and the caller is slow to hang up.
    """
    async with asyncio.timeout(_CONNECT_SECONDS):
        head = await _head(host, request, target)
        from_host, to_host = await host.open_stream()
    with closing(to_host):
        to_host.write(head)
        writer.write(reply := await from_host.readuntil(b"\r\n\r\n"))
        (_version, status, *_), headers = parse_head(reply)
        subresource = URL(target, encoded=True).name
        relay = relay_for(subresource, int(status), headers, (from_host, to_host), (reader, writer))
        cause = "the connection to the host's node was lost"
        try:
            await until_one_ends(relay.down(), relay.up())
        except asyncio.CancelledError:
            cause = "the operator that carried it has stopped"
            raise
        finally:
            if not writer.is_closing():
                writer.write(relay.last_words(cause))
    if relay.ends_by_itself:
        timer = asyncio.get_running_loop().call_later(_USUAL_READER_SECONDS, on_lingering)
        try:
            async with asyncio.timeout(_SLOWEST_READER_SECONDS):
                await copy(reader, None)
        finally:
            timer.cancel()


def parse_head(head: bytes) -> tuple[list[str], Message]:
    """The words of a request's or a reply's first line, and its headers."""
    start, _, fields = head.partition(b"\r\n")
    return start.decode().split(), http.client.parse_headers(io.BytesIO(fields))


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
