"""One control plane as processes and a folder. Tenants and the embedded cluster are both."""

import asyncio
import json
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from yarl import URL

from tenantry.api.wellknown import ADMIN
from tenantry.clusters.identity import data_lost
from tenantry.controlplane.components import API_SERVER, COMPONENTS, ETCD, components_of
from tenantry.controlplane.flags import Flags, files_digest, files_named_by, render_flags
from tenantry.controlplane.go_runtime import go_settings
from tenantry.controlplane.releases import release_of
from tenantry.controlplane.spec import Secrets
from tenantry.kube.objects import digest
from tenantry.kube.problems import NeedsChange, NotYet, Transient
from tenantry.kube.rest import connection, fence
from tenantry.kube.rest.client import Client
from tenantry.programs import packages
from tenantry.programs.files import write_private
from tenantry.programs.ports import LOOPBACK, free_port, is_free, listens
from tenantry.programs.supervisor import Check, Program, Supervisor, always
from tenantry.render.flags import command_line
from tenantry.tenants.provisioners.protocol import ControlPlane, Layout

DEFAULT_SERVICE_CIDR = "10.96.0.0/16"
_FORMAT_VERSION = 1
_RECORD = "ports.json"
_PROBE_TIMEOUT = 5
# The `kubernetes` Service cannot point at a loopback address.
_ON_LOOPBACK = {"advertise-address": LOOPBACK, "endpoint-reconciler-type": "none"}
_STREAMS_LISTS = (1, 32)


def packages_for(plane_version: str | None) -> list[packages.Package]:
    if not plane_version:
        message = "the provisioner local runs only ClusterVersions that set kubernetesVersion"
        raise NeedsChange("UnsupportedClusterVersion", message)
    return [packages.ETCD, packages.kubernetes_server(plane_version)]


def program_path(plane: ControlPlane, name: str) -> Path:
    etcd, server = packages_for(plane.version.kubernetes_version)
    return (etcd if name == ETCD else server).bin / name


class LoopbackPlane:
    def __init__(
        self,
        folder: Path,
        *,
        group: str = "",
        is_tenant: bool = False,
        may_start: Check = always,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self.folder = folder
        self.ports: dict[str, int] = {}
        self.supervisor = Supervisor(folder, group=group, may_start=may_start, on_change=on_change)
        self._is_tenant = is_tenant
        self._inputs: object = None

    async def reserve(self, plane: ControlPlane) -> Layout:
        """Ports are kept. One that a stranger took is given up, unless users know it."""
        if plane.has_run and not plane.is_restoring and not (self.folder / "etcd").is_dir():
            raise data_lost(f"its data is not in {self.folder} (is the state-dir right?)")
        running = await self.supervisor.running()
        ports = _recorded_ports(self.folder)
        if port := URL(plane.url or "").port:
            ports.setdefault(API_SERVER, port)
        for name, program in _listeners(plane).items():
            fixed = program in running or (plane.has_run and name == API_SERVER)
            if name not in ports or not (fixed or is_free(ports[name])):
                ports[name] = free_port(avoid={*ports.values(), *self._neighbours_ports()})
        record = {"version": _FORMAT_VERSION, "ports": ports}
        write_private(self.folder / _RECORD, json.dumps(record).encode())
        self.ports = ports
        url = f"https://{LOOPBACK}:{ports[API_SERVER]}"
        return Layout(
            url=url,
            inner_url=url,
            api_hosts=(LOOPBACK, "localhost"),
            etcd_hosts=(LOOPBACK,),
            service_cidr=plane.service_range(DEFAULT_SERVICE_CIDR),
        )

    async def start(
        self, plane: ControlPlane, layout: Layout, secrets: Secrets, extra: Flags | None = None
    ) -> None:
        """`supervisor.problem` then tells how far it has got."""
        inputs = (plane, layout, secrets, self.ports)
        if inputs == self._inputs:
            return await self.supervisor.step()
        programs = await asyncio.to_thread(self._programs, plane, layout, secrets, extra or {})
        await self.supervisor.want(programs)
        self._inputs = inputs
        return None

    async def stop(self) -> None:
        self._inputs = None
        await self.supervisor.stop()

    async def remove(self) -> None:
        await self.stop()
        if self.folder.exists():
            fence.check()
            await asyncio.to_thread(shutil.rmtree, self.folder)

    @property
    def pki(self) -> Path:
        return self.folder / "pki"

    def port(self, name: str) -> int:
        """Also for those who ask before `reserve`, as after a restart."""
        if (port := (self.ports or _recorded_ports(self.folder)).get(name)) is None:
            raise NotYet("Starting", f"{name} in {self.folder} has no port yet", retry_in=1)
        return port

    def flags(self, plane: ControlPlane, layout: Layout, extra: Flags | None = None) -> Flags:
        extra = extra or {}
        return render_flags(
            plane,
            layout,
            pki=str(self.pki),
            data=str(self.folder / "etcd"),
            bind=LOOPBACK,
            ports={name: self.port(name) for name in _listeners(plane)},
            members={"local": LOOPBACK},
            member="local",
            member_host=LOOPBACK,
            extra={**extra, API_SERVER: {**_ON_LOOPBACK, **extra.get(API_SERVER, {})}},
        )

    def _programs(
        self, plane: ControlPlane, layout: Layout, secrets: Secrets, extra: Flags
    ) -> list[Program]:
        pki, flags = self.pki, self.flags(plane, layout, extra)
        admin = connection.from_inline(secrets[ADMIN][ADMIN], source=ADMIN)
        gated = _without_streamed_lists(flags, plane.version.kubernetes_version)

        def program(name: str) -> Program:
            files = files_named_by(flags[name], str(pki), secrets)
            for (secret, key), content in files.items():
                write_private(pki / secret / key, content)
            binary = str(program_path(plane, name))
            # Our gate and the Go settings are no reason to restart a program that runs.
            revision = digest([[binary, *command_line(flags[name])], files_digest(files)])
            port, path = self.ports[name], COMPONENTS[name].readiness
            check = partial(listens, port) if name == ETCD else partial(_answers, admin, port, path)
            env = go_settings(name, plane.version) if self._is_tenant else {}
            return Program(name, [binary, *command_line(gated[name])], revision, check, env)

        return [program(name) for name in flags]

    def _neighbours_ports(self) -> set[int]:
        """Those of stopped control planes look free, but are spoken for."""
        records = self.folder.parent.glob(f"*/{_RECORD}")
        return {port for record in records for port in _recorded_ports(record.parent).values()}


def _without_streamed_lists(flags: Flags, version: str | None) -> Flags:
    """Our etcd cannot serve them, and with them on, a watch that follows no list is refused."""
    if (release_of(version) or ()) < _STREAMS_LISTS:
        return flags
    given = flags[API_SERVER].get("feature-gates")
    gates = ["WatchList=false", *([given] if given else [])]
    return {**flags, API_SERVER: {**flags[API_SERVER], "feature-gates": gates}}


def _listeners(plane: ControlPlane) -> dict[str, str]:
    """From the name of each port to the program that listens on it."""
    return {program: program for program in components_of(plane.version)} | {"etcd-peer": ETCD}


def _recorded_ports(folder: Path) -> dict[str, int]:
    try:
        ports: Mapping[str, int] = json.loads((folder / _RECORD).read_bytes())["ports"]
    except FileNotFoundError:
        return {}
    return dict(ports)


async def _answers(admin: connection.Connection, port: int, path: str) -> bool:
    server = connection.Connection(server=f"https://{LOOPBACK}:{port}", tls=admin.tls)
    async with Client(server, timeout=_PROBE_TIMEOUT) as client:
        try:
            await client.check(path)
        except Transient:
            return False
    return True
