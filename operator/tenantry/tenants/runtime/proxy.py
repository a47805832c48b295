"""Answers at the address of a tenant that sleeps, and holds callers until it is awake.

Go gives a TLS handshake ten seconds, but waits for a reply and follows a redirect. So if the API
server is slow to wake, the proxy shakes hands with a Go client in the server's name, and says "ask
again" once that serves. It passes on no such request, and so has nobody to authenticate.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from http import HTTPStatus

from aiohttp import web
from yarl import URL

from tenantry.clusters.callback import server_context
from tenantry.clusters.streams import copy_until_one_ends
from tenantry.pki.certificates import KeyPair
from tenantry.programs.ports import LOOPBACK

TLS_HANDSHAKE, _TLS_1_3_SUITE = b"\x16", b"\x13"
_BEFORE_SESSION_ID = 43
_GREETING_BYTES = 4096
_GREETING_SECONDS = 10
# Of the ten seconds that Go gives a handshake.
_GO_WAIT = 6
_LONGEST_WAIT = 120


class WakeProxy:
    def __init__(self, on_call: Callable[[], None], identity: KeyPair | None = None) -> None:
        self.identity = identity
        """The API server's. It is needed some seconds after a call at the earliest."""
        self.callers: set[asyncio.Task[None]] = set()
        """Those who wait, and those who have been passed on."""
        self.was_called = False
        self._on_call = on_call
        self._listener: asyncio.Server | None = None
        self._behind: asyncio.Future[URL | None] = asyncio.get_running_loop().create_future()

    @property
    def port(self) -> int | None:
        return int(self._listener.sockets[0].getsockname()[1]) if self._listener else None

    @property
    def is_released(self) -> bool:
        return self._behind.done()

    async def listen(self, address: str, port: int) -> int:
        self._listener = self._listener or await asyncio.start_server(self._hold, address, port)
        assert self.port
        return self.port

    def stop_listening(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None

    def release(self, url: str | None) -> None:
        """Pass those who wait on to `url`, or send them away."""
        self.stop_listening()
        self._behind.set_result(URL(url) if url else None)

    async def _hold(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, asyncio.CancelledError):  # The end of a drain.
            async with asyncio.timeout(_GREETING_SECONDS):
                hello = await reader.read(_GREETING_BYTES)
            # A load balancer's check connects, and says nothing.
            if not hello.startswith(TLS_HANDSHAKE):
                return
            if caller := asyncio.current_task():
                self.callers.add(caller)
                caller.add_done_callback(self.callers.discard)
            self.was_called = True
            self._on_call()
            is_hasty = is_from_go(hello)
            await asyncio.wait([self._behind], timeout=_GO_WAIT if is_hasty else _LONGEST_WAIT)
            if is_hasty and not self.identity:
                await asyncio.wait([self._behind], timeout=_LONGEST_WAIT - _GO_WAIT)
            if self._behind.done():
                if url := self._behind.result():
                    await _pass_on(hello, reader, writer, url)
            elif is_hasty and self.identity:
                async with (
                    asyncio.timeout(_LONGEST_WAIT - _GO_WAIT),
                    redirect_server(self.identity, self._behind) as url,
                ):
                    await _pass_on(hello, reader, writer, url)


async def _pass_on(
    hello: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, url: URL
) -> None:
    from_server, to_server = await asyncio.open_connection(url.host, url.port)
    with closing(to_server):
        to_server.write(hello)
        await copy_until_one_ends((reader, to_server), (from_server, writer))


def is_from_go(client_hello: bytes) -> bool:
    """Go lists the cipher suites of TLS 1.3 last. Other libraries list them first."""
    rest = client_hello[_BEFORE_SESSION_ID:]
    rest = rest[1 + int.from_bytes(rest[:1]) :]
    suites = rest[2 : 2 + (length := int.from_bytes(rest[:2]))]
    if len(suites) < length:
        return False
    return suites[-2:].startswith(_TLS_1_3_SUITE) and not suites.startswith(_TLS_1_3_SUITE)


def _failure(code: HTTPStatus, state: str) -> web.Response:
    message = f"the request was not carried out, because the cluster was asleep. It {state}"
    status = {"status": "Failure", "code": code, "message": message}
    return web.json_response({"apiVersion": "v1", "kind": "Status", **status}, status=code)


@asynccontextmanager
async def redirect_server(
    identity: KeyPair, server: asyncio.Future[URL | None]
) -> AsyncIterator[URL]:
    """Yields where it listens. `server` becomes None if the real one will not come."""

    async def ask_again(request: web.BaseRequest) -> web.Response:
        await request.release()
        if await asyncio.shield(server):
            # The message is for a client that cannot repeat its body, or follows no redirect.
            reply = _failure(HTTPStatus.TEMPORARY_REDIRECT, "has woken now: send it again")
            reply.headers["Location"] = request.raw_path
        else:
            reply = _failure(HTTPStatus.SERVICE_UNAVAILABLE, "is not waking")
        reply.force_close()
        return reply

    protocol = web.Server(ask_again, access_log=None, handler_cancellation=True)
    loop = asyncio.get_running_loop()
    listener = await loop.create_server(protocol, LOOPBACK, 0, ssl=server_context(identity))
    with closing(listener):
        yield URL.build(host=LOOPBACK, port=listener.sockets[0].getsockname()[1])
