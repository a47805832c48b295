"""Passes requests on to the real API server, with the faults that a test asks for."""

import asyncio
import json
import ssl
from functools import partial

import aiohttp
from aiohttp import web

from tenantry.kube.rest.bodies import BUFFER
from tenantry.kube.rest.connection import Connection

_PASSED_ON = ("Accept", "Accept-Encoding", "Content-Type")


class HeldRequest:
    """It is on its way, whatever becomes of its sender, and arrives when the test says so."""

    def __init__(self, is_chosen):
        self.is_chosen = is_chosen
        self.send = None
        self.was_sent = asyncio.Event()

    async def caught(self):
        await asyncio.wait_for(self.was_sent.wait(), 90)

    async def arrive(self):
        """Returns the server's status code."""
        async with self.send() as reply:
            await reply.read()
            return reply.status


class FaultyProxy:
    def __init__(self, upstream):
        self.requests = []
        self.throttle = 0
        self.refusing = False
        self.answer = lambda request: None
        """May return a response to give in place of the server's."""
        self.on_reply = lambda request: None
        """Called when the server has carried a request out, before the caller hears of it."""
        self.loses_reply = lambda request: False
        """Asked after a success. If it says so, the caller only sees its connection break."""
        self.breaks_off = lambda request: False
        """If it says so, the caller gets the headers and the start of the body."""
        self.on_chunk = lambda request, chunk, is_passed_on: None
        self._upstream = upstream
        self._open = {}
        self._silenced = set()
        self._to_hold = []

    def hold(self, method, path):
        """The next such request whose path ends so. Its sender never gets an answer."""

        def is_chosen(request):
            is_dry = "dryRun" in request.query
            return request.method == method and request.path.endswith(path) and not is_dry

        self._to_hold.append(HeldRequest(is_chosen))
        return self._to_hold[-1]

    async def cut_short(self, work, method, path):
        """As when a share moves: `work` is cancelled with that request on its way."""
        held, task = self.hold(method, path), asyncio.ensure_future(work)
        await held.caught()
        task.cancel()
        await asyncio.wait([task])
        return held

    def silence(self, is_chosen=lambda request: True):
        """Connections that are open now stay open, and pass on nothing more."""
        self._silenced |= {
            number for number, request in dict(self._open).items() if is_chosen(request)
        }

    def cut_silenced(self):
        for number in self._silenced & self._open.keys():
            _cut(self._open[number])

    def write_kubeconfig(self, path, token=None):
        cluster = {"name": "proxy", "cluster": {"server": self.connection.server}}
        context = {"name": "proxy", "context": {"cluster": "proxy"}}
        config = {"clusters": [cluster], "contexts": [context], "current-context": "proxy"}
        if token:
            context["context"]["user"] = "proxy"
            config["users"] = [{"name": "proxy", "user": {"token": token}}]
        path.write_text(json.dumps(config))
        return str(path)

    async def __aenter__(self):
        self._session = self._upstream.open_session()
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        server = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.connection = Connection(server=server, tls=ssl.create_default_context())
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        self.requests.append((request.method, request.rel_url))
        number = len(self.requests)
        self._open[number] = request
        try:
            return await self._respond(request, number)
        finally:
            del self._open[number]

    async def _respond(self, request, number):
        if self.refusing:
            return web.Response(status=503)
        if (response := self.answer(request)) is not None:
            return response
        if self.throttle:
            self.throttle -= 1
            return web.Response(status=429, text="slow down", headers={"Retry-After": "0"})
        headers = {h: request.headers[h] for h in _PASSED_ON if h in request.headers}
        send = partial(
            self._session.request,
            request.method,
            self._upstream.server + request.path_qs,
            headers=headers,
            data=await request.read() or None,
            # What the proxy holds would count in a test of the caller's memory.
            read_bufsize=BUFFER,
        )
        if held := next((held for held in self._to_hold if held.is_chosen(request)), None):
            self._to_hold.remove(held)
            held.send = send
            held.was_sent.set()
            await asyncio.Event().wait()
        try:
            async with send() as reply:
                self.on_reply(request)
                if reply.ok and self.loses_reply(request):
                    return _cut(request)
                response = web.StreamResponse(status=reply.status)
                response.content_type = reply.content_type
                await response.prepare(request)
                if self.breaks_off(request):
                    await response.write(b"{")
                    return _cut(request)
                async for chunk in reply.content.iter_any():
                    self.on_chunk(request, chunk, number not in self._silenced)
                    if number not in self._silenced:
                        await response.write(chunk)
        except aiohttp.ClientError:
            return _cut(request)
        if number in self._silenced:
            await asyncio.Event().wait()
        return response


def _cut(request):
    if request.transport:
        request.transport.abort()
    return web.Response(status=502)
