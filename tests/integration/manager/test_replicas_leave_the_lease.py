"""A replica that stops hands over at once, whatever the others and the server do meanwhile."""

import asyncio

import pytest
from aiohttp import web

from tenantry.api.lease import Entry, Table, leaving
from tenantry.kube.kinds import LEASES
from tenantry.kube.objects import Key
from tenantry.kube.problems import ApiError
from tests.support.replicas import elect, table
from tests.support.syncing import until

STAMP = "2030-01-01T00:00:00.000000Z"


def of(names, heartbeat=0):
    """The first leads."""
    built = Table(profile="p")
    for name in names:
        built = built.having(Entry(identity=name, seconds=9, profile="p", heartbeat=heartbeat))
    return built


@pytest.fixture
def leave(client, unique):
    async def leave(name, seen, meanwhile):
        key = Key("default", unique("lease-"))
        lease = await client.create(LEASES, seen.written_on(LEASES.new(key), STAMP))
        await client.replace(LEASES, meanwhile.written_on(lease, STAMP))
        return Table.of(await client.json_patch(LEASES, key, leaving(lease, name, STAMP)))

    return leave


@pytest.mark.parametrize("name", "abc")
async def test_the_others_renewals_do_not_keep_it_in(leave, name):
    renewed = of("abc", heartbeat=1)
    assert await leave(name, of("abc"), renewed) == renewed.without([name])


async def test_the_last_one_leaves_nothing(leave):
    assert await leave("a", of("a"), of("a")) == Table()


@pytest.mark.parametrize(
    ("name", "seen", "meanwhile"),
    [
        pytest.param("a", of("abc"), of("abc").without("b"), id="its successor has left"),
        pytest.param("b", of("abc"), of("abc").without("a"), id="it has become the leader"),
        pytest.param("a", of("a"), of("ab"), id="it is no longer the last"),
    ],
)
async def test_it_has_to_look_again_if_another_would_lead(leave, name, seen, meanwhile):
    with pytest.raises(ApiError):
        await leave(name, seen, meanwhile)


async def test_it_tries_again_after_a_failure(bare, proxy, unique, tmp_path):
    name, failures = unique("leaving-"), [web.Response(status=500)]
    flags = (*elect("1h", "30m"), f"--namespace={name}", "--controllers=clusterversion")
    env = {"KUBECONFIG": proxy.write_kubeconfig(tmp_path / "kubeconfig")}
    operator = await asyncio.to_thread(bare.start_operator, *flags, env=env)
    await until(lambda: asyncio.to_thread(operator.metric, "tenantry_shares"))

    def fail_once(request):
        is_leaving = request.method == "GET" and request.path.endswith("/leases/tenantry")
        return failures.pop() if is_leaving and failures else None

    proxy.answer = fail_once
    operator.process.terminate()
    assert await asyncio.to_thread(operator.process.wait, 60) == 0
    assert (failures, table(bare, name).entries) == ([], {})
