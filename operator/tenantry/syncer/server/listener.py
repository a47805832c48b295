"""The port on which tenants' API servers call the operator: as a kubelet, a webhook and an API.

It is not aiohttp's server, since an upgraded connection has to be handed on as raw bytes.
"""

import asyncio
import json
import logging
import secrets
import ssl
from contextlib import ExitStack, suppress
from http import HTTPStatus
from operator import countOf
from weakref import WeakKeyDictionary

from cryptography import x509
from yarl import URL

from tenantry.clusters.callback import OwnIdentity, own_address_towards
from tenantry.clusters.serving.commands import COMMANDS, RunningCommands
from tenantry.clusters.serving.peers import PEER, Answer, Peers, peer_token
from tenantry.clusters.serving.service import SyncerService
from tenantry.clusters.syncer_ca import SyncerAuthority
from tenantry.kube.problems import Problem, Transient
from tenantry.kube.rest.tls import shrink_buffer
from tenantry.pki.certificates import KeyPair
from tenantry.syncer.kinds.webhooks import MUTATE, VALIDATE
from tenantry.syncer.kubelet import api
from tenantry.syncer.server import metrics
from tenantry.syncer.server.answers import METRICS, Answers, Question
from tenantry.syncer.server.callers import Callers, asking_for_certificates, webhook_token
from tenantry.syncer.server.wire import JSON, READ_SECONDS, Body, read_head, reply, reply_to_peer
from tenantry.syncer.tenant.tenant import Callback, Host

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 3
# Of one tenant. Each has buffers, which a slow reader keeps full.
_MOST_STREAMS = 128
_LARGEST_REVIEW = 4 * 2**20
# A handshake costs more than a review. Go closes a connection that has been idle for 90 s.
_MOST_KEPT_OPEN, _MOST_KEPT_OPEN_FOR_PEERS, _IDLE_SECONDS = 4, 32, 100
_UNKNOWN = "no tenant's API server has this certificate"
_NOT_ITS_POD = "this node serves only its tenant's pods"


class Server:
    _identity: OwnIdentity
    _signer: KeyPair
    """Both are there once it listens."""

    def __init__(self, host: Host, callers: Callers, answers: Answers) -> None:
        self._callers, self._answers = callers, answers
        self._settings = (context := host.context).settings
        self._commands = context.shared(RunningCommands)
        self._authority = context.shared(SyncerAuthority)
        self._service = context.shared(SyncerService)
        self._peers = context.shared(Peers)
        self._kept_open: dict[asyncio.StreamWriter, str] = {}
        self._names_asked: WeakKeyDictionary[ssl.SSLObject, str | None] = WeakKeyDictionary()
        self._listener: asyncio.Server | None = None
        self._starting = asyncio.Lock()
        self._streams: dict[asyncio.Task[None], str] = {}
        """Each with its tenant's root."""
        self._service.drains.append(self._drain)
        if not self._service.is_set:  # Tenants will be told of another address.
            context.cleanup.callback(self._close)

    async def callback(self, root: str, tenant_address: str) -> Callback:
        """With a Service it is the same on every replica, for as long as the CA is."""
        port = await self.listen(tenant_address)
        address, token = self._identity.address, webhook_token(self._signer, root)
        name = self._service.name if self._service.is_set else None
        return Callback(address, port, self._identity.authority, token, name)

    async def listen(self, tenant_address: str = "") -> int:
        """Also takes up a new CA, or a new address of the Service."""
        async with self._starting:
            await self._callers.watch()
            signer = await self._authority.current()
            if self._service.is_set:
                address = await self._service.address()
            elif self._listener:
                address = self._identity.address
            else:
                address = own_address_towards(tenant_address)
            if not self._listener or (address, signer) != (self._identity.address, self._signer):
                self._identity = OwnIdentity(address, signer)
                self._signer = signer
                self._callers.tls(self._identity)  # Now, and not while the first caller waits.
            self._listener = self._listener or await self._start()
        return int(self._listener.sockets[0].getsockname()[1])

    def _close(self) -> None:
        if self._listener:
            self._listener.close()
        for writer in self._kept_open:
            writer.close()

    async def _drain(self, seconds: float) -> None:
        """Let the open streams finish. It listens meanwhile, to say which commands those run."""
        if self._streams:
            log.info("Waiting up to %g s for %d streams to finish", seconds, len(self._streams))
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._streams:
                    await asyncio.wait(self._streams)
        self._close()
        if self._streams:
            log.warning("Cutting %d streams that have not finished", len(self._streams))
            for stream in self._streams:
                stream.cancel()
            await asyncio.wait(self._streams, timeout=_FLUSH_SECONDS)
        await self._peers.close()

    async def _start(self) -> asyncio.Server:
        bind, port = self._settings.http_address, self._settings.syncer_port
        tls = asking_for_certificates(self._identity)
        tls.sni_callback = self._trust_current_tenants
        try:
            return await asyncio.start_server(
                self._serve, bind, port, ssl=tls, ssl_handshake_timeout=READ_SECONDS
            )
        except OSError as error:
            message = f"cannot listen on {bind}:{port} ({error.strerror}); set another syncer-port"
            raise Transient("BadSetting", message) from None

    def _trust_current_tenants(
        self, connection: ssl.SSLObject, name: str | None, _: object
    ) -> None:
        self._names_asked[connection] = name
        connection.context = self._callers.tls(self._identity)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            request = await read_head(reader, READ_SECONDS)
            while (route := request.url.parts[1]) in (MUTATE, VALIDATE, PEER):
                self._kept_open.pop(writer, None)
                respond = self._to_peer if route == PEER else self._review
                await respond(request, Body(request, reader), writer)
                async with asyncio.timeout(READ_SECONDS):
                    await writer.drain()
                if writer not in self._kept_open:
                    return
                request = await read_head(reader, _IDLE_SECONDS)
            if route in (METRICS, "openapi"):
                await self._metrics(request, Body(request, reader), writer)
            elif (root := self._callers.of_kubelet(_certificate(writer))) is None:
                reply(writer, HTTPStatus.UNAUTHORIZED, _UNKNOWN)
            elif countOf(self._streams.values(), root) >= _MOST_STREAMS:
                message = f"a tenant can have {_MOST_STREAMS} logs, commands and forwards open"
                reply(writer, HTTPStatus.TOO_MANY_REQUESTS, message)
            else:
                stream = asyncio.create_task(self._stream(root, request, reader, writer))
                self._streams[stream] = root
                stream.add_done_callback(self._streams.pop)
                with suppress(asyncio.CancelledError):  # By `_drain`, which is no fault.
                    await stream
        except Exception as error:  # Anybody can connect, and send anything.
            log.debug("Dropped a call to the syncer: %r", error)
        finally:
            self._kept_open.pop(writer, None)
            writer.close()

    async def _stream(
        self,
        root: str,
        request: api.Request,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        """It needs nothing of the tenant's syncing, so it outlasts that wherever it runs."""
        host = self._service.client
        try:
            found = api.host_target(root, request.url)
            if not (found and await api.has_copy(host, root, found[0])):
                return reply(writer, HTTPStatus.NOT_FOUND, _NOT_ITS_POD)
            with ExitStack() as running:
                running.enter_context(self._commands.during(root, request.url))
                target, has_ended = found[1], running.close
                return await api.tunnel(host.connection, request, target, reader, writer, has_ended)
        except Problem:
            return reply(writer, HTTPStatus.SERVICE_UNAVAILABLE, "the host does not answer")
        finally:
            writer.close()
            with suppress(OSError):  # Or the process could exit with the stream's end unsent.
                await writer.wait_closed()

    async def _review(self, request: api.Request, body: Body, writer: asyncio.StreamWriter) -> None:
        _, phase, token = request.url.parts
        root = self._callers.of_webhook(self._signer, token)
        if root is None or not 0 < body.length <= _LARGEST_REVIEW:
            return reply(writer, HTTPStatus.NOT_FOUND, "no such webhook")
        shrink_buffer(writer.transport)
        question = Question(root, URL(f"/{phase}"), body.length, body.read)
        status, text = await self._answers.to_tenant(question)
        if status != HTTPStatus.OK:
            return reply(writer, status, text)
        is_kept = self._keep_open(writer, root, _MOST_KEPT_OPEN)
        return reply(writer, status, text, JSON, is_last=not is_kept)

    async def _to_peer(
        self, request: api.Request, body: Body, writer: asyncio.StreamWriter
    ) -> None:
        _, _, token, what, root, *rest = str(request.url).split("/", 5)
        if not secrets.compare_digest(token.encode(), peer_token(self._signer).encode()):
            return reply(writer, HTTPStatus.UNAUTHORIZED, "no replica has this token")

        async def answer() -> Answer:
            if what == COMMANDS:
                return self._commands.answer(root)
            question = Question(root, URL(f"/{rest[0]}", encoded=True), body.length, body.read)
            found = await self._answers.to_peer(question, what)
            await body.skip()
            return found

        shrink_buffer(writer.transport)
        is_kept = self._keep_open(writer, "", _MOST_KEPT_OPEN_FOR_PEERS)
        return await reply_to_peer(writer, answer(), is_last=not is_kept)

    def _keep_open(self, writer: asyncio.StreamWriter, owner: str, most: int) -> bool:
        if not self._service.is_leaving and countOf(self._kept_open.values(), owner) < most:
            self._kept_open[writer] = owner
        return writer in self._kept_open

    async def _metrics(
        self, request: api.Request, body: Body, writer: asyncio.StreamWriter
    ) -> None:
        if request.url.path == metrics.ROOT.path:
            return reply(writer, HTTPStatus.OK, json.dumps(metrics.DISCOVERY), JSON)
        is_known = request.url.path.startswith(f"{metrics.ROOT}/") and request.method == "GET"
        if not is_known or body.length:
            return reply(writer, HTTPStatus.NOT_FOUND, "only metrics are served here")
        asked = self._names_asked.get(writer.get_extra_info("ssl_object"))
        if (root := self._callers.of_metrics(_certificate(writer), asked)) is None:
            return reply(writer, HTTPStatus.UNAUTHORIZED, _UNKNOWN)
        url = request.url.relative() if request.url.absolute else request.url
        status, text = await self._answers.to_tenant(Question(root, url, 0, body.read))
        return reply(writer, status, text, JSON)


def _certificate(writer: asyncio.StreamWriter) -> x509.Certificate | None:
    presented = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    return x509.load_der_x509_certificate(presented) if presented else None
