"""How a running operator makes itself known to `tenantry status`, without a write of its own.

A replica describes itself on the Lease that it renews anyway. Without an election there is no
Lease, so each operator also answers on an abstract Unix socket, which ends with its process.
"""

import asyncio
import json
import re
import sys
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from pathlib import Path

from tenantry.kube.objects import Object, digest

LEASE_NAME = "tenantry"
# A controller's states, beside "waiting for <its API>".
RUNNING, STARTING = "running", "starting"
_PATIENCE = 5
_HAS_ABSTRACT_SOCKETS = sys.platform == "linux"


@asynccontextmanager
async def announcing(server: str, describe: Callable[[], Object]) -> AsyncIterator[None]:
    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(json.dumps(describe()).encode() + b"\n")
        writer.close()

    if not _HAS_ABSTRACT_SOCKETS:
        yield
        return
    name = f"\0{_prefix(server)}{uuid.uuid4().hex}"
    with closing(await asyncio.start_unix_server(answer, name)):
        yield


async def operators_here(server: str) -> list[Object | None]:
    """What each operator of that API server says of itself; None for one that hangs."""
    sockets = Path("/proc/net/unix").read_text(errors="replace") if _HAS_ABSTRACT_SOCKETS else ""
    found: list[Object | None] = []
    for name in sorted(set(re.findall(rf"@({_prefix(server)}\w+)", sockets))):
        try:
            async with asyncio.timeout(_PATIENCE):
                found.append(await _ask(name))
        except TimeoutError:
            found.append(None)
        except (ConnectionError, ValueError):
            continue  # It has ended meanwhile.
    return found


async def _ask(name: str) -> Object:
    reader, writer = await asyncio.open_unix_connection(f"\0{name}")
    try:
        return dict(json.loads(await reader.readline()))
    finally:
        writer.close()


def _prefix(server: str) -> str:
    return f"tenantry-{digest(server)}-"
