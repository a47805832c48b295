"""How evenly three replicas divide the cost of a stack's instances.

Even parts would prove little if each did all the work, so one replica alone is measured too.
An argument gives another number of instances.
"""

import asyncio
import sys

from benchmarks.measure import beside_target, cpu_seconds, dev_cluster, resident_mib
from benchmarks.stack_load import jinja_files, time_stack
from tests.support.host import Operator
from tests.support.replicas import wait_balanced

REPLICAS = 3
INSTANCES = 3000
TARGET = 0.45
_WARMING = 30


def used_by(operator: Operator) -> dict[str, float]:
    """A template worker's memory is the same for any number of instances, and would flatter us."""
    process = operator.handle
    ended = process.cpu_times().children_user + process.cpu_times().children_system
    return {
        "CPU seconds": ended + sum(map(cpu_seconds, (process, *process.children()))),
        "added MiB": resident_mib(process),
    }


async def costs(replicas: int, count: int) -> dict[str, list[float]]:
    """Each replica's, the leader's first."""
    async with dev_cluster(operator=False) as (dev, host):
        operators = [dev.start_operator("--leader-elect") for _ in range(replicas)]
        wait_balanced(*operators)
        # What the first instance costs each, in imports and watches, would flatter us too.
        await time_stack(host, "Warming", _WARMING, "jinja2", jinja_files())
        before = list(map(used_by, operators))
        await time_stack(host, "Shared", count, "jinja2", jinja_files())
        dev.wait_ready("stackconfiguration", "shared", "tenantry-system")
        pairs = list(zip(before, map(used_by, operators), strict=True))
        return {name: [end[name] - start[name] for start, end in pairs] for name in before[0]}


async def main(count: int) -> None:
    shared, alone = await costs(REPLICAS, count), await costs(1, count)
    print(f"replicas: {count} instances on {REPLICAS}, the leader first")
    for name, parts in shared.items():
        print(f"  {name:<14}" + "".join(f"{part:8.1f}" for part in parts))
        print(f"    the busiest one's share: {beside_target(max(parts) / sum(parts), TARGET)}")
        [whole] = alone[name]
        print(f"    beside one replica alone, with {whole:.1f}: {max(parts) / whole:.2f}")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else INSTANCES))
