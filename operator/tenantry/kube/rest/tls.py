"""TLS towards an API server: whom we trust, what we present, and how much memory it takes."""

import base64
import re
import ssl
import tempfile

from tenantry.kube.objects import Object

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
KEY_PAIR = ("client-certificate-data", "client-key-data")
_BUFFER_BYTES = 32 * 1024


def shrink_buffer(transport: object) -> None:
    """asyncio fills 256 KiB for each TLS connection, and every watch is one. A record has 16 KiB.

    It has no setting for that, so this reaches into the connection. A test shows that it still can.
    """
    tls = getattr(transport, "_ssl_protocol", None)
    if tls and tls.max_size > _BUFFER_BYTES:
        tls.max_size, tls._ssl_buffer = _BUFFER_BYTES, bytearray(_BUFFER_BYTES)
        tls._ssl_buffer_view = memoryview(tls._ssl_buffer)


def tls_context(cluster: Object, user: Object) -> ssl.SSLContext:
    try:
        authorities = None
        if data := cluster.get("certificate-authority-data"):
            # With none in it, the machine's own authorities must not be trusted in their place.
            authorities = b"\n".join(_CERTIFICATE.findall(base64.b64decode(data))).decode() or "-"
        tls = ssl.create_default_context(cadata=authorities)
    except (ValueError, ssl.SSLError):
        raise ValueError("its certificate-authority is a broken certificate") from None
    # Go's rules: an older cluster's CA lacks extensions, and any certificate can be the anchor.
    tls.verify_flags = tls.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    if "insecure-skip-tls-verify" in cluster:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    present(tls, user)
    return tls


def present(tls: ssl.SSLContext, user: Object) -> None:
    if KEY_PAIR[0] not in user:
        return
    try:
        # The ssl module reads a client's key only from a file.
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(b"\n".join(base64.b64decode(user[name]) for name in KEY_PAIR))
            tls.load_cert_chain(file.name, password="")
    except (KeyError, ValueError, ssl.SSLError):
        raise ValueError("its user has a broken certificate or key") from None
