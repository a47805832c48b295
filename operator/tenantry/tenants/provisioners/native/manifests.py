"""Applies a blueprint's manifests to the root namespace, and only when their inputs change."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.api.notes import Stage
from tenantry.api.wellknown import POD_SECURITY
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.objects.health import why_unhealthy
from tenantry.controlplane.components import API_SERVER, COMPONENTS, ETCD, api_clients
from tenantry.controlplane.flags import files_digest
from tenantry.kube.kinds import STATEFUL_SETS
from tenantry.kube.objects import Key, Object, digest
from tenantry.kube.rest.client import Client
from tenantry.tenants.provisioners.native import volumes
from tenantry.tenants.provisioners.native.bundles import Bundles
from tenantry.tenants.provisioners.native.short_form import ShortForm
from tenantry.tenants.provisioners.operations import DesiredPlane
from tenantry.tenants.provisioners.protocol import ControlPlane

_WORKLOADS = "workloads"
# By this a Gateway takes routes from root namespaces, and from none that a tenant can write to.
_CONTROL_PLANE = "tenantry.dev/control-plane"


def blueprint_of(version: ClusterVersionSpec) -> ShortForm | Bundles:
    """Both have the same methods. Their manifests have no namespace yet."""
    return ShortForm(version) if version.kubernetes_version else Bundles(version)


def placed(manifests: Iterable[Object], root: str) -> list[Object]:
    return [{**m, "metadata": {**m["metadata"], "namespace": root}} for m in manifests]


def labelled_root(namespace: Object, version: ClusterVersionSpec) -> Object:
    """There is no telling what a bundle's pods need."""
    if not version.kubernetes_version:
        return namespace
    labels = {f"{POD_SECURITY}enforce": "restricted", _CONTROL_PLANE: "true"}
    return {**namespace, "metadata": {**namespace["metadata"], "labels": labels}}


def growth_stage(plane: ControlPlane, owned: OwnedObjects) -> Stage | None:
    """None unless etcd has fewer members than the version asks for."""
    growth = owned.inventory.notes.etcd_growth
    is_growing = growth and growth.stage is not Stage.GROWN and plane.version.replicas > 1
    return growth.stage if growth and is_growing else None


def with_one_replica(plane: ControlPlane) -> ControlPlane:
    return replace(plane, version=plane.version.model_copy(update={"replicas": 1}))


def revision_of(plane: ControlPlane, inputs: object) -> str:
    """Our templates are not among the inputs, so a newer operator restarts no running tenant."""
    return digest(
        [plane.version.model_dump(exclude_unset=True, exclude={"pool", "workloads"}), inputs]
    )


async def ensure(
    owned: OwnedObjects,
    part: str,
    plane: ControlPlane,
    inputs: object,
    render: Callable[[], list[Object]],
) -> None:
    if not await owned.is_current(part, revision := revision_of(plane, inputs)):
        await owned.apply(
            part, placed(await asyncio.to_thread(render), plane.root), revision=revision
        )


def was_rendered_from(build: DesiredPlane) -> bool:
    """Whether its StatefulSets were made from these very inputs."""
    return build.owned.inventory.revisions.get(_WORKLOADS) == _workloads_revision(build)


def _workloads_revision(build: DesiredPlane) -> str:
    plane, layout, owned = build.plane, build.layout, build.owned
    files = {
        (name, key): text for name, data in build.secrets.items() for key, text in data.items()
    }
    inputs = [layout.service_cidr, plane.cluster_domain, files_digest(files), plane.is_asleep]
    inputs += filter(None, [growth_stage(plane, owned)])
    return revision_of(plane, inputs)


async def ensure_workloads(client: Client, build: DesiredPlane) -> bool:
    """False while an upgrade holds the API server's clients back for it."""
    plane, owned = build.plane, build.owned
    if await owned.is_current(_WORKLOADS, revision := _workloads_revision(build)):
        return True
    manifests = await asyncio.to_thread(_workloads, build)
    if plane.is_upgrading and plane.version.kubernetes_version:
        await volumes.make_way(client, plane)
    if plane.is_upgrading and not plane.is_asleep:
        later = {client.name for client in api_clients(plane.version).values()}
        first = [manifest for manifest in manifests if Key.of(manifest).name not in later]
        await owned.apply(_WORKLOADS, first, prune=False)
        await owned.save()
        api_server = await client.get(STATEFUL_SETS, Key(plane.root, "apiserver"))
        if api_server is None or why_unhealthy(api_server):
            return False
    await owned.apply(_WORKLOADS, manifests, revision=revision)
    return True


async def renew_without_restart(client: Client, build: DesiredPlane, stateful_set: Object) -> None:
    """Gives it today's template, which its pods get when they are next replaced anyway."""
    key, owned = Key.of(stateful_set), build.owned
    manifests = await asyncio.to_thread(_workloads, build)
    manifest = next(m for m in manifests if m["kind"] == STATEFUL_SETS.kind and Key.of(m) == key)
    manifest["spec"]["updateStrategy"] = {"type": "OnDelete"}
    # The server has filled in `rollingUpdate`, and applying cannot take that away.
    patch = {"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": None}}}
    await client.patch(STATEFUL_SETS, key, patch)
    await owned.apply(
        _WORKLOADS, [manifest], revision=owned.inventory.revisions.get(_WORKLOADS, ""), prune=False
    )
    await owned.save()


def _workloads(build: DesiredPlane) -> list[Object]:
    plane = build.plane
    manifests = blueprint_of(plane.version).workloads(plane, build.layout, build.secrets)
    if stage := growth_stage(plane, build.owned):
        _keep_to_one(manifests, build, stage)
    for manifest in manifests:
        if plane.is_asleep and manifest["kind"] == STATEFUL_SETS.kind:
            manifest["spec"]["replicas"] = 0
    return placed(manifests, plane.root)


def _keep_to_one(manifests: list[Object], build: DesiredPlane, stage: Stage) -> None:
    """The API server stays as it was. Its clients elect a leader before there are three of them."""
    lone = with_one_replica(build.plane)
    alone = ShortForm(lone.version).workloads(lone, build.layout, build.secrets)
    for manifest in (m for m in manifests if m["kind"] == STATEFUL_SETS.kind):
        name = Key.of(manifest).name
        if name == COMPONENTS[API_SERVER].name:
            manifest["spec"] = next(m["spec"] for m in alone if Key.of(m).name == name)
        elif name != COMPONENTS[ETCD].name or stage is Stage.ALONE:
            manifest["spec"]["replicas"] = 1
