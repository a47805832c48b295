"""The workers' link to the dev node: a bridge there, and NAT for the upper half of its range."""

from collections.abc import Collection
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path

from tenantry.dev.embedded.folder import DevFolder
from tenantry.dev.embedded.waiting import until
from tenantry.dev.node import layout, namespaces
from tenantry.dev.node.commands import ip, run
from tenantry.dev.node.layout import GATEWAY, NAT_CIDR, WORKERS_BRIDGE, WORKERS_CIDR
from tenantry.dev.worker.folder import WorkerFolder
from tenantry.kube.problems import NeedsChange, Problem

# Bridged packets pass these hooks too, so other workers reach only the pods of one behind NAT.
_CLOSED = f"ip daddr {NAT_CIDR} ct state != {{ established, related }} drop"
_NAT = f"""
table ip workers
delete table ip workers
table ip workers {{
  chain output {{ type filter hook output priority filter; {_CLOSED}; }}
  chain forward {{ type filter hook forward priority filter; {_CLOSED}; }}
  chain postrouting {{
    type nat hook postrouting priority srcnat
    ip saddr {NAT_CIDR} oifname != "{WORKERS_BRIDGE}" masquerade
  }}
}}
"""


def free_address(taken: Collection[str], *, nat: bool) -> str:
    """Counted on from the highest, since others may still remember a former worker's."""
    cidr = NAT_CIDR if nat else layout.OPEN_CIDR
    addresses = [str(address) for address in cidr.hosts() if str(address) != GATEWAY]
    last = max((index for index, address in enumerate(addresses) if address in taken), default=-1)
    for address in (*addresses[last + 1 :], *addresses):
        if address not in taken:
            return address
    raise NeedsChange("Invalid", f"no address is left in {cidr}; remove a worker")


async def prepare(cluster: DevFolder) -> None:
    node = namespaces.launcher(cluster)
    if f" {WORKERS_BRIDGE}: " not in await run(*node, "ip", "link", "show", "type", "bridge"):
        await ip(
            f"link add {WORKERS_BRIDGE} address 02:00:00:00:01:01 up type bridge", launcher=node
        )
    await ip(
        f"address replace {GATEWAY}/{WORKERS_CIDR.prefixlen} dev {WORKERS_BRIDGE}", launcher=node
    )
    await run(*node, "nft", _NAT)


async def plug_in(worker: WorkerFolder) -> None:
    pid, address = namespaces.pid_of(worker), worker.spec.address

    async def has_its_own_network() -> bool:
        return not Path(f"/proc/{pid}/ns/net").samefile("/proc/thread-self/ns/net")

    await until(has_its_own_network)
    # It follows from the address, so neighbours need not forget one that is used again.
    hardware = f"02:00:{IPv4Address(address).packed.hex(':')}"
    peer = f"name {layout.UPLINK} address {hardware} netns {pid}"
    await ip(
        f"link add {_link(address)} master {WORKERS_BRIDGE} up type veth peer {peer}",
        launcher=namespaces.launcher(worker.cluster),
    )


async def unplug(worker: WorkerFolder) -> None:
    """The kernel would remove the link too, but only some time after the worker's end."""
    if worker.state:
        with suppress(Problem):  # It has gone, or the dev node has.
            link = _link(worker.spec.address)
            await ip(f"link delete {link}", launcher=namespaces.launcher(worker.cluster))


def _link(address: str) -> str:
    return f"worker{address.rpartition('.')[2]}"
