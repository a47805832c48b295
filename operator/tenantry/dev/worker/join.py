"""`dev worker`: starts a worker and joins it to a tenant, or leaves nothing behind."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress

from tenantry.dev.embedded.folder import DevFolder
from tenantry.dev.embedded.waiting import until
from tenantry.dev.node import namespaces
from tenantry.dev.node.commands import run
from tenantry.dev.node.requirements import check_machine
from tenantry.dev.worker import lifecycle
from tenantry.dev.worker.folder import WorkerFolder
from tenantry.dev.worker.userdata import script_of
from tenantry.kube.conditions import without_time
from tenantry.kube.durations import format_duration
from tenantry.kube.kinds import NODES
from tenantry.kube.objects import Key, Object
from tenantry.kube.problems import NeedsChange, Problem, Transient
from tenantry.kube.rest.client import Client, Selection
from tenantry.kube.rest.connection import from_inline
from tenantry.programs import processes
from tenantry.programs.files import write_private
from tenantry.tenants.client.join import check_joinable, join_command
from tenantry.tenants.client.tenants import Tenants

_VERSION = re.compile(r"v?\d+\.\d+\.\d+")
_TOKEN_SECRET = re.compile(r"\b([a-z0-9]{6})\.[a-z0-9]{16}\b")
# A kubelet that has its certificate registers at once.
_REGISTRATION_SECONDS = 30
_SHORTEST_TTL = 60


async def add_worker(
    cluster: DevFolder,
    tenant_key: Key,
    options: lifecycle.Options,
    *,
    join: bool = True,
    user_data: str | None = None,
    timeout: float = 180,
    say: Callable[[str], None] = lambda step: None,
) -> WorkerFolder:
    """With `user_data`, that joins it, and not the line from `join-command`."""
    _check(cluster, options)
    if user_data is not None:
        script_of(user_data, "checked", say)
    with namespaces.network_of(cluster):
        async with cluster.client() as host:
            tenants = Tenants(host, tenant_key.namespace, say)
            check_joinable(tenant := await tenants.get(tenant_key.name))
            admin = from_inline(await tenants.kubeconfig(tenant), source="the tenant's kubeconfig")
            async with Client(admin) as client:
                nodes = {Key.of(node).name for node in await client.list(Selection(NODES))}
                worker = await lifecycle.start(cluster, tenant, options, nodes, say)
                try:
                    if join:
                        say(f"Joining it to tenant {tenant.key}")
                        if user_data is None:
                            ttl = max(timeout, _SHORTEST_TTL)
                            line = await join_command(tenants, tenant_key.name, ttl)
                            user_data = f"#!/bin/sh\n{line}\n"
                        script = script_of(user_data, worker.name, lambda warning: None)
                        await _join(worker, script, client, timeout)
                except BaseException:
                    await _undo(worker, client, nodes)
                    raise
    return worker


def _check(cluster: DevFolder, options: lifecycle.Options) -> None:
    if not cluster.has_node:
        has = "was made without --node" if cluster.state else "holds no cluster"
        message = f"{cluster.path} {has}; a worker needs one from `tenantry dev up --node`"
        raise NeedsChange("NoCluster", message)
    if (version := options.kubernetes_version) is not None and not _VERSION.fullmatch(version):
        raise NeedsChange("Invalid", f"{version!r} is not a Kubernetes version such as v1.34.3")
    check_machine(operator=False)


async def _join(worker: WorkerFolder, script: str, client: Client, timeout: float) -> None:
    file = worker.path / "user-data"
    write_private(file, script.encode())
    installed = "/run/tenantry/user-data"
    await run(*worker.entrance(), "install", "--mode=700", file, installed)
    file.unlink()
    what = f"it has not joined after {format_duration(timeout)}"
    try:
        async with asyncio.timeout(timeout):
            await run(*worker.entrance(), installed, log=processes.log_path(worker.path, "join"))
            what = "it has registered no Node"
            async with asyncio.timeout(_REGISTRATION_SECONDS):
                await until(lambda: _node_of(worker, client))
    except TimeoutError:
        raise Transient("Timeout", _failure(worker, what)) from None
    except Transient as error:
        if error.reason != "CommandFailed":
            raise
        raise Transient(error.reason, _failure(worker, "it could not join")) from None


async def _node_of(worker: WorkerFolder, client: Client) -> Object | None:
    return next(filter(worker.spec.registered, await client.list(Selection(NODES))), None)


def _failure(worker: WorkerFolder, what: str) -> str:
    """The logs go with the worker, so this has to tell all."""
    said = processes.log_path(worker.path, "join").read_text(errors="replace").splitlines()
    said = [line for line in said if line.strip() and "stack trace" not in line]
    first = next((i for i, line in enumerate(said) if re.match(r"error|.*\[ERROR", line)), -1)
    cause = " ".join(map(without_time, said[first:][:6])).removeprefix("error: ")
    message = f"the worker {worker.name} was removed, since {what}: {cause or 'it logged nothing'}"
    if processes.log_path(worker.path, "kubelet").exists():
        message += f"; the kubelet last said: {processes.last_words(worker.path, 'kubelet')}"
    return _TOKEN_SECRET.sub(r"\1.<secret>", message)


async def _undo(worker: WorkerFolder, client: Client, earlier: set[str]) -> None:
    spec = worker.spec
    await lifecycle.remove(worker)
    with suppress(Problem):
        for node in await client.list(Selection(NODES)):
            if spec.registered(node) and Key.of(node).name not in earlier:
                await client.delete_object(NODES, node)
