"""A snapshot's frames and its record, which come from a store that others may write to."""

import json
import zlib
from datetime import UTC, datetime
from functools import cache
from unittest import mock

from pydantic import ValidationError

from tenantry.tenants.snapshots.store import archive
from tenantry.tenants.snapshots.store.archive import HEADER_SIZE, Unusable
from tenantry.tenants.snapshots.store.backend import File
from tenantry.tenants.snapshots.store.records import Entry, Record
from tests.fuzz.harness import MIB, fuzz
from tests.fuzz.inputs import mutated, pieces, size, stream

KEY = b"k" * 32
NOW = datetime(2030, 1, 1, tzinfo=UTC)


async def sealed(rng, manifest, database):
    """The header and the frames, which are small so that there are several."""
    with (
        mock.patch.object(archive, "_FRAME_SIZE", 100),
        mock.patch("secrets.token_bytes", rng.randbytes),
    ):
        return [part async for part in archive.seal(manifest, stream(pieces(rng, database)), KEY)]


async def opened(rng, stored):
    """What it gave, and whether it came to its end."""
    found = []
    try:
        async for piece in archive.unseal(stream(pieces(rng, stored)), KEY, title="it"):
            found.append(piece)
    except Unusable:
        return found, False
    return found, True


@fuzz(cases=150)
async def test_a_snapshot_opens_only_as_it_was_written(rng):
    manifest, database = {"tenant": "é" * size(rng, 9)}, rng.randbytes(size(rng, 500))
    parts = await sealed(rng, manifest, database)
    whole, (one, other) = b"".join(parts), (rng.randrange(len(parts)) for _ in range(2))
    match rng.randrange(7):
        case 0:
            parts[one], parts[other] = parts[other], parts[one]
        case 1:
            del parts[one : one + size(rng, 3)]
        case 2:
            parts.insert(one + 1, parts[other])
        case 3:
            parts[one] = (await sealed(rng, manifest, database))[one]
        case 4:
            parts[one] = mutated(rng, parts[one][:5]) + parts[one][5:]
        case 5:
            parts[one] = mutated(rng, parts[one])
    found, is_whole = await opened(rng, stored := b"".join(parts))
    expected = json.dumps(manifest).encode() + database
    assert is_whole == (stored == whole)
    assert b"".join(found) == expected if is_whole else expected.startswith(b"".join(found))


@cache
def bomb():
    packer = zlib.compressobj()
    first, more = (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + more * 1000


@fuzz(cases=100)
async def test_frames_that_have_the_right_key_may_still_hold_anything(rng):
    def spoilt(plain, level, compress=zlib.compress):
        good = compress(plain, level)
        return bomb() if rng.random() < 0.01 else rng.choice([good, good, mutated(rng, good)])

    with mock.patch("zlib.compress", spoilt):
        parts = await sealed(rng, {}, database := b"etcd" * size(rng, 60))
    found, is_whole = await opened(rng, b"".join(parts))
    assert not is_whole or b"".join(found) == b"{}" + database


HEADER = (b"tenantry-snapshot\0\1".ljust(HEADER_SIZE, b"s")).hex()
RECORD = {
    "version": 1,
    "path": "team/nightly.snapshot",
    "id": "0123456789",
    "namespaceUids": ["a"],
    "holders": ["b"],
    "size": 100,
    "sha256": "ab" * 32,
    "header": HEADER,
    "releasedAt": "2029-12-01T00:00:00Z",
    "expiresAt": "2029-12-31T00:00:00Z",
    "checkedAt": "2029-12-30T00:00:00.5Z",
    "checkedVersion": "v",
}
VALUES = [
    *(None, True, 0, -1, 2**64, 1e300, "", "x", "ab", "\ud800", [], [""], {}, HEADER + "00"),
    *("2030-01-01", "2030-01-01T00:00:00", "9999-12-31T23:59:59-23:00", "0001-01-01T00:00:00Z"),
]


@fuzz(cases=1500)
def test_a_record_is_refused_or_can_be_worked_with(rng):
    changes = {rng.choice([*RECORD, "holder", "new"]): rng.choice(VALUES) for _ in range(2)}
    text = json.dumps(RECORD | changes).encode()
    if rng.random() < 0.5:
        text = mutated(rng, json.dumps(RECORD).encode(), [b'"', b"[", b"9", b"\\u", b"/"])
    try:
        record = Record.model_validate_json(text)
    except ValidationError:
        return
    entry = Entry(record, File(size=100, version="v"), None)
    assert isinstance(entry.fault(KEY, "it"), Unusable | None)
    assert entry.is_check_due(NOW) in (True, False)
    assert ((record.expiry(10 * 365 * 86400) or NOW).astimezone(UTC) - NOW).days < 10**7
    assert record.unique_name and isinstance(record.namespace_uids[-1], str)
    again = Record.model_validate_json(record.model_dump_json(by_alias=True, exclude_none=True))
    assert all(getattr(again, name) == getattr(record, name) for name in Record.model_fields)
