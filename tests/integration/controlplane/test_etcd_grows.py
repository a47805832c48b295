"""A real lone member gets two peers, with mishaps on the way. tests/e2e does it to pods."""

import pytest

from tenantry.api.notes import Growth, Stage
from tenantry.controlplane.datastore import growth, membership
from tenantry.controlplane.datastore.membership import EVERYBODY, NOBODY, Fault
from tenantry.kube.problems import NeedsChange
from tenantry.programs.ports import LOOPBACK, free_port
from tests.support.etcd_cluster import EtcdCluster, until
from tests.support.etcd_programs import RELEASES

# etcd accepts a new member only after five seconds of calm.
pytestmark = pytest.mark.long


class GrowingCluster(EtcdCluster):
    async def __aenter__(self):
        self.gateways = {name: self.connect(url) for name, url in self.urls.items()}
        self.progress = Growth(stage=Stage.STARTING)
        self.admitted = NOBODY
        return self

    async def begin(self):
        """Under a peer URL at which the others could never reach it."""
        own = f"https://{LOOPBACK}:{free_port()}"
        lone = {"initial-advertise-peer-urls": own, "initial-cluster": f"etcd-0={own}"}
        self._launch("etcd-0", self.flags("etcd-0", EVERYBODY) | lone)
        await self.first_leads()
        await self.put("precious")
        self.start("etcd-0")
        await self.first_leads()

    async def first_leads(self):
        async def leads():
            return (status := await self.gateways["etcd-0"].status()) and status.leads

        await until(leads)

    def flags(self, name, admitted):
        peers = dict([*self.peers.items()][: self.progress.members])
        return super().flags(name, admitted) | membership.bootstrap_flags(peers, admitted)

    async def voters(self):
        peers = await self.gateways["etcd-0"].peers()
        return sum(not peer.is_learner for peer in peers.values())

    async def step(self, *, may_lose=False):
        members = [*map(self.member, self.names)]
        return await growth.next_step(
            members, self.progress, self.admitted, self.connect, may_lose=may_lose
        )

    async def advance(self, **options):
        # Those that a kubelet would start again, to another end.
        exited = (self.member(n) for n, p in self._processes.items() if p.poll() is not None)
        crashed = [member.name for member in exited if member.fault is not Fault.EMPTY]
        self.progress, step = await self.step(**options)
        self.admitted = step.admitted
        if step.new_volume:
            self.empty(step.new_volume)
        self.start(*{*step.restart, *crashed})
        return step

    async def grow_until(self, has_come):
        async def advanced():
            await self.advance()
            return await has_come()

        await until(advanced)

    async def grow(self):
        async def has_grown():
            return self.progress.stage is Stage.GROWN

        await self.grow_until(has_grown)
        await self.assert_is_whole()

    async def assert_is_whole(self):
        await self.whole()
        assert await self.voters() == 3
        await self.put("written afterwards")
        for name in self.names:
            assert await self.keys(name) == {"precious", "written afterwards"}

    async def lose(self, *names):
        self.empty(*names)
        self.start(*names)


@pytest.fixture(params=RELEASES)
async def etcd(request, tmp_path):
    (tmp_path / "etcd").mkdir()
    async with GrowingCluster(tmp_path / "etcd", request.param) as cluster:
        await cluster.begin()
        cluster.start("etcd-1", "etcd-2")
        await cluster.exited("etcd-1", "etcd-2")
        yield cluster


async def test_it_grows_although_the_outcome_of_every_other_step_is_forgotten(etcd):
    async def has_grown():
        await etcd.step()
        return etcd.progress.stage is Stage.GROWN

    await etcd.grow_until(has_grown)
    await etcd.assert_is_whole()


async def test_nobody_gets_a_vote_while_the_third_member_cannot_start(etcd):
    etcd.stop("etcd-2")
    assert (await etcd.advance()).message == "waiting for the etcd member etcd-2"
    assert etcd.progress.stage is Stage.STARTING

    etcd.start("etcd-2")
    await etcd.exited("etcd-2")
    await etcd.advance()
    etcd.stop("etcd-2")
    await etcd.grow_until(etcd.gateways["etcd-1"].status)
    assert (await etcd.advance()).message == "waiting for the etcd member etcd-2"
    assert await etcd.voters() == 1

    await etcd.lose("etcd-1")
    await etcd.put("precious")
    etcd.start("etcd-2")
    await etcd.grow()


@pytest.mark.parametrize("lost", ["etcd-0", "etcd-1"])
async def test_either_of_two_voters_may_lose_its_data_while_the_other_restarts(etcd, lost):
    async def has_two_voters():
        return etcd.progress.members == 3

    await etcd.grow_until(has_two_voters)
    etcd.stop(*etcd.names)
    etcd.empty(lost)
    etcd.start(*etcd.names)
    await etcd.grow()


async def test_a_lone_member_that_loses_its_data_starts_afresh_only_with_consent(etcd):
    await etcd.lose("etcd-0")
    await etcd.exited("etcd-0")
    with pytest.raises(NeedsChange, match="etcd-0 has lost its data") as problem:
        await etcd.step()
    assert problem.value.reason == "DataLost"
    await etcd.advance(may_lose=True)
    await etcd.whole()
    assert await etcd.keys("etcd-2") == set()
