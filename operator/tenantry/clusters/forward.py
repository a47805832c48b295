"""Brings a tenant's API to a port of this machine. TLS passes through it untouched."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    closing,
    suppress,
)
from dataclasses import replace
from functools import partial

from yarl import URL

from tenantry.api.virtualcluster import VirtualCluster
from tenantry.clusters.relay import describe, dial
from tenantry.clusters.relay_job import RelayJob
from tenantry.clusters.streams import copy_until_one_ends, until_one_ends
from tenantry.controller.tasks import Tasks
from tenantry.kube.problems import Problem, Transient, Unreachable
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.connection import Connection, from_inline, redirected
from tenantry.kube.rest.kubeconfig import proxy_of
from tenantry.kube.rest.portforward import PortForward, port_forward
from tenantry.programs.ports import LOOPBACK

Say = Callable[[str], None]
Carry = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
# Entering it connects to the API server, so a failure has taken none of a caller's bytes.
Route = Callable[[], AbstractAsyncContextManager[Carry]]

_PROBE_SECONDS = 3
_FIRST_SECONDS = 15
# A caller is held for this long while the API server, or the relay, is being replaced.
_HOLD_SECONDS = 60
_RETRY_SECONDS = 0.5
_CHUNK = 64 * 1024


async def why_unreachable(server: Connection) -> str | None:
    """It takes a handshake to tell: a ClusterIP can be another machine's address here."""
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            _, writer = await server.open_stream()
    except ssl.SSLError:
        return "what answers there is not the tenant"
    except (OSError, asyncio.IncompleteReadError) as error:
        return describe(error) if isinstance(error, OSError) else "the connection was lost"
    writer.transport.abort()
    return None


async def why_kubectl_fails(tenant: VirtualCluster, kubeconfig: bytes) -> str | None:
    """What keeps a kubeconfig from working on this machine as it is. It wakes no tenant."""
    if tenant.status.sleep and tenant.spec.sleep:
        return f"tenant {tenant.key} is asleep"
    try:
        server = from_inline(kubeconfig, source=f"the kubeconfig of {tenant.key}")
        server = replace(server, proxy=proxy_of({}, url := URL(server.server)))
    except (Problem, ValueError):
        return None  # It is of a form that only kubectl can try.
    # A handshake would wake it.
    plain = replace(server, server=f"http://{url.host_subcomponent}:{url.port}")
    cause = await why_unreachable(plain if tenant.status.sleep else server)
    return cause and f"{server.server} cannot be reached from this machine: {cause}"


@asynccontextmanager
async def reachable(
    host: Client, tenant: VirtualCluster, kubeconfig: bytes, say: Say
) -> AsyncIterator[bytes]:
    """The same kubeconfig, unless it takes a relay to get there."""
    server = from_inline(kubeconfig, source=f"the kubeconfig of {tenant.key}")
    may_relay = tenant.status.relay and not (tenant.spec.sleep and tenant.status.sleep)
    async with AsyncExitStack() as stack:
        if may_relay and await why_unreachable(server):
            route = await stack.enter_async_context(_relayed(host, tenant, say))
            kubeconfig = await stack.enter_async_context(_listening(route, kubeconfig, say))
        yield kubeconfig


@asynccontextmanager
async def forwarded(
    host: Client, tenant: VirtualCluster, kubeconfig: bytes, say: Say
) -> AsyncIterator[bytes]:
    """A kubeconfig for a port on loopback, which lasts through restarts of the API server."""
    server = from_inline(kubeconfig, source=f"the kubeconfig of {tenant.key}")
    async with AsyncExitStack() as stack:
        route: Route = partial(_straight, URL(server.server))
        if cause := await why_unreachable(server):
            if not tenant.status.relay:
                raise Unreachable(
                    f"cannot reach tenant {tenant.key} at {server.server}: {cause};"
                    " and its status offers no relay"
                )
            route = await stack.enter_async_context(_relayed(host, tenant, say))
        yield await stack.enter_async_context(_listening(route, kubeconfig, say))


@asynccontextmanager
async def _listening(route: Route, kubeconfig: bytes, say: Say) -> AsyncIterator[bytes]:
    callers, told = Tasks(), set[str]()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            try:
                async with _patiently(route, _HOLD_SECONDS) as carry:
                    told.clear()
                    await carry(reader, writer)
            except Problem as problem:
                if problem.message not in told:
                    told.add(problem.message)
                    say(f"warning: {problem}")

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        callers.spawn("a forwarded connection", serve(reader, writer))

    listener = await asyncio.start_server(accept, LOOPBACK, 0)
    try:
        own = f"https://{LOOPBACK}:{listener.sockets[0].getsockname()[1]}"
        yield redirected(kubeconfig, own, source="the tenant's kubeconfig")
    finally:
        listener.close()
        await callers.cancel()


@asynccontextmanager
async def _patiently(route: Route, seconds: float) -> AsyncIterator[Carry]:
    deadline = time.monotonic() + seconds
    async with AsyncExitStack() as stack:
        while True:
            try:
                carry = await stack.enter_async_context(route())
                break
            except Transient:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)
        yield carry


@asynccontextmanager
async def _straight(server: URL) -> AsyncIterator[Carry]:
    try:
        from_server, to_server = await dial(str(server.host), server.port or 0)
    except OSError as error:
        raise Unreachable(f"cannot reach {server}: {error}") from None
    with closing(to_server):
        yield lambda reader, writer: copy_until_one_ends((reader, to_server), (from_server, writer))


@asynccontextmanager
async def _relayed(host: Client, tenant: VirtualCluster, say: Say) -> AsyncIterator[Route]:
    job = RelayJob(host, tenant, say)

    @asynccontextmanager
    async def route() -> AsyncIterator[Carry]:
        pod = await job.pod()
        async with AsyncExitStack() as stack:
            try:
                forward = await stack.enter_async_context(
                    port_forward(host.connection, pod, job.program.port)
                )
                refusal = await _greeting(forward)
            except Unreachable:
                await job.doubt(pod)
                raise
            if refusal:
                raise Unreachable(
                    f"the relay cannot reach the API server of tenant {tenant.key}: {refusal};"
                    f" if that runs, see whether a NetworkPolicy holds back pod {pod}"
                )
            yield partial(_carry, forward)

    say(f"Starting a relay to tenant {tenant.key}, whose address does not work from here")
    try:
        await job.pod()
        async with _patiently(route, _FIRST_SECONDS):
            pass
        yield route
    finally:
        await job.stop()


async def _greeting(forward: PortForward) -> str:
    """Nothing can follow it yet, since in TLS the client speaks first."""
    line = b""
    with suppress(TimeoutError):
        async with asyncio.timeout(_FIRST_SECONDS):
            while not line.endswith(b"\n") and (data := await forward.receive()):
                line += data
    if not line.endswith(b"\n"):
        raise Unreachable(f"the relay does not answer: {forward.error or 'it says nothing'}")
    return line.decode(errors="replace").strip()


async def _carry(
    forward: PortForward, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async def up() -> None:
        while data := await reader.read(_CHUNK):
            await forward.send(data)

    async def down() -> None:
        while data := await forward.receive():
            writer.write(data)
            await writer.drain()

    await until_one_ends(up(), down())
