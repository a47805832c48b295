"""Runs one kind's reconciler over this replica's share, for as long as the kind is served."""

from tenantry.kube.objects import Object, dig
from tenantry.manager.context import ControllerContext
from tenantry.stacks.instance.reconciler import InstanceReconciler, KindConfig


class InstanceController:
    def __init__(self, context: ControllerContext, reconciler: InstanceReconciler) -> None:
        self.reconciler = reconciler
        self._context = context
        self._name = name = f"stacks/{reconciler.gvk.name}"
        instances = reconciler.instances
        self.queue = context.run_controller(
            name, instances, reconciler.reconcile, about=_intent, serves=context.shares.serves
        )
        context.drift.subscribe(reconciler.gvk.name, self.queue.add)
        context.drift.share(reconciler.gvk.name, context.shares.holds)
        self._unshare = context.share(instances)
        self._watch = context.spawn(name, instances.run())

    def configure(self, config: KindConfig) -> None:
        """A change gives every instance a pass, and an admission that instance."""
        old, self.reconciler.config = self.reconciler.config, config
        is_changed, admitted = not config.is_like(old), config.setup.admitted - old.setup.admitted
        if is_changed or admitted:
            for key, instance in self.reconciler.instances.objects.items():
                if is_changed or instance["metadata"]["uid"] in admitted:
                    self.queue.add(key)

    async def stop(self) -> None:
        self._context.drift.listeners.pop(self.reconciler.gvk.name, None)
        self._unshare()
        self._watch.cancel()
        await self._context.stop_controller(self._name)


def _intent(instance: Object) -> object:
    """Not the status or the finalizers, which each pass writes."""
    names = ("uid", "generation", "deletionTimestamp", "labels", "annotations")
    return [instance.get("spec"), *(dig(instance, "metadata", name) for name in names)]
