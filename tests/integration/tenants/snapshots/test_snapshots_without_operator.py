"""What happened to snapshots while no operator ran, or while the first release did."""

import hashlib
import re
from copy import deepcopy

import pytest

from tenantry.kube.packaged import packaged_file
from tests.support import store
from tests.support.objects import virtual_cluster
from tests.support.store import held, shown
from tests.support.waiting import eventually

pytestmark = [pytest.mark.long, pytest.mark.own_host]

KIND = "clustersnapshot"


def test_only_the_one_that_was_deleted_itself_goes(bare, operator, namespace):
    bare("create", "namespace", doomed := f"{namespace}-doomed")
    files = {name: held(bare, namespace, name) for name in ("orphan", "background", "foreground")}
    files["inside"] = held(bare, doomed, "inside")
    bare.kill_operators()
    for policy in ("orphan", "background", "foreground"):
        bare("delete", KIND, policy, "-n", namespace, f"--cascade={policy}", "--wait=false")
    bare("delete", "namespace", doomed, "--wait=false")
    for name, file in files.items():
        eventually(
            lambda name=name, file=file: (
                (metadata := bare.get(KIND, name, file.parent.name)["metadata"])
                and metadata.get("deletionTimestamp")
                and metadata["finalizers"] == ["tenantry.dev/stored"]
            )
        )
    bare.start_usual_operator()
    for name, file in files.items():
        bare.wait_gone(KIND, name, file.parent.name)
    assert {name for name, file in files.items() if file.exists()} == {"orphan", "inside"}


def test_a_namesake_avoids_a_path_that_an_earlier_leader_may_be_deleting(bare, operator, namespace):
    def take():
        bare.api.create(store.cluster_snapshot("s", namespace))
        return bare.wait_ready(KIND, "s", namespace)["status"]["file"]

    bare.create_tenant("shop", namespace)
    assert take() == "s.snapshot"
    bare("delete", KIND, "s", "-n", namespace)
    assert take() == "s.snapshot"
    bare.kill_operators()
    bare("delete", KIND, "s", "-n", namespace, "--wait=false")
    bare.start_usual_operator()
    bare.wait_gone(KIND, "s", namespace)
    assert re.fullmatch(r"s-[0-9a-f]{10}\.snapshot", take())
    bare("delete", "vc", "shop", "-n", namespace)


def test_they_outlive_their_crd(bare, operator, namespace):
    file, crd = held(bare, namespace, "s"), "clustersnapshots.tenantry.dev"
    bare.kill_operators()
    bare("delete", "crd", crd, "--wait=false")
    eventually(lambda: bare.get(KIND, "s", namespace)["metadata"].get("deletionTimestamp"))
    bare.start_usual_operator()
    bare.wait_gone("crd", crd)
    bare.kill_operators()
    bare.start_usual_operator()
    eventually(lambda: shown(bare, namespace).get("s", {}).get("state") == "Kept")
    assert file.exists()


def test_what_the_first_release_stored_goes_on(bare, operator, namespace):
    bare.kill_operators()
    [crd] = deepcopy(packaged_file("crds/virtualclusters.yaml"))
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    for field in spec["properties"]["snapshots"]["properties"].values():
        del field["x-kubernetes-validations"]
    bare.api.patch("crd", crd["metadata"]["name"], {**crd, "metadata": {"annotations": None}})
    plan = {"schedule": "* 0 3 * * *", "keep": 5000}
    eventually(lambda: bare.api.create(virtual_cluster("shop", namespace, snapshots=plan)))
    file = store.plant(bare, namespace, "s", is_old=True)
    file.with_name("s.snapshot#1").write_bytes(b"half")
    bare.api.create(store.cluster_snapshot("s", namespace, finalizers=["tenantry.dev/stored"]))
    status = {
        "sha256": hashlib.sha256(file.read_bytes()).hexdigest(),
        "size": file.stat().st_size,
        "takenAt": "2020-01-01T00:00:00Z",
        "kubernetesVersion": "v1.34.0",
    }
    bare.patch(KIND, "s", {"status": status}, "--subresource=status", "-n", namespace)

    bare.start_usual_operator()
    assert bare.wait_ready(KIND, "s", namespace)["status"].items() >= status.items()
    assert eventually(lambda: shown(bare, namespace))["s"]["state"] == "Ready"
    bare("delete", KIND, "s", "-n", namespace)
    assert not list(file.parent.iterdir())

    bare.wait_ready("vc", "shop", namespace)
    assert "taken as '0 3 * * *'" in str(bare.get("vc", "shop", namespace)["status"])
    bare.patch("vc", "shop", {"spec": {"ttl": "900h"}}, "-n", namespace)
    worse = '{"spec": {"snapshots": {"keep": 5001}}}'
    assert "366" in bare.refusal("patch", "vc/shop", "-n", namespace, "--type=merge", "-p", worse)
    bare.clock.advance(days=1)
    [taken] = eventually(lambda: bare.api.list("clustersnapshots", namespace))
    bare.wait_ready(KIND, taken["metadata"]["name"], namespace)
    bare("delete", "vc", "shop", "-n", namespace)
