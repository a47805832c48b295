"""What is kept of Nodes, what a restore does to them, and what they hold up."""

import json
from ipaddress import ip_address

import pytest

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.kube.problems import NeedsChange
from tenantry.tenants.nodes import addons, checks, joined
from tenantry.tenants.nodes.agent import kubelet
from tenantry.tenants.nodes.agent.delivery import TRUST_ANNOTATION
from tenantry.tenants.nodes.agent.files import KubeletFiles
from tenantry.tenants.nodes.summary import summarize


def node(name, uid=None, cidr="10.113.0.0/24", version="v1.33.4", labels=None, **spec):
    metadata = {"name": name, "uid": uid or name, "labels": labels or {}}
    status = {"nodeInfo": {"kubeletVersion": version}}
    return summarize({"metadata": metadata, "spec": {"podCIDR": cidr, **spec}, "status": status})


def after_restore(*history):
    """The first is the snapshot's, and the operator has seen each."""
    record = {"joined": {}, "removed": []}
    for nodes in history:
        record = json.loads(json.dumps(joined.updated(record, nodes)))
    stale, missing = joined.corrections(record, history[0])
    return [n["name"] for n in stale], {
        m["metadata"]["name"]: m["spec"]["podCIDR"] for m in missing
    }


def test_a_restore_keeps_who_has_joined_and_who_was_removed_since():
    old, new = node("old"), node("new", cidr="10.113.1.0/24")
    assert after_restore([old], [old]) == ([], {})
    assert after_restore([old], [old, new], [new]) == (["old"], {"new": "10.113.1.0/24"})


def test_a_machine_that_joined_again_gets_the_range_that_it_has_now():
    before = node("a")
    assert after_restore([before], [], [node("a", "again")]) == ([], {})
    moved = node("a", "again", "10.113.7.0/24")
    assert after_restore([before], [moved]) == (["a"], {"a": "10.113.7.0/24"})


def test_a_node_that_was_never_seen_to_go_is_not_deleted():
    record = joined.updated({"joined": {}, "removed": []}, [node("a")])
    assert joined.corrections(record, [node("a"), node("unknown")]) == ([], [])


def test_a_node_comes_back_with_its_own_taints_and_without_those_of_the_moment():
    taints = [{"key": k, "effect": "NoSchedule"} for k in ("gpu", "node.kubernetes.io/unreachable")]
    record = joined.updated({"joined": {}, "removed": []}, [node("a", taints=taints)])
    assert joined.corrections(record, [])[1][0]["spec"]["taints"] == taints[:1]


def test_a_kubelet_cannot_make_its_summary_large():
    labels = {f"example.com/{n}": "x" * 63 for n in range(5000)} | {"kubernetes.io/os": "linux"}
    huge = node("a", version="v" * 10**6, labels=labels, providerID="p" * 10**6)
    assert len(json.dumps(huge)) < 1000
    assert json.loads(huge["registration"]) == {
        "labels": {"kubernetes.io/os": "linux"},
        "spec": {"podCIDR": "10.113.0.0/24"},
    }


def test_the_operator_reads_the_annotation_that_the_agent_writes():
    metadata = {"name": "a", "uid": "a", "annotations": {TRUST_ANNOTATION: "digest"}}
    assert summarize({"metadata": metadata})["trust"] == "digest"


def test_a_kubelet_is_restarted_once_for_each_restore(tmp_path):
    files = KubeletFiles(tmp_path)
    files.restart_note.parent.mkdir(parents=True)
    for restored, is_owed in (("", False), ("2030", True), ("2030", False), ("2029", False)):
        kubelet.note_restore(files, restored)
        assert files.restart_note.exists() == is_owed
        files.restart_note.unlink(missing_ok=True)


@pytest.mark.parametrize(("up", "down", "at_once"), [(0, 0, 1), (1, 1, 2), (12, 0, 3), (12, 5, 8)])
def test_nodes_that_are_down_hold_up_no_rollout(up, down, at_once):
    assert addons.at_once([{"ready": True}] * up + [{"ready": False}] * down) == at_once


def version(release, **spec):
    return ClusterVersionSpec(kubernetesVersion=release, nodes={}, **spec)


def test_an_upgrade_leaves_no_kubelet_more_than_three_minors_behind():
    nodes = [node("edge", version="v1.31.0+k3s1"), node("silent", version="")]
    checks.check_upgrade(version("v1.33.4"), version("v1.34.3"), nodes)
    nodes.append(node("ancient", version="v1.30.14-eks-1"))
    with pytest.raises(NeedsChange, match=r"from v1\.31 on.* remove ancient \(v1\.30\.14\)$"):
        checks.check_upgrade(version("v1.33.4"), version("1.34.3"), nodes)


def test_the_address_changes_only_while_no_node_depends_on_it():
    old, new = version("v1.34.3"), version("v1.34.3", expose="NodePort")
    checks.check_upgrade(old, new, [])
    with pytest.raises(NeedsChange, match="expose cannot be changed"):
        checks.check_upgrade(old, new, [node("a")])


@pytest.mark.parametrize(
    ("services", "pods", "says"),
    [
        ("10.113.0.0/20", "10.113.0.0/16", "overlaps"),
        ("10.96.0.0/16", "10.113.0.0/16", "serviceCidr 10.96.0.0/16 holds"),
        ("10.112.0.0/16", "10.64.0.0/10", "overlaps"),
        ("172.20.0.0/16", "10.64.0.0/10", "podCidr 10.64.0.0/10 holds"),
    ],
)
def test_ranges_must_leave_room_for_each_other_and_the_api_server(services, pods, says):
    with pytest.raises(NeedsChange, match=says):
        checks.check_ranges(services, pods, [ip_address("10.96.4.4")])
