"""Applies a blueprint to the root namespace, and reads the result back."""

import asyncio
from collections.abc import Callable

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
from tenantry.kube.problems import NotYet
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.tenants.provisioners.native import address, diagnosis
from tenantry.tenants.provisioners.native.manifests import blueprint_of, ensure, ensure_workloads
from tenantry.tenants.provisioners.native.members import Members
from tenantry.tenants.provisioners.native.network import Network
from tenantry.tenants.provisioners.native.operations import NativeOperations
from tenantry.tenants.provisioners.native.renewal import restart_outdated
from tenantry.tenants.provisioners.operations import DesiredPlane
from tenantry.tenants.provisioners.protocol import ControlPlane, Layout

_WARNINGS = "type=Warning"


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
        self.operations = NativeOperations(context)

    async def prepare(self, version: ClusterVersionSpec) -> None:
        blueprint_of(version)

    async def reserve(self, plane: ControlPlane, owned: OwnedObjects) -> Layout:
        await self._watch()
        blueprint = blueprint_of(plane.version)

        def services() -> list[Object]:
            return [
                address.pinned(s, plane.url)
                if s["metadata"]["name"] == blueprint.api_service
                else s
                for s in blueprint.services(plane)
            ]

        await self._network.ensure(plane, owned)
        await ensure(owned, "services", plane, [plane.url], services)
        key = Key(plane.root, blueprint.api_service)
        if (service := await self._client.get(SERVICES, key)) is None:
            raise NotYet("Starting", f"Service {key} is being made again")
        url = address.outer_url(service, await self._nodes_for(service), plane.url)
        inner_url = address.inner_url(service)
        # The last address stays in the certificate while there is none, since it may return.
        hosts = [URL(known).host for known in (inner_url, url or plane.url) if known]
        host_range = await self._context.shared(HostRange).get(plane.root)
        service_cidr = blueprint.service_cidr or plane.service_cidr or host_range
        if not plane.has_run:
            check_families(service_cidr, host_range)
        return Layout(
            url=url or "",
            inner_url=inner_url,
            api_hosts=(*address.service_names(service), *filter(None, hosts)),
            etcd_hosts=blueprint.etcd_hosts(plane.root),
            service_cidr=service_cidr,
            host_service_cidr=host_range,
        )

    async def run(
        self, plane: ControlPlane, layout: Layout, secrets: Secrets, owned: OwnedObjects
    ) -> str | None:
        blueprint = blueprint_of(plane.version)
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
        rejoining = await self._members.mend(build, stateful_sets, pods)
        shortfall = diagnosis.assess(stateful_sets, pods, warnings, has_run=plane.has_run)
        if not layout.url:
            service = Key(plane.root, blueprint.api_service)
            raise NotYet("WaitingForAddress", f"Service {service} has no outside address yet")
        held_back = None if is_whole else "the controller manager waits for the API server"
        return rejoining or shortfall or held_back

    async def remove(self, root: str) -> None:
        """The volumes go with the namespace, and everything else is in the inventory."""
        self._on_node_ports.discard(root)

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
