"""The provider's choices: of a ClusterVersion, of a network, and of what to report."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenantry.api.controlplane import ControlPlaneSpec, TenantryControlPlane
from tenantry.api.virtualcluster import VirtualCluster
from tenantry.capi.network import network_fields
from tenantry.capi.status import Found, describe, shortfall
from tenantry.capi.tenant import TENANT_GONE, endpoint_of
from tenantry.capi.versions import CHOSEN_FOR, choose
from tenantry.kube.problems import NeedsChange, Unreachable

OLD, NEW = "v1.33.4", "v1.34.3"
READY = [{"type": "Ready", "status": "True"}]


def offer(name, version, **labels):
    spec = {"kubernetesVersion": version, "nodes": {}}
    return {"metadata": {"name": name, "labels": labels}, "spec": spec}


def asking(version, name=None, **labels):
    selector = {"matchLabels": labels}
    fields = {"version": version, "clusterVersionName": name, "clusterVersionSelector": selector}
    return ControlPlaneSpec.model_validate(fields)


def tenant(name="a", version=OLD, *, request="", spec=None, **status):
    recorded = {"name": name, "spec": {"kubernetesVersion": version, "nodes": {}}}
    return VirtualCluster.of(
        {
            "metadata": {"name": "shop", "annotations": {CHOSEN_FOR: request}},
            "spec": {"clusterVersionName": name, **(spec or {})},
            "status": {"clusterVersion": recorded, "kubernetesVersion": version} | status,
        }
    )


OFFERS = st.lists(
    st.builds(
        offer, st.sampled_from("abc"), st.sampled_from([OLD, NEW]), size=st.sampled_from("SL")
    ),
    unique_by=lambda version: version["metadata"]["name"],
)


@given(OFFERS)
def test_nothing_that_administrators_offer_later_moves_a_tenant_that_runs(later):
    spec = asking(OLD, size="S")
    first = choose(spec, [offer("a", OLD, size="S")], None)
    assert choose(spec, later, tenant(request=first.request)) == first


@pytest.mark.parametrize(
    ("spec", "name", "is_edited"),
    [
        (asking(NEW, size="S"), "a", True),
        (asking(NEW[1:], size="L"), "new-large", False),
        (asking(OLD, size="L"), "old-large", False),
        (asking(OLD, "old-large"), "old-large", False),
        (asking(OLD), "a", False),
    ],
)
def test_a_changed_request_moves_it(spec, name, is_edited):
    """Its own ClusterVersion has since been edited to offer the newer version."""
    versions = [
        offer("a", NEW, size="S"),
        offer("old-large", OLD, size="L"),
        offer("new-large", NEW, size="L"),
    ]
    choice = choose(spec, versions, tenant())
    assert (choice.name, choice.is_edited) == (name, is_edited)


def test_an_upgrade_under_way_is_not_made_ambiguous_and_can_be_taken_back():
    versions = [offer("b", NEW), offer("c", NEW)]
    asked = tenant(spec={"clusterVersionName": "c"})
    assert choose(asking(NEW), versions, asked).name == "c"
    assert choose(asking(OLD), versions, asked).name == "a"


def test_one_that_is_being_deleted_takes_no_new_tenant():
    going = offer("a", OLD)
    going["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert choose(asking(OLD), [going, offer("b", OLD)], None).name == "b"


@pytest.mark.parametrize(
    ("pods", "has", "expected"),
    [
        ("10.1.0.0/16", None, "10.1.0.0/16"),
        ("10.113.0.0/16", None, None),
        ("10.113.0.0/16", {}, None),
        ("10.113.0.0/16", {"podCidr": "10.113.0.0/16"}, "10.113.0.0/16"),
        (None, {"podCidr": "10.1.0.0/16"}, "10.1.0.0/16"),
    ],
)
def test_a_range_is_given_as_the_tenant_has_it_and_a_default_not_at_all(pods, has, expected):
    network = {"pods": {"cidrBlocks": [pods] if pods else []}, "apiServerPort": 6443}
    existing = None if has is None else tenant(spec=has)
    assert network_fields(network, existing).get("podCidr") == expected


@pytest.mark.parametrize(
    "network", [{"services": {"cidrBlocks": ["10.1.0.0/16"]}}, {"serviceDomain": "other.local"}]
)
def test_a_tenants_network_cannot_change(network):
    with pytest.raises(NeedsChange, match="cannot replace the tenant's"):
        network_fields(network, tenant())


@pytest.mark.parametrize(
    ("url", "text"),
    [("https://[fd00::1]:6443", "[fd00::1]:6443"), ("https://api.example", "api.example:443")],
)
def test_an_endpoint_always_has_a_port(url, text):
    assert str(endpoint_of(tenant(endpoint=url))) == text


def plane(**status):
    return TenantryControlPlane.of({"metadata": {"name": "shop"}, "status": status})


def test_a_suffix_that_the_api_server_reports_is_no_upgrade():
    running = tenant(kubernetesVersion=f"{OLD}-dirty+build.1", conditions=READY)
    assert shortfall(running, OLD[1:]) is None
    status, _ = describe(plane(), Found(tenant=running, is_published=True), None)
    assert status.version == OLD


@pytest.mark.parametrize(("upgrade", "is_available"), [(None, True), ({"from": OLD}, False)])
def test_it_is_available_until_an_upgrade_replaces_its_programs(upgrade, is_available):
    updating = [{"type": "Ready", "status": "False", "reason": "Updating"}]
    moving = tenant(upgrade=upgrade, conditions=updating)
    status, _ = describe(plane(initialized=True), Found(tenant=moving), shortfall(moving, NEW))
    assert status.is_available == is_available


def test_an_upgrade_shows_the_old_version_until_it_has_ended():
    moving = tenant("b", NEW, upgrade={"from": OLD}, conditions=READY)
    status, conditions = describe(plane(initialized=True), Found(tenant=moving), None)
    assert status.wire()["versions"] == [{"version": OLD}, {"version": NEW}]
    assert status.version == OLD and conditions["RollingOut"][0]


@pytest.mark.parametrize(
    ("problem", "is_available"),
    [(Unreachable("the host is busy"), True), (NeedsChange(TENANT_GONE, "it is"), False)],
)
def test_only_news_of_the_tenant_ends_available_and_nothing_initialized(problem, is_available):
    status, conditions = describe(plane(initialized=True, ready=True), Found(), problem)
    assert conditions["Available"][0] == status.is_available == is_available
    assert status.initialized and status.initialization.control_plane_initialized
