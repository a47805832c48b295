"""The operator's one set of deletion markers, with the leader's worker that sweeps them."""

from tenantry.controller.finalizers import Markers
from tenantry.controller.queue import WorkQueue
from tenantry.kube.objects import Key, Object, Resource, dig
from tenantry.manager.context import ControllerContext

# Their passes do not go by their own keys, or are all the leader's. The rest are stacks' instances.
_OWN_GROUPS = ("tenantry.dev", "tenancy.x-k8s.io", "cluster.x-k8s.io")


def deletion_markers(context: ControllerContext) -> Markers:
    """For `context.shared`, at a controller's start: a marker may have outlived the last owner."""
    shares = context.shares

    def holds(resource: Resource, key: Key) -> bool:
        return resource.group.endswith(_OWN_GROUPS) or shares.holds(key)

    markers = Markers(
        context.client, context.discovery, context.informers, context.settings.namespace, holds
    )
    context.share(markers.seen)
    queue: WorkQueue[Key] = WorkQueue()

    def changed(key: Key, _: Object | None, new: Object | None) -> None:
        if dig(new, "loose"):
            queue.add(key)

    markers.seen.subscribe(changed)
    context.run_queue(
        "markers",
        queue,
        markers.sweep,
        everything=lambda: [key for key, seen in markers.seen.objects.items() if seen["loose"]],
        workers=2,
        serves=lambda _: shares.leads,
    )
    return markers
