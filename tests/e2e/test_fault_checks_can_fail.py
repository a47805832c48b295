"""Damage that is done by hand, as a broken operator would, is found by the fault test's checks."""

from contextlib import contextmanager

import pytest

from tenantry.api.wellknown import workload_namespace_name
from tests.faults.manifests import KEEPER, SHOP
from tests.faults.node.run import running
from tests.faults.node.tenants import APPS, PROBE
from tests.faults.safety import Harm
from tests.support.objects import namespace_named
from tests.support.shared_work import Execs
from tests.support.waiting import eventually
from tests.support.workloads import claim


@contextmanager
def never_converging(run, says):
    """The body does the damage, and leaves what undoes it."""
    undo = []
    yield undo
    with pytest.raises(AssertionError, match=says):
        run.assert_converged()
    for step in undo:
        step()
    run.until(lambda: run.assert_converged() or True)


def test_each_kind_of_damage_is_found(node, tmp_path):
    with running(node, tmp_path, seed=1, users=[KEEPER, "phoenix", "blogs"]) as run:
        run.begin()
        run.settle()
        host, users = run.host, run.workload.users
        keeper, bucket = users[KEEPER], run.store.bucket
        copies = workload_namespace_name(keeper.tenant.root, APPS)

        with never_converging(run, "faults-twin") as undo:
            twin = namespace_named("faults-twin")
            twin["metadata"]["labels"] = {"tenantry.dev/control-plane": "true"}
            host.apply(twin)
            undo.append(lambda: host.api.delete("ns", "faults-twin"))
        with never_converging(run, "stray") as undo:
            host.apply(claim("stray", SHOP))
            eventually(lambda: host.get("pvc", "stray", SHOP)["status"]["phase"] == "Bound")
            undo.append(lambda: host.api.delete("pvc", "stray", SHOP))
        with never_converging(run, "forgotten") as undo:
            bucket.put(f"{SHOP}/forgotten.snapshot", b"half")
            undo.append(lambda: bucket.delete(f"{SHOP}/forgotten.snapshot"))

        [snapshot] = (snapshot.obj for snapshot in users["phoenix"].snapshots.values())
        bucket.put(f"{SHOP}/{snapshot['status']['file']}", b"half")
        with pytest.raises(Harm, match="is not what was reported as stored"):
            run.store.check_whole(snapshot)

        [blog] = users["blogs"].apps.values()
        [(file, text)] = blog.files.items()
        (blog.folder / file).write_text(f"{text}\n{text}\n")
        with pytest.raises(Harm, match="has run 2 times"):
            users["blogs"].check_hook(file, text)
        (blog.folder / file).write_text(text)

        keeper.write_note()
        keeper.delete(*keeper.notes, "secrets")
        with pytest.raises(Harm, match="has the Secrets"):
            keeper.check_notes()

        with Execs((keeper.tenant, PROBE)) as execs:
            eventually(lambda: execs.worked)
            keeper.tenant("delete", "pod", PROBE)
            eventually(lambda: execs.failures)
        with pytest.raises(Harm, match="were replaced"):
            keeper.check_notes()

        host("delete", "pvc,pods", *keeper.apps, "-n", copies, "--wait=false")
        with pytest.raises(Harm, match="the claim app0 of keeper has lost the file"):
            run.until(lambda: False)
