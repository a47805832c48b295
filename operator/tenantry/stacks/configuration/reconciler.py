"""The reconciler that turns a StackConfiguration into CRDs, revisions and each kind's setup.

`status.kinds` lists what is being served. It changes only when a whole new spec has been accepted,
so a bad edit or a source that is away leaves instances served as they were, after a restart too.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from http import HTTPStatus

from tenantry.api.stackconfiguration import ServedKind, StackConfiguration, StackConfigurationStatus
from tenantry.apply.applier import OwnedObjects
from tenantry.apply.objects.ownership import Owner
from tenantry.controller.finalizers import Finalizer
from tenantry.controller.problems import is_stale_write
from tenantry.controller.reconciler import Reconciler
from tenantry.controller.requeue import requeue_after
from tenantry.controller.status import Reconciled
from tenantry.kube.conditions import first_few
from tenantry.kube.durations import seconds_since
from tenantry.kube.kinds import CRDS
from tenantry.kube.objects import Key, Resource, dig, digest, is_deleting
from tenantry.kube.problems import NeedsChange, NotYet, Problem, ignoring
from tenantry.kube.rest.client import Selection
from tenantry.manager.context import ControllerContext
from tenantry.stacks.configuration.crds import next_crd
from tenantry.stacks.configuration.grants import set_grant
from tenantry.stacks.configuration.kinds import Kinds, Progress, Unknown
from tenantry.stacks.configuration.resolver import SourceResolver
from tenantry.stacks.configuration.schema_check import SchemaCheck
from tenantry.stacks.delivery.output import Renderer
from tenantry.stacks.instance.served_kinds import ServedKinds
from tenantry.stacks.records import lock
from tenantry.stacks.records.adoption import FROM_ANOTHER_CONFIGURATION
from tenantry.stacks.records.revisions import Revision, Revisions
from tenantry.stacks.records.setups import Setup, permissions_in
from tenantry.stacks.spec.crd import check_plurals, crd_for, gvk_of, status_room
from tenantry.stacks.spec.plan import GVK, KindSchema, Plan, served_kinds

FINALIZER = "tenantry.dev/instances"
_NEW_CRD_SECONDS = 10
_RECHECK_SECONDS = 10
# Each check of a schema lists the instances, so their edits are taken together.
_EDITS_DELAY = 1

Configuration = Reconciled[StackConfiguration]


class ConfigurationReconciler(Reconciler[StackConfiguration]):
    """Only the leader runs it."""

    def __init__(
        self,
        context: ControllerContext,
        renderer: Renderer,
        served: ServedKinds,
        requeue: Callable[[Key, float], None],
    ) -> None:
        super().__init__(StackConfiguration, context.informers, Finalizer(FINALIZER))
        self._context = context
        self._client = context.client
        self._honoured = context.settings.honoured_namespaces
        self._requeue = requeue
        self._resolver = SourceResolver(context, renderer.sources, lambda: served.digests)
        self._kinds = Kinds(context, served, on_news=self._heard, on_edit=self._instance_edited)
        self._refused: dict[Key, dict[str, SchemaCheck]] = {}
        """For each configuration, the kinds whose new schema waits for their instances."""

    def is_leaving(self, configuration: Configuration) -> bool:
        """One that is not honoured is only ever disowned, which removes no CRD."""
        return configuration.is_deleting and configuration.key.namespace in self._honoured

    async def converge(self, configuration: Configuration) -> None:
        if configuration.key.namespace not in self._honoured:
            await self._disown(configuration)
            return
        await self.finalizer.add(configuration)
        revisions, owned = await self._open(configuration)
        problems: list[Problem] = []
        with _collecting(problems):
            await self._accept(configuration, revisions, owned)
        if problems := problems + await self._serve_all(configuration, revisions, owned):
            raise problems[0]
        await configuration.report(("Serving", "its kinds are being served"))
        requeue_after(self._resolver.due_in(configuration.key))

    async def finalize(self, configuration: Configuration) -> None:
        revisions, owned = await self._open(configuration)
        await self._list_forgotten(configuration, owned)
        if problems := await self._serve_all(configuration, revisions, owned):
            raise next((problem for problem in problems if problem.reason == "InUse"), problems[0])
        await self._delete_crds(owned)
        await lock.claim(self._client, configuration.key, ())

    async def report_problem(self, configuration: Configuration, problem: Problem) -> None:
        if not isinstance(problem, Unknown):
            await configuration.report(problem)
        requeue_after(self._resolver.due_in(configuration.key))

    async def forget(self, key: Key) -> None:
        self._resolver.forget(key)
        self._refused.pop(key, None)
        await self._kinds.withdraw(key, self._kinds.of(key))

    async def _disown(self, configuration: Configuration) -> None:
        await self._kinds.withdraw(configuration.key, self._kinds.of(configuration.key))
        await self.finalizer.remove(configuration)
        await lock.claim(self._client, configuration.key, ())
        if not configuration.is_deleting:
            honoured = ", ".join(self._honoured)
            message = f"only configurations in stack-namespaces are honoured: {honoured}"
            raise NeedsChange("NamespaceNotHonoured", message)

    async def _open(self, configuration: Configuration) -> tuple[Revisions, OwnedObjects]:
        owner, applier = Owner.of(configuration.obj), self._context.applier
        revisions = await self._resolver.load(owner, served_kinds(configuration.status).values())
        return revisions, await applier.open(owner, adoption=FROM_ANOTHER_CONFIGURATION)

    async def _accept(
        self, configuration: Configuration, revisions: Revisions, owned: OwnedObjects
    ) -> None:
        """Record the spec's kinds and revisions in the status, but for those that are taken."""
        key, spec = configuration.key, configuration.model.spec
        checks = self._refused.pop(key, {})
        plan = Plan.of(spec)
        check_plurals(plan.schemas)
        sources = await self._resolver.pin(key, {"": spec.behaviors.source, **plan.sources})
        before = served_kinds(configuration.status)
        wanted = {gvk.name for gvk in plan.behaviors}
        owners = await lock.claim(self._client, key, wanted)
        ours = [gvk for gvk in plan.behaviors if owners[gvk.name] == str(key)]

        # A dropped kind stays listed, with no revision, while its instances need finalizing.
        kinds = [ServedKind(name=str(gvk)) for gvk in sorted(before) if gvk.name not in wanted]
        schemas = {gvk: plan.schemas[gvk] for gvk in ours if gvk in plan.schemas}
        await self._apply_crds(key, schemas, owned, checks)
        for gvk in ours:
            revision = Revision.of(plan.behaviors[gvk], sources)
            await revisions.add(revision)
            kinds.append(ServedKind(name=str(gvk), revision=revision.id))
        status = StackConfigurationStatus(kinds=kinds, source_digest=sources[""].source.digest)
        await configuration.update_status(status)
        if taken := min(wanted - {gvk.name for gvk in ours}, default=None):
            message = f"{taken} is owned by StackConfiguration {owners[taken]}"
            raise NeedsChange("KindTaken", message)

    async def _apply_crds(
        self,
        key: Key,
        schemas: dict[GVK, KindSchema],
        owned: OwnedObjects,
        checks: dict[str, SchemaCheck],
    ) -> None:
        """All or none, since the revisions that go with them are accepted together."""
        changed = []
        for gvk, schema in schemas.items():
            if not await owned.is_current(gvk.name, name := digest(crd_for(gvk, schema))):
                check = checks.get(gvk.name) or SchemaCheck(self._client)
                # Before the instances are listed, so that no edit of one goes unheard.
                self._refused[key] = {gvk.name: check}
                crd = await next_crd(owned.target, gvk, schema, owned.inventory, check)
                del self._refused[key]
                changed.append((gvk.name, crd, name))
        for kind, crd, name in changed:
            await owned.apply(kind, [crd], revision=name)

    async def _list_forgotten(self, configuration: Configuration, owned: OwnedObjects) -> None:
        """A pass that was cut short may have made a CRD, and not yet have listed its kind."""
        listed = {gvk.name for gvk in served_kinds(configuration.status)}
        for entry in owned.inventory.having(lambda entry: entry.part not in listed):
            if (crd := await self._client.get(CRDS, entry.key)) and not is_deleting(crd):
                kinds = [*configuration.status.kinds, ServedKind(name=str(gvk_of(crd)))]
                await configuration.update_status(StackConfigurationStatus(kinds=kinds))

    async def _serve_all(
        self, configuration: Configuration, revisions: Revisions, owned: OwnedObjects
    ) -> list[Problem]:
        key, listed = configuration.key, served_kinds(configuration.status)
        rollout = configuration.model.spec.rollout
        await self._kinds.withdraw(key, self._kinds.of(key) - {gvk.name for gvk in listed})
        problems: list[Problem] = []
        owners, in_use = await lock.owners(self._client), set[str]()
        for gvk, revision_id in listed.items():
            revision = revisions.by_id.get(revision_id)
            with _collecting(problems):
                is_taken = owners.get(gvk.name, str(key)) != str(key)
                is_unwanted = revision is None or configuration.is_deleting
                if is_taken or (is_unwanted and not await self._has_instances(gvk)):
                    await self._retire(configuration, gvk, owned, is_taken=is_taken)
                    continue
                progress = await self._serve(configuration, gvk, revision, revisions)
                with _collecting(problems):
                    _check_vacated(configuration, gvk, revision, progress.instances)
                if progress.problem:
                    raise progress.problem
                if rollout:
                    in_use |= progress.revisions_in_use
        # Whatever is amiss may hide an instance that is still on an old revision.
        if not (problems and rollout):
            in_use.update(served_kinds(configuration.status).values())
            await self._resolver.keep_only(key, in_use)
        # What needs somebody comes before what only needs time.
        return sorted(problems, key=lambda p: (isinstance(p, NotYet), isinstance(p, Unknown)))

    async def _serve(
        self, configuration: Configuration, gvk: GVK, goal: Revision | None, revisions: Revisions
    ) -> Progress:
        context, spec = self._context, configuration.model.spec
        if (resource := await context.discovery.resolve(gvk.api_version, gvk.kind)) is None:
            await self._kinds.withdraw(configuration.key, [gvk.name])
            raise NotYet("WaitingForCRD", f"the cluster does not serve {gvk}")
        await set_grant(context, resource, granted=True)
        crd = await self._client.get(CRDS, Key("", resource.qualified_name))
        setup = Setup(
            resource=resource,
            configuration=Owner.of(configuration.obj),
            generation=configuration.model.metadata.generation,
            revision=goal.id if goal else None,
            permissions=permissions_in(spec),
            in_batches=spec.rollout is not None,
            status_room=tuple(sorted(status_room(crd, gvk.version))),
            crd_generation=dig(crd, "metadata", "generation", default=0),
        )
        batch = spec.rollout.batch if spec.rollout else None
        return await self._kinds.set_up(setup, revisions, batch)

    def _heard(self, setup: Setup, delay: float) -> None:
        self._requeue(setup.configuration.key, delay)

    def _instance_edited(self, setup: Setup) -> None:
        if setup.gvk.name in self._refused.get(setup.configuration.key, ()):
            self._requeue(setup.configuration.key, _EDITS_DELAY)

    async def _retire(
        self, configuration: Configuration, gvk: GVK, owned: OwnedObjects, *, is_taken: bool
    ) -> None:
        """Stop serving a kind that another has now, or that has no instance left."""
        await self._kinds.withdraw(configuration.key, [gvk.name])
        if is_taken:
            owned.inventory.forget(gvk.name)
            await owned.save()
        else:
            # Only where discovery shows the kind, for only then were its instances counted.
            for resource in self._context.discovery.versions(gvk.group, gvk.kind)[:1]:
                await owned.prune(gvk.name)
                # Another replica may have just taken a new instance on, and has to let it go.
                if await self._any_instance(resource):
                    message = f"a {gvk.kind} has just been created"
                    raise NotYet("InUse", message, retry_in=_EDITS_DELAY)
                await set_grant(self._context, resource, granted=False)
        kinds = [kind for kind in configuration.status.kinds if kind.name != str(gvk)]
        await configuration.update_status(StackConfigurationStatus(kinds=kinds))

    async def _has_instances(self, gvk: GVK) -> bool:
        """From the server, since a CRD takes its instances with it."""
        await self._context.discovery.refresh()
        if not (served := self._context.discovery.versions(gvk.group, gvk.kind)):
            return False
        await set_grant(self._context, served[0], granted=True)
        return await self._client.first(Selection(served[0], metadata_only=True)) is not None

    async def _any_instance(self, resource: Resource) -> bool:
        """Of a kind whose CRD may have gone by now."""
        with ignoring(HTTPStatus.NOT_FOUND):
            return await self._client.first(Selection(resource, metadata_only=True)) is not None
        return False

    async def _delete_crds(self, owned: OwnedObjects) -> None:
        # A CRD that is still listed belongs to no kind that was found to be without instances.
        for entry in list(owned.inventory.entries.values()):
            crd = await self._client.get(CRDS, entry.key, metadata_only=True)
            if crd and not is_deleting(crd):
                if seconds_since(crd["metadata"]["creationTimestamp"]) < _NEW_CRD_SECONDS:
                    message = f"its instances cannot be counted until the CRD {entry.key} is served"
                    raise NotYet("WaitingForCRD", message, retry_in=1)
                owned.inventory.forget(entry.part)
        (await owned.delete()).check_gone("Deleting")


@contextmanager
def _collecting(problems: list[Problem]) -> Iterator[None]:
    """So that trouble with one thing keeps no other from being served."""
    try:
        yield
    except Problem as problem:
        if is_stale_write(problem):
            raise
        problems.append(problem)


def _check_vacated(
    configuration: Configuration, gvk: GVK, goal: Revision | None, instances: Collection[Key]
) -> None:
    if goal and not configuration.is_deleting:
        return
    names = f"{gvk.kind} {first_few(sorted(instances))}"
    if configuration.is_deleting:
        message = f"its deletion waits for these instances to be deleted: {names}"
        raise NotYet("InUse", message, retry_in=_RECHECK_SECONDS)
    configuration.warnings["InstancesLeft"] = f"these are no longer rendered: {names}"
