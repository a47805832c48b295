"""Runs a relay beside a VirtualCluster, with the rights of whoever may edit that namespace.

It is a Job, whose deadline its user keeps moving. So the host removes it when the user vanishes,
even if its pod has never started, and a drain needs no `--force` for it.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from yarl import URL

from tenantry.api.virtualcluster import RelayStatus, VirtualCluster
from tenantry.apply.objects.pods import STARTING, has_ended, is_ready, latest_event, why_not_ready
from tenantry.clusters import relay
from tenantry.kube.kinds import EVENTS, JOBS, LIMIT_RANGES, PODS
from tenantry.kube.objects import Key, Object, dig, is_deleting
from tenantry.kube.problems import ApiError, NeedsChange, NotYet, Problem
from tenantry.kube.quantities import parse_quantity
from tenantry.kube.rest.client import Client, Selection
from tenantry.programs.ports import LOOPBACK

NAME = "tenantry-relay"
_SIZE = {"cpu": "200m", "memory": "64Mi"}
_LEASE_SECONDS, _RENEW_SECONDS = 60, 15
# Long enough to pull the image. A refusal may pass too, as when the last relay still holds a quota.
_START_SECONDS, _FAULT_SECONDS = 300, 10
_POLL_SECONDS = 0.3


def relay_to(url: str, image: str) -> RelayStatus | None:
    """For the status, so that the command need not be of the operator's version."""
    server = URL(url)
    if not image or server.host == LOOPBACK:
        return None
    command = ("python", "-m", relay.__name__, str(server.host), str(server.port))
    return RelayStatus(image=image, command=command, port=relay.PORT)


def job_for(tenant: Key, program: RelayStatus, limit_ranges: list[Object]) -> Object:
    size = dict(_SIZE)
    for limit in (item for found in limit_ranges for item in found["spec"]["limits"]):
        for name, least in dig(limit, "min", default={}).items():
            if name in size:
                size[name] = max(size[name], least, key=parse_quantity)
    container = {
        "name": "relay",
        "image": program.image,
        "imagePullPolicy": "IfNotPresent",
        "command": program.command,
        "resources": {"requests": size, "limits": size},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod = {
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        # The image has a user, and a host such as OpenShift assigns another.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    labels = {"app.kubernetes.io/name": NAME, "app.kubernetes.io/instance": tenant.name}
    return {
        "metadata": {"generateName": f"{NAME}-", "namespace": tenant.namespace, "labels": labels},
        "spec": {
            "activeDeadlineSeconds": _LEASE_SECONDS,
            "ttlSecondsAfterFinished": 0,
            "backoffLimit": 0,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


class RelayJob:
    def __init__(self, host: Client, tenant: VirtualCluster, say: Callable[[str], None]) -> None:
        assert tenant.status.relay
        self.program = tenant.status.relay
        self._host, self._tenant, self._say = host, tenant.key, say
        self._lock = asyncio.Lock()
        self._running: tuple[Object, asyncio.Task[None]] | None = None
        self._pod: Key | None = None
        self._last_said = ""

    async def pod(self) -> Key:
        """One that runs, as far as is known."""
        async with self._lock:
            if self._pod is None:
                await self.stop()
                self._pod = await self._wait_for_pod(await self._start())
            return self._pod

    async def doubt(self, pod: Key) -> None:
        """After a connection to it has failed. If it has ended, the next one gets another."""
        live = await self._host.get(PODS, pod)
        if self._pod == pod and not (live and is_ready(live)):
            self._pod = None

    async def stop(self) -> None:
        if self._running:
            (job, renewing), self._running = self._running, None
            renewing.cancel()
            with suppress(Problem):  # Its deadline removes it anyway.
                await self._host.delete_object(JOBS, job)

    async def _start(self) -> Object:
        ranges: list[Object] = []
        with suppress(ApiError):
            ranges = await self._host.list(Selection(LIMIT_RANGES, self._tenant.namespace))
        began = time.time()
        try:
            job = await self._host.create(JOBS, job_for(self._tenant, self.program, ranges))
        except ApiError as error:
            if error.code != HTTPStatus.FORBIDDEN:
                raise
            raise NeedsChange(error.reason, self._failure(error.message)) from None
        self._running = job, asyncio.create_task(self._renew(Key.of(job), began))
        return job

    async def _renew(self, job: Key, began: float) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            # By the wall clock, since the monotonic one stops while a laptop's lid is shut.
            deadline = max(int(time.time() - began), 0) + _LEASE_SECONDS
            with suppress(Problem):
                await self._host.patch(JOBS, job, {"spec": {"activeDeadlineSeconds": deadline}})

    async def _wait_for_pod(self, job: Object) -> Key:
        began = last_fine = time.monotonic()
        while isinstance(state := await self._look_at(job), NotYet):
            now = time.monotonic()
            if state.reason in (STARTING, "Unschedulable"):  # An autoscaler may be adding a node.
                last_fine = now
            if now - last_fine > _FAULT_SECONDS or now - began > _START_SECONDS:
                await self.stop()
                raise NeedsChange(state.reason, self._failure(state.message))
            if now - began > _FAULT_SECONDS and self._last_said != state.message:
                self._last_said = state.message
                self._say(f"  the relay's {state.message}")
            await asyncio.sleep(_POLL_SECONDS)
        return state

    async def _look_at(self, job: Object) -> Key | NotYet:
        namespace, uid = self._tenant.namespace, job["metadata"]["uid"]
        own = f"batch.kubernetes.io/controller-uid={uid}"
        for pod in await self._host.list(Selection(PODS, namespace, labels=own)):
            if is_ready(pod):
                return Key.of(pod)
            reason, cause = why_not_ready(pod, [])
            if has_ended(pod) or is_deleting(pod):
                raise NeedsChange(reason, self._failure(f"pod {Key.of(pod)} has ended: {cause}"))
            return NotYet(reason, f"pod {Key.of(pod)} {cause}")
        warnings = Selection(EVENTS, namespace, fields=f"type=Warning,involvedObject.uid={uid}")
        if refusal := latest_event(await self._host.list(warnings)):
            return NotYet("PodRefused", refusal["message"])
        return NotYet(STARTING, "pod has not been created yet")

    def _failure(self, cause: str) -> str:
        return f"tenant {self._tenant} needs a relay pod to be reached from here, but: {cause}"
