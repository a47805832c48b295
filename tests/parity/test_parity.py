"""Runs each scenario on the dev node's host and in a tenant, and compares what a user sees.

The selected scenarios all run in the background, and each test waits for its own.
"""

import uuid
from concurrent import futures

import pytest

from tests.parity.scenario import all_scenarios
from tests.parity.side import Cluster, Side
from tests.support.objects import cluster_version

# They mostly wait. More at once would only make two cores miss the probes' deadlines.
_AT_ONCE = 14
_QUOTA = {"namespaces": 300, "services": 200, "persistentvolumeclaims": 50}


@pytest.fixture(scope="module")
def run():
    return f"parity-{uuid.uuid4().hex[:5]}"


@pytest.fixture(scope="module")
def clusters(node, run):
    host = node.up(operator=True)
    host.apply(cluster_version(run, workloads={"quota": _QUOTA}))
    try:
        tenant = host.create_tenant(run, clusterVersionName=run)
        host.wait_for_dns(tenant.root)
        yield [Cluster(each.kubeconfig, node.image.tags[0]) for each in (host, tenant)]
    finally:
        host.api.delete("virtualcluster", run)
        host.api.delete("clusterversion", run)
        host("delete", "namespaces", "--selector", run, "--wait=false")


@pytest.fixture(scope="module")
def outcomes(node, clusters, run, request):
    """For each scenario, the futures of its two sides."""
    items = [item for item in request.session.items if item.module is request.module]
    selected = [item.callspec.params["scenario"] for item in items]
    selected.sort(key=lambda scenario: (scenario.alone, not scenario.slow))
    started = {}

    def play(scenario, side, after):
        futures.wait(after)
        return scenario.run(side)

    pool = futures.ThreadPoolExecutor(_AT_ONCE)
    # The pool's threads begin here, and so stay in the node's network.
    with node.network():
        for number, scenario in enumerate(selected):
            after = [f for pair in started.values() for f in pair] if scenario.alone else []
            sides = [Side(cluster, f"{run}-{number}", {run: ""}) for cluster in clusters]
            started[scenario.name] = [pool.submit(play, scenario, side, after) for side in sides]
        yield started
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("scenario", all_scenarios(), ids=lambda s: f"{s.area}-{s.name}")
def test_parity(scenario, outcomes):
    scenario.judge(*(side.result() for side in outcomes[scenario.name]))
