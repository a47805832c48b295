"""What a user can ask of a tenant that runs, and how to tell that it has been done."""

from collections.abc import Callable

from tenantry.api import wellknown
from tenantry.api.snapshots import SNAPSHOTS, ClusterSnapshot
from tenantry.api.virtualcluster import VIRTUAL_CLUSTERS, Phase, RestoreStatus, VirtualCluster
from tenantry.api.wellknown import DATA_LOST, READY_FOR_UPGRADE, RESTORE_REFUSED, UPGRADE_FAILED
from tenantry.kube.conditions import READY
from tenantry.kube.durations import format_duration, now
from tenantry.kube.objects import Key, Object
from tenantry.kube.problems import NeedsChange
from tenantry.tenants.client.tenants import Tenants, one_line, state_of

# A snapshot that has one of these is not taken until somebody acts.
_HOPELESS = {"NoStore", "NoKey", "NameTaken", "NotSupported", "QuotaExceeded", "SnapshotDamaged"}


class TenantOperations:
    def __init__(self, tenants: Tenants, name: str, patience: float | None) -> None:
        self._tenants = tenants
        self._name = name
        self._patience = patience

    async def upgrade(self, version: str | None) -> VirtualCluster:
        patch: Object = {"metadata": {"labels": {READY_FOR_UPGRADE: "true"}}}
        if version not in (None, (await self._tenants.awake(self._name)).spec.cluster_version_name):
            patch = {"spec": {"clusterVersionName": version}}

        def is_done(tenant: VirtualCluster) -> bool:
            is_asked = tenant.metadata.labels.get(READY_FOR_UPGRADE) or tenant.status.upgrade
            is_recorded = tenant.version_names == {tenant.spec.cluster_version_name}
            return tenant.is_true(READY) and is_recorded and not is_asked

        return await self._ask(patch, is_done, "upgraded", refusal=UPGRADE_FAILED)

    async def sleep(self, *, force: bool) -> None:
        def is_done(tenant: VirtualCluster) -> bool:
            ready = tenant.status.condition(READY)
            is_current = ready and ready.observed_generation == tenant.metadata.generation
            return bool(is_current) and tenant.status.ready_reason == wellknown.ASLEEP

        # Or the request would stay in its spec, and be refused for ever.
        if (await self._tenants.get(self._name)).status.has_own_nodes:
            raise NeedsChange("SleepRefused", "a tenant with its own nodes cannot sleep")
        patch = _annotating(wellknown.SLEEP_NOW, "true" if force else None, spec={"sleep": True})
        sleep = (await self._ask(patch, is_done, "asleep", refusal="SleepRefused")).status.sleep
        if sleep and (job := sleep.cron_job):
            self._tenants.say(f"warning: its CronJobs, such as {job}, do not run until it is woken")

    async def wake(self) -> None:
        patch = _annotating(wellknown.WAKE, now().isoformat(), spec={"sleep": None})
        await self._ask(patch, lambda tenant: tenant.is_true(READY), "Ready")

    async def serving(self) -> VirtualCluster:
        """Wakes it, and waits for its API. One in Error may serve, and need its users' help."""
        tenant = await self._tenants.get(self._name)
        stays_up = tenant.is_true(wellknown.SLEEP_POSTPONED) or tenant.is_true("SleepRefused")
        if tenant.status.sleep or (tenant.spec.sleep and not stays_up):
            self._tenants.say(f"Waking tenant {tenant.key}")
            await self.wake()
            return await self._tenants.get(self._name)

        def may_serve(seen: VirtualCluster | None) -> bool:
            if seen is None or seen.is_leaving:
                raise NeedsChange("Deleted", f"tenant {tenant.key} is being deleted")
            if seen.status.phase == Phase.ERROR and not seen.status.has_run:
                raise NeedsChange("Error", f"tenant {tenant.key} has not started: {state_of(seen)}")
            return seen.is_true(READY) or seen.status.phase == Phase.ERROR

        if may_serve(tenant) or self._patience is None:
            return tenant
        await self._tenants.follow(VirtualCluster, tenant.key, may_serve, self._patience, "Ready")
        return await self._tenants.get(self._name)

    async def rotate_ca(self, overlap: float) -> tuple[str | None, bool]:
        """Returns the overlap's end, and whether one was running, whose end this only moves."""
        was_overlapping = (await self._tenants.awake(self._name)).status.is_overlapping
        request = f"{format_duration(overlap)}@{now().isoformat()}"

        def end(tenant: VirtualCluster) -> str | None:
            rotation = tenant.status.ca_rotation
            return rotation.overlap_ends_at if rotation and rotation.request == request else None

        patch = _annotating(wellknown.ROTATE_CA, request)
        tenant = await self._ask(patch, end, "using its new CA", refusal="RotationRefused")
        return end(tenant), was_overlapping

    async def restore(self, source: str) -> VirtualCluster:
        await self._wake_if_idle()
        request, shown = f"{source}@{now().isoformat()}", set[str]()

        def is_done(tenant: VirtualCluster) -> bool:
            status, restore = tenant.status, tenant.status.restore or RestoreStatus()
            if (wait := status.message_of(wellknown.RESTORE_PENDING)) and wait not in shown:
                shown.add(wait)
                self._tenants.say(one_line(wait))
            # The condition may still be about the request before.
            refusal, is_taken_up = status.message_of(RESTORE_REFUSED), restore.request == request
            if is_taken_up and restore.refusal:
                raise NeedsChange(RESTORE_REFUSED, restore.refusal)
            if status.is_restoring and not is_taken_up and refusal.startswith(f"{source} "):
                raise NeedsChange(RESTORE_REFUSED, refusal)
            return is_taken_up and bool(restore.finished_at) and tenant.is_true(READY)

        return await self._ask(_annotating(wellknown.RESTORE, request), is_done, "restored")

    async def snapshot(self, title: str | None) -> str:
        # Or it would be taken after the restore, and belie its name.
        if (tenant := await self._wake_if_idle()).status.has_lost_data:
            raise NeedsChange(DATA_LOST, f"tenant {tenant.key}: {state_of(tenant)}")
        key = Key(tenant.key.namespace, title or f"{self._name}-{now():%Y%m%d-%H%M%S}")
        wanted = SNAPSHOTS.new(key, spec={"virtualClusterName": self._name})
        await self._tenants.client.create(SNAPSHOTS, wanted)

        def is_stored(snapshot: ClusterSnapshot | None) -> bool:
            if snapshot is None:
                raise NeedsChange("Deleted", f"snapshot {key} was deleted")
            if snapshot.status.ready_reason in (*_HOPELESS, DATA_LOST):
                raise NeedsChange("Error", f"snapshot {key} was created, but: {state_of(snapshot)}")
            return snapshot.is_true(READY)

        if self._patience is not None:
            await self._tenants.follow(ClusterSnapshot, key, is_stored, self._patience, "stored")
        return key.name

    async def _wake_if_idle(self) -> VirtualCluster:
        if (tenant := await self._tenants.awake(self._name)).status.sleep:
            await self.wake()
        return tenant

    async def _ask(
        self,
        patch: Object,
        is_done: Callable[[VirtualCluster], object],
        goal: str,
        refusal: str = "",
    ) -> VirtualCluster:
        """`refusal` is the type of the condition that says that it will not be done."""
        tenants = self._tenants
        key = (tenant := await tenants.get(self._name)).key
        if tenant.is_leaving:
            raise NeedsChange("Deleted", f"tenant {key} is being deleted")
        if tenant.follows_cluster_api:
            raise NeedsChange("NotSupported", f"tenant {key} is run by Cluster API")
        last = await tenants.client.patch(VIRTUAL_CLUSTERS, key, patch)

        def has_ended(tenant: VirtualCluster | None) -> bool:
            if tenant is None:
                raise NeedsChange("Deleted", f"tenant {key} was deleted")
            if refusal and tenant.is_true(refusal):
                raise NeedsChange(refusal, tenant.status.message_of(refusal))
            return bool(tenant.status.cluster_version and is_done(tenant))

        if self._patience is not None:
            last = (
                await tenants.follow(VirtualCluster, key, has_ended, self._patience, goal) or last
            )
        return VirtualCluster.of(last)


def _annotating(name: str, value: str | None, **rest: Object) -> Object:
    return {"metadata": {"annotations": {name: value}}, **rest}
