"""The fault test's checks of the Lease and of Helm's records can fail."""

import pytest

from tenantry.api.lease import Entry, Table
from tests.faults.convergence import assert_releases
from tests.faults.safety import Harm, check_shares
from tests.support.shared_work import assert_evenly_shared


def table(**shares):
    entries = {name: Entry(identity=name, seconds=1, shares=held) for name, held in shares.items()}
    return Table(entries=entries)


def lease(**shares):
    return table(**shares).written_on({"metadata": {}}, "now")


def records(*statuses):
    labels = ({"name": "a", "version": str(n), "status": s} for n, s in enumerate(statuses, 1))
    return [{"type": "helm.sh/release.v1", "metadata": {"labels": each}} for each in labels]


def test_a_share_may_move_but_not_have_two_holders():
    assert check_shares([lease(a=[1, 2]), lease(a=[1], b=[]), lease(a=[1], b=[2])]) == 1
    with pytest.raises(Harm, match="two holders"):
        check_shares([lease(a=[1, 2], b=[2])])


@pytest.mark.parametrize("second", [range(60, 119), range(70, 120)])
def test_shares_that_nobody_holds_or_that_are_uneven_are_found(second):
    assert_evenly_shared(table(a=range(60), b=range(60, 120)))
    with pytest.raises(AssertionError):
        assert_evenly_shared(table(a=range(second[0]), b=second))


@pytest.mark.parametrize(
    ("statuses", "names"),
    [
        (("deployed", "deployed"), {"a"}),
        (("deployed", "pending-upgrade"), {"a"}),
        (("pending-install", "deployed"), {"a"}),
        (("deployed",), set()),
        ((), {"a"}),
    ],
)
def test_a_release_that_helm_would_show_wrongly_is_found(statuses, names):
    assert_releases(records("superseded", "deployed"), {"a"})
    with pytest.raises(AssertionError):
        assert_releases(records(*statuses), names)
