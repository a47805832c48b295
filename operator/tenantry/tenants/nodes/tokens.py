"""Bootstrap tokens, and the line with which kubeadm uses one."""

import base64
import hashlib
import secrets
import shlex
import string
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from yarl import URL

from tenantry.kube.durations import timestamp
from tenantry.kube.kinds import SECRETS
from tenantry.kube.objects import Key, Object, encode_data
from tenantry.kube.rest.client import Selection
from tenantry.kube.rest.connection import current_entries
from tenantry.pki.bundles import read_bundle

_TYPE = "bootstrap.kubernetes.io/token"
ALL_TOKENS = Selection(SECRETS, "kube-system", fields=f"type={_TYPE}", identity_only=True)
MADE_BY = "tenantry.dev/made-by"
_GROUP = "system:bootstrappers:kubeadm:default-node-token"


@dataclass(frozen=True)
class Token:
    id: str
    secret: str = field(repr=False)

    @classmethod
    def new(cls) -> Self:
        text = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(22))
        return cls(text[:6], text[6:])

    @property
    def bearer(self) -> str:
        return f"{self.id}.{self.secret}"

    @property
    def key(self) -> Key:
        return Key(ALL_TOKENS.namespace, f"bootstrap-token-{self.id}")

    def manifest(self, expires: datetime, made_by: str) -> Object:
        data = {
            "token-id": self.id,
            "token-secret": self.secret,
            "description": f"made by Tenantry's {made_by}",
            "expiration": timestamp(expires),
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
            "auth-extra-groups": _GROUP,
        }
        return SECRETS.new(
            self.key,
            metadata={"labels": {MADE_BY: made_by}},
            type=_TYPE,
            data=encode_data({name: text.encode() for name, text in data.items()}),
        )


@dataclass(frozen=True)
class Discovery:
    """Where a machine finds the tenant, and by what it knows that it has."""

    server: str
    hashes: tuple[str, ...]

    @classmethod
    def of(cls, kubeconfig: bytes) -> Self:
        cluster, _ = current_entries(kubeconfig, source="the tenant's kubeconfig")
        trusted, _ = read_bundle(base64.b64decode(cluster["certificate-authority-data"]).decode())
        spki = (Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        keys = (authority.public_key().public_bytes(*spki) for authority in trusted)
        hashes = tuple(f"sha256:{hashlib.sha256(key).hexdigest()}" for key in keys)
        return cls(host_and_port(cluster["server"]), hashes)

    def command(self, token: Token) -> str:
        pins = [word for pin in self.hashes for word in ("--discovery-token-ca-cert-hash", pin)]
        return shlex.join(["kubeadm", "join", self.server, "--token", token.bearer, *pins])


def host_and_port(url: str) -> str:
    return f"{URL(url).host_subcomponent}:{URL(url).port}"
