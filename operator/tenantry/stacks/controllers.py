"""The init function of the `stacks` controller: who hears of which change."""

import tempfile
from functools import partial
from pathlib import Path

from tenantry.api.lock import LOCKS
from tenantry.api.stackconfiguration import CONFIGURATIONS, StackConfiguration
from tenantry.kube.cache.store import Store, version_only
from tenantry.kube.kinds import CONFIG_MAPS
from tenantry.kube.objects import Key, Object, dig
from tenantry.kube.rest.client import Selection
from tenantry.manager import Controller, ControllerContext
from tenantry.manager.initializer import policy_steps
from tenantry.manager.markers import deletion_markers
from tenantry.render.engines.registry import Engines
from tenantry.render.sources.sources import Sources
from tenantry.stacks.configuration.reconciler import ConfigurationReconciler
from tenantry.stacks.delivery.output import Renderer
from tenantry.stacks.instance.record_index import RecordIndex
from tenantry.stacks.instance.served_kinds import ServedKinds
from tenantry.stacks.preview.answering import Answerer


async def _init(context: ControllerContext) -> None:
    """Every replica serves its share of the instances."""
    configurations = await context.informers.fed(CONFIGURATIONS)
    # Both sweep, also what has outlived the last configuration.
    context.shared(deletion_markers)
    context.shared(RecordIndex)
    cache, engines = Path(tempfile.mkdtemp(prefix="sources-")), Engines()
    context.cleanup.push_async_callback(engines.close)
    renderer = Renderer(context.client.get, Sources(cache), engines)
    served = ServedKinds(context, renderer, configurations)
    context.when_leading("stacks", partial(_lead, context, configurations, renderer, served))


async def _lead(
    context: ControllerContext, configurations: Store, renderer: Renderer, served: ServedKinds
) -> None:
    """The leader also sets up the kinds, judges rollouts and answers previews."""

    def requeue(key: Key, delay: float) -> None:
        queue.add_after(key, delay)

    reconciler = ConfigurationReconciler(context, renderer, served, requeue)
    queue = context.run_controller("stacks", configurations, reconciler.reconcile)

    def setup_changed(_: Key, *states: Object | None) -> None:
        """It may have outlived its configuration, or have been deleted by hand."""
        old, new = (dig(state, "configuration") for state in states)
        for key in filter(None, (old, new) if old != new else ()):
            queue.add(key)

    def reconsider_all(*_: object) -> None:
        for key in configurations.objects:
            queue.add(key)

    def config_map_changed(changed: Key, *_: object) -> None:
        for key, configuration in configurations.objects.items():
            if key.namespace == changed.namespace:
                sources = StackConfiguration.of(configuration).spec.behaviors.sources
                if any(s.config_map and s.config_map.name == changed.name for s in sources):
                    queue.add(key)

    Answerer(context, renderer)
    served.setups.subscribe(setup_changed)
    for key in served.configurations:
        queue.add(key)
    context.drift.subscribe(CONFIGURATIONS.kind, queue.add)
    context.watch(LOCKS).subscribe(reconsider_all)
    context.available_resources.subscribe(reconsider_all)
    for namespace in context.settings.honoured_namespaces:
        selection = Selection(CONFIG_MAPS, namespace, metadata_only=True)
        context.informers.informer(selection, trim=version_only).subscribe(config_map_changed)


STACKS_CONTROLLER = Controller(
    init=_init,
    requires=(CONFIGURATIONS,),
    steps=partial(policy_steps, "stack-requests"),
    on_every_replica=True,
)
