"""Stops a tenant on request or when nobody uses it, and starts it again."""

import json
from datetime import datetime
from functools import partial

from tenantry.kube.durations import format_duration, now, parse_duration, seconds_since, timestamp
from tenantry.kube.objects import Object, dig, digest
from tenantry.kube.problems import NotYet
from tenantry.kube.subject import Subject
from tenantry.manager.context import ControllerContext
from tenantry.pki.certificates import KeyPair
from tenantry.tenants.credentials import SERVING
from tenantry.tenants.door import Door
from tenantry.tenants.names import (
    ASLEEP,
    FALLING_ASLEEP,
    READY_FOR_UPGRADE,
    ROTATE_CA,
    WAKE,
    is_restoring,
)
from tenantry.tenants.planes import ControlPlanes, Prepared
from tenantry.tenants.provisioners.care import DIVERSION
from tenantry.tenants.provisioners.chosen import ChosenProvisioner
from tenantry.tenants.status import is_short_form

_REQUESTED, _IDLE = "Requested", "Idle"
_OUR_AGENT = "tenantry/"
# So that a user's request is seen before the log is rotated.
_LONGEST_PAUSE = 600


def user_activity(line: bytes) -> datetime | None:
    """From a line of an API server's log. Its audit policy leaves out controllers and probes."""
    try:
        event = json.loads(line) if line.startswith(b'{"kind":"Event"') else None
    except ValueError:
        return None
    if event is None or event.get("userAgent", "").startswith(_OUR_AGENT):
        return None
    return datetime.fromisoformat(event["stageTimestamp"])


class Sleep:
    def __init__(self, context: ControllerContext) -> None:
        self._provisioner = context.shared(ChosenProvisioner)
        self._planes = context.shared(ControlPlanes)
        self._doors: dict[str, Door] = {}
        self._looked_at: dict[str, datetime] = {}

    async def decide(self, tenant: Subject) -> None:
        """Makes `status.sleep` say whether it should sleep now."""
        spec, status = tenant.obj["spec"], tenant.status
        state, door = status.get("sleep"), self._doors.get(status["clusterNamespace"])
        if refusal := self._refusal(tenant):
            tenant.warnings["SleepRefused"] = refusal
        if spec.get("sleep") and not refusal and not is_restoring(status):
            await tenant.update_status(sleep={"reason": _REQUESTED})
        elif state and (state != _idle(tenant.obj) or (door and door.was_knocked_on)):
            woke = timestamp(now())
            await tenant.update_status(sleep=None, wokeAt=woke, lastActivity=None)

    async def keep_asleep(self, tenant: Subject, build: Prepared) -> NotYet:
        """Returns what the status should say."""
        root, is_idle = build.plane.root, tenant.status["sleep"]["reason"] == _IDLE
        self._planes.forget(root)
        try:
            await self._planes.support(build, tenant.status["clusterVersion"]["name"])
            await self._provisioner.care.stop(build)
            # Only now, or its own programs would wake it.
            if is_idle:
                knock = partial(self._provisioner.control_plane_changed, root)
                identity = KeyPair.from_data(build.secrets[SERVING])
                door = self._doors[root] = self._doors.get(root) or Door(knock, identity)
                door.identity = identity  # It is renewed in its sleep too.
                await self._provisioner.care.divert(build, door.listen)
            else:
                self.forget(root)
                await build.owned.remove(DIVERSION)
            await self._planes.stop_workloads(root)
        except NotYet as waiting:
            return NotYet(FALLING_ASLEEP, waiting.message, retry_in=waiting.retry_in)
        if is_idle:
            idle = format_duration(parse_duration(tenant.obj["spec"]["sleepAfter"]))
            return NotYet(ASLEEP, f"nobody has used it for {idle}; a connection wakes it")
        return NotYet(ASLEEP, "it sleeps for as long as spec.sleep is true")

    async def make_way(self, build: Prepared) -> None:
        """For its API server. Those who wait already are kept waiting."""
        if door := self._doors.get(build.plane.root):
            door.stop_listening()
        await build.owned.remove(DIVERSION)

    def let_in(self, build: Prepared) -> None:
        if door := self._doors.pop(build.plane.root, None):
            door.release(build.layout.inner_url)

    def forget(self, root: str) -> None:
        self._looked_at.pop(root, None)
        if door := self._doors.pop(root, None):
            door.release(None)

    async def watch_for_idleness(self, tenant: Subject) -> float | None:
        """Of a tenant that is Ready. Returns the seconds until it should be asked again."""
        if not (limit := tenant.obj["spec"].get("sleepAfter")) or self._refusal(tenant):
            await tenant.update_status(lastActivity=None)
            return None
        root, patience = tenant.status["clusterNamespace"], parse_duration(limit)
        last = tenant.status.get("lastActivity") or timestamp(now())
        since = self._looked_at.get(root, datetime.fromisoformat(last))
        if seconds_since(last) >= patience or (now() - since).total_seconds() >= _LONGEST_PAUSE:
            began = now()
            async for line in self._provisioner.care.audit_log(root, since):
                if moment := user_activity(line):
                    last = max(last, timestamp(moment))
            self._looked_at[root] = began
        left = patience - seconds_since(last)
        await tenant.update_status(
            lastActivity=last, sleep=_idle(tenant.obj) if left <= 0 else None
        )
        return max(min(left, _LONGEST_PAUSE), 0)

    def _refusal(self, tenant: Subject) -> str | None:
        if not (tenant.obj["spec"].get("sleep") or tenant.obj["spec"].get("sleepAfter")):
            return None
        if not self._provisioner.has_care:
            return f"the provisioner {self._provisioner.name} cannot stop a tenant"
        if not is_short_form(tenant.obj):
            return "a tenant that is built from bundles might lose its data"
        return None


def _idle(tenant: Object) -> Object:
    """With all that counts as asking something of it, so that a change of that wakes it."""
    metadata = tenant["metadata"]
    asked = [dig(metadata, "annotations", WAKE), dig(metadata, "annotations", ROTATE_CA)]
    asked += [dig(metadata, "labels", READY_FOR_UPGRADE), metadata["generation"]]
    return {"reason": _IDLE, "asked": digest(asked)}
