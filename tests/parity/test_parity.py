"""Runs each scenario on the host and in both kinds of tenant, and compares what a user sees.

The selected scenarios all run in the background, and each test waits for its own.
"""

import uuid
from concurrent import futures

import pytest

from tenantry.dev.node import layout
from tests.parity.scenario import all_scenarios
from tests.parity.side import Cluster, Side
from tests.support.objects import cluster_version
from tests.support.workers import add_worker, own_nodes_tenant

# They mostly wait. More at once would only make two cores miss the probes' deadlines.
_AT_ONCE = 14
_QUOTA = {"namespaces": 300, "services": 200, "persistentvolumeclaims": 50}

each_scenario = pytest.mark.parametrize(
    "scenario", all_scenarios(), ids=lambda s: f"{s.area}-{s.name}"
)


@pytest.fixture(scope="module")
def run():
    return f"parity-{uuid.uuid4().hex[:5]}"


@pytest.fixture(scope="module")
def host(node, run):
    yield node.up(operator=True)
    node("delete", "namespaces", "--selector", run, "--wait=false")


@pytest.fixture(scope="module")
def synced(host, run):
    host.apply(cluster_version(run, workloads={"quota": _QUOTA}))
    try:
        tenant = host.create_tenant(run, clusterVersionName=run)
        host.wait_for_dns(tenant.root)
        yield tenant
    finally:
        host.api.delete("virtualcluster", run)
        host.api.delete("clusterversion", run)


@pytest.fixture(scope="module")
def worker(host, run):
    """The one node of its tenant. It has the dev node's name, which many scenarios see."""
    with own_nodes_tenant(host, f"{run}-nodes") as tenant:
        worker = add_worker(tenant, "--name", layout.NAME, "--nat", "--metrics").wait_ready()
        tenant("rollout", "status", "deployment/coredns", "-n", "kube-system", "--timeout=2m")
        tenant("wait", "apiservice/v1beta1.metrics.k8s.io", "--for=condition=Available")
        yield worker


@pytest.fixture(scope="module")
def own_nodes(worker):
    return worker.tenant


@pytest.fixture(scope="module")
def outcomes(host, run, request):
    """For each scenario, the future of each side that a selected test needs."""
    sides = {}
    for item in (item for item in request.session.items if item.module is request.module):
        scenario = item.callspec.params["scenario"]
        tenant = item.originalname.removeprefix("test_parity_")
        sides.setdefault(scenario.name, (scenario, ["host"]))[1].append(tenant)
    selected = sorted(sides.values(), key=lambda each: (each[0].alone, not each[0].slow))
    clusters = {
        name: Cluster(request.getfixturevalue(name).kubeconfig, host.image.tags[0])
        for name in sorted({name for _, names in selected for name in names})
    }
    started = {}

    def play(scenario, side, after):
        futures.wait(after)
        return scenario.run(side)

    pool = futures.ThreadPoolExecutor(_AT_ONCE)
    # The pool's threads begin here, and so stay in the node's network.
    with host.network():
        for number, (scenario, names) in enumerate(selected):
            after = [f for each in started.values() for f in each.values() if scenario.alone]
            started[scenario.name] = {
                name: pool.submit(
                    play, scenario, Side(clusters[name], f"{run}-{number}", {run: ""}), after
                )
                for name in names
            }
        yield started
        pool.shutdown(cancel_futures=True)


@each_scenario
def test_parity_synced(scenario, outcomes):
    sides = outcomes[scenario.name]
    scenario.judge(sides["host"].result(), sides["synced"].result())


@each_scenario
def test_parity_own_nodes(scenario, outcomes, worker):
    sides = outcomes[scenario.name]
    # Two nodes that are linked cannot have one address.
    tenant = sides["own_nodes"].result().replacing(worker.address, layout.ADDRESS)
    scenario.without_difference().judge(sides["host"].result(), tenant)
