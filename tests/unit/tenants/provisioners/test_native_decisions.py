import copy
from collections import defaultdict
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.kube.problems import NeedsChange, NotYet
from tenantry.tenants.lifecycle.warnings import version_warnings
from tenantry.tenants.provisioners import ControlPlane
from tenantry.tenants.provisioners.native.address import outer_url, pinned
from tenantry.tenants.provisioners.native.bundles import Bundles
from tenantry.tenants.provisioners.native.diagnosis import ApiServerRuns, assess
from tests.support.upstream import sample


def service(kind, *ingress):
    return {
        "metadata": {"name": "api", "namespace": "root"},
        "spec": {
            "type": kind,
            "clusterIP": "fd00::1",
            "ports": [{"port": 6443, "nodePort": 30001}],
        },
        "status": {"loadBalancer": {"ingress": list(ingress)}},
    }


def node(name, ready=True, **addresses):
    return {
        "name": name,
        "ready": ready,
        "addresses": [{"type": t, "address": a} for t, a in addresses.items()],
    }


NODES = [
    node("a", False, ExternalIP="a.out"),
    node("b", InternalIP="b.in"),
    node("c", ExternalIP="c.out"),
]


@pytest.mark.parametrize(
    ("exposed", "known", "url"),
    [
        (service("ClusterIP"), None, "https://[fd00::1]:6443"),
        (service("NodePort"), None, "https://c.out:30001"),
        (service("NodePort"), "https://a.out:30001", "https://a.out:30001"),
        (service("NodePort"), "https://removed:30001", "https://c.out:30001"),
        (service("LoadBalancer"), "https://old:6443", None),
        (service("LoadBalancer", {"ip": "192.0.2.1"}, {"hostname": "lb"}), None, "https://lb:6443"),
        (
            service("LoadBalancer", {"ip": "192.0.2.1"}, {"hostname": "lb"}),
            "https://192.0.2.1:6443",
            "https://192.0.2.1:6443",
        ),
    ],
)
def test_the_address_for_users(exposed, known, url):
    assert outer_url(exposed, NODES, known) == url


def test_a_service_that_is_made_again_asks_for_the_known_address():
    spec = {"ports": [{"port": 6443}]}
    assert pinned({"spec": spec}, "https://[fd00::1]:6443")["spec"]["clusterIP"] == "fd00::1"
    node_port = pinned({"spec": {**spec, "type": "NodePort"}}, "https://node:30001")
    assert node_port["spec"]["ports"] == [{"port": 6443, "nodePort": 30001}]


def stateful_set(name, replicas, updated=None):
    return {
        "metadata": {"name": name, "namespace": "root", "uid": name, "generation": 1},
        "spec": {"replicas": replicas},
        "status": {
            "observedGeneration": 1,
            "updatedReplicas": replicas if updated is None else updated,
        },
    }


def pod(name, ready=False, **container):
    status = {
        "phase": "Pending",
        "conditions": [{"type": "Ready", "status": str(ready)}],
        "containerStatuses": [{"name": "c", "image": "img", "ready": ready, **container}],
    }
    return {"metadata": {"name": name, "namespace": "root", "uid": name}, "status": status}


def warning(uid, reason):
    return {"involvedObject": {"uid": uid}, "reason": reason, "message": "the cause"}


@pytest.mark.parametrize(
    ("api_server", "events", "reason", "says"),
    [
        (
            pod("apiserver-0", state={"waiting": {"reason": "ErrImagePull"}}),
            [],
            "ImageUnavailable",
            "image img",
        ),
        (
            pod("apiserver-0"),
            [warning("apiserver-0", "FailedMount")],
            "VolumeUnavailable",
            "the cause",
        ),
        (
            pod("apiserver-0"),
            [warning("apiserver-0", "FailedCreatePodSandBox")],
            "PodCannotStart",
            "the cause",
        ),
        (pod("other-0"), [warning("apiserver", "FailedCreate")], "PodRefused", "the cause"),
        (
            pod(
                "apiserver-0",
                lastState={
                    "terminated": {
                        "exitCode": 1,
                        "message": "a\nE1225 10:00:00.1  1 run.go:7] bad flag\n",
                    }
                },
            ),
            [],
            "ProgramExited",
            "status 1: bad flag",
        ),
    ],
)
def test_a_definite_cause_comes_before_a_pod_that_is_only_starting(
    api_server, events, reason, says
):
    sets = [stateful_set("etcd", 1), stateful_set("apiserver", 1)]
    with pytest.raises(
        NotYet, match=f"^pod root/apiserver-0 .*{says}$|^pod root/apiserver-0 .*{says}:"
    ) as fault:
        assess(sets, [pod("etcd-0"), api_server], events, has_run=False)
    assert fault.value.reason == reason


@pytest.mark.parametrize(
    ("name", "up", "has_run", "serves"),
    [
        ("etcd", 2, True, True),
        ("etcd", 1, True, False),
        ("apiserver", 1, True, True),
        ("apiserver", 0, True, False),
        ("etcd", 2, False, False),
    ],
)
def test_three_replicas_serve_with_a_quorum_once_they_have_all_run(name, up, has_run, serves):
    pods = [pod(f"{name}-{n}", ready=n < up) for n in range(3)]
    if serves:
        assert f"{name}-{up}" in assess([stateful_set(name, 3)], pods, [], has_run=has_run)
    else:
        with pytest.raises(NotYet):
            assess([stateful_set(name, 3)], pods, [], has_run=has_run)


@pytest.mark.parametrize(
    ("state", "etcd", "may_answer"),
    [
        ({"running": {}}, pod("etcd-0"), True),
        ({"waiting": {}}, pod("etcd-0"), False),
        ({"running": {}}, pod("etcd-0", state={"waiting": {"reason": "ErrImagePull"}}), False),
    ],
)
def test_an_api_server_is_worth_asking_once_it_runs_and_nothing_is_amiss(state, etcd, may_answer):
    server = pod("apiserver-0", state=state)
    server["status"]["containerStatuses"][0]["name"] = "apiserver"
    sets = [stateful_set("etcd", 1), stateful_set("apiserver", 1)]
    with pytest.raises(NotYet) as fault:
        assess(sets, [etcd, server], [], has_run=False)
    assert isinstance(fault.value, ApiServerRuns) == may_answer


def test_an_old_pod_that_is_still_ready_does_not_count():
    with pytest.raises(NotYet, match="being updated"):
        assess([stateful_set("etcd", 1, updated=0)], [pod("etcd-0", ready=True)], [], has_run=True)


def paths(value, prefix=()):
    steps = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for step in steps:
        yield (*prefix, step)
        yield from paths(value[step], (*prefix, step))


@pytest.fixture(scope="module")
def bundles(upstream_data):
    return sample(upstream_data)["spec"]


@given(data=st.data(), junk=st.sampled_from([None, "text", 7, [], {}, ["text"]]))
@settings(max_examples=600)
def test_a_damaged_bundle_gives_manifests_or_names_a_field(bundles, data, junk):
    spec = copy.deepcopy(bundles)
    *parents, last = data.draw(st.sampled_from([p for p in paths(spec) if 1 < len(p) < 9]))
    reduce(getitem, parents, spec)[last] = junk
    version = ClusterVersionSpec.model_validate(spec)
    plane = ControlPlane(root="root", version=version)
    try:
        blueprint = Bundles(version)
    except NeedsChange as refusal:
        assert f"spec.{parents[0]}" in refusal.message
    else:
        assert len(blueprint.workloads(plane, None, defaultdict(dict))) == 3
        assert all(pinned(s, "https://192.0.2.1:6443") for s in blueprint.services(plane)[1:])
        assert "SharedAuthority" in version_warnings(version)
