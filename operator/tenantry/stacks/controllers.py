"""The init function of the `stacks` controller: who hears of which change."""

import tempfile
from functools import partial
from pathlib import Path

from tenantry.api.lock import LOCKS
from tenantry.api.stackconfiguration import CONFIGURATIONS, StackConfiguration
from tenantry.kube.cache.store import version_only
from tenantry.kube.kinds import CONFIG_MAPS
from tenantry.kube.objects import Key
from tenantry.kube.rest.client import Selection
from tenantry.manager import Controller, ControllerContext
from tenantry.manager.initializer import policy_steps
from tenantry.manager.markers import deletion_markers
from tenantry.render.engines.registry import Engines
from tenantry.render.sources.sources import Sources
from tenantry.stacks.configuration.reconciler import ConfigurationReconciler
from tenantry.stacks.delivery.output import Renderer
from tenantry.stacks.instance.record_index import RecordIndex
from tenantry.stacks.preview.answering import Answerer


async def _init(context: ControllerContext) -> None:
    configurations = await context.informers.fed(CONFIGURATIONS)
    # Both sweep, also what has outlived the last configuration.
    context.shared(deletion_markers)
    context.shared(RecordIndex)
    cache, engines = Path(tempfile.mkdtemp(prefix="sources-")), Engines()
    renderer = Renderer(context.client.get, Sources(cache), engines)
    reconciler = ConfigurationReconciler(context, renderer)
    queue = context.run_controller("stacks", configurations, reconciler.reconcile)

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
    context.cleanup.push_async_callback(engines.close)
    context.drift.subscribe(CONFIGURATIONS.kind, queue.add)
    context.watch(LOCKS).subscribe(reconsider_all)
    context.available_resources.subscribe(reconsider_all)
    for namespace in context.settings.honoured_namespaces:
        selection = Selection(CONFIG_MAPS, namespace, metadata_only=True)
        context.informers.informer(selection, trim=version_only).subscribe(config_map_changed)


STACKS_CONTROLLER = Controller(
    init=_init, requires=(CONFIGURATIONS,), steps=partial(policy_steps, "stack-requests")
)
