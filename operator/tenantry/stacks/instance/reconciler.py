"""The reconciler that keeps each instance of one kind rendered, applied and reported on."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from tenantry.api.model import Unstructured
from tenantry.api.notes import Notes
from tenantry.api.wellknown import ASLEEP
from tenantry.apply import handover
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.objects.changes import Action
from tenantry.apply.objects.health import SLEEPS
from tenantry.apply.objects.ownership import Owner
from tenantry.apply.objects.policy import is_kept
from tenantry.apply.resolve import Scope
from tenantry.apply.target import Target
from tenantry.clusters.connections import Clusters
from tenantry.clusters.names import rename, tenant_in, was_placed_in
from tenantry.controller.finalizers import NO_MARKER, Finalizer
from tenantry.controller.reconciler import Reconciler
from tenantry.controller.requeue import Request
from tenantry.controller.status import Reconciled
from tenantry.kube.cache.informer import Informer
from tenantry.kube.kinds import CLAIMS, CRDS
from tenantry.kube.objects import Key, Resource, dig, digest, is_deleting
from tenantry.kube.problems import NeedsChange, NotYet, Problem
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.manager.markers import deletion_markers
from tenantry.render.redaction import hiding_values_of
from tenantry.render.request import Lookup
from tenantry.stacks.delivery.destination import Destination
from tenantry.stacks.delivery.output import Renderer
from tenantry.stacks.delivery.release import Release
from tenantry.stacks.instance import predecessor
from tenantry.stacks.instance.deletion_guard import LEFT_BEHIND, DeletionGuard
from tenantry.stacks.instance.record_index import RecordIndex
from tenantry.stacks.instance.rollout import InstanceState, Rollout
from tenantry.stacks.records.adoption import from_earlier_instances, is_owned_by_a
from tenantry.stacks.records.instances import OUTPUT
from tenantry.stacks.records.revisions import Revision
from tenantry.stacks.spec.names import CHILDREN, RETRY, SUSPEND, asks_to
from tenantry.stacks.spec.permissions import Permissions, Placement
from tenantry.stacks.spec.plan import GVK

FINALIZER = "tenantry.dev/stack"
_READY = ("Healthy", "all its objects are applied and healthy")
_CLAIM_RECHECK_SECONDS = 30
# A thousand instances that report one after another need not bring a thousand passes.
_PROGRESS_DELAY = 0.2
_NOTEWORTHY = set(Action) - {Action.UNCHANGED, Action.DELETING}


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
        self._clusters = context.shared(Clusters)
        self._records = context.shared(RecordIndex)
        self._renderer = renderer
        self._opened: dict[Key, tuple[Reconciled, OwnedObjects]] = {}
        """For each running pass that has read its inventory, whose notes go into the report."""

    async def reconcile(self, key: Key) -> None:
        self._records.look_again(self.gvk.name, key)
        try:
            await super().reconcile(key)
        finally:
            opened = self._opened.pop(key, None)
        # Outside the frame, so that a status that cannot be written halts no rollout.
        if opened and not opened[0].is_deleting:
            await self._report(*opened, None)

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

    async def converge(self, instance: Reconciled) -> None:
        release, guard = await self._open(instance)
        with hiding_values_of(instance.obj):
            await self._apply(instance, release, guard)

    async def finalize(self, instance: Reconciled) -> None:
        release, _ = await self._open(instance)
        with hiding_values_of(instance.obj):
            await self._delete(instance, release)
            # Not left to the frame: the server's refusal of this write can quote the spec too.
            await self.finalizer.remove(instance)

    async def report_problem(self, instance: Reconciled, problem: Problem) -> None:
        _, owned = self._opened.get(instance.key, (instance, None))
        await self._report(instance, owned, problem)

    async def _open(self, instance: Reconciled) -> tuple[Release, DeletionGuard]:
        owner = Owner(self.gvk.name, instance.key, instance.obj["metadata"]["uid"])
        guard = DeletionGuard(self._context, instance, owner)
        adoption = from_earlier_instances(
            self._records, owner, instance.obj, lambda: bool(tenant_in(owned.inventory.cluster))
        )
        owned: OwnedObjects = await self._context.applier.open(
            owner, adoption=adoption, guard=guard, is_new=not self.finalizer.is_on(instance)
        )
        self._opened[instance.key] = instance, owned
        return Release(instance.obj, owned, self._records.record(owner, OUTPUT)), guard

    async def _apply(self, instance: Reconciled, release: Release, guard: DeletionGuard) -> None:
        config, owned = self.config, release.owned
        await self.finalizer.add(instance)
        await guard.warn(owned.inventory)
        if config.revision is None:
            message = f"StackConfiguration {config.configuration} no longer names this kind"
            raise NeedsChange("NotConfigured", message)
        if asks_to(SUSPEND, instance.obj):
            raise NotYet("Suspended", f"nothing is applied or repaired while {SUSPEND} is true")
        revision = await self._choose_revision(instance, owned, config.revision)
        destination = await self._reach(
            config.permissions.place(instance.obj, revision.behavior.steps[0])
        )
        await self._leave_other_cluster(instance, release, destination)
        is_first = not owned.inventory.entries
        if is_first and owned.inventory.notes.release is None:
            await self._begin(release, revision, destination)
        secrets_in = config.configuration.namespace
        changes = await release.converge(revision, destination, self._renderer, secrets_in)
        await predecessor.conclude(self._records, owned)
        if changes.changed:
            await guard.warn(owned.inventory)
        # A first apply needs no event: the instance's own creation says as much.
        if not is_first and (refs := changes.having(*_NOTEWORTHY)):
            message = ", ".join(f"{ref} {changes.actions[ref]}" for ref in refs)
            await instance.emit("Applied", message)
        changes.check_gone("Pruning")
        await _check_health(owned)
        if owned.inventory.notes.trial:
            owned.inventory.notes.trial = None
            await owned.save()

    async def _choose_revision(
        self, instance: Reconciled, owned: OwnedObjects, goal: Revision
    ) -> Revision:
        notes = owned.inventory.notes
        old = self.config.revisions.get(notes.revision or "")
        if not (self.config.in_batches and old and old.id != goal.id):
            notes.revision = goal.id
            return goal
        if not self.rollout.admits(instance.key, goal.id):
            return old
        if self.rollout.states[instance.key].trouble is None:
            notes.trial = instance.obj["metadata"].get("generation", 1)
        # Before anything can fail, so that a halted rollout is still halted after a restart.
        notes.revision = goal.id
        await owned.save()
        return goal

    async def _reach(self, placement: Placement) -> Destination:
        if not (key := placement.tenant):
            return Destination.on_host(self._context.applier.target, placement)
        if (live := await self._clusters.look_up(key)) is None:
            raise NotYet("WaitingForTenant", f"VirtualCluster {key} does not exist")
        if live.status.is_sleeping and not live.is_deleting:
            raise NotYet(ASLEEP, f"nothing is applied until VirtualCluster {key} wakes")
        reached = await self._clusters.reach(live)
        lookup = Lookup(kubeconfig=reached.kubeconfig)
        return Destination(reached.target, placement.scope, lookup, live)

    async def _begin(self, release: Release, revision: Revision, destination: Destination) -> None:
        """Note what a successor will need, and go on from a predecessor."""
        owned, tenant = release.owned, destination.tenant
        owned.retarget(destination.target, destination.scope)
        notes, namespace = owned.inventory.notes, owned.owner.key.namespace
        if revision.behavior.steps[0].charts and namespace:
            notes.namespace_uid = await handover.namespace_uid(self._context.client, namespace)
        if tenant and (root := tenant.status.cluster_namespace):
            notes.root = root
        await predecessor.succeed(self._records, release)

    async def _leave_other_cluster(
        self, instance: Reconciled, release: Release, destination: Destination
    ) -> None:
        """Only once the cluster that is meant has answered, and has turned out to be another."""
        inventory, notes = release.owned.inventory, release.owned.inventory.notes
        now, tenant = destination.target, destination.tenant
        if inventory.cluster == now.name or not (inventory.entries or notes.release is not None):
            return
        if tenant and await was_placed_in(tenant, now.client, inventory):
            rename(inventory, now.name)
            await release.owned.save()
            return
        target = await self._clusters.named(inventory.cluster)
        if target is None and inventory.entries and (was := tenant_in(inventory.cluster)):
            message = (
                f"VirtualCluster {was[0]} does not stand for the cluster that it was applied to;"
                f" if that still exists, these stay there: {', '.join(map(str, inventory.entries))}"
            )
            await instance.emit("LeftInAnotherCluster", message, warning=True)
        await release.remove(target, None)
        inventory.notes = Notes(revision=notes.revision, trial=notes.trial, has_left=True)

    async def _delete(self, instance: Reconciled, release: Release) -> None:
        inventory = release.owned.inventory
        if not inventory.entries and inventory.notes.release is None:
            await release.remove(None, None)
        elif await self._is_orphaned(instance):
            if any(entry.ttl is not None for entry in inventory.entries.values()):
                with suppress(NotYet):
                    if target := await self._clusters.named(inventory.cluster):
                        release.owned.retarget(target)
            await release.orphan()
        else:
            target = await self._clusters.named(inventory.cluster)
            await release.remove(target, self._hooks_in(release, target) if target else None)

    async def _is_orphaned(self, instance: Reconciled) -> bool:
        if is_kept(instance.obj) or await self.finalizer.is_orphaned(instance):
            return True
        # Whoever deletes a CRD has not asked for every team's data to go.
        key = Key("", self.resource.qualified_name)
        crd = await self._context.client.get(CRDS, key, metadata_only=True)
        since = dig(crd, "metadata", "deletionTimestamp")
        return bool(since and since <= instance.obj["metadata"]["deletionTimestamp"])

    def _hooks_in(self, release: Release, target: Target) -> Destination | None:
        """Where its delete hooks run, also when its kind is no longer configured."""
        if release.owned.inventory.notes.release is None:
            return None
        if tenant_in(target.name):
            return Destination(target, Scope("default"))
        if not (permissions := self.config.permissions).allow_charts_on_host:
            return None
        placement = permissions.on_host(release.instance)
        return Destination.on_host(self._context.applier.target, placement)

    async def _report(
        self, instance: Reconciled, owned: OwnedObjects | None, problem: Problem | None
    ) -> None:
        notes, obj = owned.inventory.notes if owned else Notes(), instance.obj
        state = InstanceState(
            revision=notes.revision,
            trouble=problem.message if problem else None,
            failed=problem is not None and not isinstance(problem, NotYet),
            on_trial=notes.trial == obj["metadata"].get("generation", 1),
            movable=not (is_deleting(obj) or asks_to(SUSPEND, obj)),
        )
        self._track(instance.key, state)
        if room := self.config.status_room:
            instance.status_room, instance.own_conditions = room, (LEFT_BEHIND, NO_MARKER)
            await instance.report(problem or _READY, {"revision": state.revision})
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
        states = self.rollout.states
        if states.get(key) == state:
            return
        if state:
            states[key] = state
        else:
            del states[key]
        # The configuration waits on its rollout, and on the last instance when it is to go.
        if self.config.waiter and (self.config.in_batches or state is None):
            self.config.waiter.requeue_after(_PROGRESS_DELAY)


async def _check_health(owned: OwnedObjects) -> None:
    unhealthy = await owned.unhealthy(CHILDREN)
    worst_first = sorted(unhealthy.items(), key=lambda item: (not item[1][1], item[1] == SLEEPS))
    for ref, (trouble, failed) in worst_first:
        more = f" (and {len(unhealthy) - 1} more)" if len(unhealthy) > 1 else ""
        if failed:
            if owned.inventory.entries[ref].run:
                more += f"; give the instance's annotation {RETRY} a new value to run it again"
            raise NeedsChange("ChildFailed", f"{ref} {trouble}{more}")
        if unhealthy[ref] == SLEEPS:
            raise NotYet(ASLEEP, f"{ref} {trouble}{more}")
        # No watch tells of a claim's class.
        retry_in = _CLAIM_RECHECK_SECONDS if ref.kind == CLAIMS.kind else None
        raise NotYet("Progressing", f"{ref} {trouble}{more}", retry_in=retry_in)
