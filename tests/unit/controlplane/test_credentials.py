from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.controlplane.credentials import plan_credentials
from tenantry.kube.problems import NeedsChange
from tenantry.pki.certificates import KeyPair
from tenantry.tenants.provisioners import ControlPlane, Layout
from tenantry.tenants.runtime.secrets import Planner

NOW = datetime(2026, 1, 1, 12, 0, 0, 500, tzinfo=UTC)
PLANE = ControlPlane(root="root", version=ClusterVersionSpec(kubernetesVersion="v1.34.3"))
LAYOUT = Layout(
    url="https://127.0.0.1:1",
    inner_url="https://127.0.0.1:1",
    api_hosts=("127.0.0.1",),
    etcd_hosts=("127.0.0.1",),
    service_cidr="10.96.0.0/16",
)
LEAVES = {
    "admin-kubeconfig",
    "dns-kubeconfig",
    "apiserver-ca",
    "apiserver-etcd-client",
    "apiserver-kubelet-client",
    "controller-manager-kubeconfig",
    "controller-manager-serving",
    "etcd-ca",
    "front-proxy-ca",
}


@pytest.fixture(scope="module")
def first():
    return plan_credentials(PLANE, LAYOUT, {}, now=NOW)


def changed(first, *, plane=PLANE, existing=None, now=NOW):
    second = plan_credentials(plane, LAYOUT, existing or first.secrets, now=now)
    return {name for name, data in second.secrets.items() if data != first.secrets[name]}


def issuer(credentials, name):
    return KeyPair(credentials.secrets[name]["tls.crt"], b"").certificate.issuer.rfc4514_string()


def test_leaves_are_kept_until_two_thirds_of_their_life(first):
    assert first.renew_at == NOW.replace(microsecond=0) + timedelta(days=365) * 2 / 3
    assert changed(first, now=first.renew_at - timedelta(seconds=1)) == set()
    assert changed(first, now=first.renew_at) == LEAVES


def test_a_change_reissues_only_what_it_touches(first):
    assert changed(first, plane=replace(PLANE, extra_sans=("A.example", "::1"))) == {"apiserver-ca"}
    assert changed(first, plane=replace(PLANE, leaf_lifetime=timedelta(days=1))) == LEAVES


def test_names_in_any_case_or_spelling_settle():
    plane = replace(PLANE, extra_sans=("A.example", "a.example", "0:0::1", "*.example"))
    assert changed(plan_credentials(plane, LAYOUT, {}, now=NOW), plane=plane) == set()


def test_a_leaf_that_would_outlive_its_authority_is_not_renewed_over_and_over(first):
    late = NOW + timedelta(days=3600)
    last = plan_credentials(PLANE, LAYOUT, first.secrets, now=late)
    assert changed(last, now=late + timedelta(days=49)) == set()
    with pytest.raises(NeedsChange, match="has expired"):
        changed(last, now=late + timedelta(days=51))


@pytest.mark.parametrize("name", sorted(LEAVES))
def test_a_damaged_leaf_is_replaced(first, name):
    damaged = {**first.secrets, name: dict.fromkeys(first.secrets[name], b"scribble")}
    assert changed(first, existing=damaged) == {name}


def test_a_leaf_from_another_authority_is_replaced(first):
    stranger = plan_credentials(PLANE, LAYOUT, {}, now=NOW).secrets["etcd-ca"]
    second = plan_credentials(PLANE, LAYOUT, {**first.secrets, "etcd-ca": stranger}, now=NOW)
    assert second.secrets["etcd-ca"] != stranger


@pytest.mark.parametrize("name", ["root-ca", "etcd-signer", "serviceaccount-rsa"])
def test_a_damaged_key_is_reported_and_not_replaced(first, name):
    wrong_key = {**first.secrets[name], "tls.key": first.secrets["etcd-ca"]["tls.key"]}
    with pytest.raises(NeedsChange, match=f"Secret root/{name} is damaged"):
        changed(first, existing={**first.secrets, name: wrong_key})


def test_the_short_form_has_four_authorities_and_bundles_have_one(first):
    names = ("apiserver-ca", "etcd-ca", "front-proxy-ca", "apiserver-kubelet-client")
    assert len({issuer(first, name) for name in names}) == 4
    bundles = plan_credentials(replace(PLANE, version=ClusterVersionSpec()), LAYOUT, {}, now=NOW)
    assert {issuer(bundles, name) for name in names} == {"CN=kubernetes"}


async def test_a_plan_is_kept_until_its_inputs_change_or_a_leaf_is_due(first):
    planner = Planner()
    kept = await planner.plan(PLANE, LAYOUT, first.secrets, NOW)
    assert await planner.plan(PLANE, LAYOUT, dict(first.secrets), NOW + timedelta(days=1)) is kept
    renewed = await planner.plan(PLANE, LAYOUT, first.secrets, first.renew_at)
    assert renewed.renew_at > first.renew_at
    with pytest.raises(NeedsChange, match="root-ca is damaged"):
        await planner.plan(PLANE, LAYOUT, {**first.secrets, "root-ca": {"tls.crt": b"?"}}, NOW)


def test_the_address_for_pods_is_in_a_new_certificate_and_replaces_no_old_one(first):
    def names(credentials):
        certificate = KeyPair.from_data(credentials.secrets["apiserver-ca"]).certificate
        extension = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        return {str(name.value) for name in extension.value}

    layout = replace(LAYOUT, workloads_api_address="10.96.7.7")
    assert plan_credentials(PLANE, layout, first.secrets, now=NOW).secrets == first.secrets
    renewed = plan_credentials(PLANE, layout, first.secrets, now=first.renew_at)
    assert names(renewed) == names(first) | {"10.96.7.7"}
    assert plan_credentials(PLANE, layout, renewed.secrets, now=first.renew_at) == renewed

    moved = replace(LAYOUT, workloads_api_address="10.96.8.8")
    after = plan_credentials(PLANE, moved, renewed.secrets, now=first.renew_at)
    assert names(after) == names(first) | {"10.96.8.8"}
