"""The decisions that bound the syncer's memory and work, and its condition."""

import random
import string
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenantry.cli.cluster.tables import print_tenants
from tenantry.cli.status.objects import trouble
from tenantry.kube import kinds
from tenantry.syncer.engine.condition import PERIOD, SyncCondition
from tenantry.syncer.kinds import discover
from tenantry.syncer.network.hostnames import overlap_with
from tenantry.syncer.tenant.copies import DIGEST, Copies
from tenantry.syncer.tenant.quota import Need, OverQuota, QuotaTracker
from tests.support.objects import virtual_cluster
from tests.support.workloads import claim, pod, service

KINDS = discover()
PODS = KINDS[kinds.PODS]
NOISE = "".join(random.Random(1).choices(string.ascii_letters, k=20_000))


@pytest.mark.parametrize(
    ("resource", "obj"),
    [
        (kinds.PODS, pod("a") | {"status": {"phase": "Running", "message": NOISE}}),
        (kinds.PODS, pod("a", metadata={"labels": {NOISE[n : n + 9]: "" for n in range(5000)}})),
        (kinds.PODS, pod("a", metadata={"annotations": {"tenantry.dev/field-1": NOISE}})),
        (kinds.SERVICES, service("a", type="ClusterIP", ports=[{"port": n} for n in range(9999)])),
        (kinds.CLAIMS, claim("a", accessModes=["ReadWriteOnce"] * 9999)),
    ],
)
def test_a_large_copy_is_kept_small_with_our_marks_and_shows_its_changes(resource, obj):
    obj["metadata"].setdefault("annotations", {})[DIGEST] = "mark"
    kept = KINDS[resource].as_copy(obj).packed()
    assert len(str(kept.obj)) < 500
    assert kept.note(DIGEST) == "mark"
    assert kept == KINDS[resource].as_copy(obj).packed()
    obj["metadata"]["annotations"]["example.com/new"] = ""
    assert kept != KINDS[resource].as_copy(obj).packed()


def test_a_usual_copy_is_kept_whole():
    copy = PODS.as_copy(pod("a", metadata={"labels": {"a": "b"}}) | {"status": {"a": [1]}})
    assert (copy.packed().obj, copy.packed().cut_from) == (copy.obj, None)


def test_the_names_that_pods_mention_have_a_quota():
    copies = Copies(on_room=lambda: None, on_unused=None)
    secrets = [{"name": f"{number:0>250}"} for number in range(5000)]
    copies.note_created(PODS.as_copy(pod("a", imagePullSecrets=secrets)))
    with pytest.raises(OverQuota, match="name too many"):
        copies.reserving(PODS.as_copy(pod("b", imagePullSecrets=secrets)), {}).__enter__()


@given(st.integers(0, 9), st.integers(0, 5), st.lists(st.integers(1, 6), max_size=8))
def test_those_that_are_woken_fit_together_and_no_other_would(used, granted, wishes):
    def need(user, amount):
        return Need(user, {"pods": Decimal(amount)})

    tracker = QuotaTracker()
    tracker.enter("others", {"pods": Decimal(used)})
    needs = {place: need(place, wish) for place, wish in enumerate(wishes)}
    woken = list(tracker.fitting(needs, [need("granted", granted)], {"pods": 10}))
    left = 10 - used - granted - sum(wishes[place] for place in woken)
    assert left >= 0 or not woken
    assert all(wish > left for place, wish in enumerate(wishes) if place not in woken)


HOSTS = st.sampled_from(["a", "b.a", "ba", "c.b.a", "c.a", "*.a", "*.b.a", "*.ba", "*.b"])


@given(HOSTS, st.lists(HOSTS, max_size=3))
def test_hosts_overlap_if_they_are_equal_or_a_wildcard_covers_the_other(host, others):
    def covers(one, other):
        return one == other or (one.startswith("*.") and other.endswith(one[1:]))

    assert overlap_with(others)(host) == any(covers(host, o) or covers(o, host) for o in others)


@pytest.mark.parametrize(
    ("before", "looks", "shown"),
    [
        # At each look: a letter for a fault, a dot for none, a dash while it is catching up.
        (None, "--aaaaa.aaaaaa..", "................"),
        (None, "aaaaaaaa..", "......aa.."),
        (None, "abababababab", "............"),
        (None, "aaaaaaabbbbbbb.", "......aaaaaaab."),
        (None, "aaaaaaabcbcbcbcbc", "......aaaaaaaa..."),
        ("a", "---aaaaaaaa.", "aaaaaaaaaaa."),
        ("a", "---..", "aaa.."),
        ("a", "--bbbbbbbb", "aaaaaaaabb"),
    ],
)
def test_the_condition_shows_what_lasts_and_outlasts_a_restart(before, looks, shown):
    condition, message, seen = SyncCondition(0), before, ""
    for count, look in enumerate(looks):
        faults = {look: look} if look.isalpha() else {}
        message = condition.judge(faults, message, is_idle=look != "-", now=count * PERIOD)
        seen += message or "."
    assert seen == shown


def test_the_commands_show_a_ready_tenant_that_is_not_synced(capsys):
    tenant = virtual_cluster("shop")
    tenant["metadata"] |= {"generation": 1, "creationTimestamp": "2026-01-01T00:00:00Z"}
    tenant["status"] = {"conditions": [{"type": "Ready", "status": "True"}]}
    assert trouble(tenant) is None
    condition = {"type": "NotSynced", "status": "True", "reason": "NotSynced", "message": "why"}
    tenant["status"]["conditions"].append(condition)
    assert trouble(tenant) == ("NotSynced", "why")
    print_tenants([tenant], None, with_namespace=False)
    assert capsys.readouterr().out.endswith("why\n")
