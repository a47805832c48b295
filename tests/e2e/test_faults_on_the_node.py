"""docs/development/reliability.md describes this. `make faults-node` sets its variables."""

import os

from tests.faults.node.run import USERS, running

FAULTS = int(os.environ.get("FAULTS") or 0)
SEED = int(os.environ.get("SEED", 1))


def test_the_operator_outlasts_every_kind_of_fault(node, tmp_path):
    users = os.environ.get("USERS", "").split() or USERS
    with running(node, tmp_path, seed=SEED, users=users) as run:
        run.begin()
        run.suffer(count := FAULTS or len(run.faults.kinds))
        if not FAULTS:
            run.finish_decks()
        run.end()

    run.report()
    assert len(run.hits) == min(count, len(run.faults.kinds))
