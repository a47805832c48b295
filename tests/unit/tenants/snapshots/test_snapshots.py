import json
import zlib
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from tenantry.api.snapshots import ClusterSnapshot
from tenantry.api.wellknown import STORED_AS
from tenantry.kube.objects import Key
from tenantry.kube.problems import NeedsChange
from tenantry.pki.certificates import new_authority
from tenantry.tenants.runtime.versions import check_step
from tenantry.tenants.sleep.sleep import user_activity
from tenantry.tenants.snapshots.backup.schedule import slots_around, surplus, trouble
from tenantry.tenants.snapshots.store.archive import seal, unseal
from tenantry.tenants.snapshots.store.records import (
    Record,
    id_from,
    may_be_named,
    path_of,
    unique_name,
)
from tenantry.tenants.snapshots.store.retired import cutoff_of, surviving_keys

KEY = b"k" * 32


async def stream(*chunks):
    for chunk in chunks:
        yield chunk


async def sealed(*chunks):
    return b"".join([piece async for piece in seal({"tenant": "a"}, stream(*chunks), KEY)])


async def opened(stored, key=KEY):
    manifest, *pieces = [p async for p in unseal(stream(stored[:7], stored[7:]), key, title="it")]
    return json.loads(manifest), b"".join(pieces)


@pytest.mark.parametrize("size", [0, 1, 2**20, 2**21 + 1])
async def test_what_is_sealed_comes_back(size):
    database = (bytes(range(256)) * 9000)[:size]
    assert await opened(await sealed(database[:5], database[5:])) == ({"tenant": "a"}, database)


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.booleans())
async def test_no_cut_and_no_changed_byte_goes_unnoticed(place, is_cut):
    stored = bytearray(await sealed(b"data" * 100))
    place %= len(stored)
    stored[place] ^= 1
    with pytest.raises(NeedsChange):
        await opened(bytes(stored[:place] if is_cut else stored))


async def test_nothing_may_follow_the_last_frame():
    stored = await sealed(b"data")
    for chunks in ([stored + b"x"], [stored, b"x"]):
        with pytest.raises(NeedsChange, match="goes on after its end"):
            [piece async for piece in unseal(stream(*chunks), KEY, title="it")]


async def test_every_bit_of_the_last_frames_flag_counts():
    *start, last = [piece async for piece in seal({}, stream(b"data"), KEY)]
    with pytest.raises(NeedsChange, match="damaged"):
        await opened(b"".join([*start, last[:4], b"\3", last[5:]]))


@pytest.mark.parametrize("packed", [b"no zlib", zlib.compress(bytes(3 * 2**20))], ids=len)
async def test_a_frame_that_does_not_unpack_to_a_frames_size_is_damage(monkeypatch, packed):
    monkeypatch.setattr(zlib, "compress", lambda *_: packed)
    with pytest.raises(NeedsChange, match="damaged, in frame 0"):
        await opened(await sealed(b"data"))


async def test_no_snapshot_is_written_that_would_not_open():
    with pytest.raises(NeedsChange, match="more than 1 MiB"):
        await anext(seal({"keys": "k" * 2**20}, stream(), KEY))


@pytest.mark.parametrize(
    "fields",
    [
        {"header": "no hex"},
        {"header": "00"},
        {"namespaceUids": []},
        {"checkedAt": "2030-01-01T00:00:00"},
        {"releasedAt": "9999-12-31T00:00:00Z"},
    ],
    ids=str,
)
def test_a_record_that_could_not_be_worked_with_is_none(fields):
    with pytest.raises(ValidationError):
        Record.model_validate_json(json.dumps({"path": "a/b.snapshot", "id": "1", **fields}))


async def test_the_first_format_still_opens():
    stored = bytes.fromhex(
        "74656e616e7472792d736e617073686f7400016b2d61ec2d3ea4c29e97012abb65935b3fb95ecda71d4a91dd"
        "c337987defa732f6f2e50e42cc48470000002700622c30fe624d6684d7a3c14caa6a00cb8cbe286ef3d6be26"
        "312f803b2ef96c2e4d60d6b7464ccf0000001c01fb8c3ce8377f366d53292fd42114a3e99f660f7d1259f054"
        "26afc54d"
    )
    assert await opened(stored) == ({"tenant": "a"}, b"data")
    with pytest.raises(NeedsChange, match="another key"):
        await opened(stored, b"other" * 8)


@pytest.mark.parametrize(
    ("schedule", "last", "following"),
    [("0 3 * * *", (1, 3), (2, 3)), ("@hourly", (1, 12), (1, 13)), ("* 0 3 * * *", (1, 3), (2, 3))],
)
def test_slots(schedule, last, following):
    moment = datetime(2030, 1, 1, 12, 0, 0, 500, UTC)
    assert [(t.day, t.hour) for t in slots_around(schedule, moment)] == [last, following]


def scheduled(states):
    """Oldest first: good, damaged, failed, being taken, or back from a backup of the host."""

    def snapshot(day, state):
        annotations = {STORED_AS: "x"} if state in "gdb" else {}
        created = f"2030-01-0{day}T00:00:00Z"
        ready = {"type": "Ready", "status": str(state == "g"), "message": state}
        return {
            "metadata": {
                "name": str(day),
                "creationTimestamp": created,
                "annotations": annotations,
            },
            "spec": {"virtualClusterName": "shop"},
            "status": {"conditions": [ready] * (state != "t"), "sha256": "x" * (state in "gd")},
        }

    return [ClusterSnapshot.of(snapshot(day, state)) for day, state in enumerate(states, 1)]


@pytest.mark.parametrize(
    ("states", "doomed"),
    [("gggtff", "15"), ("ggdd", ""), ("ddddf", ""), ("gdgdg", "12"), ("bbgg", ""), ("fff", "12")],
)
def test_only_good_snapshots_count_towards_those_kept(states, doomed):
    snapshots = scheduled(states)
    found = [s.wire() for s in surplus(snapshots, 2, [s for s in snapshots if s.is_true("Ready")])]
    assert "".join(sorted(s["metadata"]["name"] for s in found)) == doomed


@pytest.mark.parametrize(("states", "named"), [("fg", None), ("gft", "2"), ("gd", "2"), ("", None)])
def test_the_newest_outcome_says_whether_a_schedule_is_failing(states, named):
    message = trouble(scheduled(states))
    assert (message and message.split()[3]) == named


@given(st.from_regex(r"[a-z]([a-z.-]{0,198}[a-z])?", fullmatch=True), st.booleans())
def test_a_file_is_found_by_its_name_and_by_its_unique_name(name, is_spare):
    snapshot_id = id_from(name)
    unique = unique_name(name, snapshot_id)
    record = Record(path=path_of(Key("a", unique if is_spare else name)), id=snapshot_id)
    assert record.unique_name == unique
    assert may_be_named(record.path, name)
    assert may_be_named(record.path, unique)
    assert not may_be_named(record.path, f"0{name}")


@pytest.mark.parametrize(("retention_days", "day"), [(1, 11), (20, 21)])
def test_a_shorter_retention_elsewhere_breaks_no_promise(retention_days, day):
    record = Record.model_validate_json(
        '{"version":1,"path":"a/b.snapshot","id":"0123456789","holders":["x"],'
        '"releasedAt":"2030-01-01T00:00:00Z","expiresAt":"2030-01-11T00:00:00Z"}'
    )
    assert record.holder is None
    assert record.expiry(retention_days * 86400).day == day


def authority(day):
    issued = datetime(2030, 1, day, tzinfo=UTC)
    return new_authority("ca", lifetime=timedelta(days=99), now=issued).to_data()


@pytest.mark.parametrize(
    ("in_snapshot", "at_rotation", "survivor"),
    [
        ((1,), None, 1),
        ((1,), (1, 2), None),
        ((1,), (2,), None),
        ((2,), (1, 2), 2),
        ((1, 2), None, 2),
        ((1, 2), (2, 3), None),
        ((5,), (5, 4), None),
    ],
)
def test_no_ca_survives_its_rotation(in_snapshot, at_rotation, survivor):
    authorities = {day: authority(day) for day in range(1, 6)}

    def keys(days):
        return dict(zip(("root-ca", "root-ca-next"), map(authorities.get, days), strict=False))

    kept = surviving_keys(keys(in_snapshot), cutoff_of(keys(at_rotation or in_snapshot)))
    assert kept == ({"root-ca": authorities[survivor]} if survivor else {})


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        ("1.33.4", None),
        ("v1.34.0", None),
        ("mirror:5000/api:v1.33.3", "Downgrade"),
        ("v1.35.0", "SkippedVersion"),
        ("api:latest", None),
    ],
)
def test_a_step_goes_up_by_at_most_a_minor_version(target, reason):
    try:
        check_step("v1.33.4", target)
    except NeedsChange as refusal:
        assert refusal.reason == reason
    else:
        assert reason is None


@pytest.mark.parametrize(("agent", "counts"), [("kubectl/v1", True), ("tenantry/0.1.0", False)])
def test_the_operators_own_requests_are_no_use(agent, counts):
    event = {"kind": "Event", "userAgent": agent, "stageTimestamp": "2030-01-01T00:00:00.1Z"}
    line = json.dumps(event, separators=(",", ":")).encode()
    assert bool(user_activity(line)) == counts
    assert user_activity(line[:-5]) is user_activity(b"I1225 a log line") is None
