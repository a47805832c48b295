"""`dev worker` itself: the machine that it makes, its network, its errors and its removal."""

import json
import socket
import uuid
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tenantry.dev.node import layout, namespaces
from tests.support import workloads
from tests.support.host import BIN, Host, processes_under, run, succeed
from tests.support.machine import cgroups_named, is_alive, machine, top_cgroups
from tests.support.objects import virtual_cluster
from tests.support.waiting import eventually
from tests.support.workers import (
    add_worker,
    load_version,
    own_nodes_tenant,
    remove_workers,
    try_worker,
)

KUBELET = 10250


@pytest.fixture(scope="module")
def tenant(node):
    with own_nodes_tenant(node.up(operator=True), f"worker-{uuid.uuid4().hex[:5]}") as made:
        yield made


@pytest.fixture
def no_worker_is_left(tenant):
    yield
    remove_workers(tenant.host, tenant.name)
    tenant("delete", "nodes", "--all")


def folders_of(tenant):
    return sorted(path.name for path in tenant.host.folder.workers.glob(f"{tenant.name}*"))


def pod_on(worker):
    labels = {"labels": {"app.kubernetes.io/name": worker.name}}
    containers = [workloads.container(workloads.SERVE)]
    return workloads.pod(worker.name, metadata=labels, nodeName=worker.name, containers=containers)


def reaches(place, address, port):
    with place.network(), closing(socket.socket()) as line:
        line.settimeout(3)
        return line.connect_ex((address, port)) == 0


def pod_reaches(cluster, name, address, port):
    script = f"nc -w 3 {address} {port} -e true 2>/dev/null && echo open || echo closed"
    return workloads.shell(cluster, name, script) == "open"


def source_seen(host, worker):
    """By a pod of the dev node, when the worker calls it."""
    address = host.get("pod", worker.tenant.name)["status"]["podIP"]
    with worker.network(), socket.create_connection((address, 8080), timeout=30) as line:
        port = line.getsockname()[1]
        listed = workloads.shell(host, worker.tenant.name, "netstat -tn")
    [peer] = [word for word in listed.split() if word.endswith(f":{port}")]
    return peer.split(":")[-2]


def pods_reach_each_other_until_a_policy_forbids_it(tenant, one, other):
    for worker in (one, other):
        tenant.apply(pod_on(worker), workloads.service(worker.name))
    pods = {w.name: workloads.wait_running(tenant, w.name)["status"]["podIP"] for w in (one, other)}
    for caller, called in ((one, other), (other, one)):
        assert pods[called.name].startswith(called.node()["spec"]["podCIDR"].removesuffix("0/24"))
        assert workloads.fetch(tenant, caller.name, called.name) == called.name

    friends = {"from": [{"podSelector": {"matchLabels": {"friend": "yes"}}}]}
    spec = {"podSelector": {}, "ingress": [friends]}
    tenant.apply(workloads.thing("networking.k8s.io/v1", "NetworkPolicy", "friends", spec=spec))
    eventually(lambda: not pod_reaches(tenant, one.name, pods[other.name], 8080))
    tenant("label", "pod", one.name, "friend=yes")
    eventually(lambda: pod_reaches(tenant, one.name, pods[other.name], 8080))


def nat_lets_nothing_in_and_hides_the_worker(host, direct, hidden):
    host.apply(workloads.pod(direct.tenant.name, containers=[workloads.container(workloads.SERVE)]))
    try:
        workloads.wait_running(host, direct.tenant.name)
        assert reaches(hidden, hidden.address, KUBELET)
        for worker, expected in ((direct, True), (hidden, False)):
            assert reaches(host, worker.address, KUBELET) == expected
            assert pod_reaches(host, worker.tenant.name, worker.address, KUBELET) == expected
        assert not reaches(direct, hidden.address, KUBELET)
        assert source_seen(host, direct) == direct.address
        assert source_seen(host, hidden) == layout.ADDRESS
    finally:
        host.api.delete("pod", direct.tenant.name)


def the_kubelet_is_kubeadms_and_comes_back(worker):
    path = f"/api/v1/nodes/{worker.name}/proxy/configz"
    config = json.loads(worker.tenant("get", "--raw", path))["kubeletconfig"]
    assert config["rotateCertificates"] and config["serverTLSBootstrap"]
    assert config["authorization"]["mode"] == "Webhook"

    def kubelet():
        return worker.attempt("busybox", "pidof", "kubelet").stdout.strip()

    worker.run("sh", "-c", f"kill {(first := kubelet())}")
    eventually(lambda: kubelet() not in ("", first))
    eventually(lambda: reaches(worker, worker.address, KUBELET))


def a_volume_is_on_one_worker(tenant, workers):
    tenant.apply(workloads.claim("data"))
    name = eventually(lambda: tenant.get("pvc", "data")["spec"].get("volumeName"))

    def holders():
        return [w.name for w in workers if (w.folder.node / "volumes" / name).exists()]

    eventually(lambda: len(holders()) == 1)
    assert holders()[0] in json.dumps(tenant.get("pv", name)["spec"]["nodeAffinity"])
    tenant("delete", "pvc", "data")
    eventually(lambda: not holders())


def a_later_image_reaches_it(host, worker):
    ctr, tag = ("ctr", "--namespace=k8s.io", "images"), f"localhost/later:{worker.name}"
    on_the_node = (*namespaces.launcher(host.folder, mounts=True), *ctr)
    succeed(*on_the_node, "tag", workloads.IMAGE, tag)
    try:
        load_version(host, worker.tenant.status["kubernetesVersion"])
        assert tag in worker.run(*ctr, "list", "--quiet")
    finally:
        succeed(*on_the_node, "remove", tag)


def nothing_is_left_of(worker, *, crash):
    first = psutil.Process(namespaces.pid_of(worker.folder))
    running = [first, *first.children(recursive=True)]
    named = psutil.process_iter(["name"])
    cgroups = top_cgroups([p for p in named if p.info["name"] == "httpd" and p in running])
    assert cgroups
    link = f"worker{worker.address.rpartition('.')[2]}@"
    assert link in run(*worker.tenant.launcher, "ip", "link").stdout
    if crash:
        first.kill()
    worker.remove()
    eventually(lambda: not [process for process in running if is_alive(process)])
    assert not [path for path in (*cgroups, worker.folder.path) if path.exists()]
    assert not processes_under(worker.folder.path)
    eventually(lambda: link not in run(*worker.tenant.launcher, "ip", "link").stdout)
    assert worker.node()
    worker.tenant("delete", "node", worker.name)


@pytest.mark.usefixtures("no_worker_is_left")
def test_two_workers_join_share_a_pod_network_and_go_whole(tenant):
    before = machine()
    direct = add_worker(tenant)
    hidden = add_worker(tenant, "--nat", "--kubernetes-version=v1.33.4")
    assert [direct.name, hidden.name] == [f"{tenant.name}-worker-{n}" for n in (1, 2)]
    versions = [w.node()["status"]["nodeInfo"]["kubeletVersion"] for w in (direct, hidden)]
    assert versions == [tenant.status["kubernetesVersion"], "v1.33.4"]
    again = try_worker(tenant.host, tenant.name, "--name", direct.name)
    assert f"already has a worker {direct.name}" in again.stderr

    pods_reach_each_other_until_a_policy_forbids_it(
        tenant, direct.wait_ready(), hidden.wait_ready()
    )
    nat_lets_nothing_in_and_hides_the_worker(tenant.host, direct, hidden)
    the_kubelet_is_kubeadms_and_comes_back(hidden)
    a_volume_is_on_one_worker(tenant, (direct, hidden))
    a_later_image_reaches_it(tenant.host, hidden)
    nothing_is_left_of(direct, crash=False)
    nothing_is_left_of(hidden, crash=True)
    assert machine() == before


@pytest.mark.usefixtures("no_worker_is_left")
def test_user_data_joins_a_worker_under_a_name_of_its_own_and_stays_inside(tenant):
    line = tenant.host.cli("cluster", "join-command", tenant.name).stdout.strip()
    note = f"/etc/{tenant.name}"
    config = {
        "write_files": [{"path": note, "content": "{{ ds.meta_data.local_hostname }}"}],
        "runcmd": [f"{line} --node-name=chosen"],
    }
    user_data = f"## template: jinja\n#cloud-config\n{json.dumps(config)}"
    worker = add_worker(tenant, "--name", f"{tenant.name}-own", user_data=user_data)
    assert worker.wait_ready().node()["metadata"]["name"] == "chosen"
    where = ("--dir", tenant.host.folder.path, "--worker", worker.name)
    assert run(BIN / "tenantry", "dev", "exec", *where, "--", "cat", note).stdout == worker.name
    assert not Path(note).exists()


@pytest.mark.parametrize(
    ("script", "says"),
    [
        ("{wrong_hash}", "none of the public keys"),
        ("{line}; echo 'error: no disk'; false", "could not join: no disk"),
        ("echo waiting; sleep 600", "has not joined after 5s: waiting"),
    ],
)
def test_a_failed_join_says_why_and_leaves_nothing(tenant, script, says):
    line = tenant.host.cli("cluster", "join-command", tenant.name).stdout.strip()
    script = script.format(line=line, wrong_hash=f"{line.partition('sha256:')[0]}sha256:{'0' * 64}")
    flags = ["--timeout=5s"] if "sleep" in script else []
    result = try_worker(tenant.host, tenant.name, *flags, user_data=f"#!/bin/sh\n{script}\n")
    assert result.returncode == 1
    assert says in result.stderr.splitlines()[-1]
    assert not folders_of(tenant)
    assert not cgroups_named(f"{tenant.name}-worker-1")
    assert not tenant.list("nodes")


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--name=../node"], "cannot name a worker"),
        (["--kubernetes-version=../1"], "is not a Kubernetes version"),
        (["--namespace=kube-public"], "there is no tenant kube-public/"),
    ],
)
def test_bad_flags_are_refused(tenant, flags, says):
    assert says in try_worker(tenant.host, tenant.name, *flags).stderr
    assert not folders_of(tenant)


def test_a_tenant_without_its_own_nodes_gets_no_worker(tenant):
    host, name = tenant.host, f"{tenant.name}-synced"
    host.apply(virtual_cluster(name))
    try:
        eventually(lambda: host.get("vc", name).get("status", {}).get("clusterVersion"))
        assert "has no spec.nodes" in try_worker(host, name).stderr
        assert not folders_of(tenant)
    finally:
        host("delete", "virtualcluster", name)


def test_a_folder_without_a_node_gets_no_worker(tmp_path):
    plain = Host(tmp_path / "plain")
    assert "holds no cluster" in try_worker(plain, "demo").stderr
    assert not plain.folder.path.exists()
    plain.folder.remember(node=False)
    assert "was made without --node" in try_worker(plain, "demo").stderr
