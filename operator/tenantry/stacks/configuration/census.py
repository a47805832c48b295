"""The leader's view of all of a kind's instances, whichever replica serves them.

It joins two watches of metadata: the instances' own, and their inventories'.
"""

from collections.abc import Callable, Collection

from tenantry.kube.cache.informer import Informer
from tenantry.kube.objects import Key, Object, is_deleting
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.stacks.configuration.rollout import InstanceState
from tenantry.stacks.instance.record_index import RecordIndex
from tenantry.stacks.records.adoption import is_owned_by_a
from tenantry.stacks.records.setups import Setup
from tenantry.stacks.records.standing import Standing
from tenantry.stacks.spec.names import SUSPEND, asks_to

# A thousand instances that report one after another need not bring a thousand passes.
_LEAST_DELAY = 0.2
# And each pass goes through them all.
_DELAY_PER_INSTANCE = 1e-4


class Census:
    def __init__(
        self,
        context: ControllerContext,
        setup: Setup,
        *,
        on_news: Callable[[Setup, float], None],
        on_edit: Callable[[Setup], None],
    ) -> None:
        """`on_news` is to bring the configuration's next pass after so many seconds."""
        self.setup = setup
        self.is_awaited = False
        """Whether the configuration is to hear of every change."""
        self._on_news, self._on_edit = on_news, on_edit
        self._records = context.shared(RecordIndex)
        self._kind = setup.gvk.name
        selection = Selection(setup.resource, metadata_only=True)
        self._instances = Informer(context.client, selection, trim=self._summarize)
        self._instances.subscribe(self._instance_changed)
        self._records.standing_listeners[self._kind] = self._standing_changed
        self._watch = context.spawn(f"census of {self._kind}", self._instances.run())

    @property
    def keys(self) -> Collection[Key]:
        return self._instances.objects.keys()

    async def wait_synced(self) -> None:
        await self._instances.wait_synced()
        await self._records.wait_synced()

    def stop(self) -> None:
        del self._records.standing_listeners[self._kind]
        self._watch.cancel()

    def states(self) -> dict[str, InstanceState] | None:
        """By UID. None until each inventory from an earlier release has had a pass."""
        setup, states = self.setup, {}
        # Nothing has been applied for such an instance, so it always has the newest.
        unapplied = Standing(setup.revision, setup.settings, trouble="")
        for key, seen in self._instances.objects.items():
            if seen["deleting"]:
                continue
            if (standing := self._records.standing(seen["uid"], unapplied)) is None:
                return None
            states[seen["uid"]] = InstanceState(
                key,
                standing.revision,
                standing.trouble,
                standing.failed,
                # The instance's watch may be the one that is behind.
                on_trial=(standing.trial or 0) >= seen["generation"],
                movable=seen["movable"] and not standing.unreadable,
                settings=standing.settings,
            )
        return states

    def _summarize(self, instance: Object) -> Object:
        return {
            "uid": instance["metadata"]["uid"],
            "generation": instance["metadata"].get("generation", 1),
            "deleting": is_deleting(instance),
            "movable": not (asks_to(SUSPEND, instance) or is_owned_by_a(self._kind, instance)),
        }

    def _instance_changed(self, _: Key, old: Object | None, new: Object | None) -> None:
        if not (old and new) or old["generation"] != new["generation"]:
            self._on_edit(self.setup)
        # The configuration also waits on the last instance when it is to go.
        if self.is_awaited or not new or (old and old["movable"] != new["movable"]):
            self._tell()

    def _standing_changed(self, standing: Standing | None) -> None:
        wanted = Standing(self.setup.revision, self.setup.settings)
        is_settled = standing and (
            (standing.revision, standing.settings, standing.trial)
            == (wanted.revision, wanted.settings, None)
        )
        if self.is_awaited or not is_settled:
            self._tell()

    def _tell(self) -> None:
        self._on_news(self.setup, max(_LEAST_DELAY, len(self.keys) * _DELAY_PER_INSTANCE))
