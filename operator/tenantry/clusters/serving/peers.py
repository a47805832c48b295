"""How one replica asks another, on that one's `syncer-port`.

Both have the syncer's CA: one shows a certificate from it, and the other a token made with its key.
The head of a reply comes at once, which tells a replica that is slow from one that is paused. The
body is a status code, a space and the answer.
"""

import hmac
import ssl
from collections.abc import Callable
from http import HTTPStatus

import aiohttp
from yarl import URL

from tenantry.clusters.syncer_ca import SyncerAuthority
from tenantry.kube.rest.connection import Connection
from tenantry.manager.context import ControllerContext
from tenantry.pki.certificates import KeyPair

PEER = "peer"
"""The first part of the path."""
_NAME = "replica.kube-system.svc"
_ANSWER_TIME = aiohttp.ClientTimeout(60)

Answer = tuple[HTTPStatus, str]


class NoAnswer(Exception):
    """It has refused the connection, or has hung up."""


def token_for(authority: KeyPair, caller: str) -> str:
    """The same on every replica."""
    return hmac.digest(authority.key_pem, caller.encode(), "sha256").hex()


def peer_token(authority: KeyPair) -> str:
    return token_for(authority, "/")  # No namespace has that name.


class Peers:
    def __init__(self, context: ControllerContext) -> None:
        self._authority = context.shared(SyncerAuthority)
        self._port = context.settings.syncer_port
        self.can_be_asked = bool(self._port)
        """Not if each has taken a free port."""
        self._sessions: dict[bytes, aiohttp.ClientSession] = {}
        """By the CA that each trusts."""

    async def ask(
        self,
        address: str,
        target: str,
        body: bytes = b"",
        on_head: Callable[[], None] = lambda: None,
    ) -> Answer:
        """`target` is a path and a query, quoted."""
        authority = await self._authority.current()
        session = self._session_for(authority.certificate_pem)
        server = URL.build(scheme="https", host=address, port=self._port)
        url = URL(f"{server}/{PEER}/{peer_token(authority)}{target}", encoded=True)
        try:
            # It is a question, which a replica may still ask when it has left the Lease.
            async with session.get(url, data=body, timeout=_ANSWER_TIME) as reply:
                reply.raise_for_status()
                on_head()
                status, _, text = (await reply.read()).decode().partition(" ")
        except (aiohttp.ClientError, TimeoutError):  # Its words may hold the token.
            raise NoAnswer from None
        return HTTPStatus(int(status)), text

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    def _session_for(self, authority: bytes) -> aiohttp.ClientSession:
        if authority not in self._sessions:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.load_verify_locations(cadata=authority.decode())
            any_replica = Connection(server="", tls=tls, server_name=_NAME)
            self._sessions[authority] = any_replica.open_session()
        return self._sessions[authority]
