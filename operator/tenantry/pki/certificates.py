"""Issue X.509 certificates, and tell whether an existing one still says what it should."""

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tenantry.pki.keys import PrivateKey, load_private_key, new_key, private_pem

Usage = x509.ObjectIdentifier
SERVER = ExtendedKeyUsageOID.SERVER_AUTH
CLIENT = ExtendedKeyUsageOID.CLIENT_AUTH
CERT, KEY = "tls.crt", "tls.key"
# So that a machine whose clock is a little behind accepts a new certificate.
_BACKDATE = timedelta(minutes=5)


@dataclass(frozen=True)
class KeyPair:
    certificate_pem: bytes
    key_pem: bytes = field(repr=False)

    @classmethod
    def from_data(cls, data: Mapping[str, bytes]) -> Self:
        """A TLS Secret's. What it lacks is empty."""
        return cls(data.get(CERT, b""), data.get(KEY, b""))

    def to_data(self) -> dict[str, bytes]:
        return {CERT: self.certificate_pem, KEY: self.key_pem}

    @cached_property
    def certificate(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.certificate_pem)

    @cached_property
    def key(self) -> PrivateKey:
        return load_private_key(self.key_pem)

    @property
    def expires(self) -> datetime:
        return self.certificate.not_valid_after_utc

    @property
    def issued(self) -> datetime:
        return self.certificate.not_valid_before_utc + _BACKDATE

    @property
    def is_whole(self) -> bool:
        """Both parts parse, and belong together."""
        try:
            return self.certificate.public_key() == self.key.public_key()
        except (ValueError, UnsupportedAlgorithm):
            return False


@dataclass(frozen=True, kw_only=True)
class LeafSpec:
    common_name: str
    usages: tuple[Usage, ...]
    lifetime: timedelta
    organizations: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    """DNS names and IP addresses."""
    optional_hosts: tuple[str, ...] = ()
    """A new certificate has these too, but an existing one is not replaced for lacking them."""


@dataclass(frozen=True)
class Convention:
    """Where another project's certificates differ from ours, and its users may have noticed."""

    valid_from: datetime | None = None
    key_encipherment: bool = False


_OURS = Convention()


def new_authority(
    common_name: str,
    *,
    lifetime: timedelta,
    now: datetime,
    organizations: tuple[str, ...] = (),
    convention: Convention = _OURS,
) -> KeyPair:
    key = new_key()
    subject = _subject(common_name, organizations)
    draft = _draft(subject, key, now, now + lifetime, convention, is_authority=True)
    return _pair(draft.issuer_name(subject).sign(key, hashes.SHA256()), key)


def issue(
    spec: LeafSpec, authority: KeyPair, *, now: datetime, convention: Convention = _OURS
) -> KeyPair:
    key = new_key()
    subject = _subject(spec.common_name, spec.organizations)
    expires = min(now + spec.lifetime, authority.expires)
    draft = (
        _draft(subject, key, now, expires, convention, is_authority=False)
        .issuer_name(authority.certificate.subject)
        .add_extension(x509.ExtendedKeyUsage(spec.usages), critical=False)
    )
    # The authority's own identifier, since Go and OpenSSL do not derive it in the same way.
    for extension in authority.certificate.extensions:
        if isinstance(extension.value, x509.SubjectKeyIdentifier):
            parent = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value)
            draft = draft.add_extension(parent, critical=False)
    if names := _names(*spec.hosts, *spec.optional_hosts):
        draft = draft.add_extension(x509.SubjectAlternativeName(names), critical=False)
    return _pair(draft.sign(authority.key, hashes.SHA256()), key)


def signing_request(
    common_name: str, organizations: tuple[str, ...], hosts: tuple[str, ...] = ()
) -> tuple[bytes, bytes]:
    """And its new key."""
    key = new_key()
    draft = x509.CertificateSigningRequestBuilder().subject_name(
        _subject(common_name, organizations)
    )
    if hosts:
        draft = draft.add_extension(x509.SubjectAlternativeName(_names(*hosts)), critical=False)
    request = draft.sign(key, hashes.SHA256())
    return request.public_bytes(serialization.Encoding.PEM), private_pem(key)


def renewal_time(leaf: KeyPair, authority: KeyPair) -> datetime:
    """At two thirds of its life, unless a new leaf could not last any longer."""
    if leaf.expires >= authority.expires:
        return leaf.expires
    return leaf.issued + (leaf.expires - leaf.issued) * 2 / 3


def is_signed_by(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def is_current(leaf: KeyPair, spec: LeafSpec, authority: KeyPair, *, now: datetime) -> bool:
    allowed_names = set(_names(*spec.hosts)), set(_names(*spec.hosts, *spec.optional_hosts))
    return (
        leaf.is_whole
        and is_signed_by(leaf.certificate, authority.certificate)
        and set(leaf.certificate.subject) == set(_subject(spec.common_name, spec.organizations))
        and _listed(leaf.certificate, x509.SubjectAlternativeName) in allowed_names
        and _listed(leaf.certificate, x509.ExtendedKeyUsage) == set(spec.usages)
        and leaf.expires == min(leaf.issued + spec.lifetime, authority.expires)
        and now < renewal_time(leaf, authority)
    )


def is_for(certificate: x509.Certificate, host: str) -> bool:
    return set(_names(host)) <= _listed(certificate, x509.SubjectAlternativeName)


def hosts_of(certificate: x509.Certificate) -> list[str]:
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return [str(name.value) for name in names]


def _listed(
    certificate: x509.Certificate,
    extension: type[x509.SubjectAlternativeName] | type[x509.ExtendedKeyUsage],
) -> set[object]:
    found = (e.value for e in certificate.extensions if isinstance(e.value, extension))
    return set(next(found, ()))


def _names(*hosts: str) -> list[x509.GeneralName]:
    def name(host: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            return x509.DNSName(host.lower())

    return list(dict.fromkeys(map(name, hosts)))


def _subject(common_name: str, organizations: tuple[str, ...]) -> x509.Name:
    groups = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, name) for name in organizations]
    return x509.Name([*groups, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _draft(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    now: datetime,
    expires: datetime,
    convention: Convention,
    *,
    is_authority: bool,
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=convention.key_encipherment,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(convention.valid_from or now - _BACKDATE)
        .not_valid_after(expires)
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _pair(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> KeyPair:
    return KeyPair(certificate.public_bytes(serialization.Encoding.PEM), private_pem(key))
