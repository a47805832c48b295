"""What becomes of a snapshot's file. Only taking one needs a tenant, so most are planted."""

import hashlib
import os
from datetime import datetime, timedelta

import pytest

from tests.support import leftovers, store
from tests.support.care import cli
from tests.support.objects import namespace_named, virtual_cluster
from tests.support.store import after_a_survey, cluster_snapshot, hand_over, held, shown
from tests.support.waiting import eventually

KIND, OPERATORS = "clustersnapshot", "tenantry-system"


def delete(host, name, namespace):
    host.api.delete(KIND, name, namespace)
    host.wait_gone(KIND, name, namespace)


@pytest.mark.long
def test_a_backup_outlives_its_namespace_and_opens_no_door(host, namespace):
    file, uid = held(host, namespace, "s"), store.uid_of(host, namespace)
    backup = store.as_restored(host.get(KIND, "s", namespace))
    host("delete", "namespace", namespace)
    assert file.exists()
    eventually(lambda: shown(host, namespace, OPERATORS).get("s", {}).get("state") == "Kept")
    assert f"hand-over {namespace} --from {uid}" in cli(host, "snapshots", "-A")

    host.api.create(namespace_named(namespace))
    host.api.create(backup)
    host.wait_ready(KIND, "s", namespace, status="False", reason="NeedsHandover", says=uid)
    assert not shown(host, namespace)
    delete(host, "s", namespace)
    host.api.create(virtual_cluster("shop", namespace, restoreFrom="s"))
    host.wait_ready("vc", "shop", namespace, status="False", reason="NeedsHandover")
    host("delete", "vc", "shop", "-n", namespace)

    mistyped = host.cli("hand-over", namespace, f"--from={uid[:-1]}{int(uid[-1] == '0')}")
    assert f"typing error; things are kept for {uid}" in mistyped.stderr
    assert "restore the snapshot s." in host.cli("hand-over", namespace, f"--from={uid}").stdout
    eventually(lambda: shown(host, namespace) and not shown(host, namespace, OPERATORS))
    host.api.create(backup)
    host.wait_ready(KIND, "s", namespace)
    eventually(lambda: "expiresAt" not in shown(host, namespace)["s"])
    delete(host, "s", namespace)
    assert not file.exists()


@pytest.mark.long
def test_only_what_was_released_expires_and_only_after_30_days(host, namespace):
    orphan, elsewhere = held(host, namespace, "orphan"), store.plant(host, namespace, "elsewhere")
    host("delete", KIND, "orphan", "-n", namespace, "--cascade=orphan")
    expires = eventually(lambda: shown(host, namespace).get("orphan", {}).get("expiresAt"))
    assert (datetime.fromisoformat(expires) - host.clock.now() + timedelta(hours=1)).days == 30

    host.clock.advance(days=29)
    after_a_survey(host, lambda: "elsewhere" in shown(host, namespace))
    assert orphan.exists()
    host.clock.advance(days=2)
    after_a_survey(host, lambda: "orphan" not in shown(host, namespace))
    assert not orphan.exists()
    assert elsewhere.exists()
    assert shown(host, namespace)["elsewhere"]["state"] == "Unclaimed"


def test_deleting_that_very_snapshot_deletes_its_file(host, namespace):
    file = held(host, namespace, "s")
    eventually(lambda: shown(host, namespace).get("s", {}).get("state") == "Ready")
    row = cli(host, "snapshots", "-n", namespace).splitlines()[1].split()
    assert row == ["s", "shop", "2020-01-01T00:00:00Z", str(file.stat().st_size), "Ready", "-"]
    delete(host, "s", namespace)
    assert not list(file.parent.iterdir())
    eventually(lambda: not shown(host, namespace))


def test_a_file_that_is_not_its_own_is_neither_taken_nor_deleted(host, namespace):
    file, other = store.plant(host, namespace, "s"), held(host, namespace, "other")
    host.api.create(cluster_snapshot("s", namespace))
    host.wait_ready(KIND, "s", namespace, status="False", reason="NoTenant", says="dev/adopt")
    copy = store.as_restored(host.get(KIND, "other", namespace))
    host.api.create({**copy, "metadata": {**copy["metadata"], "name": "copy"}})
    host.wait_ready(KIND, "copy", namespace, status="False", reason="NameTaken")
    delete(host, "s", namespace)
    delete(host, "copy", namespace)
    assert file.exists()
    assert other.exists()

    store.plant(host, namespace, "other")
    delete(host, "other", namespace)
    assert other.exists()


def test_a_new_snapshot_is_stored_beside_an_old_file_of_its_name(host, shared_tenant, unique):
    name, namespace = unique("twice-"), leftovers.SHARED
    old = store.plant(host, namespace, name, tenant="plain", namespaceUid="of-the-last-team")
    content = old.read_bytes()
    host.api.create(cluster_snapshot(name, namespace, "plain"))
    status = host.wait_ready(KIND, name, namespace)["status"]
    new = old.with_name(status["file"])
    assert hashlib.sha256(new.read_bytes()).hexdigest() == status["sha256"]
    assert status["takenAt"] > "2021"
    delete(host, name, namespace)
    assert not new.exists()
    assert old.read_bytes() == content
    old.unlink()


def flip(file):
    content = bytearray(file.read_bytes())
    content[-1] ^= 1
    file.write_bytes(content)


def flip_unseen(file):
    before = file.stat()
    flip(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("harm", "days", "reason"),
    [
        (flip, 0, "SnapshotDamaged"),
        (lambda file: file.write_bytes(b"cut"), 0, "SnapshotDamaged"),
        (lambda file: file.unlink(), 0, "SnapshotNotFound"),
        pytest.param(flip_unseen, 8, "SnapshotDamaged", marks=pytest.mark.long),
    ],
)
def test_ready_follows_the_file(host, namespace, harm, days, reason):
    def has_reason(wanted):
        return host.get(KIND, "s", namespace)["status"]["conditions"][0]["reason"] == wanted

    file = held(host, namespace, "s")
    content = file.read_bytes()
    harm(file)
    host.clock.advance(days=days)
    after_a_survey(host, lambda: has_reason(reason))
    file.write_bytes(content)
    after_a_survey(host, lambda: has_reason("Stored"))


def test_an_earlier_upload_of_the_same_snapshot_that_ends_late_takes_its_place(host, namespace):
    def status():
        return host.get(KIND, "s", namespace)["status"]

    uid, earlier = "of-its-taker", "2019-12-31T23:59:00Z"
    store.plant(host, namespace, "s", snapshotUid=uid)
    store.adopt(host, namespace, "s")
    host.wait_ready(KIND, "s", namespace)
    file = store.plant(host, namespace, "s", snapshotUid=uid, takenAt=earlier)
    after_a_survey(host, lambda: status()["takenAt"] == earlier)
    host.wait_ready(KIND, "s", namespace)
    assert status()["sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()

    store.plant(host, namespace, "s", snapshotUid="of-another")
    after_a_survey(host, lambda: status()["conditions"][0]["reason"] == "SnapshotDamaged")


def test_what_an_old_upload_left_is_removed(host, namespace):
    file = store.plant(host, namespace, "s")
    (left := file.with_name("s.snapshot#1")).write_bytes(b"half")
    os.utime(left, (0, 0))
    after_a_survey(host, lambda: not left.exists())
    assert file.exists()


def test_a_backup_of_the_first_release_belongs_to_nobody_until_it_is_handed_over(host, namespace):
    store.plant(host, namespace, "s", is_old=True)
    host.api.create(cluster_snapshot("s", namespace, finalizers=["tenantry.dev/stored"]))
    host.wait_ready(KIND, "s", namespace, status="False", says="--from unknown")
    hand_over(host, namespace, "unknown")
    host.clock.advance(seconds=5)
    assert host.wait_ready(KIND, "s", namespace)["status"]["takenAt"] == "2020-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("plan", "cause"),
    [({"schedule": "* * * * * *"}, "five fields"), ({"schedule": "@daily", "keep": 367}, "366")],
)
def test_a_schedule_without_bounds_is_refused(host, namespace, plan, cause):
    with pytest.raises(AssertionError, match=cause):
        host.api.create(virtual_cluster("greedy", namespace, snapshots=plan))
