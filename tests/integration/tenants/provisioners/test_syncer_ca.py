"""The CA by which API servers know the syncer. No pod runs; tests/e2e has the handshakes."""

import pytest

from tenantry.kube.objects import encode_data
from tests.support.objects import cluster_version, virtual_cluster
from tests.support.stacks import HOME
from tests.support.waiting import eventually

FLAG = "--kubelet-certificate-authority=/etc/kubernetes/pki/trust-bundle/"


def start(bare):
    return bare.start_operator("--provisioner=native")


def build(bare, name, **spec):
    bare.apply(cluster_version(name, **spec), virtual_cluster(name, clusterVersionName=name))
    root = bare.wait_ready("vc", name, status="False", reason="Starting")["status"]
    eventually(lambda: bare.get("statefulset", "apiserver", root["clusterNamespace"]))
    return root["clusterNamespace"]


def pods_of(bare, root):
    found = bare.list("statefulsets", "-n", root)
    return {each["metadata"]["name"]: each["spec"]["template"] for each in found}


def flags_of(bare, root):
    return pods_of(bare, root)["apiserver"]["spec"]["containers"][0]["args"]


def trusted_by(bare, root):
    return bare.secret("trust-bundle", root).get("syncer.crt")


def test_an_api_server_gets_it_without_its_key_and_a_new_operator_keeps_it(bare, unique):
    start(bare)
    root = build(bare, unique("plain").lower())
    authority = bare.secret("syncer-ca", HOME)
    assert f"{FLAG}syncer.crt" in flags_of(bare, root)
    assert trusted_by(bare, root) == authority["tls.crt"]
    key = encode_data(authority)["tls.key"]
    assert all(key not in each["data"].values() for each in bare.list("secrets", "-n", root))

    before = pods_of(bare, root)
    bare.kill_operators()
    operator = start(bare)
    eventually(
        lambda: operator.metric("tenantry_reconcile_seconds_count", controller="virtualcluster")
    )
    assert (bare.secret("syncer-ca", HOME), pods_of(bare, root)) == (authority, before)


def test_a_lost_or_damaged_one_is_replaced_and_only_the_api_server_restarts(bare, unique):
    start(bare)
    root = build(bare, unique("plain").lower())
    scribble = {"data": encode_data({"tls.key": b"scribble"})}
    for harm in (
        lambda: bare.api.delete("secret", "syncer-ca", HOME),
        lambda: bare.patch("secret", "syncer-ca", scribble, "-n", HOME),
    ):
        old, before = trusted_by(bare, root), pods_of(bare, root)
        harm()
        eventually(lambda before=before: pods_of(bare, root) != before)
        assert trusted_by(bare, root) == bare.secret("syncer-ca", HOME)["tls.crt"] != old
        after = pods_of(bare, root)
        assert [name for name in after if after[name] != before[name]] == ["apiserver"]

    new = trusted_by(bare, root)
    bare.patch("secret", "trust-bundle", {"data": {"syncer.crt": None}}, "-n", root)
    eventually(lambda: trusted_by(bare, root) == new)
    assert pods_of(bare, root) == after


@pytest.mark.long
def test_it_is_replaced_before_it_expires(bare, unique):
    start(bare)
    build(bare, unique("plain").lower())
    old = bare.secret("syncer-ca", HOME)
    try:
        bare.clock.advance(days=3630)
        eventually(lambda: bare.secret("syncer-ca", HOME) != old)
    finally:
        bare.kill_operators()
        bare.api.delete("secret", "syncer-ca", HOME)  # It is from the future.


def test_a_tenant_with_its_own_nodes_does_not_trust_it(bare, unique):
    bare.start_operator("--provisioner=native", "--helper-image=helper")
    root = build(bare, unique("own").lower(), nodes={})
    assert f"{FLAG}cluster.crt" in flags_of(bare, root)
    assert trusted_by(bare, root) is None
