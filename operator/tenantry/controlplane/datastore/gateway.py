"""Calls one etcd member through its JSON gateway, in ways that 3.4, 3.5 and 3.6 all accept."""

import asyncio
import re
from dataclasses import dataclass, replace

from tenantry.controlplane.credentials import TRUST_BUNDLE
from tenantry.controlplane.spec import Secrets
from tenantry.kube.objects import Object
from tenantry.kube.problems import ApiError, Transient
from tenantry.kube.rest.client import Client
from tenantry.kube.rest.connection import Connection, from_inline
from tenantry.pki.certificates import KeyPair
from tenantry.pki.kubeconfig import build_kubeconfig

NO_SPACE = "NOSPACE"
_PATIENCE = 5
_BETWEEN_COMMITS = 0.3
_PATIENCE_WITH_THE_DISK = 600
_SAMPLE = re.compile(
    rb'(etcd_server_quota_backend_bytes|grpc_server_\w+(?={.*grpc_method="Snapshot"))\S* (\S+)'
)


@dataclass(frozen=True, kw_only=True)
class Status:
    id: str
    cluster: str
    leader: str | None
    revision: int
    size: int
    """Of the file, which is what counts against the quota."""
    in_use: int
    alarms: frozenset[str] = frozenset()
    version: str = ""
    is_learner: bool = False

    @property
    def leads(self) -> bool:
        return self.leader == self.id


@dataclass(frozen=True)
class Peer:
    id: str
    is_learner: bool


@dataclass(frozen=True)
class Metrics:
    quota: int | None
    is_sending_snapshot: bool


def connection_to(url: str, secrets: Secrets) -> Connection:
    pair = KeyPair.from_data(secrets["apiserver-etcd-client"])
    trust = secrets[TRUST_BUNDLE]["etcd.crt"]
    config = build_kubeconfig(name="etcd", user="etcd", server=url, trust=trust, client=pair)
    # Its certificate names no pod's address, but always this one.
    return replace(from_inline(config, source="etcd's client"), server_name="127.0.0.1")


class Gateway(Client):
    def __init__(self, url: str, secrets: Secrets) -> None:
        super().__init__(connection_to(url, secrets), timeout=_PATIENCE)

    async def status(self) -> Status | None:
        """None if it does not answer, as is so from its start until it has joined a quorum."""
        try:
            reply = await self._call("maintenance/status")
        except Transient:
            return None
        header = reply["header"]
        return Status(
            id=header["member_id"],
            version=reply["version"],
            is_learner=reply.get("isLearner", False),
            cluster=header["cluster_id"],
            leader=reply.get("leader"),
            revision=int(header.get("revision", 0)),
            size=int(reply["dbSize"]),
            in_use=int(reply.get("dbSizeInUse") or reply["dbSize"]),
            alarms=frozenset(re.findall(r"alarm:(\w+)", " ".join(reply.get("errors", [])))),
        )

    async def metrics(self) -> Metrics:
        totals: dict[bytes, float] = {}
        async for line in self.lines("GET", "/metrics"):
            if sample := _SAMPLE.match(line):
                totals[sample[1]] = totals.get(sample[1], 0) + float(sample[2])
        quota = int(totals.get(b"etcd_server_quota_backend_bytes", 0))
        begun, ended = (
            totals.get(b"grpc_server_%b_total" % n, 0) for n in (b"started", b"handled")
        )
        return Metrics(quota if quota > 0 else None, begun > ended)

    async def alarms(self) -> list[Object]:
        """It goes through the log, so an answer also shows that a quorum can write."""
        return list((await self._call("maintenance/alarm", action="GET")).get("alarms", []))

    async def disarm(self) -> None:
        for alarm in await self.alarms():
            if alarm["alarm"] == NO_SPACE:
                await self._call("maintenance/alarm", action="DEACTIVATE", **alarm)

    async def compact(self, revision: int) -> None:
        try:
            await self._wait_for("kv/compaction", revision=str(revision), physical=True)
        except ApiError as error:
            if "has been compacted" not in error.message:
                raise

    async def settle_size(self) -> None:
        """The size in use is a commit behind, and under NOSPACE only alarms can be written."""
        for action in ("ACTIVATE", "DEACTIVATE"):
            await self._call("maintenance/alarm", action=action, memberID="1", alarm=NO_SPACE)
            await asyncio.sleep(_BETWEEN_COMMITS)

    async def defragment(self) -> None:
        await self._wait_for("maintenance/defragment")

    async def peers(self) -> dict[str, Peer]:
        """By peer URL, since one that has never started has no name."""
        members = (await self._call("cluster/member/list"))["members"]
        return {m["peerURLs"][0]: Peer(m["ID"], m.get("isLearner", False)) for m in members}

    async def member_ids(self) -> dict[str, str]:
        return {url: peer.id for url, peer in (await self.peers()).items()}

    async def remove_member(self, member_id: str) -> None:
        await self._call("cluster/member/remove", ID=member_id)

    async def add_member(self, peer_url: str, *, is_learner: bool = False) -> None:
        await self._call("cluster/member/add", peerURLs=[peer_url], isLearner=is_learner)

    async def move_member(self, member_id: str, peer_url: str) -> None:
        await self._call("cluster/member/update", ID=member_id, peerURLs=[peer_url])

    async def promote_member(self, member_id: str) -> None:
        """It is refused until the learner has caught up."""
        await self._call("cluster/member/promote", ID=member_id)

    async def _call(self, path: str, **body: object) -> Object:
        return await self.request("POST", f"/v3/{path}", body=body)

    async def _wait_for(self, path: str, **body: object) -> None:
        async for _ in self.lines(
            "POST", f"/v3/{path}", body=body, silence=_PATIENCE_WITH_THE_DISK
        ):
            pass
