"""The work of a tenant that sleep would end for good, or would skip."""

from dataclasses import dataclass, field
from datetime import datetime

from tenantry.api.wellknown import KEEPS_AWAKE, SYNCED_LABEL
from tenantry.clusters.copies.eviction import may_be_stopped, why_it_keeps_awake
from tenantry.clusters.copies.marks import HostCopy
from tenantry.clusters.copies.removal import NOT_ENDED
from tenantry.kube import kinds
from tenantry.kube.durations import now
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.rest.client import Client, Selection
from tenantry.tenants.sleep.cron_jobs import next_run

_JOB_ENDS = ("Complete", "Failed")
_MOST_NAMED = 6


@dataclass
class Unfinished:
    work: list[str] = field(default_factory=list)
    """Some of it, for a message."""
    next_run: tuple[datetime, Key] | None = None
    """Of all its CronJobs."""

    def add(self, kind: str, key: Key, why: str) -> None:
        if len(self.work) < _MOST_NAMED:
            self.work.append(f"{kind} {key} ({why})")


async def on_host(host: Client, root: str) -> Unfinished:
    """By the label on its pods, so it can be asked when the tenant's API has stopped."""
    found = Unfinished()

    def take(live: Object) -> None:
        if (pod := HostCopy.of(kinds.PODS, live)).root == root and not pod.is_deleting:
            found.add("Pod", pod.source, live["metadata"]["labels"][KEEPS_AWAKE].replace("-", " "))

    labels = f"{SYNCED_LABEL}={root},{KEEPS_AWAKE}"
    await host.scan(Selection(kinds.PODS, labels=labels, fields=NOT_ENDED), take)
    return found


async def in_tenant(tenant: Client) -> Unfinished:
    """What the host does not know: Jobs between two pods, pods that wait, and schedules."""
    found, moment = Unfinished(), now()

    def take_job(job: Object) -> None:
        conditions = dig(job, "status", "conditions", default=[])
        has_ended = any(c["type"] in _JOB_ENDS and c["status"] == "True" for c in conditions)
        is_waived = may_be_stopped(job["spec"]["template"])
        if not (has_ended or is_waived or job["spec"].get("suspend") or is_deleting(job)):
            found.add("Job", Key.of(job), "has not finished")

    def take_pod(pod: Object) -> None:
        if not is_deleting(pod) and (why := why_it_keeps_awake(pod)):
            found.add("Pod", Key.of(pod), why.replace("-", " "))

    def take_cron_job(cron_job: Object) -> None:
        is_waived = may_be_stopped(cron_job["spec"]["jobTemplate"]["spec"]["template"])
        if due := None if is_waived or is_deleting(cron_job) else next_run(cron_job, moment):
            found.next_run = min(filter(None, (found.next_run, (due, Key.of(cron_job)))))

    await tenant.scan(Selection(kinds.JOBS), take_job)
    if not found.work:
        await tenant.scan(Selection(kinds.PODS, fields=NOT_ENDED), take_pod)
    if not found.work:
        await tenant.scan(Selection(kinds.CRON_JOBS), take_cron_job)
    return found
