import asyncio

import pytest

from tenantry.kube.objects import encode_data
from tenantry.programs.packages import Package, install
from tests.support.care import (
    assert_is_filled,
    cli,
    condition,
    fill,
    s3_server,
    with_certificate_of,
    with_token,
)
from tests.support.host import Host
from tests.support.kubectl import ready
from tests.support.objects import cluster_version, virtual_cluster
from tests.support.waiting import eventually

SEAWEEDFS = Package("seaweedfs", "4.18")


@pytest.fixture(scope="module")
def original(bare_cluster):
    host = bare_cluster
    host.store = host.folder.path / "snap shots"
    host.flags = [f"--snapshot-url={host.store}"]
    host.start_operator(*host.flags)
    host.apply(cluster_version())
    tenant = host.create_tenant("shop")
    fill(tenant)
    tenant.token = tenant("create", "token", "default", "--duration=2h")
    return tenant


def restart(host, *flags, **options):
    host.kill_operators()
    return host.start_operator(*(flags or host.flags), **options)


def test_a_snapshot_is_stored_encrypted_although_the_operator_is_killed(original):
    host = original.host
    assert cli(host, "snapshot", "shop", "--name=first", "--no-wait") == "first\n"
    eventually(lambda: host.get("clustersnapshot", "first")["metadata"].get("finalizers"))
    restart(host)
    status = host.wait_ready("clustersnapshot", "first")["status"]
    content = (host.store / "default/first.snapshot").read_bytes()
    assert len(content) == status["size"]
    assert b"item-" not in content


def test_a_clone_has_the_data_and_refuses_the_originals_credentials(original):
    host = original.host
    cli(host, "restore", "clone", "--from=first")
    clone = host.tenant("clone")
    assert_is_filled(clone)
    for stranger in (with_token(clone, original.token), with_certificate_of(clone, original)):
        assert "logged in" in stranger.refusal("get", "namespaces")
    host("delete", "vc", "clone", "--wait=false")


def test_a_truncated_snapshot_and_a_wrong_key_are_refused_with_the_cause(original):
    host = original.host
    content = (host.store / "default/first.snapshot").read_bytes()
    (host.store / "default/cut.snapshot").write_bytes(content[:-1000])
    assert "is truncated" in host.cli("cluster", "restore", "cut", "--from=cut").stderr
    key = ("secret", "snapshot-key")
    right = host.get(*key, "tenantry-system")["data"]
    host.patch(*key, {"data": encode_data({"key": b"x" * 40})}, "-n", "tenantry-system")
    assert (
        "encrypted with another key"
        in host.cli("cluster", "restore", "keyed", "--from=first").stderr
    )
    host.patch(*key, {"data": right}, "-n", "tenantry-system")
    host("delete", "vc", "cut", "keyed", "--wait=false")

    host("create", "namespace", "other")
    assert (
        "there is no"
        in host.cli("cluster", "restore", "thief", "--from=first", "-n", "other").stderr
    )


def test_a_mistyped_snapshot_leaves_no_tenant(original):
    host = original.host
    refused = host.cli("cluster", "restore", "typo", "--from=frist")
    assert refused.returncode == 1
    assert "no snapshot frist (there is no " in refused.stderr.splitlines()[-1]
    assert host.get("vc", "typo") is None
    hasty = host.cli("cluster", "restore", "typo", "--from=frist", "--no-wait")
    assert "warning: there is no ClusterSnapshot default/frist" in hasty.stderr
    host("delete", "vc", "typo", "--wait=false")


def test_a_schedule_keeps_the_newest_and_a_failure_pushes_none_out(original):
    host, scheduled = original.host, ("clustersnapshots", "-l", "tenantry.dev/scheduled-for")

    def names(status):
        return [
            s["metadata"]["name"] for s in host.list(*scheduled) if ready(s).get("status") == status
        ]

    host.patch("vc", "shop", {"spec": {"snapshots": {"schedule": "every day", "keep": 2}}})
    condition(host, "shop", "BadSchedule")
    host.patch("vc", "shop", {"spec": {"snapshots": {"schedule": "*/2 * * * * *"}}})
    oldest = eventually(lambda: names("True"))[0]
    eventually(lambda: not (host.store / f"default/{oldest}.snapshot").exists())

    key = ("secret", "snapshot-key")
    right = host.get(*key, "tenantry-system")["data"]
    host.patch(*key, {"data": encode_data({"key": b"short"})}, "-n", "tenantry-system")
    failed = set()
    eventually(lambda: failed.update(names("False")) or len(failed) > 2)
    assert len(names("True")) == 2
    host.patch("vc", "shop", {"spec": {"snapshots": None}})
    host.patch(*key, {"data": right}, "-n", "tenantry-system")


def test_another_host_restores_from_s3_with_the_store_and_the_key(original, tmp_path):
    host, other = original.host, Host(tmp_path / "other")
    asyncio.run(install(SEAWEEDFS))
    flag = "--snapshot-url=s3://snapshots/some/prefix"
    with s3_server(SEAWEEDFS.bin / "weed", tmp_path / "s3") as variables:
        restart(host, flag, env=variables)
        cli(host, "snapshot", "shop", "--name=remote")
        try:
            other.up(operator=False).start_operator(flag, env=variables)
            (tmp_path / "key").write_bytes(
                host.secret("snapshot-key", "tenantry-system")["key"] + b"\r\n"
            )
            other(
                "create",
                "secret",
                "generic",
                "snapshot-key",
                "-n",
                "tenantry-system",
                f"--from-file={tmp_path / 'key'}",
            )
            other.apply(cluster_version())
            assert_is_filled(other.create_tenant("shop", restoreFrom="remote"))
        finally:
            other.down()
        host("delete", "clustersnapshot", "remote")
        assert "there is no s3://" in host.cli("cluster", "restore", "gone", "--from=remote").stderr
    restart(host)


def test_under_its_own_name_it_returns_with_its_ca_although_the_operator_is_killed(original):
    host, authority = original.host, original.host.secret("root-ca", original.root)
    host("delete", "vc", "shop")
    host.apply(virtual_cluster("shop", restoreFrom="first"))
    root = eventually(lambda: host.get("vc", "shop").get("status", {}).get("clusterNamespace"))
    eventually(lambda: host.get("secret", "root-ca", root))
    restart(host)
    restored = host.tenant("shop")
    assert_is_filled(restored)
    assert host.secret("root-ca", restored.root) == authority
    assert with_token(restored, original.token)("auth", "whoami")
    assert with_certificate_of(restored, original)("get", "namespaces")
