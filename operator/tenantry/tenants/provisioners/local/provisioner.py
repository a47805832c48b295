"""The `local` provisioner: each tenant is a few processes on the operator's own machine.

It is for development, and no security boundary: all tenants run as the operator's user.
"""

import asyncio
import os
import time
from collections.abc import Callable
from functools import partial

from filelock import BaseFileLock, FileLock, Timeout

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.apply.applier import OwnedObjects
from tenantry.clusters.identity import read_identity
from tenantry.controlplane.components import API_SERVER
from tenantry.controlplane.flags import audit_flags
from tenantry.controlplane.spec import Secrets
from tenantry.kube.objects import digest
from tenantry.kube.problems import NeedsChange, NotYet, Transient, Unreachable
from tenantry.kube.rest.client import Client
from tenantry.manager.context import ControllerContext
from tenantry.programs.packages import Package, cache_folder, install
from tenantry.tenants.provisioners.local.loopback import LoopbackPlane, packages_for
from tenantry.tenants.provisioners.local.operations import AUDIT_LOG, LocalOperations
from tenantry.tenants.provisioners.local.start_limiter import LONGEST_TURN, StartLimiter
from tenantry.tenants.provisioners.protocol import ControlPlane, Layout

_FETCH_POLL = 0.5
_REFETCH_SECONDS = 30
# One more than cores, since a start also waits.
STARTS_AT_ONCE = (os.cpu_count() or 1) + 1


async def cluster_identity(client: Client) -> str:
    """Marks a host's tenants' processes, so that `dev down` finds them in any state-dir."""
    if (identity := await read_identity(client)) is None:
        raise NotYet("Starting", "the host has no namespace kube-system yet", retry_in=1)
    return identity.uid


class LocalProvisioner:
    def __init__(self, context: ControllerContext, changed: Callable[[str], None]) -> None:
        self._context = context
        self._changed = changed
        self._group = ""
        self._planes: dict[str, tuple[LoopbackPlane, asyncio.Task[None]]] = {}
        self._fetching: set[Package] = set()
        self._fetch_failures: dict[Package, Transient | NeedsChange] = {}
        self._turns = StartLimiter(STARTS_AT_ONCE, wake=changed, clock=time.monotonic)
        self.operations = LocalOperations(self._plane)
        context.cleanup.callback(_sole_operator_lock(context).release)

    async def prepare(self, version: ClusterVersionSpec) -> None:
        for package in packages_for(version.kubernetes_version):
            if package.installed:
                continue
            if package not in self._fetching:
                self._fetching.add(package)
                self._context.spawn(f"fetch of {package}", self._fetch(package))
            if failure := self._fetch_failures.get(package):
                raise type(failure)(failure.reason, failure.message)
            raise NotYet("Fetching", f"fetching {package}", retry_in=_FETCH_POLL)

    async def reserve(self, plane: ControlPlane, owned: OwnedObjects) -> Layout:
        return await (await self._plane(plane.root)).reserve(plane)

    async def run(
        self, plane: ControlPlane, layout: Layout, secrets: Secrets, owned: OwnedObjects
    ) -> None:
        if not plane.has_run and not self._turns.take(plane.root):
            raise NotYet("Starting", "other new tenants are starting first", retry_in=LONGEST_TURN)
        processes = await self._plane(plane.root)
        audit = audit_flags(str(processes.pki), str(processes.folder / AUDIT_LOG))
        await processes.start(plane, layout, secrets, {API_SERVER: audit})
        if not isinstance(problem := processes.supervisor.problem, NotYet):
            self._turns.end(plane.root)
        # The supervisor restarts them, and calls `changed` when there is news.
        if problem:
            raise NotYet(problem.reason, problem.message)

    async def remove(self, root: str) -> None:
        self._turns.forget(root)
        await (await self._plane(root)).remove()
        if removed := self._planes.pop(root, None):
            removed[1].cancel()

    async def _plane(self, root: str) -> LoopbackPlane:
        self._group = self._group or await cluster_identity(self._context.client)
        # Nothing below may wait: another controller would make a second plane for the same folder.
        if root not in self._planes:
            plane = LoopbackPlane(
                self._context.settings.state_dir / root,
                group=self._group,
                is_tenant=True,
                may_start=self._host_answers,
                on_change=partial(self._changed, root),
            )
            task = self._context.spawn(f"supervisor of {root}", plane.supervisor.run())
            self._planes[root] = plane, task
        return self._planes[root][0]

    async def _host_answers(self) -> bool:
        """An operator that outlives its host must not bring back what `dev down` has stopped."""
        try:
            await self._context.client.check("/livez/ping")
        except Transient as error:
            return not isinstance(error, Unreachable)
        return True

    async def _fetch(self, package: Package) -> None:
        while True:
            try:
                await install(package)
                break
            except NeedsChange as failure:
                self._fetch_failures[package] = failure
                return
            except Transient as failure:
                self._fetch_failures[package] = failure
                await asyncio.sleep(_REFETCH_SECONDS)
        self._fetch_failures.pop(package, None)
        self._fetching.remove(package)


def _sole_operator_lock(context: ControllerContext) -> BaseFileLock:
    """Two operators would each restart what the other has started."""
    server = context.client.connection.server
    lock = FileLock(cache_folder() / "operators" / f"{digest(server)}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        message = f"another operator on this machine already runs the tenants of {server}; stop it"
        raise NeedsChange("OtherOperator", message) from None
    return lock
