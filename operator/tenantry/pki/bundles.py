"""Bundles: the authorities that are trusted, kept apart from the one that signs."""

import re
from collections.abc import Iterable

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

_BLOCK = re.compile("-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")


def read_bundle(text: str) -> tuple[list[x509.Certificate], bool]:
    """The certificates that can be read, and whether that was every block of the text."""
    found = []
    for block in _BLOCK.findall(text):
        try:
            found.append(x509.load_pem_x509_certificate(block.encode()))
        except ValueError:
            continue
    return found, len(found) == text.count("-----BEGIN") and bool(found or not text.strip())


def write_bundle(certificates: Iterable[x509.Certificate]) -> str:
    return "".join(c.public_bytes(Encoding.PEM).decode() for c in dict.fromkeys(certificates))
