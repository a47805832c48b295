"""Which certificates and keys a control plane has, and which of them must be made anew.

Upstream's Secret names are kept, although its `*-ca` Secrets other than `root-ca` hold leaves.
"""

import base64
import secrets as randomness
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache
from importlib import resources

from yarl import URL

from tenantry.api.wellknown import ADMIN
from tenantry.controlplane import tunnel
from tenantry.controlplane.components import api_clients
from tenantry.controlplane.spec import Addresses, PlaneSpec, Rotation, Secrets
from tenantry.kube import yaml
from tenantry.kube.problems import NeedsChange
from tenantry.kube.rest.connection import Connection, from_inline
from tenantry.pki import certificates, keys
from tenantry.pki.certificates import CERT, CLIENT, KEY, SERVER, KeyPair, LeafSpec
from tenantry.pki.kubeconfig import build_kubeconfig, client_of

ROOT_CA = "root-ca"
NEXT_CA = "root-ca-next"
AUDIT_POLICY = "audit-policy"
TRUST_BUNDLE = "trust-bundle"
SYNCER_TRUST = "syncer.crt"
TOKEN_KEY = "serviceaccount-rsa"
ENCRYPTION = "encryption-config"
SERVING = "apiserver-ca"
DNS, DNS_USER = "dns-kubeconfig", "system:coredns"

_AUTHORITY_LIFETIME = timedelta(days=3650)
_RECHECK_SECONDS = 10


@dataclass(frozen=True)
class Profile:
    authorities: Mapping[str, str]
    """From each purpose to the Secret whose CA signs for it."""
    api_server_usages: tuple[certificates.Usage, ...]
    encrypts: bool


SEPARATE_AUTHORITIES = Profile(
    {
        "cluster": ROOT_CA,
        "etcd": "etcd-signer",
        "front-proxy": "front-proxy-signer",
        "kubelet-client": "kubelet-client-signer",
    },
    api_server_usages=(SERVER,),
    encrypts=True,
)
# Upstream's templates trust `root-ca` everywhere, and use the serving certificate as a client's.
ONE_AUTHORITY = Profile(
    dict.fromkeys(SEPARATE_AUTHORITIES.authorities, ROOT_CA),
    api_server_usages=(SERVER, CLIENT),
    encrypts=False,
)


@dataclass(frozen=True)
class _Leaf:
    purpose: str
    spec: LeafSpec
    server: str | None = None
    """Set for one that is stored as a kubeconfig."""


@dataclass(frozen=True)
class Credentials:
    secrets: Secrets
    renew_at: datetime
    leaves_end: datetime
    authorities_end: datetime

    def admin_kubeconfig(self, *, name: str, server: str) -> bytes:
        trust = self.secrets[TRUST_BUNDLE]["cluster.crt"]
        client = client_of(self.secrets[ADMIN][ADMIN])
        return build_kubeconfig(name=name, user="admin", server=server, trust=trust, client=client)

    def trusting_syncer(self, authority: bytes) -> "Credentials":
        trust = {**self.secrets[TRUST_BUNDLE], SYNCER_TRUST: authority}
        return replace(self, secrets={**self.secrets, TRUST_BUNDLE: trust})

    def connection(self, layout: Addresses) -> Connection:
        """By the inner address, but verifying the name that users will."""
        kubeconfig = self.admin_kubeconfig(name="tenant", server=layout.inner_url)
        return replace(from_inline(kubeconfig, source=ADMIN), server_name=URL(layout.url).raw_host)


def profile_of(plane: PlaneSpec) -> Profile:
    return SEPARATE_AUTHORITIES if plane.version.kubernetes_version else ONE_AUTHORITY


def irreplaceable(profile: Profile) -> list[str]:
    """Clients, tokens or stored data depend on these, so they are made once and only once."""
    extra = [ENCRYPTION] if profile.encrypts else []
    return sorted({*profile.authorities.values(), TOKEN_KEY, *extra})


def plan_credentials(
    plane: PlaneSpec, layout: Addresses, existing: Secrets, *, now: datetime
) -> Credentials:
    """Keep whatever is still right, and make the rest."""
    profile = profile_of(plane)
    secrets = {name: existing.get(name) or _make(name, now) for name in irreplaceable(profile)}
    if plane.ca_rotation == Rotation.OVERLAP:
        secrets[NEXT_CA] = existing.get(NEXT_CA) or _make(NEXT_CA, now)
    elif plane.ca_rotation == Rotation.FINISH and NEXT_CA in existing:
        secrets[ROOT_CA] = existing[NEXT_CA]
    _check(secrets, plane.root, now)
    authorities = {
        purpose: KeyPair.from_data(secrets[name]) for purpose, name in profile.authorities.items()
    }
    trust = {f"{purpose}.crt": ca.certificate_pem for purpose, ca in authorities.items()}
    successor = KeyPair.from_data(secrets[NEXT_CA]) if NEXT_CA in secrets else None
    trust["cluster.crt"] += successor.certificate_pem if successor else b""
    if (oidc := plane.version.oidc) and oidc.certificate_authority:
        trust["oidc.crt"] = oidc.certificate_authority.encode()
    secrets[TRUST_BUNDLE] = trust
    secrets[AUDIT_POLICY] = {"policy.yaml": _audit_policy()}
    if layout.tunnel_address is not None:
        secrets[tunnel.EGRESS_SELECTOR] = {"config.yaml": tunnel.egress_selector()}
    renewals, ends = [], []
    for name, leaf in _leaves(plane, layout, profile).items():
        authority, stored = authorities[leaf.purpose], existing.get(name, {})
        # Servers keep the old CA to the end, since old kubeconfigs trust no other.
        authority = successor if successor and leaf.server else authority
        pair = client_of(stored.get(name, b"")) if leaf.server else KeyPair.from_data(stored)
        if not certificates.is_current(pair, leaf.spec, authority, now=now):
            pair = certificates.issue(leaf.spec, authority, now=now)
        renewals.append(certificates.renewal_time(pair, authority))
        ends.append(pair.expires)
        secrets[name] = pair.to_data()
        if leaf.server:
            kubeconfig = build_kubeconfig(
                name=plane.root,
                user=leaf.spec.common_name,
                server=leaf.server,
                trust=trust["cluster.crt"],
                client=pair,
            )
            secrets[name] = {name: kubeconfig}
    return Credentials(
        secrets, min(renewals), min(ends), min(ca.expires for ca in authorities.values())
    )


def _leaves(plane: PlaneSpec, layout: Addresses, profile: Profile) -> dict[str, _Leaf]:
    def spec(name: str, *usages: certificates.Usage, hosts: tuple[str, ...] = ()) -> LeafSpec:
        return LeafSpec(common_name=name, usages=usages, hosts=hosts, lifetime=plane.leaf_lifetime)

    api_hosts = (
        "kubernetes",
        "kubernetes.default",
        "kubernetes.default.svc",
        f"kubernetes.default.svc.{plane.cluster_domain}",
        str(layout.primary_range[1]),
        *layout.api_hosts,
        *plane.extra_sans,
    )
    api_server = replace(
        spec(plane.root, *profile.api_server_usages, hosts=api_hosts),
        # A tenant that runs is not restarted for it.
        optional_hosts=tuple(filter(None, [layout.workloads_api_address])),
    )
    admin = replace(spec("admin", CLIENT), organizations=("system:masters",))
    clients = {}
    for program, client in api_clients(plane.version).items():
        serving, user = spec(program, SERVER, hosts=("127.0.0.1",)), spec(str(client.user), CLIENT)
        clients[f"{client.name}-serving"] = _Leaf("cluster", serving)
        clients[f"{client.name}-kubeconfig"] = _Leaf("cluster", user, layout.inner_url)
    if layout.tunnel_address is not None:
        clients[tunnel.CLIENT] = _Leaf("cluster", spec(tunnel.USER, CLIENT))
    # kubeadm gives a kubelet one file of CAs, for the API server and for its own clients.
    for_kubelets = "cluster" if plane.version.nodes else "kubelet-client"
    return {
        SERVING: _Leaf("cluster", api_server),
        "etcd-ca": _Leaf("etcd", spec("kube-etcd", SERVER, CLIENT, hosts=layout.etcd_hosts)),
        "front-proxy-ca": _Leaf("front-proxy", spec("front-proxy-client", CLIENT)),
        "apiserver-etcd-client": _Leaf("etcd", spec("kube-apiserver-etcd-client", CLIENT)),
        "apiserver-kubelet-client": _Leaf(for_kubelets, spec(plane.root, CLIENT)),
        **clients,
        DNS: _Leaf("cluster", spec(DNS_USER, CLIENT), layout.inner_url),
        ADMIN: _Leaf("cluster", admin, layout.inner_url),
    }


def _make(name: str, now: datetime) -> dict[str, bytes]:
    if name == TOKEN_KEY:
        key = keys.new_token_signing_key()
        return {CERT: keys.public_pem(key), KEY: keys.private_pem(key)}
    if name == ENCRYPTION:
        return {"config.yaml": _encryption_config()}
    common_names = {ROOT_CA: "kubernetes", NEXT_CA: f"kubernetes@{now.timestamp():.0f}"}
    common_name = common_names.get(name, name)
    return certificates.new_authority(common_name, lifetime=_AUTHORITY_LIFETIME, now=now).to_data()


@cache
def _audit_policy() -> bytes:
    return (resources.files("tenantry.manifests") / "control-plane/audit-policy.yaml").read_bytes()


def _encryption_config() -> bytes:
    key = {"name": "key1", "secret": base64.b64encode(randomness.token_bytes(32)).decode()}
    config = {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [{"secretbox": {"keys": [key]}}]}],
    }
    return yaml.dump(config).encode()


def _check(secrets: Secrets, root: str, now: datetime) -> None:
    checks: dict[str, Callable[[Mapping[str, bytes]], bool]] = {
        TOKEN_KEY: lambda data: keys.is_pair(data[CERT], data[KEY]),
        ENCRYPTION: lambda data: bool(data["config.yaml"]),
    }
    for name, data in secrets.items():
        try:
            whole = checks.get(name, lambda data: KeyPair.from_data(data).is_whole)(data)
        except (KeyError, ValueError):
            whole = False
        if not whole:
            raise unusable(root, name, "is damaged")
        if name not in checks and KeyPair.from_data(data).expires <= now:
            raise NeedsChange("AuthorityExpired", f"the CA in Secret {root}/{name} has expired")


def unusable(root: str, name: str, state: str) -> NeedsChange:
    message = f"Secret {root}/{name} {state}; restore it, since the tenant depends on its key"
    return NeedsChange("KeyLost", message, retry_in=_RECHECK_SECONDS)
