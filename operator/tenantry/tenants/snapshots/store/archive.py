"""The stored form of a snapshot, written and read as a stream.

docs/reference/compatibility.md gives the format.
Each frame is sealed under its number and under whether it is the last, so none can be changed,
moved or cut off unnoticed.
"""

import asyncio
import hashlib
import hmac
import json
import secrets
import struct
import zlib
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tenantry.kube.objects import Object
from tenantry.kube.problems import NeedsChange

_MAGIC, _FORMAT_VERSION = b"tenantry-snapshot", 1
# The magic, the version, a salt, and a mark by which a wrong key is told from damage.
_HEADER = struct.Struct(f">{len(_MAGIC)}sH32s8s")
HEADER_SIZE = _HEADER.size
# The length of what is sealed, and whether it is the last.
_FRAME = struct.Struct(">IB")
_FRAME_SIZE = 2**20
# Packed or not. It leaves room for data that does not shrink.
_LARGEST_FRAME = 2 * _FRAME_SIZE
_RECHECK_SECONDS = 15
DAMAGED, NOT_FOUND = "SnapshotDamaged", "SnapshotNotFound"


class Unusable(NeedsChange):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message, retry_in=_RECHECK_SECONDS)


async def seal(
    manifest: Object, database: AsyncIterable[bytes], key: bytes
) -> AsyncIterator[bytes]:
    salt = secrets.token_bytes(32)
    cipher, number = AESGCM(_derived(key, b"data", salt)), 0

    async def frame(plain: bytes, *, is_last: bool = False) -> bytes:
        nonlocal number
        packed = await asyncio.to_thread(zlib.compress, plain, 1)
        sealed = cipher.encrypt(_nonce(number, is_last), packed, None)
        number += 1
        return _FRAME.pack(len(sealed), is_last) + sealed

    if len(first := json.dumps(manifest).encode()) > _FRAME_SIZE:
        raise NeedsChange("TooLarge", "the tenant's keys take more than 1 MiB")
    yield _HEADER.pack(_MAGIC, _FORMAT_VERSION, salt, _derived(key, b"mark", salt)[:8])
    yield await frame(first)
    pending = bytearray()
    async for chunk in database:
        pending += chunk
        while len(pending) >= _FRAME_SIZE:
            yield await frame(bytes(pending[:_FRAME_SIZE]))
            del pending[:_FRAME_SIZE]
    yield await frame(bytes(pending), is_last=True)


async def unseal(
    stored: AsyncIterable[bytes], key: bytes, *, title: str
) -> AsyncGenerator[bytes, None]:
    """The manifest as JSON, and then the database, piece by piece."""
    chunks, pending = aiter(stored), bytearray()

    async def read(size: int) -> bytes:
        while len(pending) < size:
            if (chunk := await anext(chunks, None)) is None:
                raise Unusable(DAMAGED, f"{title} is truncated")
            pending.extend(chunk)
        taken = bytes(pending[:size])
        del pending[:size]
        return taken

    salt = check_header(await read(HEADER_SIZE), key, title=title)
    cipher, number, is_last = AESGCM(_derived(key, b"data", salt)), 0, False
    while not is_last:
        size, is_last = _FRAME.unpack(await read(_FRAME.size))
        try:
            if size > _LARGEST_FRAME:
                raise InvalidTag
            packed = cipher.decrypt(_nonce(number, is_last), await read(size), None)
            plain = await asyncio.to_thread(_unpacked, packed)
        except (InvalidTag, zlib.error):
            raise Unusable(DAMAGED, f"{title} is damaged, in frame {number}") from None
        yield plain
        number += 1
    if pending or await anext(chunks, None) is not None:
        raise Unusable(DAMAGED, f"{title} goes on after its end")


def _unpacked(packed: bytes) -> bytes:
    unpacker = zlib.decompressobj()
    plain = unpacker.decompress(packed, _LARGEST_FRAME)
    if not unpacker.eof:
        raise zlib.error("it is cut short, or too long")
    return plain


def check_header(header: bytes, key: bytes, *, title: str) -> bytes:
    """Returns the salt."""
    magic, version, salt, mark = _HEADER.unpack(header)
    if magic != _MAGIC:
        raise Unusable(DAMAGED, f"{title} is not a snapshot")
    if version != _FORMAT_VERSION:
        raise Unusable("SnapshotTooNew", f"{title} has the format {version}, of a newer release")
    if not hmac.compare_digest(mark, _derived(key, b"mark", salt)[:8]):
        raise Unusable("WrongKey", f"{title} was encrypted with another key")
    return bytes(salt)


def _derived(key: bytes, purpose: bytes, salt: bytes) -> bytes:
    return hmac.digest(key, purpose + salt, hashlib.sha256)


def _nonce(number: int, is_last: bool) -> bytes:
    return number.to_bytes(11) + bytes([is_last])
