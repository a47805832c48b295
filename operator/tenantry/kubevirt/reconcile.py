"""One pass for a KubeVirt: whether it is ours to act on, and then its install or its removal."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime

from tenantry.apply.generations import Generations
from tenantry.apply.ownership import Owner
from tenantry.kube.client import Selection
from tenantry.kube.durations import now
from tenantry.kube.informer import Informer
from tenantry.kube.objects import Key, Object, dig, digest, is_deleting
from tenantry.kube.problems import NeedsChange, NotYet, Problem
from tenantry.kube.subject import Subject
from tenantry.kubevirt import drift, names, prerequisites, status, takeover
from tenantry.kubevirt.config import DeploymentConfig
from tenantry.kubevirt.dump import Strategies, discard_strategies, obtain_strategy
from tenantry.kubevirt.guard import MARKER, UninstallGuard
from tenantry.kubevirt.install import Install
from tenantry.kubevirt.rollout import RECHECK_SECONDS
from tenantry.kubevirt.sync import Reconciler
from tenantry.kubevirt.synchronization import synchronization_addresses
from tenantry.kubevirt.trust import Trust
from tenantry.kubevirt.uninstall import delete_all, delete_crds
from tenantry.kubevirt.wanted import Surroundings, Wanted, wanted_objects
from tenantry.kubevirt.workloads import check_ready
from tenantry.manager.context import ControllerContext
from tenantry.manager.workers import as_problem, reporting

_FINALIZERS = (names.FINALIZER, names.OLD_FINALIZER)
_API_VERSIONS = {f"kubevirt.io/{use}-observed-api-version": "v1" for use in ("latest", "storage")}
_RECHECK_VIRT_OPERATOR_SECONDS = 5


class ReconcileKubeVirt:
    def __init__(
        self,
        context: ControllerContext,
        *,
        schedulable_nodes: Informer,
        guard: UninstallGuard,
        requeue_in: Callable[[Key, float], None],
    ) -> None:
        self._context = context
        self._client = context.client
        self._nodes = schedulable_nodes
        self._guard = guard
        self._requeue_in = requeue_in
        self._strategies = Strategies(context.client)
        self._last_wanted: tuple[str, list[Object], Wanted] | None = None
        # Or two that are created together could each find itself to be the first.
        self._one_at_a_time = asyncio.Lock()

    async def reconcile(self, key: Key) -> float | None:
        async with self._one_at_a_time:
            if (kubevirt := await self._context.subject(names.KUBEVIRTS, key)) is None:
                return None
            if sign := await takeover.sign_of_virt_operator(self._client, key.namespace):
                await status.report_virt_operator(kubevirt, sign)
                return _RECHECK_VIRT_OPERATOR_SECONDS
            listed = await self._client.list(Selection(names.KUBEVIRTS, metadata_only=True))
            if (first := Key.of(min([kubevirt.obj, *listed], key=_seniority))) != key:
                await self._refuse(kubevirt, first)
            elif not is_deleting(kubevirt.obj):
                await self._converge(await self._open(kubevirt))
            elif _has_finalizer(kubevirt.obj):
                await self._delete(await self._open(kubevirt))
            return None

    async def _refuse(self, kubevirt: Subject, first: Key) -> None:
        message = f"a cluster has one KubeVirt, and this cluster's is {first}"
        refusal = NeedsChange("ExistingDeployment", message)
        await status.report_refusal(kubevirt, refusal.reason, refusal)
        await kubevirt.remove_finalizers(*_FINALIZERS)

    async def _open(self, kubevirt: Subject) -> Install:
        context = self._context
        return Install(
            client=self._client,
            discovery=context.rest_mapper,
            drift=context.drift,
            kubevirt=kubevirt,
            owned=await context.applier.open(Owner.of(kubevirt.obj), adoption=takeover.ADOPTION),
        )

    async def _take_over(self, install: Install) -> None:
        inherited = takeover.inherited_config(install.kubevirt.obj)
        if inherited or not install.notes.get("hasInherited"):
            await takeover.remove_operator_webhook(self._client)
            install.notes["inherited"] = inherited
            await install.discovery.refresh()
            found = takeover.unrecorded_objects(self._client, install.discovery, install.namespace)
            for resource, live in await found:
                install.owned.inherit("inherited", resource, live)
            install.notes["hasInherited"] = True
        # `kubectl replace` drops annotations, which must not start an upgrade.
        present = dig(install.kubevirt.obj, "metadata", "annotations", default={})
        lost = {name: v for name, v in install.notes["inherited"].items() if name not in present}
        await install.kubevirt.annotate({**_API_VERSIONS, **lost, **inherited})

    async def _converge(self, install: Install) -> None:
        kubevirt, is_synced = install.kubevirt, False
        generations = Generations(kubevirt.status.get("generations", []))

        async def report(problem: Problem) -> None:
            listed = kubevirt.status.get("generations")
            with suppress(Problem):
                listed = await drift.current_generations(install, generations)
            warnings = install.notes.get("warnings", {})
            await status.report_problem(
                kubevirt, problem, warnings, is_synced=is_synced, generations=listed
            )

        async with reporting(report), self._keeping_trust(install) as trust:
            await self._take_over(install)
            await kubevirt.add_finalizer(names.FINALIZER)
            await kubevirt.remove_finalizers(names.OLD_FINALIZER)
            await self._mark_workloads(kubevirt)
            config = DeploymentConfig.of(kubevirt.obj, os.environ)
            await prerequisites.provide(install)
            await status.report_target(kubevirt, config)
            await self._sync(install, config, trust, generations)
            is_synced = True
            await check_ready(install, is_changing=status.is_changing(kubevirt))
            addresses = await synchronization_addresses(install, config)
        await status.report_ready(
            kubevirt,
            config,
            install.notes.get("warnings", {}),
            generations=await drift.current_generations(install, generations),
            synchronizationAddresses=addresses,
        )

    async def _sync(
        self, install: Install, config: DeploymentConfig, trust: Trust, generations: Generations
    ) -> None:
        """Where nothing has changed, not even the strategy is read."""
        await self._nodes.wait_synced()
        served, nodes = install.discovery.resources, len(self._nodes.objects)
        surroundings = Surroundings.of(served, schedulable_nodes=nodes)
        spec = config.spec.model_dump(mode="json")
        revision = digest([config.id, spec, surroundings.digest, status.OPERATOR_VERSION])
        has_drifted = await drift.has_drifted(install, generations)
        if install.notes.get("synced") == revision and not has_drifted:
            return
        install.notes.pop("synced", None)
        strategy = await obtain_strategy(install, self._strategies, config)
        last = self._last_wanted
        if not last or last[0] != revision or last[1] is not strategy:
            last = revision, strategy, await wanted_objects(strategy, config, surroundings)
        self._last_wanted, wanted = last, last[2]
        idle = ", ".join(wanted.idle_patches)
        install.warn("PatchMatchesNothing", idle and f"no object that can be patched fits {idle}")
        await Reconciler(install, config, wanted, trust).sync(revision)
        await discard_strategies(install, keeping=config.release.version)
        install.notes["synced"] = revision

    async def _delete(self, install: Install) -> None:
        kubevirt = install.kubevirt
        if kubevirt.status.get("phase") not in ("Deleting", "Deleted"):
            await self._check_unblocked(install)
            await status.report_deletion(kubevirt, NotYet("Deleting", "Deletion was triggered."))
        self._guard.watch([])

        async def report(problem: Problem) -> None:
            await install.owned.save()
            await status.report_deletion(kubevirt, problem)

        async with reporting(report):
            # A machine's finalizer can be removed only while virt-api's webhook answers.
            async with self._keeping_trust(install) as trust:
                await self._take_over(install)
                await delete_crds(install)
                trust.give_up()
            await delete_all(install)
        await kubevirt.update_status(phase="Deleted")
        await kubevirt.remove_finalizers(*_FINALIZERS)
        self._strategies, self._last_wanted = Strategies(self._client), None

    async def _check_unblocked(self, install: Install) -> None:
        await install.discovery.refresh()
        if workload := await self._guard.obstacle(install.kubevirt.obj):
            message = (
                f"nothing is removed while {workload} exists; delete all virtual machines,"
                " or set spec.uninstallStrategy to RemoveWorkloads"
            )
            refusal = NeedsChange("WorkloadsExist", message)
            async with self._keeping_trust(install):
                await status.report_refusal(install.kubevirt, "DeletionFailed", refusal)
                raise refusal

    async def _mark_workloads(self, kubevirt: Subject) -> None:
        await kubevirt.annotate(
            {MARKER: "true" if await self._guard.obstacle(kubevirt.obj) else None}
        )

    @asynccontextmanager
    async def _keeping_trust(self, install: Install) -> AsyncIterator[Trust]:
        """Whatever becomes of the work inside, certificates are renewed and the notes stored."""

        def come_back(deadline: datetime) -> None:
            self._requeue_in(install.kubevirt.key, (deadline - now()).total_seconds())

        trust = Trust(install, come_back)
        problems = []
        try:
            with as_problem():
                yield trust
        except Problem as problem:
            problems.append(problem)
        try:
            with as_problem():
                await trust.keep()
        except Problem as problem:
            problems.append(problem)
            self._requeue_in(install.kubevirt.key, RECHECK_SECONDS)
        if _has_finalizer(install.kubevirt.obj):
            await install.owned.save()
        if problems:
            raise min(problems, key=lambda problem: isinstance(problem, NotYet))


def _has_finalizer(kubevirt: Object) -> bool:
    return any(name in _FINALIZERS for name in dig(kubevirt, "metadata", "finalizers", default=[]))


def _seniority(kubevirt: Object) -> tuple[bool, str, Key]:
    return not _has_finalizer(kubevirt), kubevirt["metadata"]["creationTimestamp"], Key.of(kubevirt)
