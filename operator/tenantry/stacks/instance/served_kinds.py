"""This replica's controller for each kind that the leader has set up.

The leader's own are started and stopped by its passes over the configurations. The other replicas
follow the stored setups, and write to neither those nor the configurations.
"""

import asyncio
from collections.abc import Collection

from tenantry.api.stackconfiguration import StackConfiguration, StackConfigurationSpec
from tenantry.controller.queue import WorkQueue
from tenantry.kube.cache.store import Store
from tenantry.kube.objects import Key, Object
from tenantry.kube.problems import Transient
from tenantry.manager.context import ControllerContext
from tenantry.stacks.delivery.output import Renderer
from tenantry.stacks.instance.controller import InstanceController
from tenantry.stacks.instance.reconciler import InstanceReconciler, KindConfig
from tenantry.stacks.records.revisions import Revisions
from tenantry.stacks.records.setups import Setup, SetupRecord, all_setups, summarize_setup
from tenantry.stacks.spec.permissions import Permissions
from tenantry.stacks.spec.plan import served_kinds


class ServedKinds:
    def __init__(
        self, context: ControllerContext, renderer: Renderer, configurations: Store
    ) -> None:
        self._context = context
        self._renderer = renderer
        self._configurations = configurations
        self._namespace = context.settings.namespace
        self._controllers: dict[str, InstanceController] = {}
        self._changing = asyncio.Lock()
        self._loaded: dict[str, tuple[int, Revisions]] = {}
        """By the configuration's UID: its revisions, and its generation when they were read."""
        self._queue: WorkQueue[str] = WorkQueue()
        self.setups = context.informers.informer(all_setups(self._namespace), trim=summarize_setup)
        self.setups.subscribe(self._setup_changed)
        configurations.subscribe(self._configuration_changed)
        context.run_queue("stack-setups", self._queue, self._follow, everything=tuple, workers=1)

    @property
    def digests(self) -> set[str]:
        """Of the sources that its controllers may render from."""
        configs = [running.reconciler.config for running in self._controllers.values()]
        revisions = (r for c in configs for r in (c.revision, *c.revisions.by_id.values()) if r)
        return {found.source.digest for r in revisions for found in r.sources.values()}

    def of(self, configuration: Key) -> set[str]:
        """The kinds that have a setup of that configuration, or a controller here."""
        stored = filter(None, self.setups.objects.values())
        return {
            *(seen["kind"] for seen in stored if seen["configuration"] == configuration),
            *(kind for kind in self._controllers if self._owner_of(kind) == configuration),
        }

    @property
    def configurations(self) -> Collection[Key]:
        return [*filter(None, map(self._owner_of, self._controllers))]

    async def serve(self, setup: Setup, revisions: Revisions) -> None:
        async with self._changing:
            controller = await self._configure(setup, revisions, is_own=True)
        await controller.reconciler.instances.wait_synced()

    async def stop(self, kind: str, configuration: Key) -> None:
        async with self._changing:
            if self._owner_of(kind) == configuration:
                await self._controllers.pop(kind).stop()

    async def _configure(
        self, setup: Setup, revisions: Revisions, *, is_own: bool
    ) -> InstanceController:
        context, kind = self._context, setup.gvk.name
        spec = StackConfigurationSpec.model_validate(setup.permissions)
        config = KindConfig(
            setup=setup,
            revision=revisions.by_id[setup.revision] if setup.revision else None,
            revisions=revisions,
            permissions=Permissions.of(spec, self._namespace),
            is_own=is_own,
        )
        if running := self._controllers.get(kind):
            old = running.reconciler.config.setup
            # No watch tells of what a new schema's defaults and pruning do to the instances.
            if (old.resource, old.crd_generation) != (setup.resource, setup.crd_generation):
                await self._controllers.pop(kind).stop()
        if (controller := self._controllers.get(kind)) is None:
            reconciler = InstanceReconciler(context, self._renderer, config)
            controller = self._controllers[kind] = InstanceController(context, reconciler)
        controller.configure(config)
        return controller

    async def _follow(self, kind: str) -> None:
        async with self._changing:
            if self._context.shares.leads:
                return
            before = self.digests
            setup = await SetupRecord(self._context.client, self._namespace, kind).load()
            if setup is None and kind in self._controllers:
                await self._controllers.pop(kind).stop()
            elif setup and (kind in self._controllers or self._is_current(setup)):
                await self._configure(setup, await self._revisions(setup), is_own=False)
            used = {c.reconciler.config.setup.configuration.uid for c in self._controllers.values()}
            self._loaded = {uid: found for uid, found in self._loaded.items() if uid in used}
            # Not at each admission: it also evicts the charts that instances have chosen.
            if before - self.digests:
                await self._renderer.sources.keep_only(self.digests)

    def _is_current(self, setup: Setup) -> bool:
        """The configuration may have changed while no operator ran, or an earlier release did."""
        key = setup.configuration.key
        if (live := self._configurations.objects.get(key)) is None:
            return False
        configuration = StackConfiguration.of(live)
        metadata, listed = configuration.metadata, served_kinds(configuration.status)
        return (
            key.namespace in self._context.settings.honoured_namespaces
            and (metadata.uid, metadata.generation) == (setup.configuration.uid, setup.generation)
            and setup.gvk in listed
            and setup.revision in (None, listed[setup.gvk])
        )

    async def _revisions(self, setup: Setup) -> Revisions:
        owner = setup.configuration
        generation, revisions = self._loaded.get(owner.uid) or (
            None,
            Revisions(self._context.client, self._namespace, owner),
        )
        # One of the same name may have other credentials by now.
        if generation != setup.generation or setup.revision not in (None, *revisions.by_id):
            await revisions.load()
            self._loaded[owner.uid] = setup.generation, revisions
        if setup.revision not in (None, *revisions.by_id):
            raise Transient("Conflict", f"the revision {setup.revision} has been replaced")
        return revisions

    def _owner_of(self, kind: str) -> Key | None:
        running = self._controllers.get(kind)
        return running.reconciler.config.setup.configuration.key if running else None

    def _setup_changed(self, _: Key, old: Object | None, new: Object | None) -> None:
        for seen in filter(None, (old, new)):
            self._queue.add(seen["kind"])

    def _configuration_changed(self, key: Key, *_: Object | None) -> None:
        for kind in self.of(key) - self._controllers.keys():
            self._queue.add(kind)
