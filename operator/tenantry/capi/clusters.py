"""Cluster API's Clusters, which may arrive after the operator, and in either of two versions."""

from dataclasses import dataclass

from tenantry.api.controlplane import CLUSTER_KIND, CONTROL_PLANES, Endpoint
from tenantry.kube.cache.informer import Informer
from tenantry.kube.cache.store import Handler
from tenantry.kube.objects import Key, Object, Resource, dig, digest, is_deleting
from tenantry.kube.rest.client import Selection
from tenantry.manager import ControllerContext


@dataclass(frozen=True)
class Reference:
    group: str
    kind: str
    key: Key


@dataclass(frozen=True)
class Cluster:
    """What we read of one, whichever version it is in."""

    obj: Object

    @property
    def key(self) -> Key:
        return Key.of(self.obj)

    @property
    def is_paused(self) -> bool:
        return bool(dig(self.obj, "spec", "paused"))

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint.model_validate(dig(self.obj, "spec", "controlPlaneEndpoint", default={}))

    @property
    def network(self) -> Object:
        return dict(dig(self.obj, "spec", "clusterNetwork", default={}))

    @property
    def control_plane(self) -> Key | None:
        """Only if that is a TenantryControlPlane."""
        found = self._reference("controlPlaneRef")
        ours = (CONTROL_PLANES.group, CONTROL_PLANES.kind)
        return found.key if found and (found.group, found.kind) == ours else None

    @property
    def awaited_infrastructure(self) -> Reference | None:
        status = dig(self.obj, "status")
        is_there = dig(status, "initialization", "infrastructureProvisioned")
        if is_there or dig(status, "infrastructureReady"):
            return None
        return self._reference("infrastructureRef")

    @property
    def failure(self) -> str:
        status = dig(self.obj, "status", default={})
        v1beta1 = dig(status, "deprecated", "v1beta1", default=status)
        return str(v1beta1.get("failureMessage") or "it gives no cause")

    def _reference(self, field: str) -> Reference | None:
        named, namespace = dig(self.obj, "spec", field, default={}), self.key.namespace
        if not named.get("name") or named.get("namespace") not in (None, "", namespace):
            return None
        group = named.get("apiGroup") or named.get("apiVersion", "").rpartition("/")[0]
        return Reference(group, named.get("kind", ""), Key(namespace, named["name"]))


class Clusters:
    """For `context.shared`. They are watched from the first time that one is needed."""

    def __init__(self, context: ControllerContext) -> None:
        self._context = context
        self._handlers: list[Handler] = []
        self._watched: dict[Resource, Informer] = {}
        context.available_resources.subscribe(self._drop_unserved)

    def subscribe(self, handler: Handler) -> None:
        """It is given summaries, in which `controlPlane` is the key of ours, if any."""
        self._handlers.append(handler)

    async def resource(self) -> Resource | None:
        """In whichever version the host prefers. None without Cluster API."""
        discovery = self._context.discovery
        if not discovery.versions(*CLUSTER_KIND):
            await discovery.refresh()
        if not (versions := discovery.versions(*CLUSTER_KIND)):
            return None
        clusters = self._context.informers.informer(Selection(versions[0]), trim=_summary)
        if versions[0] not in self._watched:
            self._watched[versions[0]] = clusters
            for handler in self._handlers:
                clusters.subscribe(handler)
        await clusters.wait_synced()
        return versions[0]

    def _drop_unserved(self) -> None:
        """Whoever waited on such a watch gets a pass, and so starts the one that is right now."""
        for resource in [r for r in self._watched if r not in self._context.available_resources]:
            self._context.informers.stop(informer := self._watched.pop(resource))
            for key in list(informer.objects):
                informer.forget(key)


def _summary(obj: Object) -> Object:
    cluster = Cluster(obj)
    progress = [dig(obj, "status", "phase"), is_deleting(obj), cluster.failure]
    return {"controlPlane": cluster.control_plane, "news": digest([obj.get("spec"), progress])}
