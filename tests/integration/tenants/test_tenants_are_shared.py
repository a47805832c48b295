"""`native` tenants on several replicas. No pod runs here; tests/e2e has tenants that serve."""

import re

import pytest

from tests.support.objects import cluster_version, virtual_cluster
from tests.support.replicas import elect, entry_of, name_held_by, wait_balanced
from tests.support.waiting import eventually

pytestmark = [pytest.mark.own_host, pytest.mark.long]
OWNED = "statefulsets,services,secrets,configmaps,networkpolicies"


def start(bare):
    return bare.start_operator(*elect(), "--provisioner=native")


def tenants_of(operator):
    with_certificates = operator.samples("tenantry_certificate_renewal_timestamp_seconds")
    return {sample.labels["tenant"].removeprefix("default/") for sample in with_certificates}


def versions(bare):
    found = bare.list(OWNED, "-A", "-l", "tenantry.dev/owner-uid")
    # A StatefulSet's version follows its status.
    return {
        meta["uid"]: meta.get("generation") or meta["resourceVersion"]
        for meta in (obj["metadata"] for obj in found)
    }


def build(bare, name):
    bare.apply(virtual_cluster(name))
    root = bare.wait_ready("vc", name, status="False", reason="Starting")["status"]
    eventually(lambda: bare.get("statefulset", "apiserver", root["clusterNamespace"]))
    return root["clusterNamespace"]


def test_each_has_one_replica_and_a_move_changes_nothing(bare):
    wait_balanced(first := start(bare), second := start(bare))
    bare.apply(cluster_version())
    names = [name_held_by(bare, operator, "default") for operator in (first, second)]
    roots = [build(bare, name) for name in names]
    assert [tenants_of(first), tenants_of(second)] == [{names[0]}, {names[1]}]
    for operator in (first, second):
        assert operator.metric("tenantry_objects", kind="VirtualCluster") == 1
        assert operator.metric("tenantry_tenants") == 1
    shown = bare.cli("status", "--by-replica").stdout
    for operator, name in zip((first, second), names, strict=True):
        identity = entry_of(bare, operator).identity
        assert re.search(rf"^{identity} +60 +1 +0$", shown, re.M)
        assert re.search(rf"^{identity} +VirtualCluster/{name} +default$", shown, re.M)

    before = versions(bare)
    second.process.terminate()
    eventually(lambda: tenants_of(first) == set(names))
    wait_balanced(first, third := start(bare))
    eventually(lambda: [tenants_of(first), tenants_of(third)] == [{names[0]}, {names[1]}])
    assert versions(bare) == before
    assert not third.samples("tenantry_applied_objects_total")

    # Each repairs its own, the first from a watch that has seen a share come and go.
    for root in roots:
        uid = bare.get("statefulset", "apiserver", root)["metadata"]["uid"]
        bare("delete", "statefulset", "apiserver", "-n", root)
        eventually(lambda r=root, u=uid: (s := bare.get("sts", "apiserver", r)) and u not in str(s))
    eventually(lambda: third.metric("tenantry_applied_objects_total") == 1)
    bare("delete", "vc", "--all", "--wait=false")
    for name, root in zip(names, roots, strict=True):
        bare.wait_gone("vc", name)
        assert bare.get("namespace", root) is None
