"""Several operators that divide the work, and what their Lease says."""

from tenantry.api.lease import SHARES, Table, share_of
from tenantry.kube.objects import Key
from tests.support.waiting import eventually


def elect(lease="30s", deadline="25s", period="500ms"):
    return (
        "--leader-elect",
        f"--leader-elect-lease-duration={lease}",
        f"--leader-elect-renew-deadline={deadline}",
        f"--leader-elect-retry-period={period}",
    )


def table(host, namespace="tenantry-system"):
    return Table.of(host.get("lease", "tenantry", namespace))


def entry_of(host, operator, namespace="tenantry-system"):
    entries = table(host, namespace).entries.values()
    return next((e for e in entries if e.description["pid"] == operator.process.pid), None)


def wait_balanced(*operators):
    """Until these, and no others, serve equal parts."""
    even = [SHARES // len(operators)] * len(operators)
    eventually(lambda: [operator.metric("tenantry_shares") for operator in operators] == even)


def name_held_by(host, operator, namespace, stem="a"):
    """A name in that namespace which is in one of its shares."""
    shares = entry_of(host, operator).shares
    names = (f"{stem}{number}" for number in range(10_000))
    return next(name for name in names if share_of(Key(namespace, name)) in shares)
