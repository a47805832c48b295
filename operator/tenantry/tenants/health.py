"""Asks each tenant's API server whether it can be used, and speaks up when the answer changes."""

import asyncio
import re
from collections.abc import Callable

from tenantry.kube import connection
from tenantry.kube.client import Client
from tenantry.kube.objects import SERVICE_ACCOUNTS, Key
from tenantry.kube.problems import NotYet, Transient
from tenantry.manager.context import ControllerContext

_PERIOD = 5.0
_FIRST_RETRY = 0.03
_SLOWDOWN = 1.15


class HealthWatch:
    def __init__(self, context: ControllerContext, on_change: Callable[[str], None]) -> None:
        self._context = context
        self._on_change = on_change
        self._watches: dict[str, asyncio.Task[None]] = {}

    async def check(self, root: str, kubeconfig: bytes, *, wait_for_controllers: bool) -> str:
        """The server's version. Raises NotYet if it cannot be used, and keeps asking either way."""
        self.forget(root)
        server = connection.from_inline(kubeconfig, source=f"the kubeconfig of {root}")
        version = ""
        async with self._context.client_builder(server) as client:
            if (fault := await _fault(client, wait_for_controllers)) is None:
                version = (await client.request("GET", "/version"))["gitVersion"]

        async def keep_asking() -> None:
            pause = _FIRST_RETRY if fault else _PERIOD
            async with self._context.client_builder(server) as client:
                while True:
                    await asyncio.sleep(pause)
                    if await _fault(client, wait_for_controllers) != fault:
                        return self._on_change(root)
                    pause = min(pause * _SLOWDOWN, _PERIOD)

        self._watches[root] = self._context.spawn(f"health of {root}", keep_asking())
        if fault:
            raise NotYet("NotServing", fault)
        return version

    def forget(self, root: str) -> None:
        if task := self._watches.pop(root, None):
            task.cancel()


async def _fault(client: Client, wait_for_controllers: bool) -> str | None:
    try:
        await client.check("/readyz")
        # Pods are refused until the controller manager has made this account.
        default_account = Key("default", "default")
        if wait_for_controllers and not await client.get(SERVICE_ACCOUNTS, default_account):
            return "the tenant's controller manager has not started its work"
    except Transient as error:
        failing = ", ".join(re.findall(r"^\[-\](\S+)", error.message, re.MULTILINE))
        return f"the tenant's API server is not ready: {failing or error.message}"
    return None
