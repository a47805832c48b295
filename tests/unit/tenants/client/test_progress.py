from hypothesis import given
from hypothesis import strategies as st

from tenantry.tenants.client.progress import Progress

ETCD, API, MANAGER = (
    f"{part} is starting" for part in ("etcd", "the API server", "the controller manager")
)
ROUTINE = [
    ("Starting", "pod default-1a2b3c-shop/etcd-0 is starting"),
    ("Starting", "pod default-1a2b3c-shop/etcd-1 is starting"),
    ("Starting", "kube-apiserver is starting"),
    ("Starting", "pod default-1a2b3c-shop/apiserver-0 is starting"),
    ("NotServing", "the tenant's API server is not ready: poststarthook/rbac/bootstrap-roles"),
    ("Starting", "pod default-1a2b3c-shop/controller-manager-0 is starting"),
    ("NotServing", "the tenant's controller manager has not started its work"),
]


def lines(*states):
    """Each state is a reason, a message, and for how many seconds it lasts."""
    progress = Progress()
    seen = [(reason, message) for reason, message, seconds in states for _ in range(seconds)]
    return [*filter(None, (progress.line_for(*state, at) for at, state in enumerate(seen)))]


@given(st.lists(st.sampled_from(ROUTINE), max_size=40))
def test_a_start_is_told_in_order_and_nothing_twice(states):
    told = lines(*((*state, 1) for state in states))
    assert told == [line for line in (ETCD, API, MANAGER) if line in told]
    assert bool(told) == bool(states)


def test_trouble_is_told_once_and_only_if_it_lasts():
    crash = ("ProgramExited", "pod a/apiserver-0 exited with status 1: no etcd", 1)
    pull = ("ImageUnavailable", "pod a/etcd-0 cannot get the image x", 5)
    assert lines((*ROUTINE[0], 3), crash, pull, (*ROUTINE[0], 3), pull) == [ETCD, pull[1]]


def test_a_start_that_is_stuck_says_where():
    assert lines((*ROUTINE[4], 120)) == [API, ROUTINE[4][1]]
