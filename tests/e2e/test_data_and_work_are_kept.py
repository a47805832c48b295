"""Retain, and a Job that sleep waits for, with a real provisioner and a real kubelet."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tenantry.kube.objects import dig
from tests.support.care import cli, condition
from tests.support.waiting import eventually
from tests.support.workloads import claim, container, pod, shell, thing, wait_running

pytestmark = pytest.mark.usefixtures("no_tenant_is_left")
WAIT = "until [ -e /tmp/go ]; do sleep 0.2; done"


def policy(name):
    return {"spec": {"persistentVolumeReclaimPolicy": name}}


def user_of(name):
    return pod(
        name,
        containers=[container(volumeMounts=[{"name": "data", "mountPath": "/data"}])],
        volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
    )


def volume_of(tenant, name):
    return eventually(lambda: dig(tenant.get("pvc", name), "spec", "volumeName"))


@pytest.mark.smoke
def test_a_job_finishes_before_sleep_and_a_retained_volume_outlives_the_sleeper(host):
    tenant = host.create_tenant("keeper")
    tenant.apply(claim("first"), claim("plain"), user_of("first"))
    wait_running(tenant, "first")
    shell(tenant, "first", "echo precious >/data/file")
    volume, plain = volume_of(tenant, "first"), volume_of(tenant, "plain")
    tenant("delete", "pvc", "first", "--wait=false")
    tenant.patch("pv", volume, policy("Retain"))
    tenant("delete", "pod", "first")
    eventually(lambda: dig(host.get("pv", volume), "status", "phase") == "Released")
    tenant.patch("pv", volume, {"spec": {"claimRef": None}})
    tenant.apply(claim("second", volumeName=volume), user_of("second"))
    wait_running(tenant, "second")
    assert shell(tenant, "second", "cat /data/file") == "precious"

    waiting = container(WAIT)
    template = {"spec": {"restartPolicy": "Never", "containers": [waiting]}}
    tenant.apply(thing("batch/v1", "Job", "sum", spec={"backoffLimit": 0, "template": template}))
    [worker] = eventually(lambda: tenant.list("pods", "-l", "job-name=sum"))
    wait_running(tenant, worker["metadata"]["name"])
    cli(host, "sleep", "keeper", "--no-wait")
    condition(host, "keeper", "SleepPostponed", "default/sum")
    assert "--force" in host.cli("cluster", "sleep", "keeper", "--timeout=3s").stderr
    with ThreadPoolExecutor() as pool:
        dump = pool.submit(shell, tenant, "second", f"touch /tmp/began; {WAIT}; echo whole")
        eventually(lambda: shell(tenant, "second", "ls /tmp/began"))
        tenant.attempt("exec", worker["metadata"]["name"], "--", "touch", "/tmp/go")
        try:
            eventually(lambda: tenant.get("job", "sum")["status"].get("succeeded"))
            condition(host, "keeper", "SleepPostponed", "awake for kubectl exec in Pod")
        finally:
            tenant.attempt("exec", "second", "--", "touch", "/tmp/go")
    assert dump.result() == "whole"
    host.wait_ready("vc", "keeper", status="False", reason="Asleep")
    [ended] = host.list("pods", "-A", "-l", "job-name=sum")
    assert ended["status"]["phase"] == "Succeeded"

    host("delete", "vc", "keeper")
    host.wait_gone("pv", plain)
    assert (host.folder.node / "volumes" / volume / "file").read_text() == "precious\n"
    assert f"PersistentVolume/{volume}" in host.cli("status").stdout
    host.patch("pv", volume, policy("Delete"))
    host.wait_gone("pv", volume)


def test_a_mark_that_is_made_with_no_operator_outlives_the_tenants_deletion(host):
    tenant = host.create_tenant("hasty")
    tenant.apply(claim("marked"), claim("plain"))
    marked, plain = volume_of(tenant, "marked"), volume_of(tenant, "plain")
    operator = ("deployment", "tenantry", "-n", "tenantry-system")
    replicas = host.get("deployment", "tenantry", "tenantry-system")["spec"]["replicas"]
    host("scale", *operator, "--replicas=0")
    try:
        eventually(lambda: not host.operator_processes())
        tenant.patch("pv", marked, policy("Retain"))
        host("delete", "vc", "hasty", "--wait=false")
    finally:
        host("scale", *operator, f"--replicas={replicas}")
    host.wait_gone("vc", "hasty")
    host.wait_gone("pv", plain)
    assert host.get("pv", marked)["spec"].items() >= policy("Retain")["spec"].items()
    host.patch("pv", marked, policy("Delete"))
    host.wait_gone("pv", marked)
