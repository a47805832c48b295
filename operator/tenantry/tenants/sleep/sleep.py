"""Stops a tenant on request or when nobody uses it, and starts it again."""

import json
from datetime import datetime, timedelta
from functools import partial

from tenantry.api import wellknown
from tenantry.api.clusterversion import ClusterVersionSpec
from tenantry.api.virtualcluster import SleepStatus
from tenantry.api.wellknown import ASLEEP, FALLING_ASLEEP, NATIVE, SLEEP_NOW, SLEEP_POSTPONED
from tenantry.clusters.connections import Clusters
from tenantry.clusters.serving.commands import RunningCommands
from tenantry.clusters.serving.service import PROXIES_FOLLOW_SECONDS
from tenantry.controller.requeue import requeue_after
from tenantry.controlplane.credentials import SERVING
from tenantry.kube import clock
from tenantry.kube.durations import format_duration, now, parse_duration, seconds_since, timestamp
from tenantry.kube.objects import Key, digest
from tenantry.kube.problems import NotYet, Problem
from tenantry.pki.certificates import KeyPair
from tenantry.tenants.provisioners.operations import REDIRECT
from tenantry.tenants.runtime import volumes
from tenantry.tenants.runtime.proxy import WakeProxy
from tenantry.tenants.runtime.tenant import StatusPatch, Tenant
from tenantry.tenants.sleep import unfinished
from tenantry.tenants.sleep.ports import IDLE, SleepingTenants

_REQUESTED = "Requested"
_OUR_AGENT = "tenantry/"
# So that a user's request is seen before the log is rotated.
_LONGEST_PAUSE = 600
_RECHECK_SECONDS = 10
# How long before a CronJob's run it wakes, and the least sleep that is worth that.
_WAKING, _SHORTEST_NAP = timedelta(minutes=1), 120
_MOST_SHOWN = 3
_AUDIT_FLAGS = {"audit-log-path", "audit-log-format", "audit-policy-file"}


def user_activity(line: bytes) -> datetime | None:
    """From a line of an API server's log. Its audit policy leaves out controllers and probes."""
    try:
        event = json.loads(line) if line.startswith(b'{"kind":"Event"') else None
    except ValueError:
        return None
    if event is None or event.get("userAgent", "").startswith(_OUR_AGENT):
        return None
    return datetime.fromisoformat(event["stageTimestamp"])


async def decide(tenant: Tenant) -> None:
    """Makes `status.sleep` say whether it should sleep now."""
    current, proxy = tenant.status.sleep, tenant.state.proxy
    if refusal := _refusal(tenant):
        tenant.warnings["SleepRefused"] = refusal
    if not tenant.spec.sleep:
        await tenant.annotate({SLEEP_NOW: None})
    sleeping = tenant.context.shared(SleepingTenants)
    was_called = (proxy and proxy.was_called) or sleeping.was_called(tenant.root)
    if tenant.spec.sleep and not refusal and not tenant.status.is_restoring:
        wanted = SleepStatus(reason=_REQUESTED, cron_job=current.cron_job if current else None)
    elif current is None:
        return
    elif (current.reason, current.asked) == (IDLE, _asked(tenant)) and not was_called:
        wanted = current
    else:
        woken = StatusPatch(sleep=None, woke_at=timestamp(now()), last_activity=None)
        await tenant.update_status(woken)
        return
    # Again until it sleeps, since work may begin while its programs are being stopped.
    if allowed := await _unless_working(tenant, wanted):
        await tenant.update_status(StatusPatch(sleep=allowed))
        requeue_after(-seconds_since(allowed.wake_at) if allowed.wake_at else None)
        return
    if current:  # Nobody has used it, so it sleeps again as soon as the work is done.
        await tenant.update_status(StatusPatch(sleep=None, woke_at=timestamp(now())))
    requeue_after(_RECHECK_SECONDS)


async def keep_asleep(tenant: Tenant) -> None:
    """It always ends the pass, with what the status should say."""
    sleep = tenant.status.sleep or SleepStatus()
    try:
        await _stop(tenant, wakes_on_call=sleep.reason == IDLE)
    except NotYet as waiting:
        raise NotYet(FALLING_ASLEEP, waiting.message, retry_in=waiting.retry_in) from None
    if sleep.reason == IDLE:
        idle = format_duration(parse_duration(tenant.spec.sleep_after or ""))
        message = f"nobody has used it for {idle}; a connection wakes it"
        if sleep.wake_at:
            message += f", and it wakes at {sleep.wake_at}, ahead of CronJob {sleep.cron_job}"
    else:
        message = "it sleeps for as long as spec.sleep is true"
        if sleep.cron_job:
            message += f"; its CronJobs, such as {sleep.cron_job}, do not run meanwhile"
    raise NotYet(ASLEEP, message)


async def make_way(tenant: Tenant) -> None:
    """For its API server. Those who wait already are kept waiting."""
    if proxy := tenant.state.proxy:
        proxy.stop_listening()
    tenant.state.redirected_at = None
    await tenant.build.owned.prune(REDIRECT)
    tenant.context.shared(SleepingTenants).look_again(tenant.root)


async def let_in(tenant: Tenant) -> None:
    tenant.state.release_callers(tenant.build.layout.inner_url)


async def watch_for_idleness(tenant: Tenant) -> None:
    if not tenant.spec.sleep_after or _refusal(tenant):
        await tenant.update_status(StatusPatch(last_activity=None))
        return
    patience = parse_duration(tenant.spec.sleep_after)
    last = tenant.status.last_activity or timestamp(now())
    since = tenant.state.audit_read_at or datetime.fromisoformat(last)
    if seconds_since(last) >= patience or (now() - since).total_seconds() >= _LONGEST_PAUSE:
        began = now()
        async for line in tenant.provisioner.operations.audit_log(tenant.root, since):
            if moment := user_activity(line):
                last = max(last, timestamp(moment))
        tenant.state.audit_read_at = began
    left = patience - seconds_since(last)
    await tenant.update_status(StatusPatch(last_activity=last))
    if left > 0:
        requeue_after(min(left, _LONGEST_PAUSE))
    elif not tenant.spec.sleep:  # That waits for work already.
        allowed = await _unless_working(tenant, SleepStatus(reason=IDLE, asked=_asked(tenant)))
        await tenant.update_status(StatusPatch(sleep=allowed))
        requeue_after(0 if allowed else _RECHECK_SECONDS)


async def _stop(tenant: Tenant, *, wakes_on_call: bool) -> None:
    build, root, state = tenant.build, tenant.root, tenant.state
    tenant.planes.stop_watching(root)
    await tenant.planes.support(build, tenant.version.name)
    if not _is_stopping(tenant):
        await volumes.before_stop(tenant)
    await tenant.provisioner.operations.stop(build)
    # Only now, or its own programs would wake it.
    sleeping = tenant.context.shared(SleepingTenants)
    if wakes_on_call and sleeping.are_shared:
        await sleeping.redirect(tenant)
    elif wakes_on_call:
        wake = partial(tenant.provisioner.control_plane_changed, root)
        identity = KeyPair.from_data(build.secrets[SERVING])
        state.proxy = state.proxy or WakeProxy(wake, identity)
        state.proxy.identity = identity  # It is renewed in its sleep too.
        await tenant.provisioner.operations.redirect(build, state.proxy.listen)
    else:
        state.audit_read_at = state.redirected_at = None
        state.release_callers(None)
        await build.owned.prune(REDIRECT)
    # A pod that began just now is left running, and the next pass wakes the tenant for it.
    await tenant.planes.stop_workloads(root, spare_work=not _is_forced(tenant))
    if wakes_on_call and tenant.provisioner.name == NATIVE:
        _wait_for_proxies(tenant)


def _wait_for_proxies(tenant: Tenant) -> None:
    """`Asleep` promises that a connection wakes it, but nodes refuse one until they have heard."""
    if tenant.status.ready.reason != ASLEEP:
        since = tenant.state.redirected_at = tenant.state.redirected_at or clock.monotonic()
        if (left := since + PROXIES_FOLLOW_SECONDS - clock.monotonic()) > 0:
            raise NotYet(FALLING_ASLEEP, "its address is moving to the operator", retry_in=left)


async def _unless_working(tenant: Tenant, sleep: SleepStatus) -> SleepStatus | None:
    """`sleep`, with what its CronJobs need. Or None, and a condition that says why not."""
    if tenant.provisioner.name != NATIVE or _is_forced(tenant):
        return sleep
    found = await unfinished.on_host(tenant.client, tenant.root)
    if tenant.status.ready.reason != ASLEEP:
        pods, silent = await tenant.context.shared(RunningCommands).pods_of(tenant.root)
        for pod in pods:
            found.add("kubectl exec in Pod", pod, "has not finished")
        # That doubt does not start again what has been stopped.
        for name in [] if _is_stopping(tenant) else silent:
            found.add("the replica", Key("", name), "does not say which commands it carries")
    if not found.work and tenant.planes.workloads(tenant.version.name) and not _is_stopping(tenant):
        try:
            async with await tenant.context.shared(Clusters).as_admin(tenant.root) as cluster:
                found = await unfinished.in_tenant(cluster.client)
            sleep = _for_cron_jobs(sleep, found.next_run)
        except Problem as problem:
            # One that was told to sleep may be broken, or may have been stopped already.
            if sleep.reason == IDLE and not tenant.status.sleep:
                found.work.append(f"the list of its Jobs ({problem})")
    # Once it has stopped it stays so until its time, but it does not stop for a moment.
    shortest = 0 if _is_stopping(tenant) else _SHORTEST_NAP
    if sleep.wake_at and -seconds_since(sleep.wake_at) <= shortest:
        found.work.append(f"CronJob {sleep.cron_job} (is due)")
    if found.work:
        tenant.warnings[SLEEP_POSTPONED] = _postponement(tenant.key, found.work)
    return None if found.work else sleep


def _refusal(tenant: Tenant) -> str | None:
    if not (tenant.spec.sleep or tenant.spec.sleep_after):
        return None
    if not tenant.provisioner.has_operations:
        return f"the provisioner {tenant.provisioner.name} cannot stop a tenant"
    if tenant.status.has_own_nodes:
        return "a tenant with its own nodes cannot sleep: its pods would run on with no API server"
    if not tenant.status.is_short_form:
        return "a tenant that is built from bundles might lose its data"
    flags = ClusterVersionSpec.model_validate(tenant.version.spec).extra_flags.get("apiServer", {})
    overridden = sorted(_AUDIT_FLAGS.intersection(name.lstrip("-") for name in flags))
    if overridden and not tenant.spec.sleep:
        return f"sleepAfter goes by the audit log, and the ClusterVersion sets {overridden[0]}"
    return None


def _asked(tenant: Tenant) -> str:
    """All that counts as asking something of it, so that a change of that wakes it."""
    metadata = tenant.model.metadata
    asked = map(metadata.annotations.get, (wellknown.WAKE, wellknown.ROTATE_CA))
    return digest([*asked, metadata.labels.get(wellknown.READY_FOR_UPGRADE), metadata.generation])


def _for_cron_jobs(sleep: SleepStatus, first: tuple[datetime, Key] | None) -> SleepStatus:
    wake_at = timestamp(first[0] - _WAKING) if first and sleep.reason == IDLE else None
    return sleep.model_copy(update={"cron_job": first and str(first[1]), "wake_at": wake_at})


def _postponement(tenant: Key, work: list[str]) -> str:
    shown = ", ".join(work[:_MOST_SHOWN]) + " and more" * (len(work) > _MOST_SHOWN)
    return (
        f"it stays awake for {shown}; to end the wait, delete that work or run"
        f" `tenantry cluster sleep {tenant.name} -n {tenant.namespace} --force`"
    )


def _is_forced(tenant: Tenant) -> bool:
    return tenant.spec.sleep and tenant.annotation(SLEEP_NOW) == "true"


def _is_stopping(tenant: Tenant) -> bool:
    """Whether its programs may have been stopped. To ask its API then would wake it."""
    sleep, ready = tenant.status.sleep, tenant.status.ready
    return sleep is not None and ready.status == "False" and ready.reason != wellknown.UPDATING
