"""Charts, from an HTTP repository and from a real registry."""

import asyncio
import json

import pytest

from tenantry.kube.problems import NeedsChange, Transient
from tenantry.programs.tools import ToolFailed, find_tool, run_tool
from tenantry.render import limits
from tenantry.render.sources.chart_versions import Ranges
from tenantry.render.sources.sources import Sources
from tests.support.servers import (
    LOGIN,
    chart_repository,
    http_server,
    read_folder,
    registry,
    sha256,
)

VERSIONS = ["1.2.0", "1.10.0", "1.2.5", "v2.0.0", "3.0.0-rc.1", "latest"]


async def fetch(tmp_path, source, credentials=None):
    sources = Sources(tmp_path / "cache")
    pinned = await sources.pin(source, credentials or {})
    return read_folder(await sources.open(pinned, credentials or {}))


def chart(version, name="web"):
    return {"Chart.yaml": f"name: {name}\nversion: {version}\n", "templates/a.yaml": version}


def source(repo, version=None, name="web"):
    return {"chart": {"repo": repo, "name": name, "version": version}}


@pytest.fixture
def repository(tmp_path):
    with chart_repository(tmp_path) as repository:
        yield repository


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        ("", "v2.0.0"),
        ("2.0.0", "v2.0.0"),
        ("1.2.0", "1.2.0"),
        ("1.2", "1.2.5"),
        ("1.x", "1.10.0"),
        ("~1.2.0", "1.2.5"),
        ("^1.2", "1.10.0"),
        (">= 1.0, < 1.10", "1.2.5"),
        ("~1.2 != 1.2.5", "1.2.0"),
        ("1.0 - 1.3", "1.2.5"),
        ("^9 || ~1.2", "1.2.5"),
        (">=1.0.0-0", "3.0.0-rc.1"),
        ("3.0.0-rc.1", "3.0.0-rc.1"),
        ("^3", None),
    ],
)
async def test_ranges(wanted, chosen):
    assert await Ranges().newest(wanted, VERSIONS) == chosen


@pytest.mark.parametrize(
    "wanted", ["*", "^0", "<=1.2", ">1.2", "=> 1.2, =< 1.9", "!=2", ">=1.2.0-rc.1", "1.2.*-0", "v1"]
)
async def test_a_range_gives_what_helm_pulls(tmp_path, repository, wanted):
    for version in VERSIONS:
        repository.publish(chart(version))
    pull = ["pull", "web", f"--repo={repository.url}", f"--version={wanted}"]
    try:
        await run_tool([await find_tool("helm"), *pull], env={"HOME": str(tmp_path)}, cwd=tmp_path)
    except ToolFailed:
        with pytest.raises(Transient, match="has no version"):
            await fetch(tmp_path, source(repository.url, wanted))
    else:
        pinned = await Sources(tmp_path / "cache").pin(source(repository.url, wanted), {})
        assert [pinned.digest] == [sha256(file.read_bytes()) for file in tmp_path.glob("*.tgz")]


async def test_a_poll_that_finds_nothing_new_runs_no_program(tmp_path, repository, monkeypatch):
    repository.publish(chart("1.0.0"))
    sources, wanted = Sources(tmp_path / "cache"), source(repository.url, "^1")
    pinned = await sources.pin(wanted, {})
    monkeypatch.delattr(asyncio.BaseEventLoop, "subprocess_exec")
    repository.publish(chart("1.0.0", "api"))
    assert await sources.pin(wanted, {}) == pinned


async def test_an_instance_chooses_one_version_of_the_range(tmp_path, repository):
    def choosing(chosen):
        wanted = source(repository.url, ">=1.2 <3")
        wanted["chart"] |= {"chosen": chosen, "versionFrom": "spec.version"}
        return wanted

    for version in ("1.0.0", *VERSIONS):
        repository.publish(chart(version))
    for chosen in (
        "1.0.0",
        "1.2",
        "^1",
        "1.2.0 || 1.0.0",
        "2.1.0-rc.1",
        "",
        "--help",
        "1.2.0\n",
        1,
    ):
        with pytest.raises(NeedsChange, match=r"in the range >=1\.2 <3$") as refusal:
            await fetch(tmp_path, choosing(chosen))
        assert refusal.value.reason == "VersionNotAllowed"
    assert not repository.statuses
    for chosen, found in {"1.2.0": "1.2.0", "2.0.0": "v2.0.0", None: "v2.0.0"}.items():
        assert await fetch(tmp_path, choosing(chosen)) == chart(found)
    with pytest.raises(Transient, match=r"has no version 1\.2\.1"):
        await fetch(tmp_path, choosing("1.2.1"))


async def test_a_pin_stays_while_the_range_moves_on(tmp_path, repository):
    repository.publish(chart("9.0.0", "api"))
    repository.publish(chart("1.0.0"))
    sources, wanted = Sources(tmp_path / "one"), source(repository.url, "^1")
    old = await sources.pin(wanted, {})
    assert await sources.pin(wanted, {}) == old
    assert repository.statuses == [200, 304]
    repository.publish(chart("1.1.0"))
    assert read_folder(await sources.open(await sources.pin(wanted, {}), {})) == chart("1.1.0")
    assert read_folder(await Sources(tmp_path / "two").open(old, {})) == chart("1.0.0")


async def test_callers_share_one_download_even_if_the_first_gives_up(tmp_path, repository):
    repository.publish(chart("1.0.0"))
    sources = Sources(tmp_path / "cache")
    pinned = await sources.pin(source(repository.url), {})
    first, *others = [asyncio.create_task(sources.open(pinned, {})) for _ in range(5)]
    await asyncio.sleep(0)
    first.cancel()
    assert set(await asyncio.gather(*others)) == {await sources.open(pinned, {})}
    assert repository.statuses == [200, 200]


async def test_a_replaced_archive_is_noticed_where_the_index_has_no_digest(tmp_path, repository):
    del repository.publish(chart("1.0.0"))["digest"]
    sources = Sources(tmp_path / "cache")
    pinned = await sources.pin(source(repository.url), {})
    assert pinned.digest == sha256(repository.archives["web-1.0.0.tgz"])
    repository.publish(chart("1.0.0") | {"more": ""})
    with pytest.raises(Transient, match="has the digest"):
        await sources.open(pinned, {})
    assert not list((tmp_path / "cache").iterdir())


async def test_what_is_absent_is_retried_and_what_is_wrong_is_not(tmp_path, repository):
    repository.publish(chart("1.0.0"))
    for wanted, problem, why in [
        (source(repository.url, "2.0.0"), Transient, "no version 2.0.0 of the chart web"),
        (source(repository.url, name="db"), Transient, "no release of the chart db"),
        (source(repository.url + "/x"), Transient, "index.yaml does not exist"),
        (source(repository.url, "newest!"), NeedsChange, "no version or range"),
        (source("http://me:hunter2@127.0.0.1:1"), NeedsChange, "belong in the Secret"),
    ]:
        with pytest.raises(problem, match=why):
            await fetch(tmp_path, wanted)


async def test_the_index_is_limited_after_decompression(tmp_path, repository, monkeypatch):
    monkeypatch.setattr(limits, "MAX_INDEX", 10_000)
    repository.publish(chart("1.0.0"))["description"] = "a" * 50_000
    with pytest.raises(NeedsChange, match=r"index\.yaml is larger"):
        await fetch(tmp_path, source(repository.url))


async def test_password_and_authority_are_for_the_repository_alone(tmp_path):
    seen = []

    def mirror(request):
        seen.append(request.headers["Authorization"])
        return 200, {}, repository.archives["web-2.0.0.tgz"]

    with chart_repository(tmp_path, auth=True, tls=True) as repository, http_server(mirror) as url:
        repository.publish(chart("1.0.0"))
        wanted, ca = source(repository.url), {"ca.crt": repository.ca}
        with pytest.raises(Transient, match="certificate"):
            await fetch(tmp_path, wanted, LOGIN)
        with pytest.raises(Transient, match="needs other credentials"):
            await fetch(tmp_path, wanted, ca)
        assert await fetch(tmp_path, wanted, LOGIN | ca) == chart("1.0.0")
        repository.publish(chart("2.0.0"))["urls"] = [f"{url}/web.tgz"]
        with pytest.raises(NeedsChange, match="needs insecure: true"):
            await fetch(tmp_path, wanted, LOGIN | ca)
        assert await fetch(tmp_path, wanted | {"insecure": True}, LOGIN | ca) == chart("2.0.0")
    assert seen == [None]


async def test_charts_in_a_registry(tmp_path):
    with registry(tmp_path, auth=True) as server:
        for version in ("1.0.0", "1.1.0+build", "2.0.0"):
            repo = server.push_chart("charts", chart(version))
        for wanted, chosen in {None: "2.0.0", "1.0.0": "1.0.0", "^1": "1.1.0+build"}.items():
            assert await fetch(tmp_path, source(repo, wanted), LOGIN) == chart(chosen)
        server.push_image("charts/web:3.0.0", {"a": ""})
        with pytest.raises(NeedsChange, match="not a Helm chart"):
            await fetch(tmp_path, source(repo), LOGIN)


async def test_an_index_that_points_to_a_registry(tmp_path, repository):
    with registry(tmp_path, auth=True) as server:
        repo = server.push_chart("charts", chart("1.0.0"))
        entry, wanted = repository.publish(chart("1.0.0")), source(repository.url, "^1")
        login = {name: value.decode() for name, value in LOGIN.items()}
        docker = {".dockerconfigjson": json.dumps({"auths": {server.address: login}}).encode()}
        for address in (f"{repo}/web:1.0.0", f"{repo}/web"):
            entry |= {"urls": [address], "digest": "0" * 64}
            assert await fetch(tmp_path, wanted, docker) == chart("1.0.0")
        # The repository's password is not for another host.
        with pytest.raises(Transient, match="needs other credentials"):
            await fetch(tmp_path, wanted, LOGIN)
