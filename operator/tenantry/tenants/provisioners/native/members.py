"""Carries out `datastore.membership` and `datastore.growth` for members that are pods.

The kubelet reads a container's variables at each of its starts. So a Secret holds the flags that
say who may start with no data, and changing them restarts nothing.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from yarl import URL

from tenantry.api.notes import Growth, Stage
from tenantry.apply.objects.pods import STARTING, is_ready
from tenantry.controller.events import record_event, reference_to
from tenantry.controller.requeue import requeue_after
from tenantry.controlplane.datastore import growth, membership
from tenantry.controlplane.datastore.gateway import Gateway
from tenantry.controlplane.datastore.membership import EVERYBODY, NOBODY, Fault, Member, Step
from tenantry.kube import kinds
from tenantry.kube.objects import Key, Object, dig, encode_data, is_deleting
from tenantry.kube.problems import Transient
from tenantry.kube.rest.client import Client
from tenantry.tenants.provisioners.native import diagnosis
from tenantry.tenants.provisioners.native.manifests import ensure, renew_without_restart
from tenantry.tenants.provisioners.native.short_form import ADMISSION, ShortForm
from tenantry.tenants.provisioners.operations import DesiredPlane

_CLIENT_PORT = 2379
_RECHECK_SECONDS = 3
_LOST = "MemberLostData"


def client_url(pod: Object) -> str | None:
    address = dig(pod, "status", "podIP")
    return address and str(URL.build(scheme="https", host=address, port=_CLIENT_PORT))


class Members:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def publish_admission(self, build: DesiredPlane) -> None:
        if peers := _peers(build):
            if progress := build.owned.inventory.notes.etcd_growth:
                peers = dict([*peers.items()][: progress.members])
            flags = membership.bootstrap_flags(peers, _admitted(build))
            data = encode_data({flag: value.encode() for flag, value in flags.items()})
            secret = kinds.SECRETS.new(Key("", ADMISSION), data=data)
            await ensure(build.owned, ADMISSION, build.plane, flags, lambda: [secret])

    async def mend(
        self, build: DesiredPlane, stateful_sets: list[Object], pods: list[Object]
    ) -> str | None:
        """Returns what it is waiting for. Raises DataLost if a quorum's data is gone."""
        peers = _peers(build)
        stateful_set = next((s for s in stateful_sets if Key.of(s).name == "etcd"), None)
        if not (peers and build.plane.has_run and stateful_set):
            return None
        if not _obeys_admission(stateful_set["spec"]["template"]):
            await renew_without_restart(self._client, build, stateful_set)
            return None
        live = {Key.of(p).name: p for p in pods if Key.of(p).name in peers and not is_deleting(p)}
        if (admitted := _admitted(build)) == NOBODY and all(map(is_ready, live.values())):
            return None
        members = [await self._member(name, url, live.get(name)) for name, url in peers.items()]
        if admitted == NOBODY and not any(member.fault for member in members):
            return None
        connect = partial(Gateway, secrets=build.secrets)
        step = await membership.next_step(
            members, admitted, connect, may_lose=build.plane.is_restoring
        )
        if step.restart and step.message:
            # A member can be back within one pass, and the status then never shows its loss.
            about = reference_to(kinds.STATEFUL_SETS, Key.of(stateful_set), _uid(stateful_set))
            once = _uid(live[step.restart[0]])
            await record_event(self._client, about, _LOST, step.message, warning=True, once=once)
        await self._carry_out(build, step, live, has_news=step.admitted != admitted)
        if any(m.fault not in (None, Fault.DAMAGED) or _is_joining(m, step) for m in members):
            requeue_after(_RECHECK_SECONDS)
        return step.message

    async def grow(
        self,
        build: DesiredPlane,
        stateful_set: Object,
        pods: list[Object],
        warnings: list[Object],
        *,
        is_applied: bool,
    ) -> str:
        """In place of `mend`, until there are three. Returns what it is waiting for."""
        notes, peers = build.owned.inventory.notes, _peers(build)
        live = {Key.of(p).name: p for p in pods if Key.of(p).name in peers and not is_deleting(p)}
        members = [await self._member(name, url, live.get(name)) for name, url in peers.items()]
        before, admitted = notes.etcd_growth or growth.GROWN, _admitted(build)
        if before.stage is Stage.ALONE:
            first = members[0]
            serves = first.name in live and is_ready(live[first.name]) and is_applied
            # The StatefulSet would not replace its pod while those of the others keep exiting.
            is_done = (serves or first.is_turned_away) and not diagnosis.is_rolling(stateful_set)
            after = Growth(stage=Stage.STARTING) if is_done else before
            step = Step(NOBODY, message=f"the etcd member {first.name} is being prepared for peers")
        else:
            connect = partial(Gateway, secrets=build.secrets)
            after, step = await growth.next_step(
                members, before, admitted, connect, may_lose=build.plane.is_restoring
            )
        notes.etcd_growth = after
        await self._carry_out(
            build, step, live, has_news=(after, step.admitted) != (before, admitted)
        )
        requeue_after(0 if after.stage is not before.stage else 1)
        # That the new ones exit is no news.
        faults = diagnosis.faults_of(stateful_set, pods, warnings)
        expected = (STARTING, "ProgramExited") if any(m.fault for m in members) else (STARTING,)
        cause = next((f": {fault}" for fault in faults if fault.reason not in expected), "")
        return f"{step.message}{cause}"

    async def _carry_out(
        self, build: DesiredPlane, step: Step, live: dict[str, Object], *, has_news: bool
    ) -> None:
        if has_news:
            build.owned.inventory.notes.admitted_etcd_member = step.admitted
            await build.owned.save()
            await self.publish_admission(build)
        if step.new_volume:
            key = Key(build.plane.root, f"data-{step.new_volume}")
            if claim := await self._client.get(kinds.CLAIMS, key, metadata_only=True):
                await self._client.delete_object(kinds.CLAIMS, claim)
        # The kubelet would wait up to five minutes.
        for name in step.restart:
            await self._client.delete_object(kinds.PODS, live[name])

    async def _member(self, name: str, peer_url: str, pod: Object | None) -> Member:
        if pod is None:
            return Member(name=name, peer_url=peer_url, url=None)
        statuses: Sequence[Object] = dig(pod, "status", "containerStatuses", default=[])
        container = next((status for status in statuses if status["name"] == "etcd"), {})
        ended = dig(container, "state", "terminated") or dig(container, "lastState", "terminated")
        is_running = dig(container, "state", "running") is not None
        fault = None if is_ready(pod) else membership.fault_in(dig(ended, "message", default=""))
        # The message may have had room only for the end of a stack trace.
        if ended and not (fault or is_running):
            fault = membership.fault_in(await self._end_of_log(pod))
        return Member(
            name=name,
            peer_url=peer_url,
            url=client_url(pod),
            fault=fault,
            is_running=is_running,
            obeys_admission=_obeys_admission(pod),
        )

    async def _end_of_log(self, pod: Object) -> str:
        path = f"{kinds.PODS.path(Key.of(pod))}/log"
        params = {"container": "etcd", "tailLines": "80"}
        with suppress(Transient):
            lines = [line async for line in self._client.lines("GET", path, params=params)]
            return b"\n".join(lines).decode(errors="replace")
        return ""


def _uid(obj: Object) -> str:
    return str(obj["metadata"]["uid"])


def _peers(build: DesiredPlane) -> dict[str, str]:
    """None for a lone member, which has nobody to rejoin, and none for bundles."""
    version = build.plane.version
    return ShortForm(version).peers() if version.kubernetes_version and version.replicas > 1 else {}


def _admitted(build: DesiredPlane) -> str:
    admitted = build.owned.inventory.notes.admitted_etcd_member
    return admitted if build.plane.has_run else EVERYBODY


def _is_joining(member: Member, step: Step) -> bool:
    return member.is_running and step.admitted in (member.name, EVERYBODY)


def _obeys_admission(pod: Object) -> bool:
    variables = (v for container in pod["spec"]["containers"] for v in container.get("env", []))
    return any(dig(v, "valueFrom", "secretKeyRef", "name") == ADMISSION for v in variables)
