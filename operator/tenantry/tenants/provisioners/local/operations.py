"""Upgrades, snapshots and sleep for control planes that are processes."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from datetime import datetime

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.controlplane.components import API_SERVER, ETCD
from tenantry.kube.problems import NeedsChange
from tenantry.kube.rest import fence
from tenantry.programs import packages
from tenantry.programs.ports import LOOPBACK
from tenantry.programs.tools import ToolFailed, run_tool
from tenantry.render.flags import command_line
from tenantry.tenants.provisioners.local.loopback import LoopbackPlane, program_path
from tenantry.tenants.provisioners.operations import (
    RESTORE_FLAGS,
    Database,
    DesiredPlane,
    Listen,
    refuse_change,
)

AUDIT_LOG = "logs/audit.log"
_AT_A_TIME = 256 * 2**10
_RESTORE_SECONDS = 3600
_RESTORE_MEMORY = 16 * 2**30


class LocalOperations:
    def __init__(self, plane_at: Callable[[str], Awaitable[LoopbackPlane]]) -> None:
        self._plane_at = plane_at

    async def preflight(self, build: DesiredPlane) -> None:
        flags = (await self._plane_at(build.plane.root)).flags(build.plane, build.layout)
        for name in flags:
            argv = [str(program_path(build.plane, name)), *command_line(flags[name]), "--version"]
            try:
                await run_tool(argv, env={})
            except ToolFailed as failure:
                raise NeedsChange("ProgramExited", f"{name} would exit: {failure}") from None

    async def check_change(self, build: DesiredPlane, new: ClusterVersionSpec) -> None:
        refuse_change(build.plane.version, new, "local")

    async def begin_change(self, build: DesiredPlane, new: ClusterVersionSpec) -> None:
        pass

    async def etcd_url(self, root: str) -> str:
        return f"https://{LOOPBACK}:{(await self._plane_at(root)).port(ETCD)}"

    async def etcd_members(self, root: str) -> dict[str, str]:
        return {ETCD: await self.etcd_url(root)}

    async def etcd_room(self, root: str, member: str) -> int | None:
        database = (await self._plane_at(root)).folder / "etcd/member/snap/db"
        with suppress(FileNotFoundError):
            return database.stat().st_size + shutil.disk_usage(database).free
        return None

    async def restore(
        self, build: DesiredPlane, database: Database, revision_bump: int = 0
    ) -> None:
        processes = await self._plane_at(build.plane.root)
        flags = processes.flags(build.plane, build.layout)[ETCD]
        scratch = processes.folder / "restore"
        fence.check()
        await asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True)
        scratch.mkdir(mode=0o700)
        with (scratch / "db").open("wb") as file:
            async for chunk in database():
                await asyncio.to_thread(file.write, chunk)
        fence.check()
        await asyncio.to_thread(shutil.rmtree, processes.folder / "etcd", ignore_errors=True)
        chosen = {name: flags[name] for name in (*RESTORE_FLAGS, "data-dir")}
        etcdctl = packages.ETCD.bin / "etcdctl"
        argv = [str(etcdctl), "snapshot", "restore", str(scratch / "db"), *command_line(chosen)]
        fence.check()
        await run_tool(argv, env={}, timeout=_RESTORE_SECONDS, max_memory=_RESTORE_MEMORY)
        await asyncio.to_thread(shutil.rmtree, scratch)

    async def stop(self, build: DesiredPlane) -> None:
        await (await self._plane_at(build.plane.root)).stop()

    async def redirect(self, build: DesiredPlane, listen: Listen) -> None:
        await listen(LOOPBACK, (await self._plane_at(build.plane.root)).port(API_SERVER))

    async def audit_log(self, root: str, since: datetime) -> AsyncIterator[bytes]:
        path = (await self._plane_at(root)).folder / AUDIT_LOG
        if path.exists():
            with path.open("rb") as file:
                while lines := await asyncio.to_thread(file.readlines, _AT_A_TIME):
                    for line in lines:
                        yield line.rstrip(b"\n")
