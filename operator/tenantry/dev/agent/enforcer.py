"""Keeps a node's firewall in step with NetworkPolicies.

A pod's status gives its address only after its containers have started, and their first packets
would be lost. So the last CNI plugin tells us the address, and waits until the rules are there.
"""

import asyncio
import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from tenantry.dev.agent import nftables
from tenantry.dev.agent.policies import Pod, Port, isolations
from tenantry.dev.node import layout
from tenantry.dev.node.commands import run
from tenantry.kube.cache.informer import Informer
from tenantry.kube.kinds import NAMESPACES, NETWORK_POLICIES, PODS
from tenantry.kube.objects import Key, Object, dig, only
from tenantry.kube.problems import Transient
from tenantry.kube.rest.client import Client, Selection
from tenantry.programs.ports import LOOPBACK

log = logging.getLogger(__name__)

_PORT = 10260
_SCRIPT = layout.CONFIG / "network-policies.nft"
# After that a pod starts closed. Usually it has been deleted meanwhile.
_PATIENCE = 5
# Nobody waits for the rules of a pod that has gone, so one run of nft can remove many.
_TIDY_AFTER = 1
COREDNS = Pod(
    "kube-system",
    layout.ADDRESS,
    {"k8s-app": "kube-dns"},
    (Port("dns", "UDP", 53), Port("dns-tcp", "TCP", 53)),
)
# Python would take longer to start than the whole rest of a pod's network.
_PLUGIN = f"""#!/bin/sh
{{ echo "$CNI_COMMAND $CNI_CONTAINERID $CNI_ARGS"; cat; }} | busybox nc {LOOPBACK} {_PORT}
"""


@dataclass(frozen=True)
class _Sandbox:
    pod: Key
    uid: str
    address: str


class Enforcer:
    """Sandboxes are only held in memory, since none outlives this process."""

    def __init__(self, stand_ins: Sequence[Pod] = ()) -> None:
        self._stand_ins = stand_ins
        self._pods: Mapping[Key, Object] = {}
        self._namespaces: Mapping[Key, Object] = {}
        self._policies: Mapping[Key, Object] = {}
        self._sandboxes: dict[str, _Sandbox] = {}
        self._enforced: set[_Sandbox] = set()
        self._script = ""
        self._changed = asyncio.Event()
        self._applied = asyncio.Condition()

    async def __aenter__(self) -> Self:
        _install_plugin()
        self._plugins = await asyncio.start_server(self._serve_plugin, LOOPBACK, _PORT)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._plugins.close()

    async def start(self, node: layout.Node) -> None:
        """Closes every new pod, before the kubelet can start one."""
        self._node = node
        await self._apply()

    async def run(self, client: Client) -> None:
        """It may be run again, with another client."""
        informers = (
            pods := Informer(client, Selection(PODS), trim=_trim_pod),
            Informer(client, Selection(NAMESPACES), trim=_trim_namespace),
            Informer(client, Selection(NETWORK_POLICIES), trim=_trim_policy),
        )
        async with asyncio.TaskGroup() as tasks:
            for informer in informers:
                informer.subscribe(self._on_pod if informer is pods else self._on_change)
                tasks.create_task(informer.run())
            for informer in informers:
                await informer.synced.wait()
            self._pods, self._namespaces, self._policies = (each.objects for each in informers)
            while await self._changed.wait():
                self._changed.clear()
                try:
                    await self._apply()
                except Transient as error:
                    log.warning("NetworkPolicies: %s", error)
                    self._change_soon()

    def _on_change(self, *_: object) -> None:
        self._changed.set()

    def _on_pod(self, key: Key, old: Object | None, new: Object | None) -> None:
        is_here = any(sandbox.pod == key for sandbox in self._sandboxes.values())
        if is_here or any(pod and self._is_elsewhere(pod) for pod in (old, new)):
            (self._changed.set if new else self._change_soon)()

    def _is_elsewhere(self, pod: Object) -> bool:
        return bool(pod["address"]) and pod["node"] != self._node.name

    def _change_soon(self) -> None:
        asyncio.get_running_loop().call_later(_TIDY_AFTER, self._changed.set)

    async def _apply(self) -> None:
        namespaces = {key.name: obj["labels"] for key, obj in self._namespaces.items()}
        pods = {
            sandbox: Pod(sandbox.pod.namespace, sandbox.address, pod["labels"], pod["ports"])
            for sandbox in self._sandboxes.values()
            if (pod := self._pods.get(sandbox.pod))
            and pod["uid"] == sandbox.uid
            and sandbox.pod.namespace in namespaces
        }
        others = [
            Pod(key.namespace, pod["address"], pod["labels"], pod["ports"])
            for key, pod in self._pods.items()
            if self._is_elsewhere(pod)
        ]
        everyone, here = [*pods.values(), *others], {sandbox.address for sandbox in pods}
        found = [
            replace(isolation, addresses=isolation.addresses & here)
            for isolation in isolations(
                self._policies.values(), everyone, namespaces, self._stand_ins
            )
            if isolation.addresses & here
        ]
        script = nftables.script(found, here, self._node.pod_cidr)
        if script != self._script:
            _SCRIPT.write_text(script)
            await run("nft", "--file", _SCRIPT)
            self._script = script
        async with self._applied:
            self._enforced = set(pods)
            self._applied.notify_all()

    async def _serve_plugin(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            command, sandbox, arguments = (await reader.readline()).decode()[:-1].split(" ", 2)
            config = json.loads(await reader.read())
            if command == "ADD":
                await self._add(sandbox, arguments, config["prevResult"])
                writer.write(json.dumps(config["prevResult"]).encode())
            elif command == "DEL" and sandbox in self._sandboxes:
                del self._sandboxes[sandbox]
                self._change_soon()
        finally:
            writer.close()

    async def _add(self, name: str, arguments: str, result: Object) -> None:
        said = dict(argument.split("=", 1) for argument in arguments.split(";"))
        self._sandboxes[name] = sandbox = _Sandbox(
            Key(said["K8S_POD_NAMESPACE"], said["K8S_POD_NAME"]),
            said["K8S_POD_UID"],
            result["ips"][0]["address"].partition("/")[0],
        )
        self._changed.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE), self._applied:
                await self._applied.wait_for(lambda: sandbox in self._enforced)


def _install_plugin() -> None:
    """containerd looks for all plugins in one folder."""
    folder = layout.CONFIG / "cni-plugins"
    folder.mkdir()
    for plugin in layout.CNI_PLUGINS.iterdir():
        (folder / plugin.name).symlink_to(plugin)
    ours = folder / "network-policies"
    ours.write_text(_PLUGIN)
    ours.chmod(0o700)


def _trim_pod(pod: Object) -> Object:
    sidecars = [c for c in pod["spec"].get("initContainers", ()) if c.get("restartPolicy")]
    ports = [
        Port(port["name"], port["protocol"], port["containerPort"])
        for container in (*pod["spec"]["containers"], *sidecars)
        for port in container.get("ports", ())
        if port.get("name")
    ]
    has_ended = dig(pod, "status", "phase") in ("Succeeded", "Failed")
    has_address = not (has_ended or pod["spec"].get("hostNetwork"))
    return {
        "uid": pod["metadata"]["uid"],
        "ports": ports,
        "node": pod["spec"].get("nodeName"),
        "address": dig(pod, "status", "podIP") if has_address else None,
        **_trim_namespace(pod),
    }


def _trim_namespace(obj: Object) -> Object:
    return {"labels": dig(obj, "metadata", "labels", default={})}


def _trim_policy(policy: Object) -> Object:
    return {"metadata": only(policy["metadata"], "namespace"), "spec": policy["spec"]}
