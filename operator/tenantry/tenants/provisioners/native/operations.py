"""Upgrades, snapshots and sleep for control planes that are pods."""

import asyncio
import re
from collections.abc import AsyncIterator
from datetime import datetime

from yarl import URL

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.api.notes import Growth, Stage
from tenantry.api.wellknown import CLUSTER_LABEL
from tenantry.apply.objects.pods import STARTING, is_ready, why_not_ready
from tenantry.clusters.callback import own_address_towards
from tenantry.clusters.serving.service import SERVICE_NAME
from tenantry.controlplane.datastore.membership import EVERYBODY, bootstrap_flags
from tenantry.controlplane.datastore.space import room_on
from tenantry.kube import kinds
from tenantry.kube.durations import timestamp
from tenantry.kube.objects import Key, Object, dig, digest
from tenantry.kube.problems import NeedsChange, NotYet
from tenantry.kube.quantities import parse_quantity
from tenantry.kube.rest.client import Client, Selection
from tenantry.manager.context import ControllerContext
from tenantry.tenants.provisioners.native import address, volumes
from tenantry.tenants.provisioners.native.host.pull_secrets import PullSecrets, references
from tenantry.tenants.provisioners.native.manifests import (
    blueprint_of,
    ensure_workloads,
    growth_stage,
)
from tenantry.tenants.provisioners.native.members import client_url
from tenantry.tenants.provisioners.native.restore import Restorer
from tenantry.tenants.provisioners.operations import PREFLIGHT, REDIRECT, DesiredPlane, Listen

SLICE = "asleep"


class NativeOperations:
    def __init__(self, context: ControllerContext, pull_secrets: PullSecrets) -> None:
        self._context = context
        self._client = context.client
        self._pull_secrets = pull_secrets
        self._own_pod: Object | None = None
        self.restorer = Restorer(context)
        self.restore = self.restorer.restore

    async def preflight(self, build: DesiredPlane) -> None:
        """In a pod of its own, which also gets the images onto a node before anything stops."""
        plane = build.plane
        if not plane.version.kubernetes_version:
            return  # There is no telling how a bundle starts its programs.
        render = blueprint_of(plane.version).workloads
        manifests = await asyncio.to_thread(render, plane, build.layout, build.secrets)
        specs = [m["spec"]["template"]["spec"] for m in manifests if m["kind"] == "StatefulSet"]
        kept = ("name", "image", "command", "securityContext", "terminationMessagePolicy")
        containers = [
            {field: c[field] for field in kept}
            | {"args": [*c["args"], "--version"], "env": [*map(_without_secret, c["env"])]}
            for c in (spec["containers"][0] for spec in specs)
        ]
        spec = {**specs[0], "containers": containers, "volumes": [], "restartPolicy": "OnFailure"}
        if copies := await self._pull_secrets.copies(plane, PREFLIGHT):
            spec["imagePullSecrets"] = references(plane, PREFLIGHT)
        key = Key(plane.root, f"rehearsal-{digest(spec)[:8]}")
        await build.owned.apply(PREFLIGHT, [*copies, kinds.PODS.new(key, spec=spec)])
        pod = await self._client.get(kinds.PODS, key)
        if pod and pod["status"]["phase"] == "Succeeded":
            return
        reason, cause = why_not_ready(pod, []) if pod else (STARTING, "is starting")
        kind = NotYet if reason == STARTING else NeedsChange
        raise kind(reason, f"pod {key} {cause}", retry_in=1 if reason == STARTING else 10)

    async def check_change(self, build: DesiredPlane, new: ClusterVersionSpec) -> None:
        plane = build.plane
        is_lone = growth_stage(plane, build.owned) in (Stage.ALONE, Stage.STARTING)
        if new.replicas < plane.version.replicas and not is_lone:
            message = (
                "spec.replicas cannot go from 3 to 1, which would give up two copies of the data;"
                " restore a snapshot into a new tenant instead"
            )
            raise NeedsChange("Invalid", message)
        await volumes.check(self._client, plane, new.storage)

    async def begin_change(self, build: DesiredPlane, new: ClusterVersionSpec) -> None:
        if new.replicas > build.plane.version.replicas:
            build.owned.inventory.notes.etcd_growth = Growth(stage=Stage.ALONE)
            await build.owned.save()

    async def etcd_url(self, root: str) -> str:
        pods = await self._etcd_pods(root)
        # A full store can fail every member's probe, and is still worth a snapshot.
        all_run = all(dig(pod, "status", "phase") == "Running" for pod in pods)
        for pod in [*filter(is_ready, pods)] or (pods if all_run else []):
            if url := client_url(pod):
                return url
        raise NotYet("NotServing", f"no etcd pod in {root} is ready", retry_in=2)

    async def etcd_members(self, root: str) -> dict[str, str]:
        pods = await self._etcd_pods(root)
        return {Key.of(pod).name: url for pod in pods if (url := client_url(pod))}

    async def etcd_room(self, root: str, member: str) -> int | None:
        claim = await self._client.get(kinds.CLAIMS, Key(root, f"data-{member}"))
        size = dig(claim, "status", "capacity", "storage")
        return room_on(int(parse_quantity(size))) if size else None

    async def stop(self, build: DesiredPlane) -> None:
        await ensure_workloads(self._client, build)
        if pods := await self._pods(build.plane.root, CLUSTER_LABEL):
            raise NotYet("Stopping", f"waiting for pod {Key.of(pods[0])} to end")

    async def redirect(self, build: DesiredPlane, listen: Listen) -> None:
        own = own_address_towards(str(URL(build.layout.inner_url).host))
        port = await listen(address.bind_address(self._context.settings.http_address, own), 0)
        endpoint = {"addresses": [own], "conditions": {"ready": True}} | await self._pod_at(own)
        await apply_slice(self._client, build, own, port, endpoints=[endpoint])

    async def audit_log(self, root: str, since: datetime) -> AsyncIterator[bytes]:
        for pod in filter(is_ready, await self._pods(root, "component-name=apiserver")):
            path, params = f"{kinds.PODS.path(Key.of(pod))}/log", {"sinceTime": timestamp(since)}
            async for line in self._client.lines("GET", path, params=params):
                yield line

    async def _pod_at(self, own_address: str) -> Object:
        """A balancer that targets pods, such as AWS's, passes over an endpoint that names none."""
        if self._own_pod is None:
            pods = await self._client.list(Selection(kinds.PODS, self._client.connection.namespace))
            self._own_pod = address.endpoint_of(own_address, pods)
        return self._own_pod

    async def _etcd_pods(self, root: str) -> list[Object]:
        """By name, since a bundle chooses its own labels."""
        pods = await self._pods(root, CLUSTER_LABEL)
        return [pod for pod in pods if re.fullmatch(r"etcd-\d", Key.of(pod).name)]

    async def _pods(self, root: str, labels: str) -> list[Object]:
        return await self._client.list(Selection(kinds.PODS, root, labels=labels))


async def apply_slice(
    client: Client, build: DesiredPlane, own_address: str, port: int, **endpoints: list[Object]
) -> None:
    """The only one of a sleeping tenant's Service. Its `endpoints` may be left to others."""
    key = Key(build.plane.root, blueprint_of(build.plane.version).api_service)
    if (service := await client.get(kinds.SERVICES, key)) is None:
        raise NotYet("Starting", f"Service {key} is being made again", retry_in=1)
    labels = {SERVICE_NAME: key.name, "endpointslice.kubernetes.io/managed-by": "tenantry.dev"}
    manifest = kinds.ENDPOINT_SLICES.new(
        Key(key.namespace, SLICE),
        metadata={"labels": labels},
        addressType="IPv6" if ":" in own_address else "IPv4",
        ports=[{"name": address.api_port(service).get("name", ""), "port": port}],
        **endpoints,
    )
    await build.owned.apply(REDIRECT, [manifest])


def _without_secret(variable: Object) -> Object:
    """A lone member has no Secret with its peers yet. Any will do for etcd to take the flags."""
    key = dig(variable, "valueFrom", "secretKeyRef", "key")
    flags = bootstrap_flags({"etcd-0": "https://127.0.0.1:2380"}, EVERYBODY)
    return {"name": variable["name"], "value": flags[key]} if key else variable
