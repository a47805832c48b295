"""The reconciler that keeps each instance of one kind rendered, applied and reported on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tenantry.api.model import Unstructured
from tenantry.api.notes import Notes
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.objects.policy import is_kept
from tenantry.controller.finalizers import NO_MARKER, Finalizer
from tenantry.controller.reconciler import Reconciler
from tenantry.controller.requeue import Request
from tenantry.controller.status import Reconciled
from tenantry.kube.cache.informer import Informer
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Object, Resource, dig, digest, is_deleting
from tenantry.kube.problems import NeedsChange, NotYet, Problem
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.manager.markers import deletion_markers
from tenantry.render.redaction import hiding_values_of
from tenantry.stacks.delivery.account import Accounts
from tenantry.stacks.delivery.history import NO_HELM_RECORD
from tenantry.stacks.delivery.identity import NOT_MOVED
from tenantry.stacks.delivery.output import Renderer
from tenantry.stacks.instance.deletion_guard import LEFT_BEHIND
from tenantry.stacks.instance.record_index import RecordIndex
from tenantry.stacks.instance.references import References
from tenantry.stacks.instance.rollout import InstanceState, Rollout
from tenantry.stacks.instance.slots import Slots
from tenantry.stacks.instance.steps import Steps
from tenantry.stacks.records.adoption import is_owned_by_a
from tenantry.stacks.records.revisions import Revision
from tenantry.stacks.spec.names import SUSPEND, asks_to
from tenantry.stacks.spec.permissions import Permissions
from tenantry.stacks.spec.plan import GVK

FINALIZER = "tenantry.dev/stack"
_READY = ("Healthy", "all its objects are applied and healthy")
_WARNINGS = (LEFT_BEHIND, NO_MARKER, NOT_MOVED, NO_HELM_RECORD)
# A thousand instances that report one after another need not bring a thousand passes.
_PROGRESS_DELAY = 0.2


@dataclass(frozen=True, kw_only=True)
class KindConfig:
    """What a StackConfiguration's reconciler has settled for a kind."""

    configuration: Key
    waiter: Request | None = field(compare=False)
    """Brings the configuration's next pass."""
    revision: Revision | None
    """None once the configuration has dropped the kind: instances are then only finalized."""
    revisions: Mapping[str, Revision] = field(compare=False)
    """Kept up to date by that reconciler."""
    permissions: Permissions
    in_batches: bool
    status_room: frozenset[str]
    crd_generation: int

    @property
    def settings(self) -> object:
        """What can break an instance without being in a revision."""
        return self.permissions, self.crd_generation


@dataclass
class _Pass:
    instance: Reconciled
    owned: OwnedObjects
    """Its first inventory."""
    settings: object
    status: Object = field(default_factory=dict)


class InstanceReconciler(Reconciler[Unstructured]):
    def __init__(
        self,
        context: ControllerContext,
        renderer: Renderer,
        gvk: GVK,
        resource: Resource,
        config: KindConfig,
    ) -> None:
        finalizer = Finalizer(FINALIZER, markers=context.shared(deletion_markers))
        super().__init__(Unstructured, context.informers, finalizer)
        self.gvk = gvk
        self.resource = resource
        self.config = config
        self.instances = Informer(context.client, Selection(resource))
        self.rollout = Rollout()
        self._context = context
        self._records = context.shared(RecordIndex)
        self._renderer = renderer
        self._opened: dict[Key, _Pass] = {}
        """For each running pass that has read its inventory, whose notes go into the report."""

    async def reconcile(self, key: Key) -> None:
        self._records.look_again(self.gvk.name, key)
        self._context.shared(References).forget()
        try:
            await super().reconcile(key)
        finally:
            opened = self._opened.pop(key, None)
        # Outside the frame, so that a status that cannot be written halts no rollout.
        if opened and not opened.instance.is_deleting:
            await self._report(opened.instance, opened, None)

    async def fetch(self, key: Key) -> Reconciled | None:
        """From the cache. None also for one that we do not hold and are not to render."""
        if (obj := self.instances.objects.get(key)) is None:
            return None
        instance = Reconciled(self._context.client, self.resource, obj)
        # A kind whose instances have children of the same kind would never stop growing.
        is_own_child = is_owned_by_a(self.gvk.name, obj)
        is_wanted = self.config.revision and not (instance.is_deleting or is_own_child)
        return instance if is_wanted or self.finalizer.is_on(instance) else None

    async def forget(self, key: Key) -> None:
        self._track(key, InstanceState(movable=False) if key in self.instances.objects else None)
        if self.instances.synced.is_set() and key not in self.instances.objects:
            await self._unbind(key)  # Somebody may have taken its finalizer off.

    async def converge(self, instance: Reconciled) -> None:
        config, slots = self.config, await self._open(instance)
        owned = slots.first.owned
        with hiding_values_of(instance.obj):
            await self.finalizer.add(instance)
        await slots.warn()
        if config.revision is None:
            message = f"StackConfiguration {config.configuration} no longer names this kind"
            raise NeedsChange("NotConfigured", message)
        if asks_to(SUSPEND, instance.obj):
            raise NotYet("Suspended", f"nothing is applied or repaired while {SUSPEND} is true")
        await Steps(
            context=self._context,
            renderer=self._renderer,
            instance=instance,
            slots=slots,
            revision=await self._choose_revision(instance, owned, config.revision),
            permissions=config.permissions,
            secrets_in=config.configuration.namespace,
            status=self._opened[instance.key].status,
        ).run()
        owned.inventory.notes.trial = None
        await owned.save()

    async def finalize(self, instance: Reconciled) -> None:
        slots = await self._open(instance)
        with hiding_values_of(instance.obj):
            is_used = any(slot.is_used for slot in slots.all)
            await (
                slots.orphan if is_used and await self._is_orphaned(instance) else slots.delete
            )()
            await self._unbind(instance.key)
            # Not left to the frame: the server's refusal of this write can quote the spec too.
            await self.finalizer.remove(instance)

    async def report_problem(self, instance: Reconciled, problem: Problem) -> None:
        await self._report(instance, self._opened.get(instance.key), problem)

    async def _unbind(self, key: Key) -> None:
        account = self.config.permissions.account
        await self._context.shared(Accounts).unbind(self.gvk.name, key, account)

    async def _open(self, instance: Reconciled) -> Slots:
        settings = self.config.settings
        slots = Slots(self._context, instance, self.gvk.name, self.config.permissions)
        await slots.load(is_new=not self.finalizer.is_on(instance))
        self._opened[instance.key] = _Pass(instance, slots.first.owned, settings)
        return slots

    async def _choose_revision(
        self, instance: Reconciled, owned: OwnedObjects, goal: Revision
    ) -> Revision:
        notes, state = owned.inventory.notes, self.rollout.states.get(instance.key)
        if (
            state
            and state.trouble is None
            and state.settings != self._opened[instance.key].settings
        ):
            notes.trial = instance.obj["metadata"].get("generation", 1)
            await owned.save()
        if notes.revision in (None, goal.id):
            notes.revision = goal.id
            return goal
        old = self.config.revisions.get(notes.revision or "")
        if self.config.in_batches and old and not self.rollout.admits(instance.key, goal.id):
            return old
        if state.trouble is None if state else is_true(instance.obj, READY):
            notes.trial = instance.obj["metadata"].get("generation", 1)
        # Before anything can fail, so that a failure is still the change's after a restart.
        notes.revision = goal.id
        await owned.save()
        return goal

    async def _is_orphaned(self, instance: Reconciled) -> bool:
        if is_kept(instance.obj) or await self.finalizer.is_orphaned(instance):
            return True
        # Whoever deletes a CRD has not asked for every team's data to go.
        key = Key("", self.resource.qualified_name)
        crd = await self._context.client.get(CRDS, key, metadata_only=True)
        since = dig(crd, "metadata", "deletionTimestamp")
        return bool(since and since <= instance.obj["metadata"]["deletionTimestamp"])

    async def _report(
        self, instance: Reconciled, opened: _Pass | None, problem: Problem | None
    ) -> None:
        owned, fields = (opened.owned, opened.status) if opened else (None, {})
        notes, obj = owned.inventory.notes if owned else Notes(), instance.obj
        state = InstanceState(
            revision=notes.revision,
            trouble=problem.message if problem else None,
            failed=problem is not None and not isinstance(problem, NotYet),
            on_trial=notes.trial == obj["metadata"].get("generation", 1),
            movable=not (is_deleting(obj) or asks_to(SUSPEND, obj)),
            settings=opened and opened.settings,
        )
        self._track(instance.key, state)
        if room := self.config.status_room:
            instance.status_room, instance.own_conditions = room, _WARNINGS
            await instance.report(problem or _READY, {"revision": state.revision, **fields})
        elif owned:
            reason, message = (problem.reason, problem.message) if problem else _READY
            if notes.reported != (told := digest([reason, message])):
                await instance.emit(reason, message, warning=state.failed)
                notes.reported = told
                # The instance may be gone already, and nothing would delete a new inventory.
                if owned.inventory.entries or not is_deleting(obj):
                    await owned.save()
        # Or the next pass could come before the watch has caught up, and write the same again.
        cached = dig(self.instances.objects.get(instance.key), "metadata", "resourceVersion")
        if cached in instance.versions_replaced:
            self.instances.observe(None, instance.obj)

    def _track(self, key: Key, state: InstanceState | None) -> None:
        before = self.rollout.states.get(key)
        is_news = self.rollout.hear(key, state)
        is_on_trial = any(found and found.on_trial for found in (before, state))
        is_awaited = self.config.in_batches or self.rollout.is_awaited or is_on_trial
        # The configuration waits on a change, and on the last instance when it is to go.
        if self.config.waiter and ((is_awaited and is_news) or (before and not state)):
            self.config.waiter.requeue_after(_PROGRESS_DELAY)
