"""Each cap is met by a target that was made for it, and broken parsers are found out."""

import asyncio
import re
import zlib
from itertools import count

import pytest

from tests.fuzz import harness, test_snapshots, test_tunnel, test_yaml
from tests.fuzz.harness import MIB, run


def raises_now_and_then(rng):
    assert rng.random() > 0.05, "unlucky"


def inflates(rng):
    zlib.decompress(zlib.compress(bytes(MIB)), bufsize=256 * MIB)


def leaks(rng, kept=[]):  # noqa: B006
    kept.append(bytearray(4 * MIB))


def backtracks(rng):
    re.fullmatch("(a+)+b", "a" * 80)


async def fails_in_a_callback(rng):
    asyncio.get_running_loop().call_soon(int, "no number")
    await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (raises_now_and_then, "unlucky"),
        (inflates, "MemoryError"),
        (leaks, "MemoryError"),
        (fails_in_a_callback, "no number"),
    ],
)
def test_a_fault_is_reported(target, words):
    passed, fault = run(target, "7", range(200))
    assert fault.startswith(f"SEED=7 CASE={passed} failed") and words in fault


def test_a_case_that_computes_without_end_is_stopped_where_it_is():
    _, fault = run(backtracks, "1", [0], cpu_seconds=0.1)
    assert "used up its CPU time" in fault and "in backtracks" in fault


def test_a_case_that_waits_without_end_is_stopped(monkeypatch):
    async def hangs(rng):
        await asyncio.Event().wait()

    monkeypatch.setattr(harness, "_LONGEST_WAIT", 1)
    assert "never ended" in run(hangs, "1", [0])[1]


def test_a_case_can_be_repeated_by_itself():
    passed, _ = run(raises_now_and_then, "1", range(200))
    assert passed and run(raises_now_and_then, "1", [passed])[0] == 0
    assert run(raises_now_and_then, "1", range(passed)) == (passed, None)


def test_a_budget_ends_a_run():
    passed, fault = run(lambda rng: None, "1", count(), budget=0.05)
    assert passed and not fault


@pytest.mark.parametrize(
    ("name", "broken", "test"),
    [
        (
            "tenants.snapshots.store.archive._nonce",
            lambda number, is_last: bytes(11) + bytes([is_last]),
            test_snapshots.test_a_snapshot_opens_only_as_it_was_written,
        ),
        (
            "tenants.nodes.tunnel.streams.Violation",
            KeyError,
            test_tunnel.test_no_frames_make_a_link_fail_or_leave_a_socket_open,
        ),
        ("kube.scalars._TRUE", "true", test_yaml.test_a_file_means_what_it_does_to_kubectl),
    ],
    ids=["frames-can-be-swapped", "another-error", "not-as-kubectl"],
)
def test_a_broken_parser_is_found_out(monkeypatch, name, broken, test):
    monkeypatch.setattr(f"tenantry.{name}", broken)
    assert "AssertionError" in run(test.target, "1", range(300))[1]
