"""An image of etcd that could restore no snapshot is found out while the tenant is still well."""

import asyncio

import pytest

from tenantry.dev.node import images
from tenantry.programs import packages
from tests.support.care import cli, condition
from tests.support.objects import cluster_version, config_map
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")


def test_a_restore_in_place_is_refused_until_an_upgrade_brings_the_tool(host):
    bare = images._build(images._upstream(packages.ETCD, "bare", "etcd", "etcdctl"))
    asyncio.run(images.load(host.folder, bare))
    tags = {"without-tool": "bare", "with-tool": "3.6.5-0"}
    for name, tag in tags.items():
        image = {"etcd": f"localhost/etcd:{tag}"}
        host.apply(cluster_version(name, images=image, workloads={"enabled": False}))
    tenant = host.create_tenant("tool", clusterVersionName="without-tool")
    condition(host, "tool", "CannotRestore", "lacks etcdutl")
    cli(host, "snapshot", "tool", "--name=toolless")
    tenant.apply(config_map("later", text="there"))
    restore = ("restore", "tool", "--from=toolless", "--in-place")
    assert "lacks etcdutl" in host.cli("cluster", *restore).stderr
    assert tenant.get("configmap", "later")

    cli(host, "upgrade", "tool", "--cluster-version=with-tool")
    eventually(lambda: len(host.list("pods", "-n", tenant.root)) == 3)
    cli(host, *restore)
    assert tenant.get("configmap", "later") is None
    host("delete", "clustersnapshots", "--all")
