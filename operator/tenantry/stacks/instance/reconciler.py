"""The reconciler that keeps each instance of one kind rendered, applied and reported on."""

from dataclasses import dataclass, field, replace
from http import HTTPStatus

from tenantry.api.model import Unstructured
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.objects.ownership import Owner
from tenantry.apply.objects.policy import is_kept
from tenantry.controller.finalizers import NO_MARKER, Finalizer
from tenantry.controller.reconciler import Reconciler
from tenantry.controller.status import Reconciled
from tenantry.kube.cache.informer import Informer
from tenantry.kube.conditions import READY, is_true
from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Object, dig, digest
from tenantry.kube.problems import ApiError, NeedsChange, NotYet, Problem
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
from tenantry.stacks.instance.slots import Slots
from tenantry.stacks.instance.steps import Steps
from tenantry.stacks.records.adoption import is_owned_by_a
from tenantry.stacks.records.instances import INVENTORY
from tenantry.stacks.records.revisions import Revision, Revisions
from tenantry.stacks.records.setups import Setup, SetupRecord
from tenantry.stacks.records.standing import KINDS, STANDING, Standing, kinds_of, mark_unreadable
from tenantry.stacks.spec.names import SUSPEND, asks_to
from tenantry.stacks.spec.permissions import Permissions

FINALIZER = "tenantry.dev/stack"
_READY = ("Healthy", "all its objects are applied and healthy")
_WARNINGS = (LEFT_BEHIND, NO_MARKER, NOT_MOVED, NO_HELM_RECORD)


@dataclass(frozen=True, kw_only=True)
class KindConfig:
    """A kind's setup, with what that names."""

    setup: Setup
    revision: Revision | None
    revisions: Revisions
    permissions: Permissions
    is_own: bool
    """This replica has settled it, and so knows that there is no later one."""

    def is_like(self, other: "KindConfig") -> bool:
        """For an instance whose turn has not just come."""
        return self._essence == other._essence

    @property
    def _essence(self) -> object:
        setup = self.setup
        return setup.configuration, setup.orders, setup.status_room, self.revision


@dataclass
class _Pass:
    instance: Reconciled
    owned: OwnedObjects
    """Its first inventory."""
    standing: Standing
    """For the next save, which takes the revision and the trial from the notes."""
    status: Object = field(default_factory=dict)

    def annotations(self) -> dict[str, str]:
        inventory = self.owned.inventory
        notes = inventory.notes
        standing = replace(self.standing, revision=notes.revision, trial=notes.trial)
        return {STANDING: standing.text(), KINDS: kinds_of(inventory)}


class InstanceReconciler(Reconciler[Unstructured]):
    def __init__(self, context: ControllerContext, renderer: Renderer, config: KindConfig) -> None:
        finalizer = Finalizer(FINALIZER, markers=context.shared(deletion_markers))
        super().__init__(Unstructured, context.informers, finalizer)
        self.gvk = config.setup.gvk
        self.resource = config.setup.resource
        self.config = config
        self.instances = Informer(
            context.client,
            Selection(self.resource),
            keeps=lambda instance: context.shares.holds(Key.of(instance)),
        )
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
        """Somebody may have taken its finalizer off. Only the server can say that it has gone."""
        accounts, client = self._context.shared(Accounts), self._context.client
        if (
            key not in self.instances.objects
            and await accounts.has_bound(self.gvk.name, key, self.config.permissions.account)
            and not await client.get(self.resource, key, metadata_only=True)
        ):
            await self._unbind(key)

    async def converge(self, instance: Reconciled) -> None:
        config, slots = self.config, await self._open(instance)
        opened, configuration = self._opened[instance.key], config.setup.configuration.key
        with hiding_values_of(instance.obj):
            await self.finalizer.add(instance)
        await slots.warn()
        if config.revision is None:
            message = f"StackConfiguration {configuration} no longer names this kind"
            raise NeedsChange("NotConfigured", message)
        if asks_to(SUSPEND, instance.obj):
            raise NotYet("Suspended", f"nothing is applied or repaired while {SUSPEND} is true")
        await Steps(
            context=self._context,
            renderer=self._renderer,
            instance=instance,
            slots=slots,
            revision=await self._choose_revision(opened, config, config.revision),
            permissions=config.permissions,
            secrets_in=configuration.namespace,
            status=opened.status,
        ).run()
        opened.owned.inventory.notes.trial = None
        opened.standing = Standing(settings=config.setup.settings)
        await opened.owned.save()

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
        slots = Slots(self._context, instance, self.gvk.name, self.config.permissions)
        await slots.load(is_new=not self.finalizer.is_on(instance))
        owned = slots.first.owned
        # A new instance is taken for healthy, so that one which is costs no further write.
        is_healthy = owned.annotations is None or is_true(instance.obj, READY)
        standing = Standing.among(owned.annotations or {}) or Standing(
            trouble=None if is_healthy else ""
        )
        opened = _Pass(instance, owned, replace(standing, unreadable=False))
        self._opened[instance.key], owned.annotate = opened, opened.annotations
        return slots

    async def _choose_revision(self, opened: _Pass, config: KindConfig, goal: Revision) -> Revision:
        notes, setup, standing = opened.owned.inventory.notes, config.setup, opened.standing
        metadata, chosen = opened.instance.obj["metadata"], goal
        old = notes.revision or goal.id
        if old != goal.id and setup.in_batches and metadata["uid"] not in setup.admitted:
            # Another replica may have moved it to one that this replica has never heard of.
            if old not in config.revisions.by_id and not config.is_own:
                await config.revisions.load()
            chosen = config.revisions.by_id.get(old, goal)
        is_changed = old != chosen.id or standing.settings not in (None, setup.settings)
        if is_changed:
            await self._confirm(config)
            if standing.trouble is None or notes.trial == metadata.get("generation", 1):
                notes.trial, standing = metadata.get("generation", 1), Standing()
        notes.revision, opened.standing = chosen.id, replace(standing, settings=setup.settings)
        if is_changed:
            # Before anything can fail, so that a failure is still the change's after a restart.
            await opened.owned.save()
        return chosen

    async def _confirm(self, config: KindConfig) -> None:
        """A replica that lags must not move back an instance that another has moved on."""
        context = self._context
        record = SetupRecord(context.client, context.settings.namespace, self.gvk.name)
        if not (config.is_own or await record.still_says(config.setup)):
            raise ApiError(HTTPStatus.CONFLICT, "Conflict", "the setup of its kind has changed")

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
        room = self.config.setup.status_room
        if problem and not instance.is_deleting:
            await self._note_trouble(instance, opened, problem)
        if room:
            revision = owned.inventory.notes.revision if owned else None
            instance.status_room, instance.own_conditions = room, _WARNINGS
            await instance.report(problem or _READY, {"revision": revision, **fields})
        elif owned:
            await self._tell_by_event(instance, owned, problem)
        # Or the next pass could come before the watch has caught up, and write the same again.
        cached = dig(self.instances.objects.get(instance.key), "metadata", "resourceVersion")
        if cached in instance.versions_replaced:
            self.instances.observe(None, instance.obj)

    async def _note_trouble(
        self, instance: Reconciled, opened: _Pass | None, problem: Problem
    ) -> None:
        """Before the status, so that one which cannot be written halts no rollout."""
        metadata = instance.obj["metadata"]
        if opened is None:
            if isinstance(problem, NeedsChange):
                owner = Owner(self.gvk.name, instance.key, metadata["uid"])
                inventory = self._records.record(owner, INVENTORY).key
                await mark_unreadable(self._context.client, inventory)
        elif (annotations := opened.owned.annotations) is not None:
            stored = Standing.among(annotations)
            known = stored or Standing.among(opened.annotations()) or Standing()
            standing = known.stopped_by(problem, metadata.get("generation", 1))
            opened.standing = standing = replace(standing, unreadable=False)
            if standing != stored:
                await opened.owned.reannotate({STANDING: standing.text()})

    async def _tell_by_event(
        self, instance: Reconciled, owned: OwnedObjects, problem: Problem | None
    ) -> None:
        """For a kind that has no room for a status."""
        reason, message = (problem.reason, problem.message) if problem else _READY
        if owned.inventory.notes.reported != (told := digest([reason, message])):
            is_failure = problem is not None and not isinstance(problem, NotYet)
            await instance.emit(reason, message, warning=is_failure)
            owned.inventory.notes.reported = told
            # The instance may be gone already, and nothing would delete a new inventory.
            if owned.inventory.entries or not instance.is_deleting:
                await owned.save()
