"""The first bytes from whoever calls a tenant that sleeps."""

from tenantry.tenants.runtime.proxy import is_from_go
from tests.fuzz.harness import fuzz
from tests.fuzz.inputs import mutated, size

NEW = [b"\x13\x01", b"\x13\x02", b"\x13\x03"]
OLD = [b"\xc0\x2b", b"\xc0\x2f", b"\xc0\x13", b"\xcc\xa9", b"\x00\x13", b"\x00\xff", b"\x0a\x0a"]


def counted(data, width):
    return len(data).to_bytes(width) + data


def hello(rng, suites):
    start = b"\3\3" + rng.randbytes(32) + counted(rng.randbytes(size(rng, 32)), 1)
    body = start + counted(b"".join(suites), 2) + b"\1\0" + counted(rng.randbytes(size(rng, 99)), 2)
    return b"\x16\3\1" + counted(b"\1" + counted(body, 3), 2)


@fuzz(cases=500)
def test_only_a_whole_list_of_suites_in_gos_order_is_taken_for_gos(rng):
    suites = rng.choices(NEW + OLD, k=size(rng, 12))
    is_gos = bool(suites) and suites[0] in OLD and suites[-1] in NEW
    assert is_from_go(whole := hello(rng, suites)) is is_gos
    assert is_gos or not any(is_from_go(whole[:length]) for length in range(len(whole)))
    assert is_from_go(mutated(rng, whole)) in (True, False)
