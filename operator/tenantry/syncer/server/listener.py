"""The port on which tenants' API servers call the operator: as a kubelet, a webhook and an API.

It is not aiohttp's server, since an upgraded connection has to be handed on as raw bytes.
"""

import asyncio
import hmac
import json
import logging
import secrets
import ssl
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from operator import countOf
from weakref import WeakKeyDictionary

from cryptography import x509
from yarl import URL

from tenantry.clusters.callback import OwnIdentity, own_address_towards
from tenantry.clusters.commands import RunningCommands
from tenantry.clusters.syncer_ca import SyncerAuthority
from tenantry.kube.problems import Transient
from tenantry.kube.rest.tls import shrink_buffer
from tenantry.pki import certificates
from tenantry.pki.bundles import read_bundle
from tenantry.syncer.kinds.metrics import server_name
from tenantry.syncer.kinds.webhooks import MUTATE, VALIDATE
from tenantry.syncer.kubelet import api
from tenantry.syncer.server import metrics, webhook
from tenantry.syncer.tenant.tenant import Callback, Host, Tenant

log = logging.getLogger(__name__)

_READ_SECONDS = 10
_FLUSH_SECONDS = 3
# Of one tenant. Each has buffers, which a slow reader keeps full.
_MOST_STREAMS = 128
_LARGEST_REVIEW = 4 * 2**20
# A handshake costs more than a review. Go closes a connection that has been idle for 90 s.
_MOST_KEPT_OPEN, _IDLE_SECONDS = 4, 100
_UNKNOWN = "no tenant's API server has this certificate"
_JSON = "application/json"


class Server:
    def __init__(self, host: Host) -> None:
        self._kept_open: dict[asyncio.StreamWriter, str] = {}
        self._names_asked: WeakKeyDictionary[ssl.SSLObject, str | None] = WeakKeyDictionary()
        self._commands = host.context.shared(RunningCommands)
        self._authority = host.context.shared(SyncerAuthority)
        self._host = host.client.connection
        self._tenants = host.tenants
        self._listener: asyncio.Server | None = None
        self._starting = asyncio.Lock()
        self._secret = secrets.token_bytes()
        self._streams: dict[asyncio.Task[None], str] = {}
        """Each with its tenant's root."""
        self._trusting: tuple[str, ssl.SSLContext] | None = None

    async def callback(self, root: str, *, bind: str, port: int, tenant_address: str) -> Callback:
        """Starts listening at the first call. It stays the same for as long as the CA does."""
        async with self._starting:
            authority = await self._authority.current()
            if self._listener is None:
                self._identity = OwnIdentity(own_address_towards(tenant_address), authority)
                await self._start(bind, port)
            elif self._identity.authority != authority.certificate_pem:
                self._identity = OwnIdentity(self._identity.address, authority)
                self._trusting = None
            assert self._listener
        port = self._listener.sockets[0].getsockname()[1]
        token = hmac.digest(self._secret, root.encode(), "sha256").hex()
        return Callback(self._identity.address, port, self._identity.authority, token)

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        for writer in self._kept_open:
            writer.close()

    async def drain(self, seconds: float) -> None:
        """Let the open streams finish, and cut those that take longer."""
        if self._streams:
            log.info("Waiting up to %g s for %d streams to finish", seconds, len(self._streams))
            await asyncio.wait(self._streams, timeout=seconds)
        if self._streams:
            log.warning("Cutting %d streams that have not finished", len(self._streams))
            for stream in self._streams:
                stream.cancel()
            await asyncio.wait(self._streams, timeout=_FLUSH_SECONDS)

    async def _start(self, bind: str, port: int) -> None:
        tls = self._context("")
        tls.sni_callback = self._trust_current_tenants
        try:
            self._listener = await asyncio.start_server(
                self._serve, bind, port, ssl=tls, ssl_handshake_timeout=_READ_SECONDS
            )
        except OSError as error:
            message = f"cannot listen on {bind}:{port} ({error.strerror}); set another syncer-port"
            raise Transient("BadSetting", message) from None

    def _context(self, authorities: str) -> ssl.SSLContext:
        tls = self._identity.server_context()
        tls.verify_mode = ssl.CERT_OPTIONAL  # A call to a webhook comes with no certificate.
        tls.num_tickets = 0
        if authorities:
            tls.load_verify_locations(cadata=authorities)
        return tls

    def _trust_current_tenants(
        self, connection: ssl.SSLObject, name: str | None, _: object
    ) -> None:
        """A context cannot forget a CA, so it is replaced when the tenants change."""
        self._names_asked[connection] = name
        signers = (tenant.authorities for tenant in self._tenants.values())
        authorities = "".join(signer.kubelet + signer.aggregator for signer in signers)
        if not self._trusting or self._trusting[0] != authorities:
            self._trusting = authorities, self._context(authorities)
        connection.context = self._trusting[1]

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            request = await _read_head(reader, _READ_SECONDS)
            while request.url.parts[1:2] in ((MUTATE,), (VALIDATE,)):
                await self._review(request, reader, writer)
                if writer not in self._kept_open:
                    return
                request = await _read_head(reader, _IDLE_SECONDS)
            if request.url.parts[1:2] in (("apis",), ("openapi",)):
                await self._metrics(request, writer)
            elif (tenant := self._caller(writer)) is None:
                _reply(writer, HTTPStatus.UNAUTHORIZED, _UNKNOWN)
            elif (on_host := api.host_target(tenant, request.url)) is None:
                _reply(writer, HTTPStatus.NOT_FOUND, "this node serves only its tenant's pods")
            elif countOf(self._streams.values(), tenant.root) >= _MOST_STREAMS:
                message = f"a tenant can have {_MOST_STREAMS} logs, commands and forwards open"
                _reply(writer, HTTPStatus.TOO_MANY_REQUESTS, message)
            else:
                stream = asyncio.create_task(self._stream(request, on_host, reader, writer))
                self._streams[stream] = tenant.root
                stream.add_done_callback(self._streams.pop)
                command = self._commands.during(tenant.root, request.url)
                with command, suppress(asyncio.CancelledError):  # By `drain`, which is no fault.
                    await stream
        except Exception as error:  # Anybody can connect, and send anything.
            log.debug("Dropped a call to the syncer: %r", error)
        finally:
            self._kept_open.pop(writer, None)
            writer.close()

    async def _stream(
        self,
        request: api.Request,
        on_host: str,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        """It needs nothing more of its tenant, so it outlasts a restart of that one's syncing."""
        try:
            await api.tunnel(self._host, request, on_host, reader, writer)
        finally:
            writer.close()
            with suppress(OSError):  # Or the process could exit with the stream's end unsent.
                await writer.wait_closed()

    async def _review(
        self, request: api.Request, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        _, phase, token = request.url.parts
        length = int(request.headers["Content-Length"] or 0)
        self._kept_open.pop(writer, None)
        for tenant in self._tenants.values():
            if secrets.compare_digest(tenant.callback.token.encode(), token.encode()):
                if not 0 < length <= _LARGEST_REVIEW:
                    break
                shrink_buffer(writer.transport)
                body = partial(_body, reader, length)
                answer = await webhook.answer(tenant, phase, length, body)
                if answer is None:
                    return _reply(writer, HTTPStatus.TOO_MANY_REQUESTS, "too much at once")
                if keeps_open := countOf(self._kept_open.values(), tenant.root) < _MOST_KEPT_OPEN:
                    self._kept_open[writer] = tenant.root
                _reply(writer, HTTPStatus.OK, answer, _JSON, is_last=not keeps_open)
                async with asyncio.timeout(_READ_SECONDS):
                    return await writer.drain()
        return _reply(writer, HTTPStatus.NOT_FOUND, "no such webhook")

    async def _metrics(self, request: api.Request, writer: asyncio.StreamWriter) -> None:
        if request.url.path == metrics.ROOT.path:
            return _reply(writer, HTTPStatus.OK, json.dumps(metrics.DISCOVERY), _JSON)
        if not request.url.path.startswith(f"{metrics.ROOT}/") or request.method != "GET":
            return _reply(writer, HTTPStatus.NOT_FOUND, "only metrics are served here")
        # Every aggregator's certificate has the same name, so the one that it asks for tells.
        asked = self._names_asked.get(writer.get_extra_info("ssl_object"))
        tenant = next((t for t in self._tenants.values() if server_name(t.root) == asked), None)
        if not (tenant and _is_signed(_certificate(writer), tenant.authorities.aggregator)):
            return _reply(writer, HTTPStatus.UNAUTHORIZED, _UNKNOWN)
        status, body = await metrics.answer(tenant, request.url)
        return _reply(writer, HTTPStatus(status), json.dumps(body), _JSON)

    def _caller(self, writer: asyncio.StreamWriter) -> Tenant | None:
        if (certificate := _certificate(writer)) is None:
            return None
        tenant = self._tenants.get(certificate.subject.rfc4514_string().removeprefix("CN="))
        return tenant if tenant and _is_signed(certificate, tenant.authorities.kubelet) else None


def _certificate(writer: asyncio.StreamWriter) -> x509.Certificate | None:
    presented = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
    return x509.load_der_x509_certificate(presented) if presented else None


def _is_signed(certificate: x509.Certificate | None, bundle: str) -> bool:
    """The handshake shows only that some tenant's CA has signed it, whatever name it has."""
    authorities, _ = read_bundle(bundle)
    return any(certificate and certificates.is_signed_by(certificate, ca) for ca in authorities)


async def _read_head(reader: asyncio.StreamReader, seconds: float) -> api.Request:
    async with asyncio.timeout(seconds):
        head = await reader.readuntil(b"\r\n\r\n")
    (method, target, _version), headers = api.parse_head(head)
    return api.Request(method, URL(target, encoded=True), headers)


async def _body(reader: asyncio.StreamReader, length: int) -> bytes:
    async with asyncio.timeout(_READ_SECONDS):
        return await reader.readexactly(length)


def _reply(
    writer: asyncio.StreamWriter,
    status: HTTPStatus,
    text: str,
    kind: str = "text/plain",
    *,
    is_last: bool = True,
) -> None:
    body = text.encode()
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {kind}\r\n"
    head += "Connection: close\r\n" * is_last
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
