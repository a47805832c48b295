"""The program of a relay pod, which joins connections to one API server. It holds no key.

It listens on its pod's loopback, so only a port forward reaches it. Each caller first gets one
line: an empty one if the server has accepted, and otherwise the cause. Later commands rely on that.
"""

import asyncio
import os
import signal
import socket
import sys
from contextlib import closing
from functools import partial

from tenantry.clusters.streams import copy_until_one_ends

PORT = 6443
_CONNECT_SECONDS = 3


async def dial(host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Its `OSError` reads well in a message."""
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            return await asyncio.open_connection(host, port)
    except OSError as error:
        raise OSError(describe(error)) from None


def describe(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, socket.gaierror):
        return "its name does not resolve"
    return os.strerror(error.errno).lower() if error.errno else "the connection was lost"


async def _join(
    host: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with closing(writer):
        try:
            from_server, to_server = await dial(host, port)
        except OSError as error:
            writer.write(f"{error}\n".encode())
            return
        with closing(to_server):
            writer.write(b"\n")
            await copy_until_one_ends((reader, to_server), (from_server, writer))


async def _serve(host: str, port: str) -> None:
    async with await asyncio.start_server(partial(_join, host, int(port)), "127.0.0.1", PORT):
        await asyncio.Event().wait()


if __name__ == "__main__":
    # A container's first process ignores every signal for which it has no handler.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    asyncio.run(_serve(*sys.argv[1:]))
