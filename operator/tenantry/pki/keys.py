"""Private keys, in the PEM forms that Kubernetes' programs read."""

import base64

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def new_token_signing_key() -> PrivateKey:
    """RSA, because RS256 is the one algorithm that every verifier of OIDC tokens accepts."""
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def load_private_key(pem: bytes) -> PrivateKey:
    try:
        # Checking RSA's primes takes 50 ms a key, and these keys are our own.
        key = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
    except (TypeError, UnsupportedAlgorithm) as error:
        raise ValueError("the key is encrypted or of an unknown kind") from error
    if not isinstance(key, PrivateKey):
        raise ValueError("the key is neither ECDSA nor RSA")
    return key


def private_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def public_pem(key: PrivateKey) -> bytes:
    return key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def is_pair(public: bytes, private: bytes) -> bool:
    """Whatever the PEM block calls itself, as Kubernetes' programs do not look at that either."""
    body = b"".join(line for line in public.splitlines() if not line.startswith(b"-----"))
    known = serialization.load_der_public_key(base64.b64decode(body))
    return known == load_private_key(private).public_key()
