"""The parity suite's verdicts can fail."""

import pytest

from tests.parity.scenario import Outcome, Refused, Same, Scenario, Shown, Warned
from tests.parity.side import Refusal


def saw(*warnings, **seen):
    return Outcome(seen, None, frozenset(warnings))


def failed(error):
    return Outcome(None, error, frozenset())


HOST = saw(a=1, b=2)


@pytest.mark.parametrize(
    ("declared", "passing", "failing"),
    [
        (Same(), HOST, [saw(a=1, b=3), saw("hm", a=1, b=2), failed(Refusal(403, "no"))]),
        (
            Refused("hostPath"),
            failed(Refusal(403, "no hostPath")),
            [HOST, failed(Refusal(403, "no")), failed(Refusal(500, "hostPath")), failed(OSError())],
        ),
        (
            Warned("port", about=("b",)),
            saw("no port", a=1, b=0),
            [HOST, saw("hm", a=1, b=2), saw("no port", a=0, b=2), failed(Refusal(403, "port"))],
        ),
        (Shown({"b": 3}), saw(a=1, b=3), [HOST, saw(a=0, b=3)]),
    ],
)
def test_a_tenant_passes_only_with_what_was_declared(declared, passing, failing):
    scenario = Scenario(print, declared)
    scenario.judge(HOST, passing)
    for tenant in failing:
        with pytest.raises(AssertionError):
            scenario.judge(HOST, tenant)


@pytest.mark.parametrize("both", [saw(), saw(a=[]), saw(a=False), failed(AssertionError())])
def test_two_sides_that_show_nothing_do_not_pass(both):
    with pytest.raises(AssertionError, match="the host"):
        Scenario(print).judge(both, both)


def test_own_nodes_may_show_no_difference_but_their_address():
    scenario = Scenario(print, Refused("hostPath")).without_difference()
    host = saw(a=[{"ip": "10.0.0.1"}], b=("10.0.0.20",))
    tenant = saw(a=[{"ip": "10.0.0.2"}], b=("10.0.0.20",))
    scenario.judge(host, tenant.replacing("10.0.0.2", "10.0.0.1"))
    for other in (tenant, failed(Refusal(403, "no hostPath"))):
        with pytest.raises(AssertionError):
            scenario.judge(host, other)
