"""Tenants want the same host name at once. They share nothing but the host, as on two replicas."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from http import HTTPStatus

import pytest

from tenantry.api.wellknown import SYNCED_LABEL
from tenantry.apply.late_creations import LONGEST_DELAY
from tenantry.kube import kinds
from tenantry.kube.durations import now
from tenantry.kube.objects import Key
from tenantry.kube.problems import NotYet, Problem
from tenantry.kube.rest.client import Selection
from tenantry.syncer.kinds.ingresses import host_ingress, hosts_of
from tenantry.syncer.network import host_claims
from tenantry.syncer.network.host_claims import put_with_hosts
from tenantry.syncer.tenant.config import Refused
from tenantry.syncer.tenant.copies import Copies
from tests.support.stacks import HOME
from tests.support.syncing import until

CLAIMS = Selection(kinds.SECRETS, HOME, labels="tenantry.dev/claim")


class Rival:
    """A tenant as one replica knows it. Its cache has only what it has written itself."""

    def __init__(self, syncing, root):
        config = replace(syncing.served.config, root=root)
        copies = Copies(on_room=lambda: None, on_unused=lambda _: None)
        self.tenant = replace(syncing.served, config=config, copies=copies)
        self.namespace = config.host_namespace("shop")

    async def wants(self, host, name="web"):
        spec = {"rules": [{"host": host}]}
        obj = kinds.INGRESSES.new(Key("shop", name), metadata={"uid": name}, spec=spec)
        manifest = host_ingress(obj, self.tenant.config, ())
        return await put_with_hosts(self.tenant, kinds.INGRESSES, obj, manifest, hosts_of)


@pytest.fixture
async def rivals(syncing):
    await syncing.start(ingresses={"enabled": True})
    rivals = [Rival(syncing, f"{syncing.root}-{n}") for n in range(3)]
    made = [
        await syncing.host.create(kinds.NAMESPACES, kinds.NAMESPACES.new(Key("", r.namespace)))
        for r in rivals
    ]
    yield rivals
    for claim in await syncing.host.list(CLAIMS):
        await syncing.host.delete_object(kinds.SECRETS, claim)
    for namespace in made:
        await syncing.host.delete_object(kinds.NAMESPACES, namespace)


async def holders(syncing, name):
    found = await syncing.host.list(Selection(kinds.INGRESSES, fields=f"metadata.name={name}"))
    roots = (copy["metadata"]["labels"][SYNCED_LABEL] for copy in found)
    return [root for root in roots if root.startswith(syncing.root)]


async def test_exactly_one_gets_it_and_the_others_then_write_nothing(syncing, rivals):
    async def insist(rival, host, name):
        with suppress(Refused):
            while True:
                try:
                    return await rival.wants(host, name)
                except NotYet as wait:
                    await asyncio.sleep(wait.retry_in)

    for name in ("a", "b", "c"):
        domain = f"{name}.{syncing.namespace}.example"
        hosts = [f"www.{domain}", f"*.{domain}", f"www.{domain}"]
        await asyncio.gather(*map(insist, rivals, hosts, [name] * 3))
        assert len(await holders(syncing, name)) == 1
    assert await syncing.host.list(CLAIMS) == []
    syncing.to_host.requests.clear()
    await asyncio.gather(*map(insist, rivals, hosts, [name] * 3))
    assert {method for method, _ in syncing.to_host.requests} == {"GET"}


async def test_a_write_on_its_way_keeps_the_name_whatever_the_successor_does(syncing, rivals):
    first, other, _ = rivals
    host = f"{syncing.namespace}.example"
    late = await syncing.to_host.cut_short(first.wants(host), "PATCH", "ingresses/web")
    with pytest.raises(NotYet, match=f"{host} is being claimed outside this tenant"):
        await other.wants(host)

    successor = Rival(syncing, first.tenant.root)
    await successor.tenant.remove(await successor.wants(host))
    with pytest.raises(NotYet, match="is being claimed"):
        await other.wants(host)
    assert await late.arrive() == HTTPStatus.CREATED
    assert await holders(syncing, "web") == [first.tenant.root]


@pytest.mark.long
async def test_the_claim_of_a_replica_that_died_runs_out(syncing, rivals, monkeypatch):
    first, other, _ = rivals
    host = f"{syncing.namespace}.example"
    await syncing.to_host.cut_short(first.wants(host), "PATCH", "ingresses/web")
    assert len(await syncing.host.list(CLAIMS)) == 1
    later = now() + timedelta(seconds=LONGEST_DELAY + 1)
    monkeypatch.setattr(syncing.clock, "now", lambda: later)
    await other.wants(host)
    assert await syncing.host.list(CLAIMS) == []


@pytest.mark.long
async def test_a_name_that_was_let_go_does_not_come_back(syncing, rivals):
    first, other, _ = rivals
    host = f"{syncing.namespace}.example"
    copy = await first.wants(host)
    successor = Rival(syncing, first.tenant.root)
    successor.tenant.copies.note_created(copy)
    await successor.wants(f"new.{host}")
    await other.wants(host)
    # The first one's cache still shows the name as the tenant's own.
    first.tenant.copies.observe(kinds.INGRESSES, copy.key, copy)
    first.tenant.copies.note_checked(replace(copy, version="another"))
    with pytest.raises(Problem):
        await first.wants(host)
    assert hosts_of(await syncing.host.get(kinds.INGRESSES, copy.key)) == {f"new.{host}"}


@pytest.mark.long
async def test_a_tenant_has_only_so_many_claims(syncing, rivals, monkeypatch):
    first, other, _ = rivals
    monkeypatch.setattr(host_claims, "_MOST_CLAIMS", 1)
    host = f"{syncing.namespace}.example"
    await syncing.to_host.cut_short(first.wants(host), "PATCH", "ingresses/web")
    with pytest.raises(NotYet, match="earlier claims"):
        await first.wants(f"more.{host}", "more")
    await other.wants(f"more.{host}", "more")
    await first.wants(host)
    await until(lambda: holders(syncing, "web"))
