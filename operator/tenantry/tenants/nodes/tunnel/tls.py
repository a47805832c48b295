"""TLS between an agent and a server, and who a certificate says is at the other end.

asyncio's own TLS fills 256 KiB for each connection, before the other end has proved anything.
"""

import asyncio
import ssl
from typing import Any, cast

from tenantry.tenants.nodes.tunnel.frames import MAX_PAYLOAD, VERSIONS

# Every socket is read into this, and what was read is passed on before the next one is.
READ_BUFFER = memoryview(bytearray(MAX_PAYLOAD))

_NODES, _NODE_PREFIX = "system:nodes", "system:node:"

Certificate = dict[str, Any]


def context(*, trust: str, certificate: str, key: str, is_server: bool = False) -> ssl.SSLContext:
    """`trust` is PEM and the others are paths. The machine's own authorities are not trusted."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    tls.load_verify_locations(cadata=trust)
    tls.load_cert_chain(certificate, key, password="")
    if is_server:
        tls.num_tickets = 0
    return tls


def for_tunnel(tls: ssl.SSLContext) -> ssl.SSLContext:
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    tls.set_alpn_protocols(VERSIONS)
    return tls


def node_of(certificate: Certificate) -> str | None:
    """The name of the node whose kubelet it is for, by the Node authorizer's rule."""
    subject = [pair for part in certificate["subject"] for pair in part]
    match [value for field, value in subject if field == "commonName"]:
        case [str(user)] if user.startswith(_NODE_PREFIX):
            is_node = ("organizationName", _NODES) in subject
            return user.removeprefix(_NODE_PREFIX) if is_node else None
    return None


class TlsProtocol(asyncio.BufferedProtocol):
    transport: asyncio.Transport

    def __init__(self, tls: ssl.SSLContext, server_name: str | None = None) -> None:
        """Without a `server_name`, this is the server's end."""
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = tls.wrap_bio(self._incoming, self._outgoing, not server_name, server_name)
        self.is_secured = False

    def secured(self) -> None:
        """The handshake is over."""

    def received(self, data: bytes) -> None:
        raise NotImplementedError

    def close(self, reason: str) -> None:
        raise NotImplementedError

    @property
    def peer(self) -> Certificate:
        return cast(Certificate, self._tls.getpeercert())

    @property
    def version(self) -> str | None:
        return self._tls.selected_alpn_protocol()

    def write(self, data: bytes) -> None:
        self._tls.write(data)
        self._flush()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.buffer_updated(0)

    def get_buffer(self, sizehint: int) -> memoryview:
        return READ_BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        self._incoming.write(READ_BUFFER[:nbytes])
        try:
            if not self.is_secured:
                self._tls.do_handshake()
                self.is_secured = True
                self.secured()
            while not self.transport.is_closing():
                if not (data := self._tls.read(MAX_PAYLOAD // 4)):
                    raise ssl.SSLZeroReturnError
                self.received(data)
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._flush()  # The alert tells the other end why.
            self.is_secured = False
            cause = getattr(error, "verify_message", None) or getattr(error, "reason", None)
            self.close(f"TLS failed: {cause or 'it was closed'}")
        self._flush()

    def _flush(self) -> None:
        if self._outgoing.pending and not self.transport.is_closing():
            self.transport.write(self._outgoing.read())
