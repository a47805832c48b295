"""Applies a blueprint to the root namespace, and reads the result back."""

import asyncio
from collections.abc import Callable
from functools import partial

from yarl import URL

from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.api.wellknown import CLUSTER_LABEL, SYNCED_LABEL
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.objects.ownership import OWNER_LABEL
from tenantry.apply.objects.pods import pod_summary
from tenantry.controller.requeue import requeue_after
from tenantry.controlplane.service_range import HostRange, check_families
from tenantry.controlplane.spec import Secrets
from tenantry.kube.cache.informer import Informer, Relay
from tenantry.kube.cache.store import version_only
from tenantry.kube.kinds import EVENTS, NODES, PODS, SERVICES, STATEFUL_SETS
from tenantry.kube.objects import Key, Object
from tenantry.kube.problems import NeedsChange, NotYet
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.tenants.provisioners.native import address, diagnosis, volumes
from tenantry.tenants.provisioners.native.host import routes, users
from tenantry.tenants.provisioners.native.host.pull_secrets import PullSecrets
from tenantry.tenants.provisioners.native.manifests import (
    blueprint_of,
    ensure,
    ensure_workloads,
    growth_stage,
    with_one_replica,
)
from tenantry.tenants.provisioners.native.members import Members
from tenantry.tenants.provisioners.native.network import Network
from tenantry.tenants.provisioners.native.operations import NativeOperations
from tenantry.tenants.provisioners.native.renewal import restart_outdated
from tenantry.tenants.provisioners.native.restore import tool_warnings
from tenantry.tenants.provisioners.operations import DesiredPlane
from tenantry.tenants.provisioners.protocol import ControlPlane, Layout

_WARNINGS = "type=Warning"
_ROUTE = "route"


class NativeProvisioner:
    def __init__(self, context: ControllerContext, changed: Callable[[str], None]) -> None:
        self._context = context
        self._client = context.client
        self._changed = changed
        self._watches: list[Informer] = []
        self._nodes: Informer | None = None
        self._on_node_ports: set[str] = set()
        self._members = Members(context.client)
        self._network = Network(context.client)
        self._pull_secrets = PullSecrets(context, changed)
        self.operations = NativeOperations(context, self._pull_secrets)

    async def prepare(self, version: ClusterVersionSpec) -> None:
        blueprint_of(version)
        routes.kind_for(version, self._context.discovery)
        if version.nodes and not self._helper_image(version):
            message = "own nodes need the operator's image: set helper-image, or images.agent"
            raise NeedsChange("NotSupported", message)

    async def reserve(self, plane: ControlPlane, owned: OwnedObjects) -> Layout:
        await self._watch()
        blueprint = blueprint_of(plane.version)
        host_range = await self._context.shared(HostRange).get(plane.root)
        service_cidr = blueprint.service_cidr or plane.service_range(host_range)
        if not plane.has_run:
            check_families(service_cidr, host_range)
        warnings = await self._network.ensure(plane, owned)
        warnings |= await self._pull_secrets.ensure(plane, owned) | tool_warnings(plane, owned)
        service = await self._ensure_services(plane, owned, host_range)
        url = address.outer_url(service, await self._nodes_for(service), plane.url)
        url = routes.url_of(plane) or url
        inner_url = address.inner_url(service)
        # The last address stays in the certificate while there is none, since it may return.
        hosts = [URL(known).raw_host for known in (inner_url, url or plane.url) if known]
        if fault := await self._ensure_route(plane, owned):
            # An ingress controller need not say that it serves. Nor are users who know the name
            # helped by a tenant that is not Ready.
            if plane.version.ingress or url == plane.url:
                warnings["NotExposed"] = fault
            else:
                url = None
            requeue_after(30 if url else 2)
        return Layout(
            url=url or "",
            inner_url=inner_url,
            api_hosts=(*address.service_names(service), *filter(None, hosts)),
            etcd_hosts=blueprint.etcd_hosts(plane.root),
            service_cidr=service_cidr,
            tunnel_address=address.tunnel_address(service, url)
            if plane.version.has_tunnel
            else None,
            host_service_cidr=None if plane.version.nodes else host_range,
            helper_image=self._helper_image(plane.version),
            run_as=await users.user_in(self._context, plane.root),
            warnings=warnings,
        )

    async def run(
        self, plane: ControlPlane, layout: Layout, secrets: Secrets, owned: OwnedObjects
    ) -> str | None:
        build = DesiredPlane(plane=plane, layout=layout, secrets=secrets, owned=owned)
        await self._members.publish_admission(build)
        is_whole = await ensure_workloads(self._client, build)

        # From the server: a cache could still show what was there before this apply.
        stateful_sets, pods, warnings = await asyncio.gather(
            self._client.list(Selection(STATEFUL_SETS, plane.root)),
            self._client.list(Selection(PODS, plane.root, labels=CLUSTER_LABEL)),
            self._client.list(Selection(EVENTS, plane.root, fields=_WARNINGS)),
        )
        requeue_after(await restart_outdated(self._client, build, pods))
        if growth_stage(plane, owned):
            etcd = next((found for found in stateful_sets if Key.of(found).name == "etcd"), None)
            if etcd is None:
                raise NotYet("Starting", "StatefulSet etcd is being made again", retry_in=1)
            joining: str | None = await self._members.grow(
                build, etcd, pods, warnings, is_applied=is_whole
            )
            etcd["spec"]["replicas"] = 1  # It serves without the others.
        else:
            joining = await self._members.mend(build, stateful_sets, pods)
        enlarging = await self._enlarge(plane)
        shortfall = diagnosis.assess(stateful_sets, pods, warnings, has_run=plane.has_run)
        if not layout.url:
            raise NotYet("WaitingForAddress", await self._why_no_address(plane))
        await self.operations.restorer.try_tool(build)
        held_back = None if is_whole else "the controller manager waits for the API server"
        return joining or shortfall or held_back or enlarging

    async def remove(self, root: str) -> None:
        """The volumes go with the namespace, and everything else is in the inventory."""
        self._on_node_ports.discard(root)
        self._pull_secrets.users.discard(root)

    def _helper_image(self, version: ClusterVersionSpec) -> str:
        return self._context.settings.helper_image or version.images.get("agent", "")

    async def _ensure_services(
        self, plane: ControlPlane, owned: OwnedObjects, host_range: str
    ) -> Object:
        """Returns the API server's."""
        blueprint, notes = blueprint_of(plane.version), owned.inventory.notes
        if notes.etcd_growth and not plane.is_upgrading and not growth_stage(plane, owned):
            notes.etcd_growth = None
        has_lone_client = notes.etcd_growth is not None and plane.version.replicas > 1

        def pinned(service: Object) -> Object:
            if service["metadata"]["name"] != blueprint.api_service or plane.version.route:
                return service
            # In an upgrade, the address that users know may be that of another type of Service.
            fits = not plane.is_upgrading or address.could_be_of(
                plane.url or "", service, host_range
            )
            return address.pinned(service, plane.url if fits else None)

        def services() -> list[Object]:
            wanted = {Key.of(service): service for service in blueprint.services(plane)}
            if has_lone_client:  # The API server from before uses one more, until it is replaced.
                wanted = {
                    Key.of(s): s for s in blueprint.services(with_one_replica(plane))
                } | wanted
            return [*map(pinned, wanted.values())]

        await ensure(owned, "services", plane, [plane.url] + [True] * has_lone_client, services)
        key = Key(plane.root, blueprint.api_service)
        if (service := await self._client.get(SERVICES, key)) is None:
            raise NotYet("Starting", f"Service {key} is being made again")
        return service

    async def _ensure_route(self, plane: ControlPlane, owned: OwnedObjects) -> str | None:
        """Returns why it may lead nowhere."""
        if (kind := routes.kind_for(plane.version, self._context.discovery)) is None:
            await owned.prune(_ROUTE)
            return None
        await ensure(owned, _ROUTE, plane, kind.api_version, partial(routes.manifests, plane, kind))
        return await self._route_fault(plane)

    async def _route_fault(self, plane: ControlPlane) -> str | None:
        kind = routes.kind_for(plane.version, self._context.discovery)
        return await routes.fault_of(self._client, kind, plane.root) if kind else None

    async def _why_no_address(self, plane: ControlPlane) -> str:
        service = Key(plane.root, blueprint_of(plane.version).api_service)
        return await self._route_fault(plane) or f"Service {service} has no outside address yet"

    async def _enlarge(self, plane: ControlPlane) -> str | None:
        if not (plane.is_upgrading and plane.version.kubernetes_version):
            return None
        waits = await volumes.enlarge(self._client, plane)
        requeue_after(2 if waits else None)
        return waits

    async def _watch(self) -> None:
        """Not before the first tenant: the ClusterVersion controller has no right to these."""
        if not self._watches:
            for selection, trim in (
                (Selection(PODS, labels=f"{CLUSTER_LABEL},!{SYNCED_LABEL}"), pod_summary),
                (Selection(STATEFUL_SETS, labels=OWNER_LABEL, metadata_only=True), version_only),
                (Selection(SERVICES, labels=OWNER_LABEL, metadata_only=True), version_only),
            ):
                self._watches.append(self._context.informers.informer(selection, trim=trim))
                self._watches[-1].subscribe(lambda key, *_: self._changed(key.namespace))
            # Not kept: tenants' pods cause any number of them.
            warnings = Selection(EVENTS, fields=_WARNINGS, metadata_only=True)
            relay = Relay(self._client, warnings, self._event_happened, self._events_missed)
            self._watches.append(relay)
            self._context.spawn("warnings about control planes", relay.run())
        for watch in self._watches:
            await watch.wait_synced()

    def _event_happened(self, event: Object) -> None:
        self._changed(Key.of(event).namespace)

    def _events_missed(self) -> None:
        for root in {key.namespace for key in self._watches[1].objects}:
            self._changed(root)

    async def _nodes_for(self, service: Object) -> list[Object]:
        if service["spec"]["type"] != "NodePort":
            return []
        self._on_node_ports.add(service["metadata"]["namespace"])
        if self._nodes is None:
            factory = self._context.informers
            self._nodes = factory.informer(Selection(NODES), trim=address.node_summary)
            self._nodes.subscribe(self._node_changed)
        await self._nodes.wait_synced()
        return list(self._nodes.objects.values())

    def _node_changed(self, *_: object) -> None:
        for root in self._on_node_ports:
            self._changed(root)
