"""Loopback ports that a program can keep across restarts."""

import random
import socket
from collections.abc import Collection

LOOPBACK = "127.0.0.1"
# Below NodePorts and the kernel's range for outgoing connections, one of which could otherwise
# take a port while its program restarts.
_RANGE = range(10300, 30000)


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
        if port not in avoid and is_free(port):
            return port
    raise OSError(f"no free port between {_RANGE.start} and {_RANGE.stop}")
