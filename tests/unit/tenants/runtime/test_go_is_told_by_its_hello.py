import ssl
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenantry.tenants.runtime.proxy import is_from_go


def hello(suites, session_id):
    listed = bytes.fromhex(suites)
    return b"".join(
        [bytes(43), bytes([len(session_id)]), session_id, len(listed).to_bytes(2), listed, b"\1\0"]
    )


@pytest.mark.parametrize(
    ("suites", "expected"),
    [
        ("c02b c02f 1301 1302 1303", True),
        ("1302 1303 1301 c02c 00ff", False),
        ("1302 1303 1301", False),
        ("c02b c013", False),
        ("", False),
    ],
)
@given(session_id=st.binary(max_size=32))
def test_only_the_order_of_the_suites_counts(suites, expected, session_id):
    assert is_from_go(hello(suites, session_id)) == expected


def test_a_list_that_is_cut_short_has_no_last_suite():
    assert not is_from_go(hello("c013 c02b", b"")[:-3])


@pytest.mark.parametrize("lowest", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_no_part_of_openssls_hello_is_taken_for_gos(lowest):
    tls, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    tls.minimum_version = lowest
    with suppress(ssl.SSLWantReadError):
        tls.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="tenant").do_handshake()
    whole = sent.read()
    assert whole
    assert not any(is_from_go(whole[:length]) for length in range(len(whole) + 1))
