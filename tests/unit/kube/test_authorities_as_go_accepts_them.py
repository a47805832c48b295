"""From 3.13 on, Python refuses a CA that lacks extensions. kubectl accepts it, and so do we."""

import base64
import ssl
from contextlib import suppress
from datetime import timedelta

import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tenantry.clusters.callback import OwnIdentity, server_context
from tenantry.kube.durations import now
from tenantry.kube.rest.tls import tls_context
from tenantry.pki import certificates, keys
from tenantry.render.transport import web

HOUR = timedelta(hours=1)


@pytest.fixture(autouse=True)
def defaults_of_python_3_13(monkeypatch):
    usual = ssl.create_default_context

    def strict(**options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)


def old_authority():
    """With no key identifier, as Go made them before 1.15."""
    key, name = keys.new_key(), x509.Name.from_rfc4514_string("CN=kubernetes")
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1)
    draft = draft.not_valid_before(now() - HOUR).not_valid_after(now() + HOUR)
    draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    pem = draft.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    return certificates.KeyPair(pem, keys.private_pem(key))


def shake_hands(client, server, name):
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    caller = client.wrap_bio(down, up, server_hostname=name)
    called = server.wrap_bio(up, down, server_side=True)
    for end in (caller, called):
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    caller.do_handshake()


def test_an_older_clusters_authority_is_trusted_and_the_name_is_still_checked():
    authority = old_authority()
    spec = certificates.LeafSpec(
        common_name="api", usages=(certificates.SERVER,), lifetime=HOUR, hosts=("api.test",)
    )
    server = server_context(certificates.issue(spec, authority, now=now()))
    pythons = ssl.create_default_context(cadata=authority.certificate_pem.decode())
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(pythons, server, "api.test")

    trust = {"certificate-authority-data": base64.b64encode(authority.certificate_pem)}
    shake_hands(tls_context(trust, {}), server, "api.test")
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        shake_hands(tls_context(trust, {}), server, "other.test")


def test_the_operators_own_certificate_passes_the_strict_rules():
    """A restore's pod checks it with Python's defaults."""
    identity = OwnIdentity("127.0.0.1")
    pythons = ssl.create_default_context(cadata=identity.authority.decode())
    shake_hands(pythons, identity.server_context(), "127.0.0.1")


def test_so_is_that_of_a_chart_repository_or_a_registry():
    authority = old_authority()
    spec = certificates.LeafSpec(
        common_name="charts", usages=(certificates.SERVER,), lifetime=HOUR, hosts=("charts.test",)
    )
    adapter = web._Adapter({"ca.crt": authority.certificate_pem})
    request = requests.Request("GET", "https://charts.test").prepare()
    ours = adapter.build_connection_pool_key_attributes(request, True)[1]["ssl_context"]
    shake_hands(ours, server_context(certificates.issue(spec, authority, now=now())), "charts.test")
