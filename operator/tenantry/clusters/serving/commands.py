"""The commands that `kubectl exec` runs in tenants' pods right now, which sleep would cut."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from yarl import URL

from tenantry.clusters.serving.peers import Answer, NoAnswer, Peers
from tenantry.clusters.serving.service import SyncerService, address_of
from tenantry.kube.objects import Key
from tenantry.manager.context import ControllerContext

COMMANDS = "commands"
"""What one replica asks another for."""
_PATIENCE = 3


class RunningCommands:
    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._running: list[tuple[str, Key]] = []

    @contextmanager
    def during(self, root: str, url: URL) -> Iterator[None]:
        """Of a call to the kubelet. A terminal does not count, since people leave those open."""
        _, route, namespace, name, *_rest = url.parts
        is_command = route == "exec" and url.query.get("tty") != "1"
        entries = [(root, Key(namespace, name))] if is_command else []
        self._running += entries
        try:
            yield
        finally:
            for entry in entries:
                self._running.remove(entry)

    def answer(self, root: str) -> Answer:
        return HTTPStatus.OK, json.dumps([[pod.namespace, pod.name] for pod in self._here(root)])

    async def pods_of(self, root: str) -> tuple[list[Key], list[str]]:
        """Through any replica. Also the live replicas that do not say, and so may carry one."""
        shares, peers = self._context.shares, self._context.shared(Peers)
        live = {r.address: r.identity for r in shares.replicas if r.identity != shares.identity}
        # One that is draining has left the Lease, but not the Service's endpoints.
        listed = self._context.shared(SyncerService).endpoints(only_ready=False)
        pods, silent = self._here(root), list[str]()

        async def ask(address: str) -> None:
            try:
                async with asyncio.timeout(_PATIENCE):
                    _, text = await peers.ask(address, f"/{COMMANDS}/{root}")
                pods.update(Key(*pod) for pod in json.loads(text))
            except NoAnswer:
                pass  # It does not listen, so it carries nothing.
            except TimeoutError:
                if address in live:
                    silent.append(live[address].partition("_")[0])

        if peers.can_be_asked and self._context.is_controller_enabled("syncer"):
            await asyncio.gather(*map(ask, {*live, *map(address_of, listed)}))
        return sorted(pods), sorted(silent)

    def _here(self, root: str) -> set[Key]:
        return {pod for owner, pod in self._running if owner == root}
