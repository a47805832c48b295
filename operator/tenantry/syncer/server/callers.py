"""Which tenant's API server is calling. Any may call any replica, whoever holds it.

A handshake fails unless the caller's CA is trusted already, and nothing before it tells who is
calling. So two certificates of each tenant are all that cannot be fetched on demand.
"""

import secrets
import ssl
from collections.abc import Callable
from contextlib import suppress

from cryptography import x509

from tenantry.clusters.callback import OwnIdentity
from tenantry.clusters.serving.peers import token_for
from tenantry.clusters.serving.roots import TenantRoots
from tenantry.controlplane.credentials import TRUST_BUNDLE
from tenantry.kube.cache.informer import Informer
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, secret_data
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.pki import certificates
from tenantry.pki.bundles import read_bundle
from tenantry.syncer.kinds.metrics import server_name

_KUBELET, _AGGREGATOR = "kubelet-client", "front-proxy"
# Anybody may have a Secret of that name.
_LARGEST_BUNDLE = 16 * 2**10
_MOST_STALE = 64


class Callers:
    def __init__(self, context: ControllerContext, is_synced: Callable[[str], bool]) -> None:
        """`is_synced` says of a root whether some replica should be syncing it."""
        self._informers = context.informers
        self._is_synced = is_synced
        self._roots = context.shared(TenantRoots)
        named = Selection(SECRETS, fields=f"metadata.name={TRUST_BUNDLE}")
        self._bundles = Informer(context.client, named, trim=_signers)
        self._is_watched = False
        self._tls: tuple[OwnIdentity, ssl.SSLContext] | None = None
        self._trusted: set[str] = set()
        self._news = set(self._roots.keys)
        self._by_server_name: dict[str, str] = {}
        self._roots.subscribe(self._news.add)
        self._bundles.subscribe(lambda key, *_: self._news.add(key.namespace))

    async def watch(self) -> None:
        if not self._is_watched:
            self._is_watched = True
            self._informers.run(self._bundles)
        await self._bundles.wait_synced()

    def tls(self, identity: OwnIdentity) -> ssl.SSLContext:
        """A context cannot forget a CA, so it is replaced when many of them have gone."""
        is_stale = len(self._trusted) > 2 * len(self._bundles.objects) + _MOST_STALE
        if self._tls is None or self._tls[0] is not identity or is_stale:
            self._tls = identity, asking_for_certificates(identity)
            self._trusted.clear()
            self._by_server_name.clear()
            self._news.update(self._roots.keys)
        tls = self._tls[1]
        while self._news:
            if (root := self._news.pop()) not in self._roots:
                self._by_server_name.pop(server_name(root), None)
            elif signers := self._bundles.objects.get(Key(root, TRUST_BUNDLE)):
                self._by_server_name[server_name(root)] = root
                if (both := "".join(signers.values())) not in self._trusted:
                    self._trusted.add(both)
                    with suppress(ssl.SSLError, ValueError, TypeError):  # That tenant is refused.
                        tls.load_verify_locations(cadata=both)
        return tls

    def of_kubelet(self, certificate: x509.Certificate | None) -> str | None:
        """Each of these returns the tenant's root."""
        root = certificate.subject.rfc4514_string().removeprefix("CN=") if certificate else ""
        return root if self._has_signed(root, _KUBELET, certificate) else None

    def of_metrics(self, certificate: x509.Certificate | None, asked: str | None) -> str | None:
        """Every aggregator's certificate has the same name, so the one that it asks for tells."""
        root = self._by_server_name.get(asked or "", "")
        return root if self._has_signed(root, _AGGREGATOR, certificate) else None

    def of_webhook(self, authority: certificates.KeyPair, token: str) -> str | None:
        root = token.partition(".")[0]
        is_right = secrets.compare_digest(webhook_token(authority, root).encode(), token.encode())
        return root if is_right and self._is_synced(root) else None

    def _has_signed(self, root: str, signer: str, certificate: x509.Certificate | None) -> bool:
        """The handshake shows only that some tenant's CA has signed it, whatever name it has."""
        signers = self._bundles.objects.get(Key(root, TRUST_BUNDLE))
        if not (certificate and signers and self._is_synced(root)):
            return False
        authorities, _ = read_bundle(signers[signer])
        return any(certificates.is_signed_by(certificate, ca) for ca in authorities)


def webhook_token(authority: certificates.KeyPair, root: str) -> str:
    return f"{root}.{token_for(authority, root)}"


def asking_for_certificates(identity: OwnIdentity) -> ssl.SSLContext:
    tls = identity.server_context()
    tls.verify_mode = ssl.CERT_OPTIONAL  # A call to a webhook comes with no certificate.
    tls.num_tickets = 0
    return tls


def _signers(secret: Object) -> Object:
    data = secret_data(secret)
    return {
        name: data.get(f"{name}.crt", b"")[:_LARGEST_BUNDLE].decode("ascii", "ignore")
        for name in (_KUBELET, _AGGREGATOR)
    }
