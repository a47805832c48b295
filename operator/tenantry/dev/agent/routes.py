"""The pod network between a tenant's workers: a route to each one's range, over their bridge."""

import json
from collections.abc import Iterable
from ipaddress import IPv4Address

from tenantry.dev.node import layout
from tenantry.dev.node.commands import ip, run
from tenantry.kube.objects import Object, dig

# It marks a route as ours.
_PROTOCOL = "static"


async def masquerade(pod_cidr: str) -> None:
    """Nothing outside the tenant has a route back to its pods."""
    hook = "type nat hook postrouting priority srcnat"
    rule = f"ip saddr {pod_cidr} ip daddr != {pod_cidr} masquerade"
    await run("nft", f"table ip pods {{ chain postrouting {{ {hook}; {rule}; }}; }}")


async def keep_routes(others: Iterable[Object]) -> None:
    wanted = {
        (cidr, entry["address"])
        for node in others
        if (cidr := dig(node, "spec", "podCIDR"))
        for entry in dig(node, "status", "addresses", default=[])
        if entry["type"] == "InternalIP" and _is_a_workers(entry["address"])
    }
    listed = json.loads(await run("ip", "-json", "route", "show", "protocol", _PROTOCOL))
    present = {(route["dst"], route["gateway"]) for route in listed}
    await ip(
        *(f"route delete {cidr}" for cidr, _ in present - wanted),
        *(f"route replace {cidr} via {to} protocol {_PROTOCOL}" for cidr, to in wanted - present),
    )


def _is_a_workers(address: str) -> bool:
    try:
        return IPv4Address(address) in layout.WORKERS_CIDR
    except ValueError:
        return False
