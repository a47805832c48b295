"""docs/development/reliability.md describes this. `make faults` sets its variables."""

import os

import pytest

from tests.faults.embedded.run import running
from tests.faults.manifests import SHOP
from tests.faults.safety import Harm
from tests.support.kubevirt.data import Data
from tests.support.kubevirt.host import virt_host

FAULTS = int(os.environ.get("FAULTS") or 0)
SEED = int(os.environ.get("SEED") or 1)


@pytest.fixture(scope="module")
def host(tmp_path_factory, upstream_data):
    # The API server's cache would keep a compaction from ever reaching a watch.
    flags = {"watch-cache": "false"}
    folder = tmp_path_factory.mktemp("faults")
    with virt_host(folder, Data(upstream_data), nodes=2, api_server_flags=flags) as host:
        host("create", "namespace", SHOP)
        yield host


@pytest.mark.smoke
def test_the_operator_outlasts_every_kind_of_fault(host):
    with running(host, seed=SEED, broken=os.environ.get("BREAK", "")) as run:
        run.workload.begin()
        run.suffer(FAULTS, os.environ.get("ONLY", ""))
        run.workload.end()
        run.settle()

    run.report(exits=run.replicas.exits)
    assert all(run.checked.values())


def test_an_applier_that_takes_what_is_not_its_own_is_caught(host):
    with running(host, seed=SEED, broken="ownership", replicas=1) as run:
        run.workload.squat()
        with pytest.raises(Harm, match=f"stranger's ConfigMap {SHOP}/site-squatted-a was touched"):
            run.settle()
