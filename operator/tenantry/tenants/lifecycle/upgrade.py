"""Moves a tenant that has run to another ClusterVersion. What runs is touched only at the end."""

from contextlib import suppress
from dataclasses import replace

from tenantry.api.clusterversion import CLUSTER_VERSIONS, ClusterVersionSpec
from tenantry.api.virtualcluster import RecordedVersion, UpgradeStatus
from tenantry.api.wellknown import READY_FOR_UPGRADE, UPDATING, UPGRADE_FAILED
from tenantry.controller.requeue import requeue_after
from tenantry.kube.durations import seconds_since
from tenantry.kube.objects import Key, dig, digest
from tenantry.kube.problems import NeedsChange, NotYet, Problem, Transient
from tenantry.tenants.nodes import steps as nodes
from tenantry.tenants.provisioners.operations import PREFLIGHT, refuse_change
from tenantry.tenants.runtime.tenant import StatusPatch, Tenant
from tenantry.tenants.runtime.versions import check_step, dated, named_version, upgradable_digest
from tenantry.tenants.snapshots.backup import safety

_WAITS = (*safety.WAITS, "WaitingForAddress")


def check_upgrade(old: ClusterVersionSpec, new: ClusterVersionSpec, running: str) -> None:
    if bool(old.kubernetes_version) != bool(new.kubernetes_version):
        raise NeedsChange("Invalid", "a tenant cannot move between bundles and the short form")
    if (old.nodes is None) != (new.nodes is None):
        raise NeedsChange("Invalid", "a tenant cannot move between the host's nodes and its own")
    path = ("statefulset", "spec", "template", "spec", "containers")
    image = dig(next(iter(dig(new.api_server, *path, default=[])), None), "image")
    check_step(running, new.kubernetes_version or image)


async def begin(tenant: Tenant) -> None:
    """Records the new version once all is set for it. Until then the old one serves on."""
    if not tenant.build.plane.has_run or tenant.build.plane.is_restoring:
        return
    try:
        if (version := await _asked_for(tenant)) is None:
            await tenant.build.owned.prune(PREFLIGHT)
            return
        await _preflight(tenant, version)
    except Problem as problem:
        name, old = tenant.spec.cluster_version_name, tenant.version.name
        requeue_after(problem.retry_in or 30)
        if isinstance(problem, NotYet) and problem.reason in safety.WAITS:
            message = f"getting ready for ClusterVersion {name}: {problem}"
            tenant.upgrade_waits = NotYet(UPDATING, message)
        else:
            instead = "" if old == name else f" in place of {old}"
            _note_failure(tenant, problem, f"ClusterVersion {name} was not applied{instead}")
            tenant.when_ready["message"] = _still_runs(tenant)
        return
    # One that was just adopted has to serve first, or a downgrade would go unnoticed.
    if running := tenant.status.kubernetes_version:
        if tenant.provisioner.has_operations:
            new = ClusterVersionSpec.model_validate(version.spec)
            await tenant.provisioner.operations.begin_change(tenant.build, new)
        version = dated(version)
        upgrade = UpgradeStatus.model_validate({"from": running, "startedAt": version.recorded_at})
        await tenant.update_status(StatusPatch(cluster_version=version, upgrade=upgrade))


async def report_wait(tenant: Tenant) -> None:
    """Only now, so that the old version is kept running meanwhile."""
    if tenant.upgrade_waits:
        raise tenant.upgrade_waits


async def finish(tenant: Tenant, serving: str) -> None:
    if upgrade := tenant.status.upgrade:
        endpoint = tenant.build.layout.url
        done = StatusPatch(upgrade=None, kubernetes_version=serving, endpoint=endpoint)
        await tenant.update_status(done)
        seconds = seconds_since(upgrade.started_at) if upgrade.started_at else 0
        tenant.metrics.upgraded.labels(*_labels(tenant)).inc()
        tenant.metrics.upgrade_seconds.labels(*_labels(tenant)).observe(seconds)
        message = f"upgraded from {upgrade.from_} to {serving}"
        if upgrade.from_ == serving:
            message = f"upgraded to ClusterVersion {tenant.version.name}"
        await tenant.emit("TenantControlPlaneUpgradeCompleted", message)


def explain(tenant: Tenant, problem: Problem) -> Problem:
    """Of one that keeps the new programs from serving."""
    what = f"ClusterVersion {tenant.version.name}"
    if problem.reason in _WAITS:
        return NotYet(UPDATING, f"moving to {what}: {problem}", retry_in=problem.retry_in)
    if isinstance(problem, NotYet | NeedsChange):
        _note_failure(tenant, problem, f"{what} does not start")
    return problem


def _still_runs(tenant: Tenant) -> str:
    name = tenant.version.name
    as_it_was = " as it was" * (name == tenant.spec.cluster_version_name)
    return f"the upgrade was refused, and it still runs ClusterVersion {name}{as_it_was}"


def _note_failure(tenant: Tenant, problem: Problem, what: str) -> None:
    if not tenant.status.condition(UPGRADE_FAILED):
        tenant.metrics.upgrade_failed.labels(*_labels(tenant)).inc()
    tenant.warnings[UPGRADE_FAILED] = f"{what}: {problem}"


async def _asked_for(tenant: Tenant) -> RecordedVersion | None:
    recorded = tenant.version
    is_renamed = tenant.spec.cluster_version_name != recorded.name
    try:
        version = await named_version(tenant.client, tenant.model)
    except NotYet:
        if is_renamed:
            raise
        return None
    if "etcd" in recorded.spec and "etcd" in version.spec:
        # As with upstream: a bundle's etcd may have no volume, so it is never restarted.
        version.spec["etcd"] = recorded.spec["etcd"]
    if version.spec == recorded.spec:
        renamed = recorded.model_copy(update={"name": version.name})
        await tenant.update_status(StatusPatch(cluster_version=renamed))
        await tenant.remove_label(READY_FOR_UPGRADE)
        return None
    if is_renamed or tenant.model.metadata.labels.get(READY_FOR_UPGRADE) == "true":
        return version
    # What was taken over is recorded as it ran, which is never the letter of its version.
    if recorded.adopted_under != upgradable_digest(version):
        tenant.warnings["UpgradeAvailable"] = (
            f"ClusterVersion {version.name} has changed; `tenantry cluster upgrade` applies it"
        )
    return None


async def _preflight(tenant: Tenant, version: RecordedVersion) -> None:
    """Returns once the new programs have been seen to start, and the data is in a snapshot."""
    build, context, provisioner = tenant.build, tenant.context, tenant.provisioner
    new = ClusterVersionSpec.model_validate(version.spec)
    check_upgrade(build.plane.version, new, await _running(tenant))
    if new.nodes:
        await nodes.check_upgrade(tenant, new)
    await provisioner.prepare(new)
    if not provisioner.has_operations:
        refuse_change(build.plane.version, new, provisioner.name)
        return
    await provisioner.operations.check_change(build, new)
    attempt = digest([tenant.uid, version.wire(), tenant.version.wire()])
    if build.owned.inventory.notes.preflight != attempt:
        trial = replace(build, plane=replace(build.plane, version=new))
        await provisioner.operations.preflight(trial)
        build.owned.inventory.notes.preflight = attempt
        await build.owned.save()
    has_store = context.settings.snapshot_url and context.is_controller_enabled("snapshot")
    # In the middle of another upgrade, the one from before that is the one worth having.
    if has_store and new.kubernetes_version and not tenant.status.upgrade:
        mark = digest([attempt, tenant.model.metadata.generation])[:6]
        await safety.take(tenant.client, tenant.key, f"{tenant.key.name}-before-upgrade-{mark}")


async def _running(tenant: Tenant) -> str:
    """In the middle of an upgrade, the new API server may have answered already."""
    if tenant.status.upgrade:
        async with tenant.planes.connect(tenant.build) as cluster:
            with suppress(Transient):
                version = (await cluster.client.request("GET", "/version"))["gitVersion"]
                await tenant.update_status(StatusPatch(kubernetes_version=version))
    return tenant.status.kubernetes_version or ""


def _labels(tenant: Tenant) -> tuple[str, str]:
    name = tenant.spec.cluster_version_name
    version = tenant.context.informers.feed(CLUSTER_VERSIONS).objects.get(Key("", name))
    return name, version["metadata"]["resourceVersion"] if version else ""
