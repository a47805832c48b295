"""Loopback ports that a program can keep across restarts."""

import asyncio
import errno
import os
import random
import socket
from collections import deque
from collections.abc import Collection

LOOPBACK = "127.0.0.1"
# Below NodePorts and the kernel's range for outgoing connections, one of which could otherwise
# take a port while its program restarts.
_RANGE = range(10300, 30000)
_MOST_CLAIMS = 128
_claims: deque[int] = deque()


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


def free_port(*, avoid: Collection[int] = ()) -> int:
    # Not the module's generator: whoever seeds that would make two processes pick alike.
    for port in random.SystemRandom().sample(_RANGE, 200):
        if port not in avoid and is_free(port) and _claim(port):
            return port
    raise OSError(f"no free port between {_RANGE.start} and {_RANGE.stop}")


def _claim(port: int) -> bool:
    """Seconds pass before a program binds its port. Meanwhile no process of ours picks it too.

    The claim is a socket with no file, so it ends with this process.
    """
    with socket.socket(socket.AF_UNIX) as claim:
        try:
            claim.bind(f"\0tenantry/port/{port}")
        except OSError as error:
            return error.errno != errno.EADDRINUSE  # Only Linux has such sockets.
        _claims.append(claim.detach())
    if len(_claims) > _MOST_CLAIMS:
        os.close(_claims.popleft())
    return True


async def listens(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection(LOOPBACK, port)
    except OSError:
        return False
    writer.close()
    return True
