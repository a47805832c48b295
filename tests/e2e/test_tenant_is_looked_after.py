"""Snapshots, sleep, the pool and upgrades, with control planes that are pods."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tenantry.dev.node import images
from tenantry.kube.objects import dig, is_deleting
from tenantry.programs import packages
from tests.support.care import assert_is_filled, cli, condition, fill, with_token
from tests.support.host import assert_is_a_cluster_of_its_own, assert_nothing_is_left
from tests.support.objects import cluster_version, config_map
from tests.support.waiting import eventually
from tests.support.workloads import (
    claim,
    container,
    deployment,
    fetch,
    on_host,
    pod,
    service,
    shell,
    wait_running,
    wait_warned,
)

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")
DNS = "--selector=component-name=dns"


@pytest.mark.smoke
def test_a_tenant_from_the_pool_sleeps_wakes_and_is_restored(host):
    host.apply(cluster_version("pooled", pool={"size": 1}))
    eventually(lambda: dig(host.get("cv", "pooled"), "status", "pool", "ready"))
    eventually(lambda: re.search("-pool .* 1/1 ", host("get", "pods", "-A", DNS)))
    pods = {p["metadata"]["uid"] for p in host.list("pods", "-A")}
    tenant = host.create_tenant("shop", clusterVersionName="pooled")
    host.patch("cv", "pooled", {"spec": {"pool": None}})
    assert {p["metadata"]["uid"] for p in host.list("pods", "-n", tenant.root)} <= pods

    fill(tenant)
    mounted = {
        "containers": [container(volumeMounts=[{"name": "data", "mountPath": "/data"}])],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    }
    tenant.apply(claim("data"), pod("client", **mounted), deployment("web"), service("web"))
    wait_running(tenant, "client")
    shell(tenant, "client", "echo kept >/data/file")
    cli(host, "snapshot", "shop", "--name=full")

    host.patch("vc", "shop", {"spec": {"sleepAfter": "15s"}})
    host.wait_ready("vc", "shop", status="False", reason="Asleep")
    assert not host.list("pods", "-A", "-l", f"tenancy.x-k8s.io/cluster={tenant.root}")
    assert "kube-system" in tenant("get", "ns")
    host.patch("vc", "shop", {"spec": {"sleepAfter": None}})
    assert eventually(lambda: shell(tenant, "client", "cat /data/file")) == "kept"
    assert fetch(tenant, "client", "web").startswith("web-")

    host("delete", "vc", "shop")
    restored = host.create_tenant("shop", restoreFrom="full")
    assert_is_filled(restored)
    assert not host.list("jobs", "-n", restored.root)
    restored.apply(pod("again", **mounted))
    wait_running(restored, "again")
    assert shell(restored, "again", "ls /data") == ""
    assert fetch(restored, "again", "web").startswith("web-")
    host("delete", "clustersnapshot", "full")


def test_a_pod_that_is_slow_to_end_survives_an_early_wake_and_holds_its_name(host):
    tenant = host.create_tenant("nap")
    script = "trap 'until [ -e /tmp/go ]; do sleep 0.1; done; exit' TERM; sleep 86400 & wait"
    tenant.apply(pod("slow", containers=[container(script)], terminationGracePeriodSeconds=300))
    uid = wait_running(tenant, "slow")["metadata"]["uid"]
    first = on_host(tenant, "pod", "slow")["metadata"]
    let_it_end = ("exec", "-n", first["namespace"], "slow", "--", "touch", "/tmp/go")

    cli(host, "sleep", "nap", "--no-wait")
    eventually(lambda: is_deleting(on_host(tenant, "pod", "slow")))
    cli(host, "wake", "nap")
    tenant.apply(pod("sign-of-the-syncer"))
    wait_running(tenant, "sign-of-the-syncer")
    assert not is_deleting(tenant.get("pod", "slow"))
    host.attempt(*let_it_end)
    eventually(
        lambda: dig(on_host(tenant, "pod", "slow"), "metadata", "uid") not in (None, first["uid"])
    )
    eventually(lambda: shell(tenant, "slow", "echo again"))
    assert tenant.get("pod", "slow")["metadata"]["uid"] == uid

    tenant("delete", "pod", "slow", "--wait=false")
    eventually(lambda: is_deleting(on_host(tenant, "pod", "slow")))
    tenant("delete", "pod", "slow", "--force")
    tenant.apply(pod("slow"))
    wait_warned(tenant, "Pod", "slow", "an earlier Pod of its name")
    host.attempt(*let_it_end)
    wait_running(tenant, "slow")


@pytest.fixture(scope="module")
def older_images(node):
    asyncio.run(packages.install(packages.kubernetes_server("v1.33.4")))
    for image in images.control_plane("v1.33.4"):
        asyncio.run(images.load(node.folder, image))


@pytest.mark.smoke
def test_a_tenant_is_created_upgraded_and_deleted(host, older_images):
    host.apply(cluster_version("older", kubernetesVersion="v1.33.4"))
    cli(host, "create", "single", "--cluster-version=older")
    tenant = host.tenant("single")
    assert_is_a_cluster_of_its_own(tenant, host)
    tenant.apply(config_map("note", text="kept"))

    assert "runs v1.34.3" in cli(host, "upgrade", "single", "--cluster-version=default")
    assert tenant.recall("note") == {"text": "kept"}

    obj = host.get("vc", "single")
    cli(host, "delete", "single")
    assert_nothing_is_left(host, obj)


def test_three_replicas_upgrade_under_a_client_that_retries_once(host, older_images):
    host.apply(
        cluster_version("three-old", kubernetesVersion="v1.33.4", replicas=3),
        cluster_version("three-absent", kubernetesVersion="v1.34.99", replicas=3),
        cluster_version("three-new", replicas=3),
    )
    tenant = host.create_tenant("triple", clusterVersionName="three-old")
    tenant.apply(config_map("note", text="kept"))
    robot = with_token(tenant, tenant("create", "token", "default", "--duration=2h"))
    enough, outcomes = Event(), []

    def ask():
        while not enough.wait(0.2):
            tries = (robot.attempt("auth", "whoami", "--request-timeout=20s") for _ in range(2))
            outcomes.append(any(result.returncode == 0 for result in tries))

    with ThreadPoolExecutor() as pool:
        pool.submit(ask)
        try:
            host.patch("vc", "triple", {"spec": {"clusterVersionName": "three-absent"}})
            condition(host, "triple", "UpgradeFailed", "v1.34.99")
            assert "runs v1.34.3" in cli(host, "upgrade", "triple", "--cluster-version=three-new")
        finally:
            enough.set()
    assert len(outcomes) > 10
    assert all(outcomes)
    assert tenant.recall("note") == {"text": "kept"}

    def started(component):
        pods = host.list("pods", "-n", tenant.root, "-l", f"component-name={component}")
        assert all(p["spec"]["containers"][0]["image"].endswith("v1.34.3") for p in pods)
        return [p["metadata"]["creationTimestamp"] for p in pods]

    assert max(started("apiserver")) < min(started("controller-manager"))
