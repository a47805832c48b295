"""How long shares are unserved when a replica is stopped or killed, beside its lease."""

import asyncio
import signal
import statistics
import time

from benchmarks.measure import RUNS, beside_target, dev_cluster
from benchmarks.stack_load import jinja_files, time_stack
from tenantry.api.lease import SHARES
from tenantry.manager.settings import Settings
from tests.support.host import Host, Operator
from tests.support.replicas import wait_balanced

INSTANCES = 300
_POLL = 0.05


def time_handover(dev: Host, replicas: list[Operator], how: signal.Signals) -> float:
    """Of the leader, since that has the most to hand over. A new replica then takes its place."""
    wait_balanced(*replicas)
    leader = next(replica for replica in replicas if replica.metric("tenantry_leader"))
    replicas.remove(leader)
    started = time.monotonic()
    leader.process.send_signal(how)
    while sum(replica.metric("tenantry_shares") for replica in replicas) < SHARES:
        time.sleep(_POLL)
    seconds = time.monotonic() - started
    replicas.append(dev.start_operator("--leader-elect"))
    return seconds


async def main() -> None:
    lease = Settings.model_fields["leader_elect_lease_duration"].default
    async with dev_cluster(operator=False) as (dev, host):
        replicas = [dev.start_operator("--leader-elect") for _ in range(3)]
        wait_balanced(*replicas)
        await time_stack(host, "Moved", INSTANCES, "jinja2", jinja_files())
        print(f"until two replicas serve the shares of a third, with {INSTANCES} instances")
        for title, how, most in (("stopped", signal.SIGTERM, 2), ("killed", signal.SIGKILL, lease)):
            runs = [time_handover(dev, replicas, how) for _ in range(RUNS)]
            median = statistics.median(runs)
            print(f"  {title}: {beside_target(median, most, ' s')}", end="; ")
            print(f"{median / lease:.2f} of the lease (runs: {' '.join(f'{s:.2f}' for s in runs)})")


if __name__ == "__main__":
    asyncio.run(main())
