"""The example NodePool. No machine starts; tests/e2e joins a worker with its cloud-init."""

import json

import pytest

from tenantry.kube import yaml
from tenantry.kube.objects import Key
from tests.support.kubevirt.schemas import VERSIONS
from tests.support.node_pool import (
    EXAMPLE,
    MACHINES,
    node_pool,
    offering_pools,
    serving_machines,
    user_data,
)
from tests.support.objects import cluster_version, virtual_cluster
from tests.support.waiting import eventually

JOIN = {"server": "[fd00::1]:6443", "token": "a' $(b)\nc: d", "caCertHashes": "sha256:a sha256:b"}
SIZES = ("small", "medium", "large")
RUNS = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}


def render(host, tmp_path, *pools, pod_range="10.113.0.0/16"):
    tenant = {**virtual_cluster("metal"), "status": {"podCidr": pod_range}}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "metal-join"}}
    given = tmp_path / "given.yaml"
    given.write_text(
        "\n---\n".join(map(json.dumps, [*pools, tenant, secret | {"stringData": JOIN}]))
    )
    return host.cli("stack", "render", EXAMPLE / "configuration.yaml", given)


@pytest.mark.parametrize(
    "release", [pytest.param(VERSIONS[0], marks=pytest.mark.long), *VERSIONS[1:]]
)
def test_kubevirts_own_crd_takes_its_machines_field_for_field(
    host, upstream_data, tmp_path, release
):
    rendered = render(host, tmp_path, *(node_pool(s, "default", size=s, count=1) for s in SIZES))
    objects = yaml.load_all(rendered.stdout.encode(), source="stdout")
    machines = [obj for obj in objects if obj["kind"] == "VirtualMachine"]
    assert [Key.of(machine).name for machine in machines] == [f"{size}-0" for size in SIZES]
    with serving_machines(host, upstream_data, release):
        for machine in machines:
            assert host.api.create(machine, dryRun="All")["spec"] == machine["spec"]
        machine["spec"]["template"]["spec"]["volumes"][1]["cloudInitNoCloud"]["secret"] = {}
        with pytest.raises(AssertionError, match="unknown field"):
            host.api.create(machine, dryRun="All")

    secret = next(obj for obj in objects if obj["kind"] == "Secret")
    [command] = yaml.load(secret["stringData"]["userdata"].encode(), source="userdata")["runcmd"]
    assert command[:5] == ["kubeadm", "join", JOIN["server"], "--token", JOIN["token"]]
    assert command[5:] == ["--discovery-token-ca-cert-hash", "sha256:a,sha256:b"]


@pytest.mark.parametrize(
    ("name", "pod_range", "cause"),
    [
        ("a.b", "10.113.0.0/16", "can have 60 characters, and no dot"),
        ("a" * 61, "10.113.0.0/16", "can have 60 characters, and no dot"),
        ("a", None, "the tenant has no nodes of its own"),
    ],
)
def test_a_pool_whose_machines_could_not_join_is_refused(host, tmp_path, name, pod_range, cause):
    result = render(host, tmp_path, node_pool(name, "default"), pod_range=pod_range)
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert cause in result.stderr


class Pool:
    def __init__(self, host, tenant, namespace):
        self.host, self.tenant, self.namespace = host, tenant, namespace

    def machines(self):
        return {Key.of(each).name: each for each in self.host.api.list(MACHINES, self.namespace)}

    def nodes(self):
        return [Key.of(node).name for node in self.tenant.api.list("nodes")]

    def token(self):
        given = user_data(self.host, self.machines()["workers-0"])
        [command] = yaml.load(given.encode(), source="userdata")["runcmd"]
        return command[command.index("--token") + 1]

    def offered_token(self):
        return self.host.secret("metal-join", self.namespace)["token"].decode()

    def wait(self, **expected):
        return self.host.wait_ready("nodepool", "workers", self.namespace, **expected)

    def scale(self, count):
        self.host.api.patch("nodepool", "workers", {"spec": {"count": count}}, self.namespace)
        names = [f"workers-{number}" for number in range(count)]
        eventually(lambda: [*self.machines()] == self.nodes() == names)


def it_waits_for_a_token_and_then_for_its_machines(pool):
    host, namespace = pool.host, pool.namespace
    host.apply(node_pool("workers", namespace))
    pool.wait(status="False", reason="WaitingForValues", says="metal-join does not exist")
    assert not pool.machines()
    host.api.patch("vc", "metal", {"spec": {"joinSecret": {"lifetime": "10m"}}}, namespace)
    pool.wait(status="False", says="workers-0 is not Ready yet")
    assert [*pool.machines()] == pool.nodes() == ["workers-0", "workers-1"]
    for name in pool.machines():
        host.api.patch(MACHINES, name, RUNS, namespace, "status")
    assert pool.wait()["status"]["outputs"] == {"readyNodes": 0}
    pool.tenant.api.patch("node", "workers-0", RUNS, subresource="status")
    eventually(lambda: pool.wait()["status"]["outputs"] == {"readyNodes": 1})


def a_new_token_changes_no_machine_and_neither_shows(pool):
    host, machines, old = pool.host, pool.machines(), pool.token()
    assert old == pool.offered_token()
    host.clock.advance(minutes=6)
    eventually(lambda: pool.token() == pool.offered_token() != old)
    pool.wait()
    assert pool.machines() == machines

    kinds = f"nodepools,virtualclusters,events,controllerrevisions,configmaps,{MACHINES}"
    shown = host("get", kinds, "-A", "-o", "json") + host.operator.log
    shown += json.dumps([secret["metadata"] for secret in host.api.list("secrets")])
    shown += host.cli("stack", "tree", "nodepool/workers", "-n", pool.namespace).stdout
    for token in (old, pool.token()):
        assert token.partition(".")[2] not in shown


def a_machine_goes_with_its_node_and_the_others_stay(pool):
    first = pool.machines()["workers-0"]
    pool.scale(3)
    pool.scale(1)
    assert pool.machines() == {"workers-0": first}
    pool.scale(0)
    assert pool.wait()["status"]["outputs"] == {"readyNodes": 0}
    pool.scale(1)
    pool.host("delete", "nodepool", "workers", "-n", pool.namespace)
    assert (pool.machines(), pool.nodes()) == ({}, [])
    assert pool.host.get("secret", "workers-cloud-init", pool.namespace) is None


@pytest.mark.long
def test_a_pool_follows_its_count_and_its_tenants_token(host, upstream_data, namespace, unique):
    host.apply(cluster_version(version := unique("own").lower(), nodes={}))
    pool = Pool(host, host.create_tenant("metal", namespace, clusterVersionName=version), namespace)
    with serving_machines(host, upstream_data), offering_pools(host):
        it_waits_for_a_token_and_then_for_its_machines(pool)
        a_new_token_changes_no_machine_and_neither_shows(pool)
        a_machine_goes_with_its_node_and_the_others_stay(pool)
