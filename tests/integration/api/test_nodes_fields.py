"""What the API server refuses beside a ClusterVersion's `nodes`, and in a tenant's own ranges."""

import pytest

from tests.support.objects import cluster_version, virtual_cluster


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"workloads": {}}, "workloads is for pods that run on the host"),
        ({"expose": "Ingress"}, "no name to route by"),
        ({"kubernetesVersion": None, "etcd": {}, "apiServer": {}}, "nodes needs kubernetesVersion"),
    ],
)
def test_what_cannot_go_with_nodes_is_refused(bare, spec, says):
    with pytest.raises(AssertionError, match=says):
        bare.api.create(cluster_version("tried", nodes={}, **spec), dryRun="All")


def test_nodes_can_be_edited_but_neither_added_nor_removed(bare):
    bare.apply(cluster_version("with", nodes={}), cluster_version("without"))
    bare.patch("cv", "with", {"spec": {"nodes": {"coreDNS": False}}})
    for name, nodes in (("with", None), ("without", {})):
        with pytest.raises(AssertionError, match="cannot be added or removed"):
            bare.patch("cv", name, {"spec": {"nodes": nodes}})


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"podCidr": "10.1.0.0/25"}, "from /8 to /24"),
        ({"podCidr": "10.1.0.1/16"}, "from /8 to /24"),
        ({"podCidr": "fd00::/24"}, "IPv4"),
        ({"joinSecret": {"lifetime": "5m"}}, "from 10m to 720h"),
    ],
)
def test_a_range_and_a_lifetime_must_be_usable(bare, spec, says):
    with pytest.raises(AssertionError, match=says):
        bare.api.create(virtual_cluster("tried", **spec), dryRun="All")


def test_the_pod_range_cannot_be_changed(bare, namespace):
    bare.apply(virtual_cluster("ranged", namespace, podCidr="10.1.0.0/16"))
    with pytest.raises(AssertionError, match="nodes already have their ranges"):
        bare.patch("vc", "ranged", {"spec": {"podCidr": None}}, "-n", namespace)
