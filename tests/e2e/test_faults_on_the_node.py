"""docs/development/reliability.md describes this. `make faults-node` sets its variables."""

import os

from tests.faults.manifests import KEEPER
from tests.faults.node.run import USERS, running

FAULTS = int(os.environ.get("FAULTS") or 0)
SEED = int(os.environ.get("SEED") or 1)


def test_the_operator_outlasts_every_kind_of_fault(node, tmp_path):
    users = {KEEPER, *(os.environ.get("USERS", "").split() or USERS)}
    with running(node, tmp_path, seed=SEED, users=sorted(users)) as run:
        run.begin()
        run.suffer(FAULTS, os.environ.get("ONLY", ""))
        run.finish_decks()
        run.end()

    run.report()


def test_a_tenant_keeps_its_files_and_its_execs_through_a_few_faults(node, tmp_path):
    with running(node, tmp_path, seed=1, users=[KEEPER]) as run:
        run.begin()
        run.suffer(only="^(lost reply|500) from|killed$|upgraded")

    run.report()
    assert run.checked["files read in pods"] and run.checked["shares that moved"]
